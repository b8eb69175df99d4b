"""SIFT matches, which survive the wide baselines at which optical flow fails."""

from typing import NamedTuple

import cv2
import numpy as np

from morse_cli.frames import Array

MOST_KEYPOINTS, LEAST_MATCHES = 700, 12
DISTINCT = 0.8  # Lowe's ratio test


class Keypoints(NamedTuple):
    points: Array  # [n, 2]
    codes: Array  # [n, 128], of unit length

    @classmethod
    def of(cls, grey: Array) -> Keypoints:
        found, codes = cv2.SIFT.create(MOST_KEYPOINTS, 3, 0.01).detectAndCompute(grey, None)
        if not found:
            return cls(np.empty((0, 2), np.float32), np.empty((0, 128), np.float32))
        root_sift = np.sqrt(codes / (codes.sum(1, keepdims=True) + 1e-6))
        return cls(np.array([each.pt for each in found], np.float32), root_sift)


class Alignment(NamedTuple):
    homography: Array
    p: Array  # all the matches, on its plane or not
    q: Array

    @property
    def reverse(self) -> Alignment:
        return Alignment(np.linalg.inv(self.homography), self.q, self.p)


def align(source: Keypoints, target: Keypoints) -> Alignment | None:
    """None if the two share no view."""
    if min(len(source.points), len(target.points)) < LEAST_MATCHES:
        return None
    distances = 2 - 2 * cv2.gemm(source.codes, target.codes, 1, None, 0, flags=cv2.GEMM_2_T)  # type: ignore[call-overload]
    nearest = distances.argmin(1)
    best, second = np.partition(distances, 1, axis=1)[:, :2].T
    mutual = distances.argmin(0)[nearest] == np.arange(len(nearest))
    kept = mutual & (best < DISTINCT**2 * second)
    if kept.sum() < LEAST_MATCHES:
        return None
    p, q = source.points[kept], target.points[nearest[kept]]
    homography, inliers = cv2.findHomography(p, q, cv2.RANSAC, 3.0, maxIters=500)
    if homography is None or inliers.sum() < LEAST_MATCHES * 2 // 3:
        return None
    # A mirror image or a tenfold zoom is an accident of a few matches.
    scale = np.linalg.det(homography) / (homography[2] @ [*p.mean(0), 1]) ** 3
    return Alignment(homography, p, q) if 0.1 < scale < 10 else None

"""DIS optical flow between two grey pictures, alone or guided by keypoints."""

import threading

import cv2
import numpy as np

from morse_cli.frames import Array
from morse_cli.geometry.keypoints import Alignment
from morse_cli.geometry.warping import lands_inside, pixel_grid, warp

_per_thread = threading.local()


def dis(source: Array, target: Array, guess: Array | None = None, finest_level: int = 0) -> Array:
    # One for each use, since DIS goes on using a guess that it was once given.
    use = f"{guess is None} {finest_level}"
    if not hasattr(_per_thread, use):
        method = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        method.setGradientDescentIterations(8)
        method.setVariationalRefinementIterations(3)
        setattr(_per_thread, use, method)
    method = getattr(_per_thread, use)
    method.setFinestScale(finest_level)
    return method.calc(source, target, guess)


def _from_keypoints(source: Array, target: Array, alignment: Alignment) -> Array:
    """With the main plane aligned, and each cell's nearest match as a guess."""
    homography, p, q = alignment
    grid, size_wh = pixel_grid(*source.shape), source.shape[::-1]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    aligned = cv2.warpPerspective(target, homography, size_wh, None, flags, cv2.BORDER_REPLICATE)
    x, y = p.astype(int).T
    empty = np.ones_like(source)
    empty[y, x] = 0
    owner: Array = cv2.distanceTransformWithLabels(
        empty, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )[1]
    shifts = np.zeros((len(p) + 1, 2), np.float32)
    shifts[owner[y, x]] = cv2.perspectiveTransform(q[None], np.linalg.inv(homography))[0] - p
    found = grid + dis(source, aligned, shifts.clip(-max(size_wh), max(size_wh))[owner])
    return (cv2.perspectiveTransform(found, homography) - grid).clip(-max(size_wh), max(size_wh))


def guided(source: Array, target: Array, direct: Array, alignment: Alignment) -> Array:
    """For each cell the `direct` flow or the keypoints', whichever matches its surroundings."""
    second, errors = _from_keypoints(source, target, alignment), []
    for flow in (direct, second):
        error = cv2.subtract(warp(target, flow), source, dtype=cv2.CV_32F)
        error = np.abs(error - 0.7 * cv2.blur(error, (9, 9)))
        # What left the picture has no match, and a poor one must not win for that.
        errors.append(cv2.blur(np.where(lands_inside(flow), error, error.clip(0, 3)), (11, 11)))
    return np.where((errors[0] < 0.8 * errors[1])[..., None], direct, second)

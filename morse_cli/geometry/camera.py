"""The camera's motion between two frames, and how far a match departs from it."""

from contextlib import suppress
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from morse_cli.frames import Array
from morse_cli.geometry.flow import FlowPair
from morse_cli.geometry.lucas_kanade import best_matches, refine
from morse_cli.geometry.planes import HOMOGRAPHY_CELLS, LEAST_POINTS, find_planes
from morse_cli.parallel import once

EPIPOLAR_CELLS = 0.18


class CameraFit(NamedTuple):
    """In cells. Every field may have the same leading dimensions, for a batch."""

    homography: Tensor  # [3, 3]
    fundamental: Tensor  # [3, 3]
    rival: Tensor  # [3, 3]: the homography of the next largest motion
    homography_median: Tensor  # of the residuals of the matches that it was fitted to
    homography_p90: Tensor
    homography_inliers: Tensor  # as a share
    epipolar_median: Tensor
    support: Tensor  # see `Planes`
    still_support: Tensor


def project(homography: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Where [..., a, b] points land under a [..., 3, 3] homography."""
    u, v, depth = _times(homography, x, y)
    depth = depth.clamp_min_(0.05)
    return u.div_(depth), v.div_(depth)


def epipolar_residual(
    fundamental: Tensor, x: Tensor, y: Tensor, match_x: Tensor, match_y: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Each match's signed distance from its point's epipolar line, and that line's unit normal."""
    a, b, c = _times(fundamental, x, y)
    scale = length(a, b).add_(1e-12).reciprocal_()
    return c.addcmul_(a, match_x).addcmul_(b, match_y).mul_(scale), a.mul_(scale), b.mul_(scale)


def length(x: Tensor, y: Tensor) -> Tensor:
    return (x * x).addcmul_(y, y).sqrt_()


def _times(matrix: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
    a, b, c = matrix.movedim((-1, -2), (0, 1))[..., None, None]
    return (a * x + (b * y + c)).unbind()


def camera_of(pair: FlowPair) -> CameraFit:
    """One fit serves a pair and its reverse."""
    original = pair.reverse if pair.flipped else pair
    both = once(pair.cache, fit_camera, lambda: fit_camera(original))
    return both[pair.flipped]


def fit_camera(pair: FlowPair) -> tuple[CameraFit, CameraFit]:
    """From the source to the target, and back."""
    p, q = best_matches(refine(pair))
    homography, rival, *supports = find_planes(pair.source, pair.target, p, q)
    fundamental = None
    if len(p) >= LEAST_POINTS:
        with suppress(cv2.error):  # USAC asserts on some degenerate point sets
            fundamental, _ = cv2.findFundamentalMat(p, q, cv2.USAC_FAST, EPIPOLAR_CELLS, 0.99, 200)
    if fundamental is None or fundamental.shape != (3, 3):
        # With no parallax any epipole will do; this one makes the lines horizontal.
        fundamental = np.array([[0, 0, 0], [0, 0, -1], [0, 1, 0]]) @ homography

    def tensor(values: object) -> Tensor:
        return torch.from_numpy(np.array(values, np.float32)).nan_to_num_()

    ahead = tensor([homography, _oriented(fundamental, p, q), rival])
    back = tensor([np.linalg.inv(homography), _oriented(fundamental.T, q, p), np.linalg.inv(rival)])
    quality = [5.0, 5.0, 0.0, 5.0]
    if len(p) >= LEAST_POINTS:
        x, y, match_x, match_y = tensor(np.hstack([p, q]).T)[:, None]
        plane_x, plane_y = project(ahead[0], x, y)
        off_plane = np.sort(length(match_x - plane_x, match_y - plane_y).numpy()[0])
        off_line = epipolar_residual(ahead[1], x, y, match_x, match_y)[0].abs_().numpy()
        spread = off_plane[[len(p) // 2, len(p) * 9 // 10]]
        quality = [*spread, (off_plane < HOMOGRAPHY_CELLS).mean(), np.median(off_line)]
    errors = tensor([*quality, *supports]).unbind()
    return CameraFit._make([*ahead, *errors]), CameraFit._make([*back, *errors])


def _oriented(fundamental: Array, p: Array, q: Array) -> Array:
    """Scale to unit norm, with the sign at which the flow mostly runs forward along the lines."""
    normals, flow = p @ fundamental[:2, :2].T + fundamental[:2, 2], q - p
    along = (normals[:, 1] * flow[:, 0] - normals[:, 0] * flow[:, 1]).sum()
    return fundamental / np.copysign(np.linalg.norm(fundamental) + 1e-12, along)

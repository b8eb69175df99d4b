"""Which of the motions in a pair is the world's: the one that covers most of the picture.

Counting matches would choose a car on bare asphalt, or a bonnet. So each block of the picture
backs the homographies that explain it, however faint its texture.
"""

from contextlib import suppress
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from morse_cli.frames import Array, resize
from morse_cli.geometry.flow import View

HOMOGRAPHY_CELLS = 0.35
LEAST_POINTS = 16
BLOCK = 8  # cells
STILL = np.eye(3)


class Planes(NamedTuple):
    world: Array
    rival: Array  # the best other motion, or the world's again
    support: float  # the share of the picture that the world's explains
    still_support: float  # and that which a still camera explains


def find_planes(source: View, target: View, p: Array, q: Array) -> Planes:
    """From the matches of points `p` to `q`."""
    first, off_plane = _fit(p, q)
    second, _ = _fit(p[off_plane], q[off_plane])
    found = [homography for homography in (first, second) if homography is not None]
    explained = _explained(source, target, [STILL, *found])
    weights = _weights(*explained.shape[1:])
    support = (explained * weights).sum((1, 2))
    best = int(support.argmax())
    others = (explained * (1 - explained[best]) * weights).sum((1, 2))
    others[best] = -1
    world, rival = ([STILL, *found][index] for index in (best, int(others.argmax())))
    return Planes(world, rival, float(support[best]), float(support[0]))


def _fit(p: Array, q: Array) -> tuple[Array | None, Array]:
    """The homography of the most matches, and which matches it leaves out."""
    if len(p) >= LEAST_POINTS:
        with suppress(cv2.error):  # USAC asserts on some degenerate point sets
            found, _ = cv2.findHomography(p, q, cv2.USAC_FAST, HOMOGRAPHY_CELLS, maxIters=300)
            errors = _errors(found, p, q)
            # Again to the closest alone: a slow mover would hide under RANSAC's threshold.
            bound = min(3 * np.median(errors[errors < HOMOGRAPHY_CELLS]) + 0.01, HOMOGRAPHY_CELLS)
            found, _ = cv2.findHomography(p[errors < bound], q[errors < bound])
            if found is not None and 1e-3 < abs(np.linalg.det(found)) < 1e3:
                return found, _errors(found, p, q) > bound
    return None, np.zeros(len(p), bool)


def _errors(homography: Array, p: Array, q: Array) -> Array:
    return np.hypot(*(cv2.perspectiveTransform(p[None], homography)[0] - q).T)


def _explained(source: View, target: View, homographies: list[Array]) -> Array:
    """[hypotheses, rows, columns], from 0 to 1: each block's backing for each."""
    blocks_hw = (len(source.grey) // BLOCK, source.grey.shape[1] // BLOCK)
    contrast = resize(np.abs(source.detail), blocks_hw) + 1e-4
    errors = np.stack(
        [resize(cv2.absdiff(aligned(target, h), source.detail), blocks_hw) for h in homographies]
    )
    fits = (2 * (1.1 - errors / contrast)).clip(0, 1)
    as_good_as_any = (2.5 * ((errors.min(0) + 2e-4) / (errors + 2e-4) - 0.5)).clip(0, 1)
    return fits * as_good_as_any


def aligned(target: View, homography: Array) -> Array:
    """The target's detail, as the source would see it if all lay on this plane."""
    if homography is STILL:
        return target.detail
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpPerspective(target.detail, homography, target.grey.shape[::-1], flags=flags)


@cache
def _weights(rows: int, columns: int) -> Array:
    """Subjects stand in the middle and reach the bottom. The top and the sides are mostly world."""
    y, x = np.linspace(-1, 1, rows)[:, None], np.linspace(-1, 1, columns)
    weights = 1 + 2 * np.maximum(x**4, y.clip(None, 0) ** 2)
    return weights / weights.sum()

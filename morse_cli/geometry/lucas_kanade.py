"""Lucas-Kanade refinement of the flow, for each patch of 4x4 pixels at the full working size.

DIS flow is smooth and equally confident everywhere. A patch's own gradients correct it, and say how
well it is known: to a tenth of a cell on gravel, and not at all on a bare wall or along an edge.
"""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from morse_cli.frames import Array, enlarge, resize
from morse_cli.geometry.flow import FlowPair, View, cached
from morse_cli.geometry.warping import pixel_grid, warp
from morse_cli.parallel import once

FIT_POINTS = 450
DAMPING = 0.2  # keeps the correction small where there is no texture to go by
NOISE_FLOOR = 0.3  # squared grey levels
LEAST_PRECISION, MOST_FB_ERROR = 0.1, 0.8  # of a patch that a camera is fitted to


class Patches(NamedTuple):
    """Each patch's match, in cells. All are [H/4, W/4]."""

    x: Array
    y: Array
    match_x: Array
    match_y: Array
    xx: Array  # the damped structure tensor
    xy: Array
    yy: Array
    noise: Array  # the squared grey levels that the match leaves unexplained
    fb_error: Array
    inside: Array

    @property
    def weight(self) -> Array:
        determinant = self.xx * self.yy - self.xy * self.xy
        return self.inside * determinant / (self.noise * (1 + 9 * self.fb_error**2))


@cached
def refine(pair: FlowPair) -> Patches:
    """One step from where the flow points."""
    source = pair.source.full_grey
    slope_x, slope_y, xx, xy, yy = once(
        pair.source.cache, _gradients, lambda: _gradients(pair.source)
    )
    matched = warp(pair.target.full_grey, enlarge(2 * pair.forward, source.shape))
    error: Array = cv2.addWeighted(source, 1, matched, -pair.gain, 0, dtype=cv2.CV_32F)
    error -= cv2.blur(error, (9, 9))  # light and shade
    along_x, along_y, energy = (resize(g * error, xx.shape) for g in (slope_x, slope_y, error))
    damping = DAMPING * (1 + energy)
    xx, yy = xx + damping, yy + damping
    determinant = xx * yy - xy * xy
    step_x = (yy * along_x - xy * along_y) / determinant
    step_y = (xx * along_y - xy * along_x) / determinant
    left = np.maximum(energy - step_x * along_x - step_y * along_y, 0)
    noise = cv2.GaussianBlur(left, (3, 3), 0.6) + NOISE_FLOOR
    (x, y), (flow_x, flow_y) = _centres(*xx.shape), cv2.split(resize(pair.forward, xx.shape))
    match_x, match_y = x + (flow_x + step_x), y + (flow_y + step_y)
    rows, columns = pair.forward.shape[:2]
    inside = (np.abs(2 * match_x - columns) < columns) & (np.abs(2 * match_y - rows) < rows)
    fb_error = resize(pair.fb_error, xx.shape)
    return Patches(x, y, match_x, match_y, xx, xy, yy, noise, fb_error, inside)


def best_matches(patches: Patches) -> tuple[Array, Array]:
    """Points to fit a camera to: in each block of patches, the one that is measured best."""
    tracked = patches.fb_error < MOST_FB_ERROR
    precision = (tracked * patches.weight / (patches.xx + patches.yy)).ravel()
    blocks = _blocks(*patches.x.shape)
    best = blocks[np.arange(len(blocks)), precision[blocks].argmax(1)]
    best = best[precision[best] > LEAST_PRECISION]
    points = np.column_stack([part.ravel()[best] for part in patches[:4]])
    return points[:, :2], points[:, 2:]


def _gradients(view: View) -> list[Array]:
    """[H, W] gradients a cell, x and y. Then their products xx, xy and yy, for each patch."""
    x, y = (cv2.Sobel(view.full_grey, cv2.CV_32F, *order, ksize=1) for order in ((1, 0), (0, 1)))
    patches_hw = (x.shape[0] // 4, x.shape[1] // 4)
    return [x, y, *(resize(product, patches_hw) for product in (x * x, x * y, y * y))]


@cache
def _blocks(rows: int, columns: int) -> Array:
    step = max(1, round((rows * columns / FIT_POINTS) ** 0.5))
    indices = np.arange(rows * columns).reshape(rows, columns)
    return sliding_window_view(indices, (step, step))[::step, ::step].reshape(-1, step * step)


@cache
def _centres(rows: int, columns: int) -> tuple[Array, ...]:
    return tuple(cv2.split(2 * pixel_grid(rows, columns) + 0.5))

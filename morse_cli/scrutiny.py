"""A second look at a link, at the full working size, once the camera has been fitted.

The flow is smooth and equally confident everywhere. Here each patch of 4x4 pixels corrects it from
its own gradients, and its departure from the camera is weighed by how well it can be measured:
a tenth of a cell says much on gravel, and nothing on a bare wall or along an edge.
"""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from morse_cli.correspondence import FIT_POINTS, Link, cell_grid, fit_matches, pull
from morse_cli.frames import Array, enlarge, resize

FINE_CHANNELS = 12
FINE_DIRECTED = [10, 11]  # the channels that change sign when time runs backward
DAMPING = 0.2  # keeps the correction small where there is no texture to go by
NOISE_FLOOR = 0.3  # squared grey levels
LEAST_PRECISION, MOST_STRAYED = 0.1, 0.8  # of a patch that the camera is fitted to


class Sighting(NamedTuple):
    """Where each patch of a source lands in a target. All are [H/4, W/4]."""

    x: Array
    y: Array
    xx: Array  # the damped structure tensor
    xy: Array
    yy: Array
    noise: Array  # the squared grey levels that the match leaves unexplained
    strayed: Array  # cells, on the round trip
    inside: Array


def scrutinise(link: Link, camera: Array) -> Array:
    """[H/4, W/4, FINE_CHANNELS] float32. `camera` is this direction's row of `Link.camera`."""
    seen = _sight(link)
    return _weigh(*_patch_centres(*seen.x.shape), seen, camera)


def scrutinise_span(ahead: Link, behind: Link | None = None) -> Array:
    """The same from one target across the source to another, with a camera fitted between them.

    A mover goes twice as far as to either target, and the source's own noise cancels.
    """
    seen = _sight(ahead)
    x, y = _patch_centres(*seen.x.shape)
    if behind is not None:
        before = _sight(behind)
        x, y = before.x, before.y
        means = [(a + b) * 0.5 for a, b in zip(before[2:7], seen[2:7], strict=True)]
        seen = Sighting._make([seen.x, seen.y, *means, before.inside & seen.inside])
    best = _best_patches(seen)
    p, q = (np.column_stack([a.flat[best], b.flat[best]]) for a, b in ((x, y), seen[:2]))
    # Least median of squares has no threshold for a slow mover to hide under.
    return _weigh(x, y, seen, fit_matches(p, q, cv2.LMEDS, 120)[0])


def _best_patches(seen: Sighting) -> Array:
    """Flat indices: of each block of patches, the one that is measured best, if it is tracked."""
    rows, columns = seen.x.shape
    step = max(1, round((rows * columns / FIT_POINTS) ** 0.5))
    tracked = seen.inside & (seen.strayed < MOST_STRAYED)
    precision = (tracked * _trust(seen) / (seen.xx + seen.yy)).ravel()
    blocks = _blocks(rows, columns, step)
    best = blocks[np.arange(len(blocks)), precision[blocks].argmax(1)]
    return best[precision[best] > LEAST_PRECISION]


@cache
def _blocks(rows: int, columns: int, step: int) -> Array:
    indices = np.arange(rows * columns).reshape(rows, columns)
    return sliding_window_view(indices, (step, step))[::step, ::step].reshape(-1, step * step)


@cache
def _patch_centres(rows: int, columns: int) -> tuple[Array, Array]:
    x, y = cv2.split(2 * cell_grid(rows, columns) + 0.5)
    return x, y


def _trust(seen: Sighting) -> Array:
    strayed = seen.strayed * 3
    determinant = seen.xx * seen.yy - seen.xy * seen.xy
    return seen.inside * determinant / (seen.noise * (1 + strayed * strayed))


def _weigh(x: Array, y: Array, seen: Sighting, camera: Array) -> Array:
    """How far the matches from (x, y) depart from the camera, against how well they are known."""
    match_x, match_y, xx, xy, yy, noise, *_ = seen
    plane_x, plane_y, depth, normal_x, normal_y, offset = (
        a * x + (b * y + c) for a, b, c in camera[:18].reshape(6, 3)
    )
    depth = np.maximum(depth, 0.05)
    off_x, off_y = match_x - plane_x / depth, match_y - plane_y / depth
    length = _length(normal_x, normal_y) + 1e-12
    normal_x, normal_y = normal_x / length, normal_y / length
    off_line = normal_x * match_x + normal_y * match_y + offset / length

    trust = _trust(seen)
    # Inverse variances: across the epipolar line, and in the patch's weakest direction.
    across = trust / (yy * normal_x**2 - 2 * xy * normal_x * normal_y + xx * normal_y**2 + 1e-3)
    anywhere = trust / (xx + yy)

    weighed = [across * off_line, anywhere * off_x, anywhere * off_y, across, anywhere]
    near = [cv2.GaussianBlur(field, (5, 5), 0.8) for field in weighed]
    wide = [cv2.blur(field, (7, 7)) for field in near]
    line, plane = _significance(near)
    usual = _typical(line)
    sizes = [3 * line, 3 * plane, near[3], noise, np.full_like(line, 10 * usual)]
    sizes += [score / _typical(score) for score in (line, plane, *_significance(wide))]
    means = [20 * near[part] / (near[weight] + 1) for part, weight in ((0, 3), (1, 4), (2, 4))]
    channels = [cv2.log(np.abs(value).clip(max=1000) + 1) for value in sizes + means]
    channels[len(sizes) :] = map(np.copysign, channels[len(sizes) :], means)
    return cv2.merge(channels)


def _sight(link: Link) -> Sighting:
    """One Lucas-Kanade step from where the flow points."""
    source, (slope_x, slope_y, xx, xy, yy) = link.source.sharp, link.source.slopes
    matched = pull(link.target.sharp, enlarge(2 * link.forward, source.shape))
    error: Array = cv2.addWeighted(source, 1, matched, -link.gain, 0, dtype=cv2.CV_32F)
    error -= cv2.blur(error, (9, 9))  # light and shade
    along_x, along_y, energy = (
        resize(part * error, xx.shape) for part in (slope_x, slope_y, error)
    )
    damping = DAMPING * (1 + energy)
    xx, yy = xx + damping, yy + damping
    determinant = xx * yy - xy * xy
    step_x = (yy * along_x - xy * along_y) / determinant
    step_y = (xx * along_y - xy * along_x) / determinant
    left = np.maximum(energy - step_x * along_x - step_y * along_y, 0)
    flow_x, flow_y = cv2.split(resize(link.forward, xx.shape))
    noise = cv2.GaussianBlur(left, (3, 3), 0.6) + NOISE_FLOOR
    x, y = _patch_centres(*xx.shape)
    x, y = x + (flow_x + step_x), y + (flow_y + step_y)
    rows, columns = link.forward.shape[:2]
    inside = (np.abs(2 * x - columns) < columns) & (np.abs(2 * y - rows) < rows)
    return Sighting(x, y, xx, xy, yy, noise, resize(link.round_trip, xx.shape), inside)


def _significance(sums: list[Array]) -> tuple[Array, Array]:
    """In standard deviations: off the epipolar line, and off the homography."""
    line, x, y, across, anywhere = sums
    return np.abs(line) / np.sqrt(across + 0.01), _length(x, y) / np.sqrt(anywhere + 0.01)


def _length(x: Array, y: Array) -> Array:
    """Not `cv2.magnitude`, whose last bit depends on where in memory its arrays lie."""
    return np.sqrt(x * x + y * y)


def _typical(score: Array) -> float:
    sample = score[1::3, 1::3].ravel()
    return float(np.partition(sample, len(sample) // 2)[len(sample) // 2]) + 0.02

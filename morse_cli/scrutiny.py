"""A second look at a link, at the full working size, once the camera has been fitted.

The flow is smooth and equally confident everywhere. Here each patch of 4x4 pixels corrects it from
its own gradients, and its departure from the camera is weighed by how well it can be measured:
a tenth of a cell says much on gravel, and nothing on a bare wall or along an edge.
"""

import cv2
import numpy as np

from morse_cli.correspondence import Link, cell_grid, pull
from morse_cli.frames import Array, enlarge, resize

FINE_CHANNELS = 12
DAMPING = 0.2  # keeps the correction small where there is no texture to go by
NOISE_FLOOR = 0.3  # squared grey levels


def scrutinise(link: Link, camera: Array) -> Array:
    """[H/4, W/4, FINE_CHANNELS] float32. `camera` is this direction's row of `fit_camera`."""
    flow, (xx, xy, yy), noise = _corrected(link)
    size_hw = noise.shape
    x, y = cv2.split(2 * cell_grid(*size_hw) + 0.5)
    match_x, match_y = x + flow[0], y + flow[1]
    plane_x, plane_y, depth, normal_x, normal_y, offset = (
        a * x + (b * y + c) for a, b, c in camera[:18].reshape(6, 3)
    )
    depth = np.maximum(depth, 0.05)
    off_x, off_y = match_x - plane_x / depth, match_y - plane_y / depth
    length = cv2.magnitude(normal_x, normal_y) + 1e-12
    normal_x, normal_y = normal_x / length, normal_y / length
    off_line = normal_x * match_x + normal_y * match_y + offset / length

    rows, columns = link.forward.shape[:2]
    inside = (np.abs(2 * match_x - columns) < columns) & (np.abs(2 * match_y - rows) < rows)
    strayed = resize(link.round_trip, size_hw) * 3
    trust = inside * (xx * yy - xy * xy) / (noise * (1 + strayed * strayed))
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


def _corrected(link: Link) -> tuple[list[Array], list[Array], Array]:
    """One Lucas-Kanade step: the flow's x and y, the damped structure tensor, and what is left."""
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
    return [flow_x + step_x, flow_y + step_y], [xx, xy, yy], noise


def _significance(sums: list[Array]) -> tuple[Array, Array]:
    """In standard deviations: off the epipolar line, and off the homography."""
    line, x, y, across, anywhere = sums
    return np.abs(line) / np.sqrt(across + 0.01), cv2.magnitude(x, y) / np.sqrt(anywhere + 0.01)


def _typical(score: Array) -> float:
    sample = score[1::3, 1::3].ravel()
    return float(np.partition(sample, len(sample) // 2)[len(sample) // 2]) + 0.02

"""A cheap test, before any flow: whether two views differ by more than a fixed camera's would."""

import cv2
import numpy as np

from morse_cli.frames import Array, resize
from morse_cli.geometry.flow import CODEC_LEVELS, View

PLAINLY = 96  # levels, which none of the causes below reaches
MOST_SWAY = 1.0  # cells by which a mast may move the whole view
SHIMMER = 0.2  # of an edge's contrast, by which a codec or that sway may change it
NOISE_PEAK = 8.0  # Gaussian noise stays under this many times its mean size
MOST_NOISE = 3.0  # that mean, in levels of a cell; any more could be a camera that moves
POOLED = 3  # cells to a side: noise averages out over these, and a faint mover does not


def unchanged(one: View, other: View) -> bool:
    """But for noise, compression, sway and the exposure."""
    if (largest := cv2.norm(one.colours, other.colours, cv2.NORM_INF)) <= CODEC_LEVELS:
        return True
    if largest > PLAINLY:
        return False
    gains = np.divide(np.add(cv2.mean(one.colours), 1), np.add(cv2.mean(other.colours), 1))
    exposed = cv2.transform(other.colours.astype(np.float32), np.diag(gains[:3]))
    changes = cv2.split(exposed - one.colours)
    grey = cv2.addWeighted(one.grey, 0.5, other.grey, 0.5, 0, dtype=cv2.CV_32F)
    sway = _by_sway(grey, changes[1])
    changes = [change - sway for change in changes]
    shimmer = SHIMMER * cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    # A codec renews a noisy block now and then, by twice its usual error in a cell or two.
    pooled_hw = (len(grey) // POOLED, grey.shape[1] // POOLED)
    return _within_noise(changes, shimmer + CODEC_LEVELS) and _within_noise(
        [resize(change, pooled_hw) for change in changes], resize(shimmer, pooled_hw) / 2
    )


def _by_sway(grey: Array, change: Array) -> Array:
    """The part of a change that one small shift of the whole view explains."""
    orders = (1, 0), (0, 1)
    slopes = np.stack([cv2.Sobel(grey, -1, *order, ksize=1, scale=0.5).ravel() for order in orders])
    shift = np.linalg.solve(
        slopes @ slopes.T + np.eye(2, dtype=np.float32), slopes @ change.ravel()
    )
    return (shift * (np.hypot(*shift) <= MOST_SWAY) @ slopes).reshape(grey.shape)


def _within_noise(changes: list[Array], shimmer: Array) -> bool:
    """Each channel has its own, as a camera's colour is noisier than its brightness."""
    for change in map(np.abs, changes):
        noise = min(cv2.mean(change)[0], MOST_NOISE)
        if (change - shimmer).max() > CODEC_LEVELS + NOISE_PEAK * max(0, noise - 0.3):
            return False
    return True

"""Bold prints, as on cloth and tiles. Footage has few, and their blots can pass for objects.

None may be the benchmark's mosaic or marble.
"""

import cv2
import numpy as np
from numpy.random import Generator

from morse_cli.frames import Array
from morse_cli.rendering.props import log_uniform, smooth_noise


def printed(rng: Generator, side: int) -> Array:
    """[side, side, 3] uint8: one of the prints, in shades of one colour."""
    period = min(log_uniform(rng, 4, 24), side / 3)
    inks = (_confetti, _confetti, _camouflage, _plaid)[rng.integers(4)](rng, side, period)
    shades = rng.normal(0, 1, (256, 1)) + rng.normal(0, rng.uniform(0, 0.6), (256, 3))
    palette = rng.uniform(45, 210, 3) + log_uniform(rng, 12, 40) * shades
    paint = palette.clip(0, 255).astype(np.uint8)[inks]
    return cv2.GaussianBlur(paint, (0, 0), log_uniform(rng, 0.4, 0.3 * period))


def _confetti(rng: Generator, side: int, period: float) -> Array:
    """Discs and triangles, thrown over each other."""
    inks, round_share = np.zeros((side, side), np.uint8), rng.random()
    for centre in rng.integers(side, size=(min(2500, int(3 * (side / period) ** 2)), 2)):
        reach, ink = period * rng.uniform(0.25, 0.8), (int(rng.integers(256)),)
        if rng.random() < round_share:
            cv2.circle(inks, centre.tolist(), round(reach), ink, -1)
        else:
            cv2.fillConvexPoly(inks, (centre + rng.normal(0, reach, (3, 2))).astype(np.int32), ink)
    return inks


def _camouflage(rng: Generator, side: int, period: float) -> Array:
    """Layers of blots, each in one ink."""
    inks = np.zeros((side, side), np.uint8)
    for layer in range(1, rng.integers(3, 7)):
        inks[smooth_noise(rng, (side, side), int(side / period) + 2) > 0.15 * layer] = layer
    return inks


def _plaid(rng: Generator, side: int, period: float) -> Array:
    """Two sets of uneven stripes that cross."""
    y, x = np.ogrid[:side, :side]
    turn, crossed = rng.uniform(0, np.pi), np.zeros((side, side), int)
    for angle in (turn, turn + rng.uniform(1, 2)):
        edges = np.cumsum(rng.uniform(0.3, 1.3, int(8 * side / period))) * period - 1.5 * side
        crossed = 17 * crossed + np.searchsorted(edges, x * np.cos(angle) + y * np.sin(angle))
    return crossed.astype(np.uint8)

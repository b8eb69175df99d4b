"""Props in flat colours, as in a cartoon or on a screen: only their edges show any motion."""

import cv2
import numpy as np
from numpy.random import Generator

from morse_cli.frames import Array, Size
from morse_cli.rendering.props import Props


class Flat(Props):
    def surface(self, rng: Generator, side: int) -> Array:
        return np.full((side, side, 3), _ink(rng), np.uint8)

    def backdrop(self, rng: Generator, size_hw: Size) -> tuple[Array, Array | None]:
        picture = np.full((*size_hw, 3), _ink(rng), np.uint8)
        for _ in range(rng.choice([0, 0, 3, 12])):
            corner = (rng.random(2) * size_hw[::-1]).astype(int)
            across = corner + rng.normal(0, 0.2 * min(size_hw), 2).astype(int)
            cv2.rectangle(picture, corner.tolist(), across.tolist(), _ink(rng), -1)
        return picture, None

    def silhouette(self, rng: Generator) -> Array:
        if (kind := rng.random()) < 0.4:
            return np.full((96, 96), 255, np.uint8)
        if kind < 0.6:
            return cv2.circle(np.zeros((96, 96), np.uint8), (48, 48), 46, (255,), -1, cv2.LINE_AA)
        return super().silhouette(rng)


def _ink(rng: Generator) -> list[int]:
    ink = rng.integers(256, size=3).tolist()
    return ink if rng.random() < 0.6 else ink[:1] * 3

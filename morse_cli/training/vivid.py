"""Props with detail all over, on which a fraction of a pixel of motion can be measured.

Most crops of real footage are too bare for that, and would teach the network never to trust it.
"""

import cv2
import numpy as np
from numpy.random import Generator

from morse_cli.frames import Array, Size, enlarge
from morse_cli.rendering.props import Bone, Props, log_uniform, smooth_noise
from morse_cli.training.patterns import printed


class Vivid(Props):
    def __init__(self, plain: Props, printed_share: float) -> None:
        self.plain, self.printed_share = plain, printed_share

    def surface(self, rng: Generator, side: int) -> Array:
        """A print, or a plain surface with its detail evened out and raised, over some grain."""
        if self.printed_share and rng.random() < self.printed_share:
            return printed(rng, side)
        paint = self.plain.surface(rng, side).astype(np.float32)
        wash = cv2.GaussianBlur(paint, (0, 0), log_uniform(rng, 1.5, 5))
        detail = paint - wash
        strength = np.sqrt(cv2.blur(np.square(detail).mean(-1), (15, 15)) + 2)
        grain = smooth_noise(rng, (side, side), max(3, int(side / log_uniform(rng, 2, 8))))
        detail = detail / strength[..., None] + rng.uniform(0, 0.8) * grain[..., None]
        tint = rng.random()
        wash = tint * rng.uniform(45, 210, 3) + (1 - tint) * wash
        return (wash + log_uniform(rng, 7, 30) * detail).clip(0, 255).astype(np.uint8)

    def backdrop(self, rng: Generator, size_hw: Size) -> tuple[Array, Array | None]:
        if rng.random() < 0.3:
            return self.plain.backdrop(rng, size_hw)
        return enlarge(self.surface(rng, 256), size_hw), None

    def subject(self, rng: Generator, count: int, vehicle: bool = False) -> list[Array] | None:
        return self.plain.subject(rng, count, vehicle) if rng.random() < 0.3 else None

    def skeleton(self, rng: Generator) -> tuple[Bone, ...]:
        """Often a creature that does not exist, so that no anatomy says which part moves."""
        if rng.random() < 0.3:
            return super().skeleton(rng)
        legs = int(rng.integers(1, 4))
        bones = [Bone(-1, rng.normal(0, 0.2), rng.uniform(0.25, 0.45), rng.uniform(0.15, 0.4))]
        for _ in range(legs):
            angle, width = rng.normal(np.pi, 0.15 * legs), rng.uniform(0.15, 0.35) / legs
            bones.append(Bone(-1, angle, 0.5, width, 0, rng.normal(0, 0.1 * legs)))
        for index in range(rng.integers(1, 4)):
            parent = len(bones) - 1 if index and rng.random() < 0.5 else 0
            shape = rng.normal(0, 1.5), rng.uniform(0.2, 0.4), rng.uniform(0.05, 0.15)
            bones.append(Bone(parent, *shape, rng.uniform(0.7, 1), rng.normal(0, 0.35)))
        return tuple(bones)

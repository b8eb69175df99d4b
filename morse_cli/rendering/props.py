"""What scenes are made of: surfaces, silhouettes and skeletons. These need no footage."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from morse_cli.frames import Array, Size, enlarge


@dataclass(frozen=True)
class Bone:
    """Lengths are shares of the figure's height. Angles are radians clockwise from upright."""

    parent: int  # -1 for the hips
    angle: float
    length: float
    width: float
    along: float = 1.0  # where on the parent it is attached
    swing: float = 0.0  # amplitude while walking; the sign sets the phase


PERSON = (
    Bone(-1, 0, 0.34, 0.22),
    Bone(0, 0, 0.15, 0.12, 1.05, 0.05),
    Bone(0, 2.7, 0.18, 0.07, 0.9, 0.4), Bone(2, 0.2, 0.19, 0.055, 1, 0.3),
    Bone(0, -2.7, 0.18, 0.07, 0.9, -0.4), Bone(4, -0.2, 0.19, 0.055, 1, -0.3),
    Bone(-1, 3.0, 0.25, 0.1, 0, -0.4), Bone(6, 0.1, 0.25, 0.075, 1, -0.3),
    Bone(-1, -3.0, 0.25, 0.1, 0, 0.4), Bone(8, -0.1, 0.25, 0.075, 1, 0.3),
)  # fmt: skip
ANIMAL = (
    Bone(-1, 1.57, 0.7, 0.32),
    Bone(0, -0.8, 0.3, 0.15, 1, 0.1), Bone(1, 1.2, 0.2, 0.13, 1, 0.1),
    Bone(-1, -1.0, 0.3, 0.04, 0, 0.4),
    Bone(0, 1.45, 0.5, 0.08, 0.05, 0.4), Bone(0, 1.7, 0.5, 0.08, 0.15, -0.4),
    Bone(0, 1.45, 0.5, 0.07, 0.85, -0.4), Bone(0, 1.7, 0.5, 0.07, 0.95, 0.4),
)  # fmt: skip


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def smooth_noise(rng: Generator, size_hw: Size, cells: int) -> Array:
    coarse = rng.standard_normal((cells, cells), np.float32)
    return cv2.resize(coarse, size_hw[::-1], interpolation=cv2.INTER_CUBIC)


def with_alpha(rgb: Array, alpha: Array | None = None) -> Array:
    rgba = cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA)
    if alpha is not None:
        rgba[..., 3] = enlarge(alpha, rgb.shape[:2])
    return rgba


class Props:
    """Procedural props. Subclasses bring real footage, or the benchmark's unseen ones."""

    def surface(self, rng: Generator, side: int) -> Array:
        """[side, side, 3] uint8: mottled paint, perhaps with boxes, discs and lines on it."""
        base = rng.uniform(30, 220) + rng.normal(0, 25, 3)
        strength = log_uniform(rng, 1.5, 25)
        grain = sum(smooth_noise(rng, (side, side), n) for n in (3, side // 8, side // 3))
        paint = base + strength * np.asarray(grain)[..., None]
        picture = paint.clip(0, 255).astype(np.uint8)
        for _ in range(rng.choice([0, 4, 20])):
            colour = (base + rng.normal(0, 45) + rng.normal(0, 20, 3)).tolist()
            x, y, w, h = (rng.random(4) * side * (1, 1, 0.3, 0.3)).astype(int).tolist()
            match rng.integers(3):
                case 0:
                    cv2.rectangle(picture, (x, y), (x + w, y + h), colour, -1)
                case 1:
                    cv2.circle(picture, (x, y), w // 2, colour, -1, cv2.LINE_AA)
                case _:
                    cv2.line(picture, (x, 0), (x + w // 4, side), colour, 1 + h // 12, cv2.LINE_AA)
        return picture

    def backdrop(self, rng: Generator, size_hw: Size) -> tuple[Array, Array | None]:
        """A whole picture, and the 8-bit mask of its subject if it has one."""
        return enlarge(self.surface(rng, 256), size_hw), None

    def subject(self, rng: Generator, count: int, vehicle: bool = False) -> list[Array] | None:
        """`count` successive RGBA cut-outs of something alive, where there is footage of such."""
        return None

    def silhouette(self, rng: Generator) -> Array:
        """[96, 96] uint8 alpha: a blob, a wheel, a lattice or a bush."""
        alpha, kind = np.zeros((96, 96), np.uint8), rng.random()
        if kind < 0.6:
            angles = np.linspace(0, 2 * np.pi, rng.choice([4, 6, 40]), endpoint=False) + np.pi / 4
            radii = 1 + sum(
                rng.normal(0, 0.1) * np.sin(n * angles + rng.uniform(0, 6)) for n in (2, 3, 5)
            )
            points = np.stack([np.cos(angles), np.sin(angles)], 1) * np.asarray(radii)[:, None]
            points = 2 + 91 * (points - points.min(0)) / np.ptp(points, axis=0)
            cv2.fillPoly(alpha, [points.astype(np.int32)], (255,), cv2.LINE_AA)
        elif kind < 0.72:
            cv2.circle(alpha, (48, 48), 42, (255,), int(rng.integers(5, 10)), cv2.LINE_AA)
            cv2.line(alpha, (8, 48), (88, 48), (255,), 4, cv2.LINE_AA)
        elif kind < 0.86:
            step, bar = int(rng.integers(12, 46)), int(rng.integers(2, 7))
            alpha[:, np.arange(96) % step < bar] = alpha[np.arange(96) % (2 * step) < bar] = 255
        else:
            reach = np.hypot(*np.ogrid[-1:1:96j, -1:1:96j])
            alpha[smooth_noise(rng, (96, 96), 14) > 3.5 * reach**2 - 1.5] = 255
        return cv2.GaussianBlur(alpha, (3, 3), 0.6)

    def limb(self, rng: Generator) -> Array:
        """[64, 24] uint8 alpha of one bone."""
        y, x = np.ogrid[-1:1:64j, -1:1:24j]
        reach = np.abs(x) ** 2 + np.abs(y) ** rng.uniform(3, 8)
        return ((1 - reach) * 1500).clip(0, 255).astype(np.uint8)

    def skeleton(self, rng: Generator) -> tuple[Bone, ...]:
        return PERSON if rng.random() < 0.75 else ANIMAL

"""What the stages hand to each other.

Shapes use these letters throughout: H, W picture; h, w cells (half the working size);
N pictures or pairs in a batch; Q queries; C channels. Sizes are (height, width).
Times are exact fractions of a second on the source's own clock.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from morse_cli.errors import MorseError

Array = NDArray[Any]
Size = tuple[int, int]

MAX_SIDE = 16384
MAX_PIXELS = 16384 * 9216


@dataclass(frozen=True)
class Stamp:
    """Which frame this is. `size_hw` is the size at which a player shows it."""

    index: int
    time: Fraction
    name: str
    size_hw: Size


@dataclass(frozen=True)
class Frame:
    stamp: Stamp
    rgb: Array  # [H, W, 3] uint8, upright, at the size that the reader was asked for
    grey_at: Callable[[Size], Array] | None = None  # from the original, which it keeps in memory
    larger: Array | None = None  # what that gave, for the frames that are searched for specks


@dataclass(frozen=True)
class Mask:
    """One frame's result. Full-size arrays are made on request, as most callers need just one."""

    stamp: Stamp
    logits: Array  # [h, w] float32
    cutoff: float = 0.0  # the threshold, as a logit
    identities: Array | None = None  # [h, w] int32: each cell's track or 0, if asked for
    judged: bool = True  # False if no other frame shares its view: then empty means unknown
    travel: dict[int, Array] = field(default_factory=dict)  # each track's, in pixels, as (x, y)

    @property
    def moving(self) -> Array:
        """[H, W] bool."""
        if self.logits.max() <= self.cutoff:
            return np.zeros(self.stamp.size_hw, bool)
        return enlarge(self.logits, self.stamp.size_hw) > self.cutoff

    @property
    def alpha(self) -> Array:
        """[H, W] uint8: `moving` as 0 and 255, but for the pixels that its outline cuts."""
        if self.logits.max() <= self.cutoff:
            return np.zeros(self.stamp.size_hw, np.uint8)
        return coverage(enlarge(self.logits - np.float32(self.cutoff), self.stamp.size_hw))

    @property
    def probability(self) -> Array:
        """[H, W] float32 from 0 to 1."""
        return 1 / (1 + cv2.exp(enlarge(-self.logits, self.stamp.size_hw)))


@dataclass(frozen=True)
class Watch:
    """The needs of a reader who asks only when things move."""

    moves: Callable[[Array], bool]  # of the cells that are marked
    shortest: Fraction  # seconds of motion that must not be missed


def enlarge(picture: Array, size_hw: Size) -> Array:
    return cv2.resize(picture, size_hw[::-1], interpolation=cv2.INTER_LINEAR)


def coverage(field: Array) -> Array:
    """uint8: how much of each pixel lies where a smooth field is above zero."""
    alpha = (field > 0).view(np.uint8) * np.uint8(255)
    outline = cv2.morphologyEx(alpha, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    (y, x), (last_y, last_x) = (
        np.divmod(np.flatnonzero(outline.view(bool)), field.shape[1]),
        np.subtract(field.shape, 1),
    )
    across = field[y, np.minimum(x + 1, last_x)] - field[y, np.maximum(x - 1, 0)]
    down = field[np.minimum(y + 1, last_y), x] - field[np.maximum(y - 1, 0), x]
    depth_px = 2 * field[y, x] / (np.hypot(across, down) + 1e-6)
    alpha[y, x] = np.ceil(127 + 255 * depth_px).clip(0, 255)
    return alpha


def resize(picture: Array, size_hw: Size) -> Array:
    """Resize in either direction without aliasing."""
    if picture.shape[:2] == size_hw:
        return picture
    if picture.shape[0] * picture.shape[1] < size_hw[0] * size_hw[1]:
        return enlarge(picture, size_hw)
    return cv2.resize(picture, size_hw[::-1], interpolation=cv2.INTER_AREA)


def grey_of(rgb: Array, size_hw: Size) -> Array:
    return resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), size_hw)


def connected_regions(marked: Array) -> tuple[Array, Array]:
    """Each pixel's region number, 0 for unmarked, and each number's area."""
    _, numbers, stats, _ = cv2.connectedComponentsWithStats(marked.view(np.uint8))
    return numbers, stats[:, cv2.CC_STAT_AREA]


def dilated(marked: Array, side: int) -> Array:
    """Bool, by a square of this side."""
    return cv2.dilate(marked.view(np.uint8), np.ones((side, side), np.uint8)) > 0


def regions_touching(marked: Array, seeds: Array) -> Array:
    """The connected regions of `marked` that hold any of `seeds`, and one pixel around them."""
    regions, areas = connected_regions(marked)
    kept = np.zeros(len(areas), np.uint8)
    kept[regions[seeds & marked]] = 1
    return dilated(kept[regions], 3)


def check_size(name: object, size_hw: Size) -> None:
    height, width = size_hw
    if max(size_hw) > MAX_SIDE or height * width > MAX_PIXELS:
        raise MorseError(
            f"{name}: frames of {width}x{height} are over the 16K limit "
            f"({MAX_SIDE}x{MAX_PIXELS // MAX_SIDE}); scale them down first"
        )

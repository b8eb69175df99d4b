"""What the stages hand to each other.

Shapes use these letters throughout: H, W picture; h, w cells (half the working size);
N pictures or pairs in a batch; Q queries; C channels. Sizes are (height, width).
Times are exact fractions of a second on the source's own clock.
"""

from dataclasses import dataclass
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


@dataclass(frozen=True)
class Mask:
    """One frame's result. Full-size arrays are made on request, as most callers need just one."""

    stamp: Stamp
    logits: Array  # [h, w] float32
    cutoff: float = 0.0  # the threshold, as a logit
    identities: Array | None = None  # [h, w] uint8: which object a cell belongs to, if known
    judged: bool = True  # False if no other frame shares its view: then empty means unknown

    @property
    def moving(self) -> Array:
        """[H, W] bool."""
        if self.logits.max() <= self.cutoff:
            return np.zeros(self.stamp.size_hw, bool)
        return enlarge(self.logits, self.stamp.size_hw) > self.cutoff

    @property
    def probability(self) -> Array:
        """[H, W] float32 from 0 to 1."""
        return 1 / (1 + cv2.exp(enlarge(-self.logits, self.stamp.size_hw)))


def enlarge(picture: Array, size_hw: Size) -> Array:
    return cv2.resize(picture, size_hw[::-1], interpolation=cv2.INTER_LINEAR)


def resize(picture: Array, size_hw: Size) -> Array:
    """Resize in either direction without aliasing."""
    if picture.shape[:2] == size_hw:
        return picture
    if picture.shape[0] * picture.shape[1] < size_hw[0] * size_hw[1]:
        return enlarge(picture, size_hw)
    return cv2.resize(picture, size_hw[::-1], interpolation=cv2.INTER_AREA)


def connected_regions(marked: Array) -> tuple[Array, Array]:
    """Each pixel's region number, 0 for unmarked, and each number's area."""
    _, numbers, stats, _ = cv2.connectedComponentsWithStats(marked.view(np.uint8))
    return numbers, stats[:, cv2.CC_STAT_AREA]


def regions_touching(marked: Array, seeds: Array) -> Array:
    """The connected regions of `marked` that hold any of `seeds`, and one pixel around them."""
    regions, areas = connected_regions(marked)
    kept = np.zeros(len(areas), np.uint8)
    kept[regions[seeds & marked]] = 1
    return cv2.dilate(kept[regions], np.ones((3, 3), np.uint8)) > 0


def check_size(name: object, size_hw: Size) -> None:
    height, width = size_hw
    if max(size_hw) > MAX_SIDE or height * width > MAX_PIXELS:
        raise MorseError(
            f"{name}: frames of {width}x{height} are over the 16K limit "
            f"({MAX_SIDE}x{MAX_PIXELS // MAX_SIDE}); scale them down first"
        )

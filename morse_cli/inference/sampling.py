"""Coarse to fine in time: a frame needs no network if those on both sides of it agree.

Frames with the roundest numbers are judged first. Then come those half-way between, and so on.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from math import ceil

import cv2
import numpy as np

from morse_cli.frames import Array, Watch, connected_regions, dilated
from morse_cli.geometry.flow import CUT_SHARE, FlowPair
from morse_cli.geometry.matches import NEAR_GAPS
from morse_cli.inference.postprocess import FrameLogits, along_flow, hysteresis
from morse_cli.inference.timeline import Route, Timeline
from morse_cli.profiling import timed

CARRY_GAPS = 2 * NEAR_GAPS  # so that every step is in view of a frame that is judged
UNSEEN, MOST_UNSEEN = 22, 24  # grey levels of mismatch, and the largest patch that may pass them
DISPUTED, DISPUTED_RIM = 0.17, 4.0  # the cells that may be: of a region's area, and of its root
LONGEST_HOLD = Fraction(1)  # seconds

Settled = Mapping[int, Callable[[], FrameLogits]]


@dataclass
class Sampler(ABC):
    timeline: Timeline
    widest: int  # a power of two: the stride of the frames that are always judged
    unit: int  # frames

    def stride_of(self, position: int) -> int:
        """By the frame's number, so that it does not matter where reading began."""
        numbers = (
            stamp.index // self.unit | self.widest for stamp in self.timeline.held[position].stamps
        )
        return max(number & -number for number in numbers)

    @abstractmethod
    def needs_flow(self, early: int, late: int) -> bool:
        """Whether this step's flow is likely to be asked for."""

    @abstractmethod
    def between(self, position: int, settled: Settled) -> Array | None:
        """A frame's logits from those of wider stride on its two sides, if they will do."""


class Carrier(Sampler):
    """Carries masks along the flow."""

    def needs_flow(self, early: int, late: int) -> bool:
        return not self.timeline.unchanged(early, late)

    def between(self, position: int, settled: Settled) -> Array | None:
        if self.stride_of(position) == self.widest:
            return None
        routes = [self._to_wider(position, direction) for direction in (-1, 1)]
        if all(self.timeline.unchanged(position, route[-1]) for route in routes):
            return None  # most likely still, which costs less to find than the flow would
        if not all(route[-1] in settled for route in routes):
            return None
        pairs = [self.timeline.joined(route)() for route in routes]
        return carried(pairs, [settled[route[-1]]().logits for route in routes])

    def _to_wider(self, position: int, direction: int) -> Route:
        stride = self.stride_of(position)
        routes = self.timeline.walk(position, direction, stride)
        return next((route for route in routes if self.stride_of(route[-1]) > stride), (position,))


@timed("post-process")
def carried(pairs: list[FlowPair], logits: list[Array]) -> Array | None:
    """None if the two sides disagree on a region, or if neither shows some part of the frame."""
    mean, sides = along_flow(list(zip(pairs, logits, strict=True)), power=3)
    # The trunk's verdicts decide, so that more targets never mark less.
    behind, ahead = (side[..., 2] for side in sides)
    marked = np.maximum(behind, ahead) > 0
    regions, areas = connected_regions(marked)
    disputed = np.bincount(regions[marked & (behind * ahead < 0)], minlength=len(areas))
    if (disputed > DISPUTED * areas + DISPUTED_RIM * np.sqrt(areas)).any():
        return None
    unseen = cv2.blur(cv2.min(pairs[0].mismatch, pairs[1].mismatch), (3, 3)) > UNSEEN
    unseen &= ~dilated(marked, 5)
    return mean if connected_regions(unseen)[1][1:].max(initial=0) <= MOST_UNSEEN else None


class Holder(Sampler):
    """Repeats the last mask for as long as things go on moving, or stay still."""

    def __init__(self, timeline: Timeline, watch: Watch, cutoff: float) -> None:
        frames = ceil(min(watch.shortest, LONGEST_HOLD) * timeline.rate)
        super().__init__(timeline, 1 << max(frames, 1).bit_length() - 1, 1)
        self.watch, self.cutoff, self.outcome = watch, cutoff, by_identity(hysteresis)

    def needs_flow(self, early: int, late: int) -> bool:
        return self.timeline.changed_share(early, late) >= CUT_SHARE

    def between(self, position: int, settled: Settled) -> Array | None:
        if self.stride_of(position) == self.widest:
            return None
        ends = [self._wider(position, direction) for direction in (-1, 1)]
        if not all(end in settled for end in ends):
            return None
        behind, ahead = (settled[end]() for end in ends)
        if behind.judged and ahead.judged and self._moves(behind) == self._moves(ahead):
            return behind.logits
        return None

    def _wider(self, position: int, direction: int) -> int:
        other, stride = position + direction, self.stride_of(position)
        while other in self.timeline.held and self.stride_of(other) <= stride:
            other += direction
        return other

    def _moves(self, item: FrameLogits) -> bool:
        return self.watch.moves(self.outcome(item.logits) > self.cutoff)


def by_identity(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """Remembers its results for the latest arrays, which held frames share."""
    known: dict[int, tuple[Array, Array]] = {}

    def remembered(values: Array) -> Array:
        key = id(values)
        known[key] = known.pop(key) if key in known else (values, function(values))
        if len(known) > 32:
            del known[next(iter(known))]
        return known[key][1]

    return remembered

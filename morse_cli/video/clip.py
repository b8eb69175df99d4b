"""A clip: frames in order, from a video file or a folder of pictures."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import chain
from math import ceil
from pathlib import Path
from typing import ClassVar

import av

from morse_cli.errors import DamagedInputError
from morse_cli.frames import Frame, Size, Stamp
from morse_cli.spans import Span
from morse_cli.video.orientation import Orientation

# The size to read frames at: one for all, one for each frame's own size, or as they are shown.
Scale = Size | Callable[[Size], Size] | None


def scaled(size_hw: Size, scale: Scale) -> Size:
    return scale(size_hw) if callable(scale) else scale or size_hw


@dataclass
class Clip(ABC):
    path: Path
    start: Span | None = None  # the first frame that is read
    end: Span | None = None  # the first that is not

    size_hw: Size = (0, 0)
    rate: Fraction = Fraction(24)
    time_base: Fraction = Fraction(1, 24)
    origin: Fraction = Fraction(0)  # the time at which a player's clock shows zero
    length: int | None = None  # frames in the whole clip: an estimate, for progress and names
    timecode: str | None = None
    has_sound: bool = False
    orientation: Orientation = field(default_factory=Orientation)  # of `originals`
    damage: str | None = None  # set while reading
    failure: Exception | None = None  # likewise: what stopped the source

    may_block: ClassVar[bool] = False  # the next frame might never come

    @abstractmethod
    def frames(self, scale: Scale = None) -> Iterator[Frame]:
        """Upright frames. Each call starts afresh."""

    def frames_around(self, scale: Scale, seconds: Fraction) -> Iterator[Frame]:
        """With about this much more before `start` and after `end`, where damage does not count."""
        wider, more = copy(self), ceil(seconds * self.rate)
        if self.start and self.start.seconds:
            earlier = self.start.in_seconds(self.rate) - seconds
            wider.start = Span(seconds=earlier) if earlier > 0 else None
        elif self.start:
            wider.start = Span(max(0, self.start.frames - more))
        wider.end = self.end and replace(self.end, frames=self.end.frames + more)
        side, outside = -1, None
        for frame in chain(wider.frames(scale), [None]):
            if side <= 0:  # what has gone wrong since the last frame, within the range
                side = self.side_of(frame.stamp) if frame else 0
                outside = wider.damage if side < 0 else outside
                if wider.damage != outside:
                    self.damage = wider.damage
            self.failure = wider.failure
            if frame:
                yield frame

    def originals(self) -> Iterator[av.VideoFrame]:
        """The same frames in their own depth and colours, and not yet turned."""
        return (av.VideoFrame.from_ndarray(frame.rgb, "rgb24") for frame in self.frames())

    def orientation_at(self, index: int) -> Orientation:
        """From a frame as its file stores it, to upright."""
        return self.orientation

    def notes(self, with_sound: bool = False) -> list[str]:
        """What the source holds that is not used. Complete once it has been read."""
        return []

    def started(self, index: int, time: Fraction) -> bool:
        return self.start is None or self.start.reached(index, time - self.origin, self.rate)

    def ended(self, index: int, time: Fraction) -> bool:
        return self.end is not None and self.end.reached(index, time - self.origin, self.rate)

    def side_of(self, stamp: Stamp) -> int:
        """-1 before `start`, 1 from `end` on, and 0 between."""
        return self.ended(stamp.index, stamp.time) - (not self.started(stamp.index, stamp.time))

    def holds(self, stamp: Stamp) -> bool:
        return self.started(stamp.index, stamp.time) and not self.ended(stamp.index, stamp.time)

    def expected_frames(self) -> int | None:
        """About how many frames lie between `start` and `end`."""
        first, last = (
            round(span.in_seconds(self.rate) * self.rate) if span else None
            for span in (self.start, self.end)
        )
        return len(range(self.length)[first:last]) if self.length else None

    def raise_if_damaged(self) -> None:
        if self.failure:
            raise self.failure
        if self.damage:
            raise DamagedInputError(f"{self.path}: {self.damage}")

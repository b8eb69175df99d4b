"""A clip: frames in order, from a video file or a folder of pictures."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from morse_cli.errors import DamagedInputError
from morse_cli.frames import Frame, Size
from morse_cli.spans import Span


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
    damage: str | None = None  # set while reading

    @abstractmethod
    def frames(self, size_hw: Size | None = None) -> Iterator[Frame]:
        """Upright frames at `size_hw`, or as a player shows them. Each call starts afresh."""

    def started(self, index: int, time: Fraction) -> bool:
        return self.start is None or self.start.reached(index, time - self.origin, self.rate)

    def ended(self, index: int, time: Fraction) -> bool:
        return self.end is not None and self.end.reached(index, time - self.origin, self.rate)

    def expected_frames(self) -> int | None:
        """About how many frames lie between `start` and `end`."""
        first, last = (
            round(span.in_seconds(self.rate) * self.rate) if span else None
            for span in (self.start, self.end)
        )
        return len(range(self.length)[first:last]) if self.length else None

    def raise_if_damaged(self) -> None:
        if self.damage:
            raise DamagedInputError(f"{self.path}: {self.damage}")

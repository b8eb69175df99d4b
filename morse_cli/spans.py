"""Positions and lengths in a clip, as people type them: frames, seconds or a timecode."""

import re
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from math import isfinite
from numbers import Integral, Real

from morse_cli.errors import OptionError

_NUMBER = r"(?:\d{1,12}(?:\.\d{0,12})?|\.\d{1,12})"


@dataclass(frozen=True)
class Span:
    """`frames` plus `seconds`. Only a timecode such as 00:01:02:12 has both."""

    frames: int = 0
    seconds: Fraction = Fraction(0)

    @classmethod
    def parse(cls, value: Time, option: str) -> Span:
        """A whole number counts frames; 1.5, 2s, 40ms, 1:02.5 and 00:01:02:12 are times."""
        if isinstance(value, Span):
            return value
        if isinstance(value, Real) and not isinstance(value, Integral) and isfinite(value):
            return cls(seconds=Fraction(float(value)).limit_denominator(10**6))
        text = str(value).strip()
        sign = -1 if text.startswith("-") else 1
        text = text.removeprefix("-")
        if found := re.fullmatch(r"(\d{1,12})f?", text):
            return cls(frames=sign * int(found[1]))
        if found := re.fullmatch(rf"({_NUMBER})(s|ms)?", text):
            return cls(seconds=sign * Fraction(found[1]) / (1000 if found[2] == "ms" else 1))
        if found := re.fullmatch(rf"(?:(\d+):)?(\d+):({_NUMBER})(?::(\d+))?", text):
            hours, minutes, seconds, frames = (Fraction(part or 0) for part in found.groups())
            return cls(sign * int(frames), sign * (3600 * hours + 60 * minutes + seconds))
        raise OptionError(
            f"{option} {value}: give frames (120), seconds (4.5s) or a timecode (00:01:30)"
        )

    @property
    def negative(self) -> bool:
        return self.frames < 0 or self.seconds < 0

    def in_seconds(self, rate: Fraction) -> Fraction:
        return self.seconds + self.frames / rate

    def reached(self, frames: int, seconds: Fraction, rate: Fraction) -> bool:
        """Whether a point this many frames and seconds along is at or past this span's end."""
        if not self.seconds:
            return frames >= abs(self.frames)
        # Containers round their timestamps, Matroska to a millisecond.
        return seconds >= abs(self.in_seconds(rate)) - Fraction(1, 1000)


@dataclass(frozen=True)
class Pick:
    """A point of a frame, in pixels, as X,Y@TIME."""

    x: float
    y: float
    time: Span
    text: str

    @classmethod
    def parse(cls, text: str) -> Pick:
        if found := re.fullmatch(rf"\s*({_NUMBER})\s*,\s*({_NUMBER})\s*@([^-]+)", text):
            return cls(float(found[1]), float(found[2]), Span.parse(found[3], "--select"), text)
        raise OptionError(f"--select {text}: give a pixel and a time, as in 640,360@4.5s")

    def __str__(self) -> str:
        return self.text


Time = Span | str | float | Fraction


def parse_range(start: Time | None, end: Time | None) -> tuple[Span | None, Span | None]:
    first = None if start is None else Span.parse(start, "--start")
    last = None if end is None else Span.parse(end, "--end")
    if any(span and span.negative for span in (first, last)):
        raise OptionError("--start and --end count from the beginning, and cannot be negative")
    if (
        last
        and last.frames <= (first or Span()).frames
        and last.seconds <= (first or Span()).seconds
    ):
        raise OptionError(f"--end {end} must come after --start {start or 0}")
    return first, last


def parse_rate(value: str | float | Fraction | None) -> Fraction | None:
    if value is None:
        return None
    with suppress(ValueError, ZeroDivisionError):
        if Fraction(1, 1000) <= (rate := Fraction(str(value))) <= 1000:
            return rate.limit_denominator(10000)
    raise OptionError(f"--fps {value}: give a rate up to 1000, such as 25 or 30000/1001")

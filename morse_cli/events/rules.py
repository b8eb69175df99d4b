"""What counts as an event. Checked here, before anything heavy is imported."""

import re
from dataclasses import dataclass
from math import hypot
from typing import NamedTuple

from morse_cli.errors import OptionError
from morse_cli.spans import Span

Polygon = list[tuple[float, float]]


class Line(NamedTuple):
    x1: float
    y1: float
    x2: float
    y2: float

    @property
    def ways(self) -> dict[bool, str]:
        """What a crossing is called on the screen, by whether it ends on the positive side."""
        across, down = self.x2 - self.x1, self.y2 - self.y1
        if abs(down) >= abs(across):
            return {down < 0: "rightward", down > 0: "leftward"}
        return {across > 0: "downward", across < 0: "upward"}

    def side_of(self, point: tuple[float, float]) -> float:
        """The signed distance."""
        across, down = self.x2 - self.x1, self.y2 - self.y1
        return (across * (point[1] - self.y1) - down * (point[0] - self.x1)) / hypot(across, down)

    def cuts(self, start: tuple[float, float], end: tuple[float, float]) -> bool:
        """Whether a step from one side to the other passes between its ends."""
        step = Line(*start, *end)
        return step.side_of(self[:2]) * step.side_of(self[2:]) <= 0


@dataclass(frozen=True)
class Rules:
    min_length: str = "0.3s"
    min_area: str = "0.05%"
    before: str = "1.5s"
    after: str = "2s"
    roi: tuple[str, ...] = ()
    line: tuple[str, ...] = ()
    any_motion: bool = False

    def __post_init__(self) -> None:
        for name in ("min_length", "before", "after"):
            if self.span(name).negative:
                raise OptionError(
                    f"--{name.replace('_', '-')} {getattr(self, name)}: cannot be negative"
                )
        self.min_pixels(1)
        self.polygons()
        self.lines()

    def span(self, name: str) -> Span:
        return Span.parse(getattr(self, name), f"--{name.replace('_', '-')}")

    def min_pixels(self, frame_pixels: int) -> float:
        found = re.fullmatch(r"(\d+)|(\d*\.?\d+)%", str(self.min_area))
        if not found or float(found[2] or 0) > 100:
            raise OptionError(f"--min-area {self.min_area}: give pixels (400) or a share (0.1%)")
        return int(found[1]) if found[1] else float(found[2]) / 100 * frame_pixels

    def polygons(self) -> list[Polygon]:
        return [_polygon(text) for text in self.roi]

    def lines(self) -> list[Line]:
        return list(dict.fromkeys(map(_line, self.line)))


def _numbers(text: str) -> list[float]:
    """None at all, if any part is not one."""
    parts = re.split(r"[\s,]+", text.strip())
    return (
        list(map(float, parts)) if all(re.fullmatch(r"\d{1,5}(\.\d+)?", p) for p in parts) else []
    )


def _line(text: str) -> Line:
    numbers = _numbers(text)
    if len(numbers) != 4 or numbers[:2] == numbers[2:]:
        raise OptionError(f"--line {text}: give its two ends as x1,y1,x2,y2, in pixels")
    return Line._make(int(number) if number.is_integer() else number for number in numbers)


def _polygon(text: str) -> Polygon:
    numbers = _numbers(text)
    if len(numbers) == 4 and min(numbers[2:]) > 0:
        x, y, width, height = numbers
        return [(x, y), (x + width, y), (x + width, y + height), (x, y + height)]
    if len(numbers) >= 6 and len(numbers) % 2 == 0:
        return list(zip(numbers[::2], numbers[1::2], strict=True))
    raise OptionError(
        f"--roi {text}: give x,y,width,height or three or more x,y corners, in pixels"
    )

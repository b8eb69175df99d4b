"""What counts as an event. Checked here, before anything heavy is imported."""

import re
from dataclasses import dataclass

from morse_cli.errors import OptionError
from morse_cli.spans import Span

Polygon = list[tuple[float, float]]


@dataclass(frozen=True)
class Rules:
    min_length: str = "0.3s"
    min_area: str = "0.05%"
    before: str = "1.5s"
    after: str = "2s"
    roi: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in ("min_length", "before", "after"):
            if self.span(name).negative:
                raise OptionError(
                    f"--{name.replace('_', '-')} {getattr(self, name)}: cannot be negative"
                )
        self.min_pixels(1)
        self.polygons()

    def span(self, name: str) -> Span:
        return Span.parse(getattr(self, name), f"--{name.replace('_', '-')}")

    def min_pixels(self, frame_pixels: int) -> float:
        found = re.fullmatch(r"(\d+)|(\d*\.?\d+)%", str(self.min_area))
        if not found or float(found[2] or 0) > 100:
            raise OptionError(f"--min-area {self.min_area}: give pixels (400) or a share (0.1%)")
        return int(found[1]) if found[1] else float(found[2]) / 100 * frame_pixels

    def polygons(self) -> list[Polygon]:
        return [_polygon(text) for text in self.roi]


def _polygon(text: str) -> Polygon:
    parts = re.split(r"[\s,]+", text.strip())
    numbers = [float(part) for part in parts if re.fullmatch(r"\d{1,5}(\.\d+)?", part)]
    if len(numbers) == len(parts) == 4 and min(numbers[2:]) > 0:
        x, y, width, height = numbers
        return [(x, y), (x + width, y), (x + width, y + height), (x, y + height)]
    if len(numbers) == len(parts) >= 6 and len(numbers) % 2 == 0:
        return list(zip(numbers[::2], numbers[1::2], strict=True))
    raise OptionError(
        f"--roi {text}: give x,y,width,height or three or more x,y corners, in pixels"
    )

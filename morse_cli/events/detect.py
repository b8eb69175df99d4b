"""From masks to events. Seconds, areas and boxes are those that a player shows."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field

import cv2
import numpy as np

from morse_cli.errors import OptionError
from morse_cli.events.rules import Rules
from morse_cli.frames import Array, Mask, Size, Watch
from morse_cli.video.clip import Clip

TIMELINE_BINS = 400
LULL_SECONDS = 0.25  # motion that pauses for less than this is one motion
_EPSILON = 1e-6


@dataclass(frozen=True)
class Event:
    start_seconds: float
    end_seconds: float
    start_frame: int
    end_frame: int  # the last one within the event
    motion_start_seconds: float
    motion_end_seconds: float
    peak_frame: int
    peak_seconds: float
    peak_area: int
    peak_area_percent: float
    bbox: list[int]  # x, y, width and height at the peak


@dataclass
class Burst:
    """Unpadded motion, as positions in the list of frames seen."""

    first: int
    last: int
    peak: int
    bbox: list[int] = field(default_factory=list)
    thumbnail: bytes = b""


class Detector:
    def __init__(self, clip: Clip, rules: Rules) -> None:
        self.clip, self.rules = clip, rules
        self.pixels = clip.size_hw[0] * clip.size_hw[1]
        self.least = rules.min_pixels(self.pixels) / self.pixels
        self.polygons = [np.array(polygon) / clip.size_hw[::-1] for polygon in rules.polygons()]
        if any(polygon.min(0).max() >= 1 for polygon in self.polygons):
            raise OptionError(
                f"{clip.path}: --roi lies outside its {clip.size_hw[1]}x{clip.size_hw[0]} frames"
            )
        self.region: Array | None = None
        self.numbers, self.seconds, self.shares = array("q"), array("d"), array("d")
        self.bursts: list[Burst] = []

    @property
    def watch(self) -> Watch:
        def moves(marked: Array) -> bool:
            return self._enough(np.count_nonzero(self._within_roi(marked)) / marked.size)

        return Watch(moves, self.rules.span("min_length").in_seconds(self.clip.rate))

    def _enough(self, share: float) -> bool:
        return share > 0 and share >= self.least

    def _within_roi(self, marked: Array) -> Array:
        if not self.polygons:
            return marked.view(np.uint8)
        if self.region is None or self.region.shape != marked.shape:
            self.region = _filled(self.polygons, marked.shape)
        return marked & self.region

    def add(self, mask: Mask) -> Burst | None:
        """Take the next frame. If that is the peak of its burst so far, give the burst."""
        cells = self._within_roi(mask.logits > mask.cutoff)
        share, now = np.count_nonzero(cells) / cells.size, len(self.shares)
        self.numbers.append(mask.stamp.index)
        self.seconds.append(float(mask.stamp.time - self.clip.origin))
        self.shares.append(share)
        if not self._enough(share):
            return None
        if not self.bursts or self.seconds[now] - self._end_of(self.bursts[-1].last) > LULL_SECONDS:
            self.bursts.append(Burst(now, now, now))
        burst = self.bursts[-1]
        burst.last = now
        if burst.peak != now and share <= self.shares[burst.peak]:
            return None
        scale = np.tile(np.divide(mask.stamp.size_hw, cells.shape)[::-1], 2)
        x, y, width, height = cv2.boundingRect(cells)
        left, top, right, bottom = (
            (scale * (x, y, x + width, y + height)).round().astype(int).tolist()
        )
        burst.peak, burst.bbox = now, [left, top, right - left, bottom - top]
        return burst

    def _end_of(self, position: int) -> float:
        if position + 1 < len(self.seconds):
            return self.seconds[position + 1]
        return self.seconds[position] + float(1 / self.clip.rate)

    def events(self) -> Iterable[tuple[Event, bytes]]:
        """Long enough bursts, padded, and merged where they then overlap, with thumbnails."""
        least, before, after = (
            float(self.rules.span(name).in_seconds(self.clip.rate))
            for name in ("min_length", "before", "after")
        )
        groups: list[list[Burst]] = []
        for burst in self.bursts:
            if self._end_of(burst.last) - self.seconds[burst.first] < least - _EPSILON:
                continue
            if (
                not groups
                or self.seconds[burst.first] - before > self._end_of(groups[-1][-1].last) + after
            ):
                groups.append([])
            groups[-1].append(burst)
        for group in groups:
            top = max(group, key=lambda burst: self.shares[burst.peak])
            begins, ends = self.seconds[group[0].first], self._end_of(group[-1].last)
            start = max(begins - before, self.seconds[0])
            end = min(ends + after, self._end_of(len(self.seconds) - 1))
            event = Event(
                start_seconds=round(start, 3),
                end_seconds=round(end, 3),
                start_frame=self.numbers[bisect_right(self.seconds, start + _EPSILON) - 1],
                end_frame=self.numbers[bisect_left(self.seconds, end - _EPSILON) - 1],
                motion_start_seconds=round(begins, 3),
                motion_end_seconds=round(ends, 3),
                peak_frame=self.numbers[top.peak],
                peak_seconds=round(self.seconds[top.peak], 3),
                peak_area=round(self.shares[top.peak] * self.pixels),
                peak_area_percent=round(100 * self.shares[top.peak], 3),
                bbox=top.bbox,
            )
            yield event, top.thumbnail

    def timeline(self) -> tuple[float, float, list[float]]:
        """The first and last second, and the largest moving share in equal steps between."""
        first, last = self.seconds[0], self._end_of(len(self.seconds) - 1)
        starts = np.linspace(first, last, min(TIMELINE_BINS, len(self.seconds)), endpoint=False)
        shown = np.searchsorted(self.seconds, starts + _EPSILON) - 1
        return first, last, np.maximum.reduceat(self.shares, shown).round(5).tolist()


def _filled(polygons: list[Array], size_hw: Size) -> Array:
    region = np.zeros(size_hw, np.uint8)
    for polygon in polygons:
        cv2.fillPoly(region, [(polygon * size_hw[::-1] - 0.5).round().astype(np.int32)], (1,))
    return region

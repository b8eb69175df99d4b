"""From masks to events, as they come. Seconds, areas and boxes are those that a player shows."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import cv2
import numpy as np

from morse_cli.errors import OptionError
from morse_cli.events.rules import Rules
from morse_cli.events.trails import PERSISTS_SECONDS, Spot, Trail, spots_of, weigh
from morse_cli.frames import Array, Frame, Mask, Size, Watch
from morse_cli.tracks.tracker import PATIENCE_SECONDS
from morse_cli.video.clip import Clip

LULL_SECONDS = 0.25  # motion that pauses for less than this is one motion
PROBATION_SECONDS = 2.0  # how long a frame waits for its tracks to count
_EPSILON = 1e-6


class Dropped(StrEnum):
    OUTSIDE = "outside --roi"
    FLEETING = "that neither travelled nor persisted (see --any-motion)"
    SMALL = "under --min-area"
    SHORT = "under --min-length"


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
    tracks: list[dict[str, Any]]
    crossings: list[dict[str, Any]]


@dataclass
class Moment:
    frame: Frame
    mask: Mask
    seconds: float
    end: float
    spots: dict[int, Spot]
    counted: dict[int, Spot] = field(default_factory=dict)
    share: float = 0.0  # of the frame, that those cover


@dataclass
class Motion:
    """A burst, or all of an event's so far."""

    begins: float
    last: Moment
    peak: Moment
    start: float  # with padding
    start_frame: int
    end_frame: int = 0

    def extend(self, last: Moment, peak: Moment) -> None:
        self.last, self.peak = last, max(self.peak, peak, key=lambda moment: moment.share)


class Detector:
    """`add` and `finish` give each event that has ended, with its peak. Memory stays flat."""

    def __init__(self, clip: Clip, rules: Rules) -> None:
        self.clip, self.rules, self.lines = clip, rules, rules.lines()
        self.pixels = clip.size_hw[0] * clip.size_hw[1]
        self.least = rules.min_pixels(self.pixels) / self.pixels
        self.shortest, self.before, self.after = (
            float(rules.span(name).in_seconds(clip.rate))
            for name in ("min_length", "before", "after")
        )
        self.polygons = [np.array(polygon) / clip.size_hw[::-1] for polygon in rules.polygons()]
        lines = [np.reshape(line, (2, 2)) / clip.size_hw[::-1] for line in self.lines]
        for option, shapes in (("--roi", self.polygons), ("--line", lines)):
            if any(shape.min(0).max() >= 1 for shape in shapes):
                size = f"{clip.size_hw[1]}x{clip.size_hw[0]}"
                raise OptionError(f"{clip.path}: {option} lies outside its {size} frames")
        self.region: Array | None = None
        self.trails: dict[int, Trail] = {}
        self.dropped = Counter[str]()  # tracks, by the rule that kept them out of every event
        self.latest: Moment | None = None
        self.waiting, self.recent = deque[Moment](), deque[tuple[float, int]]()
        self.burst: Motion | None = None
        self.open: Motion | None = None

    @property
    def watch(self) -> Watch | None:
        """None if every frame is needed: fast, dense traffic cannot be counted from a few."""

        def moves(marked: Array) -> bool:
            region = self._region(marked.shape)
            return self._enough(np.mean(marked if region is None else marked & region).item())

        shortest = self.rules.span("min_length").in_seconds(self.clip.rate)
        return None if self.lines else Watch(moves, shortest)

    def _enough(self, share: float) -> bool:
        return share > 0 and share >= self.least

    def _region(self, cells_hw: Size) -> Array | None:
        if self.polygons and (self.region is None or self.region.shape != cells_hw):
            self.region = _filled(self.polygons, cells_hw)
        return self.region

    def add(self, frame: Frame, mask: Mask) -> Iterator[tuple[Event, Moment]]:
        seconds, latest = float(mask.stamp.time - self.clip.origin), self.latest
        duration = float(1 / self.clip.rate)
        if latest:
            latest.end, duration = seconds, min(seconds - latest.seconds, max(duration, 0.5))
        held = latest.spots if latest and latest.mask.logits is mask.logits else None
        spots = spots_of(mask, self._region(mask.logits.shape)) if held is None else held
        self.latest = Moment(frame, mask, seconds, seconds + float(1 / self.clip.rate), spots)
        self.waiting.append(self.latest)
        trails = [self.trails.setdefault(n, Trail(n, spot)) for n, spot in spots.items()]
        for trail, spot in zip(trails, spots.values(), strict=True):
            trail.add(spot, seconds, duration, self.lines)
            trail.counts |= self.rules.any_motion
        weigh(trails, self.pixels, duration, min(self.shortest, PERSISTS_SECONDS))
        anything = any(trail.counts and trail.spot.share for trail in trails)
        while self.waiting and (
            anything
            or seconds - self.waiting[0].seconds > PROBATION_SECONDS
            or all(self.trails[number].counts for number in self.waiting[0].spots)
        ):
            yield from self._take(self.waiting.popleft())
        if not latest or int(seconds) != int(latest.seconds):
            first = self.open or self.burst
            self._retire(seconds - PATIENCE_SECONDS, first.begins if first else seconds)

    def finish(self) -> Iterator[tuple[Event, Moment]]:
        while self.waiting:
            yield from self._take(self.waiting.popleft())
        self._promote()
        if self.open:
            yield self._close(self.open)
        self._retire(np.inf, np.inf)

    def _take(self, moment: Moment) -> Iterator[tuple[Event, Moment]]:
        spots = moment.spots.items()
        moment.counted = {n: spot for n, spot in spots if spot.share and self.trails[n].counts}
        moment.share, now = sum(spot.share for spot in moment.counted.values()), moment.seconds
        self._promote()
        if self.burst and now - self.burst.last.end > LULL_SECONDS:
            self.burst = None
        next_begins = self.burst.begins if self.burst else now
        if self.open and next_begins - self.before > self.open.last.end + self.after:
            yield self._close(self.open)
        self.recent.append((now, moment.mask.stamp.index))
        while len(self.recent) > 1 and self.recent[1][0] <= now - self.before + _EPSILON:
            self.recent.popleft()
        if self._enough(moment.share):
            for number in moment.counted:
                self.trails[number].large_enough = True
            first_seconds, first = self.recent[0]
            start = max(now - self.before, first_seconds)
            self.burst = self.burst or Motion(now, moment, moment, start, first)
            self.burst.extend(moment, moment)
        for motion in filter(None, (self.burst, self.open)):
            if now < motion.last.end + self.after - _EPSILON:
                motion.end_frame = moment.mask.stamp.index

    def _promote(self) -> None:
        """A burst that is long enough opens an event, or joins the one that is open."""
        burst = self.burst
        if burst and burst.last.end - burst.begins >= self.shortest - _EPSILON:
            self.open = self.open or burst
            self.open.extend(burst.last, burst.peak)
            self.open.end_frame = max(self.open.end_frame, burst.end_frame)

    def _close(self, motion: Motion) -> tuple[Event, Moment]:
        assert self.latest
        self.open, peak, begins, ends = None, motion.peak, motion.begins, motion.last.end
        self.burst = None if self.burst and self.burst.last is motion.last else self.burst
        trails = [t for t in self.trails.values() if t.large_enough and t.end > begins + _EPSILON]
        trails = [t for t in trails if t.path[0][0] < ends]
        for trail in trails:
            trail.reported = True
        crossed = Counter(c[1:] for t in trails for c in t.crossings if begins <= c[0] < ends)
        boxes = np.array([spot.box for spot in peak.counted.values()])
        corner = boxes[:, :2].min(0)
        return Event(
            start_seconds=round(motion.start, 3),
            end_seconds=round(min(ends + self.after, self.latest.end), 3),
            start_frame=motion.start_frame,
            end_frame=motion.end_frame,
            motion_start_seconds=round(begins, 3),
            motion_end_seconds=round(ends, 3),
            peak_frame=peak.mask.stamp.index,
            peak_seconds=round(peak.seconds, 3),
            peak_area=round(peak.share * self.pixels),
            peak_area_percent=round(100 * peak.share, 3),
            bbox=[*corner.tolist(), *(boxes[:, 2:].max(0) - corner).tolist()],
            tracks=[trail.report(begins, ends) for trail in trails],
            crossings=[
                {"line": list(line)} | {name: crossed[line, way] for way, name in line.ways.items()}
                for line in self.lines
            ],
        ), peak

    def _retire(self, seconds: float, open_since: float) -> None:
        """Forgets the tracks that ended before then, and counts those that no event had."""
        for trail in list(self.trails.values()):
            if trail.end > seconds or (trail.large_enough and trail.end > open_since):
                continue
            del self.trails[trail.number]
            passed = trail.within_roi, trail.counts, trail.large_enough, trail.reported
            if not trail.reported:
                self.dropped[list(Dropped)[passed.index(False)].value] += 1


def _filled(polygons: list[Array], size_hw: Size) -> Array:
    region = np.zeros(size_hw, np.uint8)
    for polygon in polygons:
        cv2.fillPoly(region, [(polygon * size_hw[::-1] - 0.5).round().astype(np.int32)], (1,))
    return region

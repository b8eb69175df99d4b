"""Each track's path through a clip, and whether it is a thing or only a speck that passes."""

from collections.abc import Collection
from dataclasses import dataclass, field
from math import dist, sqrt
from typing import Any, NamedTuple

import numpy as np

from morse_cli.events.rules import Line
from morse_cli.frames import Array, Mask

PATH_SECONDS = 0.2  # between the points that are kept
BREAK_SECONDS = 0.45  # unseen for longer, one that does not yet count starts again
PERSISTS_SECONDS, SMALL_PERSISTS_SECONDS = 0.7, 1.5
LARGE, SMALL = 0.025, 0.005  # of the frame: more than an insect, and no less than a drop or a flake
STRAIGHT = 0.9  # of its way, that a brief mover must have gained
LENGTHS = 3  # of its own, too: splashes that lie side by side can gain one or two
FLURRY = 6  # small movers at once

Point = tuple[float, float]


class Spot(NamedTuple):
    """One track in one frame, in pixels."""

    centre: Point
    area: float
    box: tuple[int, int, int, int]  # left, top, right and bottom, of what is within the ROI
    share: float  # of the frame: likewise
    travel: Point  # against the ground, since it was first seen


def spots_of(mask: Mask, region: Array | None) -> dict[int, Spot]:
    cells = np.flatnonzero(marked := mask.logits > mask.cutoff)
    if mask.identities is None or not len(cells):
        return {}
    scale, owners = np.divide(mask.stamp.size_hw, marked.shape)[::-1], mask.identities.take(cells)
    points, spots = np.column_stack(np.divmod(cells, marked.shape[1])[::-1]), {}
    for number, travel in mask.travel.items():
        own = inside = points[owners == number]
        if region is not None:
            inside = own[region[own[:, 1], own[:, 0]] > 0]
        corners = [inside.min(0), inside.max(0) + 1] if len(inside) else np.zeros((2, 2))
        box = tuple((scale * corners).round().astype(int).ravel().tolist())
        centre, area = tuple((scale * (own.mean(0) + 0.5)).tolist()), len(own) * scale.prod()
        spots[number] = Spot(centre, area, box, len(inside) / marked.size, tuple(travel))
    return spots


@dataclass
class Trail:
    number: int
    spot: Spot  # the latest
    path: list[tuple[float, float, float]] = field(default_factory=list)
    end: float = 0.0
    seen_seconds: float = 0.0
    sightings: int = 1  # frames that only repeat a mask are none
    way: float = 0.0  # the length of its travel, with every bend
    calm_seconds: float = 0.0  # seen while nothing was falling
    origin: Point = (0, 0)  # its travel when those four began
    counts: bool = False
    within_roi: bool = False
    large_enough: bool = False
    reported: bool = False
    clear_of: dict[Line, Point] = field(default_factory=dict)  # where it last was, off each line
    crossings: list[tuple[float, Line, bool]] = field(default_factory=list)

    def add(self, spot: Spot, seconds: float, duration: float, lines: list[Line]) -> None:
        if self.path and not self.counts and seconds - self.end > BREAK_SECONDS:
            # Splashes that follow each other in one place do not add up to a thing.
            self.sightings, self.way, self.calm_seconds = 0, 0, 0
            self.seen_seconds, self.origin = 0, spot.travel
        if spot is not self.spot or not self.path:
            self.sightings += spot is not self.spot
            self.way += dist(spot.travel, self.spot.travel) * (self.sightings > 1)
            if len(self.path) > 1 and self.path[-1][0] - self.path[-2][0] < PATH_SECONDS:
                self.path.pop()
            self.path.append((seconds, *spot.centre))
            for line in lines:
                self._cross(line, spot, seconds)
        self.spot, self.end = spot, seconds + duration
        self.seen_seconds += duration
        self.within_roi |= spot.share > 0

    def _cross(self, line: Line, spot: Spot, seconds: float) -> None:
        """One that lingers on the line has not crossed it again and again."""
        before, side = self.clear_of.get(line), line.side_of(spot.centre)
        if before and abs(side) < 0.1 * sqrt(spot.area):
            return
        if before and side * line.side_of(before) < 0 and line.cuts(before, spot.centre):
            self.crossings.append((seconds, line, side > 0))
        self.clear_of[line] = spot.centre

    @property
    def falls(self) -> bool:
        x, y = self.spot.travel
        return y > 0.6 * abs(x)

    @property
    def travels(self) -> bool:
        gained = dist(self.spot.travel, self.origin)
        return self.sightings > 3 and gained > max(
            LENGTHS * sqrt(self.spot.area), STRAIGHT * self.way
        )

    def report(self, start: float, end: float) -> dict[str, Any]:
        """Its part in the motion between two times."""
        path = [point for point in self.path if start <= point[0] < end]
        path = path or [(start, *self.spot.centre)]
        return {
            "id": self.number,
            "start_seconds": round(path[0][0], 3),
            "end_seconds": round(min(self.end, end), 3),
            "path": [[round(seconds, 3), round(x), round(y)] for seconds, x, y in path],
        }


def weigh(trails: Collection[Trail], frame_pixels: int, duration: float, least: float) -> None:
    """Decides which of one frame's tracks count from now on. `least` is in seconds."""
    small = [trail for trail in trails if trail.spot.area < SMALL * frame_pixels]
    adrift = sum(trail.falls or trail.seen_seconds < PERSISTS_SECONDS for trail in small)
    weather = adrift >= max(FLURRY, 0.7 * len(small))
    for trail in trails:
        is_small = trail.spot.area < SMALL * frame_pixels
        if weather and is_small:  # among so many, a few line up by chance
            lasts = trail.seen_seconds >= SMALL_PERSISTS_SECONDS
            trail.counts |= lasts and trail.travels and not trail.falls
            continue
        trail.calm_seconds += duration
        trail.counts |= (
            trail.spot.area >= LARGE * frame_pixels
            or trail.calm_seconds >= (SMALL_PERSISTS_SECONDS if is_small else PERSISTS_SECONDS)
            or (trail.travels and trail.calm_seconds >= least)
        )

"""Equation 1's target sets: a sliding stretch of the clip, and the links between its frames."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import pairwise, zip_longest

from morse_cli.correspondence import Link, View, bridge, match
from morse_cli.frames import Array, Frame, Stamp
from morse_cli.inference.stopwatch import stage
from morse_cli.settings import MAX_REACH_FRAMES
from morse_cli.spans import Span

# The default gap: one frame at 24 to 30 fps, two at 60, eight at 240.
DEFAULT_GAP = Span(seconds=Fraction(31, 1000))
REPEAT_SECONDS = Fraction(21, 100)

Path = tuple[int, ...]  # positions from a source to a target, one gap apart


@dataclass
class Moment:
    """One picture, and the frames that show it."""

    rgb: Array
    view: View
    stamps: list[Stamp]
    to_next: Link | None = field(default=None, repr=False)

    @property
    def time(self) -> Fraction:
        return self.stamps[0].time


def moments(frames: Iterable[Frame], merge_repeats: bool) -> Iterator[Moment]:
    """A short run of equal frames is one picture shown again; a long run is a still scene."""
    run: list[Moment] = []
    first, still = None, False
    for frame in frames:
        moment = Moment(frame.rgb, View.of(frame.rgb), [frame.stamp])
        if first is None or not merge_repeats or not moment.view.same_as(first.view):
            yield from _merged(run)
            run, first, still = [], moment, False
        run.append(moment)
        still = still or moment.time - first.time > REPEAT_SECONDS
        if still or not merge_repeats:
            yield from run
            run = []
    yield from _merged(run)


def _merged(run: list[Moment]) -> list[Moment]:
    return [Moment(run[0].rgb, run[0].view, [m.stamps[0] for m in run])] if run else []


class Timeline:
    """Reads moments as they are asked for. A position counts moments from the first."""

    def __init__(
        self, source: Iterator[Moment], gap: Span | None, rate: Fraction, pool: Executor
    ) -> None:
        self.source, self.gap, self.rate, self.pool = source, gap or DEFAULT_GAP, rate, pool
        self.held: dict[int, Moment] = {}
        self.links: dict[tuple[int, int], Future[Link]] = {}
        self.neighbours: dict[tuple[int, int], int | None] = {}
        self.read = 0

    def has(self, position: int) -> bool:
        while self.read <= position and (moment := next(self.source, None)):
            self.held[self.read] = moment
            self.read += 1
        return position in self.held

    def neighbour(self, position: int, direction: int) -> int | None:
        """The first moment that is a whole gap away."""
        if (position, direction) not in self.neighbours:
            found = None
            for distance in range(1, MAX_REACH_FRAMES + 1):
                other = position + direction * distance
                if not self.has(other):
                    break
                elapsed = abs(self.held[other].time - self.held[position].time)
                if self.gap.reached(distance, elapsed, self.rate):
                    found = other
                    break
            self.neighbours[position, direction] = found
        return self.neighbours[position, direction]

    def request(self, a: int, b: int) -> Future[Link]:
        early, late = sorted((a, b))
        if (early, late) not in self.links:
            between = [self.held[position] for position in range(early, late + 1)]
            self.links[early, late] = self.pool.submit(_connect, between)
        return self.links[early, late]

    def links_along(self, path: Path) -> list[Link]:
        links = ((self.request(a, b).result(), a < b) for a, b in pairwise(path))
        return [link if forward else link.reverse for link, forward in links]

    def walk(self, position: int, direction: int, steps: int) -> list[Path]:
        """Paths of 1 to `steps` gaps, as far as the shot goes."""
        path: Path = (position,)
        while len(path) <= steps and (other := self.neighbour(path[-1], direction)) is not None:
            if self.request(path[-1], other).result().broken:
                break
            path += (other,)
        return [path[:length] for length in range(2, len(path) + 1)]

    def targets(self, position: int, count: int) -> list[Path]:
        """Nearest first, in both directions. Where one runs out, the other makes up the count."""
        lead = -1 if self.gap.negative else 1
        behind = self.walk(position, -lead, count // 2)
        ahead = self.walk(position, lead, count - len(behind))
        behind = self.walk(position, -lead, count - len(ahead))
        paths = [path for both in zip_longest(ahead, behind) for path in both if path]
        return (
            paths or self._short_of_a_gap(position, lead) or self._short_of_a_gap(position, -lead)
        )

    def _short_of_a_gap(self, position: int, direction: int) -> list[Path]:
        """In a shot shorter than the gap, its farthest frame is the best that there is."""
        other = position
        while other != self.neighbour(position, direction) and self.has(other + direction):
            if self.request(other, other + direction).result().broken:
                break
            other += direction
        usable = other != position and not self.request(position, other).result().broken
        return [(position, other)] if usable else []

    def forget(self, position: int, steps: int) -> int:
        """Drop what lies more than `steps` gaps before `position`, and return the oldest kept."""
        for _ in range(steps):
            earlier = self.neighbour(position, -1)
            position = min(self.held) if earlier is None else earlier
        self.held = {p: moment for p, moment in self.held.items() if p >= position}
        self.links = {ends: link for ends, link in self.links.items() if ends[0] >= position}
        self.neighbours = {
            key: other
            for key, other in self.neighbours.items()
            if key[0] >= position and (other is None or other >= position)
        }
        return position


@stage("evidence")
def _connect(between: list[Moment]) -> Link:
    def step(a: Moment, b: Moment) -> Link:
        a.to_next = a.to_next or match(a.view, b.view)
        return a.to_next

    if len(between) == 2:
        link = step(*between)
    else:
        link = bridge(
            match(between[0].view, between[-1].view), (step(*p) for p in pairwise(between))
        )
    _ = link.broken, link.tracked_share  # worked out here, off the planning thread
    return link

"""Equation 1's target sets: a sliding stretch of the clip, and the flow between its frames."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import pairwise, starmap, zip_longest
from typing import TypeVar

from morse_cli.frames import Array, Frame, Stamp
from morse_cli.geometry.flow import FlowPair, View, best_of, match
from morse_cli.profiling import timed
from morse_cli.settings import MAX_REACH_FRAMES
from morse_cli.spans import Span

# The default gap: one frame at 24 to 30 fps, two at 60, eight at 240.
DEFAULT_GAP = Span(seconds=Fraction(31, 1000))
REPEAT_SECONDS = Fraction(21, 100)

Value = TypeVar("Value")
Route = tuple[int, ...]  # positions from a source to a target, one gap apart


@dataclass
class UniqueFrame:
    """One picture, and the frames that show it."""

    rgb: Array
    view: View
    stamps: list[Stamp]
    to_next: FlowPair | None = field(default=None, repr=False)

    @property
    def time(self) -> Fraction:
        return self.stamps[0].time


def unique_frames(frames: Iterable[Frame], merge_repeats: bool) -> Iterator[UniqueFrame]:
    """A short run of equal frames is one picture shown again; a long run is a still scene."""
    run: list[UniqueFrame] = []
    first, still = None, False
    for frame in (UniqueFrame(each.rgb, View.of(each.rgb), [each.stamp]) for each in frames):
        if first is None or not merge_repeats or not frame.view.same_as(first.view):
            yield from _merged(run)
            run, first, still = [], frame, False
        run.append(frame)
        still = still or frame.time - first.time > REPEAT_SECONDS
        if still or not merge_repeats:
            yield from run
            run = []
    yield from _merged(run)


def _merged(run: list[UniqueFrame]) -> list[UniqueFrame]:
    return [UniqueFrame(run[0].rgb, run[0].view, [m.stamps[0] for m in run])] if run else []


class Timeline:
    """Reads frames as they are asked for. A position counts unique frames from the first."""

    def __init__(
        self, source: Iterator[UniqueFrame], gap: Span | None, rate: Fraction, pool: Executor
    ) -> None:
        self.source, self.gap, self.rate, self.pool = source, gap or DEFAULT_GAP, rate, pool
        self.held: dict[int, UniqueFrame] = {}
        self.pairs: dict[tuple[int, int], Future[FlowPair]] = {}
        self.neighbours: dict[tuple[int, int], int | None] = {}
        self.read = 0

    def has(self, position: int) -> bool:
        while self.read <= position and (frame := next(self.source, None)):
            self.held[self.read] = frame
            self.read += 1
        return position in self.held

    def neighbour(self, position: int, direction: int) -> int | None:
        """The first frame that is a whole gap away."""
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

    def request(self, a: int, b: int) -> Future[FlowPair]:
        early, late = sorted((a, b))
        if (early, late) not in self.pairs:
            between = [self.held[position] for position in range(early, late + 1)]
            self.pairs[early, late] = self.pool.submit(_connect, between)
        return self.pairs[early, late]

    def steps_along(self, route: Route) -> list[FlowPair]:
        pairs = ((self.request(a, b).result(), a < b) for a, b in pairwise(route))
        return [pair if forward else pair.reverse for pair, forward in pairs]

    def prepare(self, function: Callable[..., Value], *routes: Route) -> Future[Value]:
        """Run a function of these routes' steps on the pool."""
        return self.pool.submit(timed("flow")(function), *map(self.steps_along, routes))

    def walk(self, position: int, direction: int, steps: int) -> list[Route]:
        """Routes of 1 to `steps` gaps, as far as the shot goes."""
        route: Route = (position,)
        while len(route) <= steps and (other := self.neighbour(route[-1], direction)) is not None:
            if self.request(route[-1], other).result().is_cut:
                break
            route += (other,)
        return [route[:length] for length in range(2, len(route) + 1)]

    def targets(self, position: int, count: int) -> list[Route]:
        """Nearest first, in both directions. Where one runs out, the other makes up the count."""
        lead = -1 if self.gap.negative else 1
        behind = self.walk(position, -lead, count // 2)
        ahead = self.walk(position, lead, count - len(behind))
        behind = self.walk(position, -lead, count - len(ahead))
        routes = [route for both in zip_longest(ahead, behind) for route in both if route]
        routes = routes or self._short_of_a_gap(position, lead)
        return routes or self._short_of_a_gap(position, -lead)

    def _short_of_a_gap(self, position: int, direction: int) -> list[Route]:
        """In a shot shorter than the gap, its farthest frame is the best that there is."""
        other = position
        while other != self.neighbour(position, direction) and self.has(other + direction):
            if self.request(other, other + direction).result().is_cut:
                break
            other += direction
        usable = other != position and not self.request(position, other).result().is_cut
        return [(position, other)] if usable else []

    def forget(self, position: int, steps: int) -> int:
        """Drop what lies more than `steps` gaps before `position`, and return the oldest kept."""
        for _ in range(steps):
            earlier = self.neighbour(position, -1)
            position = min(self.held) if earlier is None else earlier
        self.held = {p: frame for p, frame in self.held.items() if p >= position}
        self.pairs = {ends: pair for ends, pair in self.pairs.items() if ends[0] >= position}
        kept = {*self.held, None}
        self.neighbours = {k: p for k, p in self.neighbours.items() if {k[0], p} <= kept}
        return position


@timed("flow")
def _connect(between: list[UniqueFrame]) -> FlowPair:
    def step(a: UniqueFrame, b: UniqueFrame) -> FlowPair:
        a.to_next = a.to_next or match(a.view, b.view)
        return a.to_next

    if len(between) == 2:
        pair = step(*between)
    else:
        direct = match(between[0].view, between[-1].view)
        pair = best_of(direct, starmap(step, pairwise(between)))
    _ = pair.is_cut, pair.tracked_share  # worked out here, off the planning thread
    return pair

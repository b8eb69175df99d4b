"""Equation 1's target sets: a sliding stretch of the clip, and the flow between its frames."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from fractions import Fraction
from functools import partial
from itertools import pairwise, starmap, takewhile, zip_longest
from math import ceil
from operator import gt
from typing import Any

from morse_cli.geometry.change import unchanged
from morse_cli.geometry.flow import CUT_SHARE, FlowPair, View, best_of, compose, match
from morse_cli.geometry.matches import FAR_GAPS, NEAR_GAPS, far_pair
from morse_cli.inference.repeats import UniqueFrame
from morse_cli.parallel import once
from morse_cli.profiling import timed
from morse_cli.settings import MAX_REACH_FRAMES
from morse_cli.spans import Span

# The default gap: one frame at 24 to 30 fps, two at 60, eight at 240.
DEFAULT_GAP = Span(seconds=Fraction(31, 1000))
FAR_SECONDS = Fraction(3, 10)

Route = tuple[int, ...]  # positions from a source to a target, one gap apart


class Timeline:
    """Reads frames as they are asked for. A position counts unique frames from the first."""

    def __init__(
        self, source: Iterator[UniqueFrame], gap: Span | None, rate: Fraction, pool: Executor
    ) -> None:
        self.source, self.gap, self.rate, self.pool = source, gap or DEFAULT_GAP, rate, pool
        self.held: dict[int, UniqueFrame] = {}
        self.neighbours: dict[tuple[int, int], int | None] = {}
        self.read = 0
        self.gap_frames = max(1, ceil((abs(self.gap.in_seconds(rate)) - Fraction(1, 1000)) * rate))
        self.far_gaps = min(FAR_GAPS, ceil(FAR_SECONDS * rate / self.gap_frames))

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
        found = self.neighbours[position, direction]
        return found if found in self.held else None

    def beyond(self, position: int, direction: int, steps: int) -> int:
        """That many gaps away, or as many as there are, whatever cuts lie between."""
        for _ in range(steps):
            other = self.neighbour(position, direction)
            position = (min if direction < 0 else max)(self.held) if other is None else other
        return position

    def later(self, step: Route) -> Callable[[], FlowPair]:
        """One step's flow, which is worked out only if this is called, and on that thread."""
        early, late = sorted(step)
        between = [self.held[position] for position in range(early, late + 1)]
        pair = partial(once, between[0].cache, (_connect, late), partial(_connect, between))
        return pair if step[0] == early else lambda: pair().reverse

    def request(self, early: int, late: int) -> None:
        self.pool.submit(self.later((early, late)))

    def joined(self, route: Route) -> Callable[[], FlowPair]:
        """Likewise, from the route's first frame to its last: once for both directions."""
        if len(route) == 2:
            return self.later(route)
        if route[0] > route[-1]:
            onward = self.joined(route[::-1])
            return lambda: onward().reverse
        steps = list(map(self.later, pairwise(route)))
        return partial(
            once, self.held[route[0]].cache, route, lambda: compose([s() for s in steps])
        )

    def far_pair(self, route: Route) -> Callable[[], FlowPair | None]:
        """Likewise, but matched directly, which may fail."""
        early, late = sorted((route[0], route[-1]))
        compute = partial(far_pair, self.held[early].view, self.held[late].view)
        pair = partial(once, self.held[early].cache, (far_pair, late), compute)
        return pair if route[0] == early else lambda: (found := pair()) and found.reverse

    def prepare[Value](
        self, function: Callable[..., Value], *pairs: Callable[[], Any]
    ) -> Future[Value]:
        """Run a function of these pairs on the pool."""
        return self.pool.submit(timed("flow")(lambda: function(*(pair() for pair in pairs))))

    def unchanged(self, a: int, b: int) -> bool:
        return self._compared(unchanged, a, b)

    def changed_share(self, a: int, b: int) -> float:
        return self._compared(View.changed_share, a, b)

    def _compared[Value](self, measure: Callable[[View, View], Value], *ends: int) -> Value:
        early, late = (self.held[position] for position in sorted(ends))
        return once(early.cache, (measure, max(ends)), lambda: measure(early.view, late.view))

    def is_cut(self, a: int, b: int) -> bool:
        return self.changed_share(a, b) >= CUT_SHARE and self.later((a, b))().is_cut

    def walk(self, position: int, direction: int, steps: int) -> list[Route]:
        """Routes of 1 to `steps` gaps, as far as the shot goes."""
        route: Route = (position,)
        while len(route) <= steps and (other := self.neighbour(route[-1], direction)) is not None:
            if self.is_cut(route[-1], other):
                break
            route += (other,)
        return [route[:length] for length in range(2, len(route) + 1)]

    def far(self, position: int, direction: int) -> Route | None:
        """About `FAR_SECONDS` long, or up to the shot's end, if that is past the near ones."""
        now = self.held[position].time
        route: Route = (position,)
        while len(route) <= self.far_gaps and abs(self.held[route[-1]].time - now) < FAR_SECONDS:
            if not (further := self.walk(route[-1], direction, 1)):
                break
            route += further[0][1:]
        return route if len(route) > NEAR_GAPS + 1 else None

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
            if self.is_cut(other, other + direction):
                break
            other += direction
        usable = other != position and not self.is_cut(position, other)
        return [(position, other)] if usable else []

    def forget(self, position: int, steps: int) -> int:
        """Drop what lies more than `steps` gaps before `position`, and return the oldest kept."""
        position = self.beyond(position, -1, steps)
        for old in list(takewhile(partial(gt, position), self.held)):
            del self.held[old]
            for direction in (-1, 1):
                self.neighbours.pop((old, direction), None)
        return position


@timed("flow")
def _connect(between: list[UniqueFrame]) -> FlowPair:
    def step(a: UniqueFrame, b: UniqueFrame) -> FlowPair:
        return once(a.cache, match, lambda: match(a.view, b.view))

    if len(between) == 2:
        pair = step(*between)
    else:
        direct = match(between[0].view, between[-1].view)
        pair = best_of(direct, starmap(step, pairwise(between)))
    # Worked out here, off the planning thread.
    _ = pair.is_cut, pair.tracked_share, pair.uncertainty, pair.reverse.uncertainty
    return pair

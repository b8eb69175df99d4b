"""Equation 1 over a stream: each frame's maximum over its targets, in bounded memory."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import count, takewhile

import numpy as np

from morse_cli.correspondence import Link, chain
from morse_cli.frames import Array
from morse_cli.inference.caution import CERTAIN, CHAINED_MARGIN
from morse_cli.inference.features import FeatureStore, Slot, slots
from morse_cli.inference.runner import Geometry, Runner
from morse_cli.inference.stopwatch import stage
from morse_cli.inference.timeline import Moment, Path, Timeline


@dataclass
class Scored:
    position: int
    moment: Moment
    logits: Array  # [h, w]
    neighbours: dict[int, Link]  # the positions one gap to each side within the shot


class Window:
    def __init__(
        self, timeline: Timeline, runner: Runner, network: Executor, targets: int, carry: int
    ) -> None:
        self.timeline, self.runner, self.network = timeline, runner, network
        self.targets, self.carry = targets, carry
        self.store = FeatureStore(timeline, runner, network, carry)
        # A pair is scored once for both directions, under its path in the order of time.
        self.pairs: dict[Path, Slot[Array]] = {}
        self.requested = 0

    def run(self, batch: int, depth: int) -> Iterator[Scored]:
        """Plan `batch` sources at a time, with up to `depth` such batches under way."""
        under_way: deque[list[tuple[Scored, list[tuple[Slot[Array], int]]]]] = deque()
        for first in count(0, batch):
            sources = list(takewhile(self.timeline.has, range(first, first + batch)))
            if sources:
                self._request_links(sources[-1], batch + depth)
                under_way.append(self._submit(sources))
                self._forget(sources[-1])
            while len(under_way) > (depth if sources else 0):
                for scored, results in under_way.popleft():
                    for slot, side in results:
                        np.maximum(scored.logits, slot.get()[side], out=scored.logits)
                    yield scored
            if not sources:
                return

    def _request_links(self, position: int, spare: int) -> None:
        """Match ahead of the planner, which would otherwise wait for one link at a time."""
        timeline, last = self.timeline, position
        for _ in range((self.targets + 1) // 2 + self.carry):
            last = timeline.neighbour(last, 1) or last
        for early in takewhile(timeline.has, range(self.requested, last + spare)):
            if late := timeline.neighbour(early, 1):
                timeline.request(early, late)
            self.requested = early + 1

    def _submit(self, sources: list[int]) -> list[tuple[Scored, list[tuple[Slot[Array], int]]]]:
        timeline, held = self.timeline, self.timeline.held
        plans = [
            [
                p
                for p in timeline.targets(s, self.targets)
                if not held[s].view.same_as(held[p[-1]].view)
            ]
            for s in sources
        ]
        new = sorted({_in_order(path) for paths in plans for path in paths} - self.pairs.keys())
        fits = [timeline.pool.submit(_fit, timeline.links_along(path)) for path in new]
        self.store.plan(sources[-1])
        self.store.require(end for path in new for end in (path[0], path[-1]))
        ends = [(self.store.features[path[0]], self.store.features[path[-1]]) for path in new]

        def score() -> list[Array]:
            pairs = zip(ends, fits, strict=True)
            return self.runner.score([(a.get(), b.get(), fit.result()) for (a, b), fit in pairs])

        self.pairs.update(zip(new, slots(self.network, score, new), strict=True))
        return [
            (self._blank(source), [(self.pairs[_in_order(p)], int(p[0] > p[-1])) for p in paths])
            for source, paths in zip(sources, plans, strict=True)
        ]

    def _blank(self, source: int) -> Scored:
        timeline, moment = self.timeline, self.timeline.held[source]
        steps = timeline.walk(source, -1, 1) + timeline.walk(source, 1, 1)
        neighbours = {path[-1]: timeline.links_along(path)[0] for path in steps}
        return Scored(
            source, moment, np.full(moment.view.grey.shape, -CERTAIN, np.float32), neighbours
        )

    def _forget(self, source: int) -> None:
        self.store.forget(self.timeline.forget(source, self.targets + self.carry))
        self.pairs = {path: slot for path, slot in self.pairs.items() if path[-1] > source}


def _in_order(path: Path) -> Path:
    return path if path[0] < path[-1] else path[::-1]


@stage("evidence")
def _fit(links: list[Link]) -> Geometry:
    return Geometry.of(chain(links), margin=CHAINED_MARGIN * (len(links) > 1))

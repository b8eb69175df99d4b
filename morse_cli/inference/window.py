"""Equation 1 over a stream: each frame's maximum over its targets, in bounded memory."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import count, takewhile
from typing import NamedTuple

import numpy as np

from morse_cli.correspondence import Link, chain
from morse_cli.frames import Array
from morse_cli.inference.caution import CERTAIN, CHAINED_MARGIN
from morse_cli.inference.features import FeatureStore, Slot, slots
from morse_cli.inference.runner import Geometry, Runner, Vicinity
from morse_cli.inference.stopwatch import stage
from morse_cli.inference.timeline import Moment, Path, Timeline
from morse_cli.settings import Granularity, Settings
from morse_cli.surround import REACH


@dataclass
class Scored:
    position: int
    moment: Moment
    logits: Array  # [h, w]
    neighbours: dict[int, Link]  # the positions one gap to each side within the shot
    steps: list[Link]  # the same links, forward in time, as their cameras were fitted


class Plan(NamedTuple):
    source: int
    pairs: list[Path]
    judged: bool  # by the consensus
    # The consensus always hears all the nearest targets. Where fewer were asked for, their pairs
    # say what moved and it only caps them, so that more targets never mark less.
    capped: bool = False


class Pending(NamedTuple):
    scored: Scored
    pairs: list[tuple[Slot[Array], int]]  # each with the side that the source is on
    verdict: Slot[Array] | None
    capped: bool

    def result(self) -> Scored:
        logits = self.scored.logits
        for slot, side in self.pairs:
            np.maximum(logits, slot.get()[side], out=logits)
        if self.verdict:
            (np.minimum if self.capped else np.maximum)(logits, self.verdict.get(), out=logits)
        return self.scored


class Window:
    def __init__(
        self, timeline: Timeline, runner: Runner, network: Executor, settings: Settings, carry: int
    ) -> None:
        self.timeline, self.runner, self.network = timeline, runner, network
        self.targets, self.carry = settings.target_count, carry
        self.together = runner.model.config.consensus and settings.granularity != Granularity.PAIR
        self.reach = max(self.targets, REACH * self.together)
        self.store = FeatureStore(timeline, runner, network, carry)
        # A pair is scored once for both directions, under its path in the order of time.
        self.pairs: dict[Path, Slot[Array]] = {}
        self.requested = 0

    def run(self, batch: int, depth: int) -> Iterator[Scored]:
        """Plan `batch` sources at a time, with up to `depth` such batches under way."""
        under_way: deque[list[Pending]] = deque()
        for first in count(0, batch):
            sources = list(takewhile(self.timeline.has, range(first, first + batch)))
            if sources:
                self._request_links(sources[-1], batch + depth)
                under_way.append(self._submit(sources))
                self._forget(sources[-1])
            while len(under_way) > (depth if sources else 0):
                yield from (pending.result() for pending in under_way.popleft())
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

    def _submit(self, sources: list[int]) -> list[Pending]:
        timeline = self.timeline
        plans = [self._plan(source) for source in sources]
        asked = {_in_order(path) for plan in plans for path in plan.pairs}
        new = sorted(asked - self.pairs.keys())
        judged = [plan for plan in plans if plan.judged]
        fits = [timeline.pool.submit(_fit, timeline.links_along(path)) for path in new]
        surveys = [
            timeline.pool.submit(_survey, *map(timeline.links_along, self._sides(plan.source)))
            for plan in judged
        ]
        self.store.plan(sources[-1])
        self.store.require(
            [end for path in new for end in (path[0], path[-1])] + [plan.source for plan in judged]
        )
        features = self.store.features
        ends = [(features[path[0]], features[path[-1]]) for path in new]
        centres = [features[plan.source] for plan in judged]

        def score() -> list[Array]:
            pairs = zip(ends, fits, strict=True)
            return self.runner.score([(a.get(), b.get(), fit.result()) for (a, b), fit in pairs])

        def judge() -> list[Array]:
            frames = zip(centres, surveys, strict=True)
            return self.runner.judge([(own.get(), near.result()) for own, near in frames])

        self.pairs.update(zip(new, slots(self.network, score, new), strict=True))
        verdicts = iter(slots(self.network, judge, judged))
        return [
            Pending(
                self._blank(plan.source),
                [(self.pairs[_in_order(path)], int(path[0] > path[-1])) for path in plan.pairs],
                next(verdicts) if plan.judged else None,
                plan.capped,
            )
            for plan in plans
        ]

    def _plan(self, source: int) -> Plan:
        timeline, view = self.timeline, self.timeline.held[source].view
        targets, near = timeline.targets(source, self.targets), []
        if self.together:
            near = timeline.walk(source, -1, REACH) + timeline.walk(source, 1, REACH)
        same = {p for p in {*targets, *near} if view.same_as(timeline.held[p[-1]].view)}
        targets, near = ([path for path in paths if path not in same] for paths in (targets, near))
        if not targets or len(near) < 2:  # a lone target is just a pair
            return Plan(source, targets, judged=False)
        if set(near) <= set(targets):
            return Plan(source, [path for path in targets if path not in near], judged=True)
        return Plan(source, targets, judged=True, capped=True)

    def _sides(self, source: int) -> tuple[Path, Path]:
        """The ways up to `source` and on from it, both forward in time."""
        behind, ahead = ([(source,), *self.timeline.walk(source, d, REACH)][-1] for d in (-1, 1))
        return behind[::-1], ahead

    def _blank(self, source: int) -> Scored:
        timeline, moment = self.timeline, self.timeline.held[source]
        paths = timeline.walk(source, -1, 1) + timeline.walk(source, 1, 1)
        neighbours = {path[-1]: timeline.links_along(path)[0] for path in paths}
        steps = [timeline.request(*path).result() for path in paths]
        logits = np.full(moment.view.grey.shape, -CERTAIN, np.float32)
        return Scored(source, moment, logits, neighbours, steps)

    def _forget(self, source: int) -> None:
        self.store.forget(self.timeline.forget(source, self.reach + self.carry))
        self.pairs = {path: slot for path, slot in self.pairs.items() if path[-1] > source}


def _in_order(path: Path) -> Path:
    return path if path[0] < path[-1] else path[::-1]


@stage("evidence")
def _fit(links: list[Link]) -> Geometry:
    return Geometry.of(chain(links), margin=CHAINED_MARGIN * (len(links) > 1))


_survey = stage("evidence")(Vicinity.of)

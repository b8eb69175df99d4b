"""Equation 1 over a stream: each frame's maximum over its targets, in bounded memory."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import batched, count, takewhile

import numpy as np

from morse_cli.frames import Array, Stamp
from morse_cli.geometry.flow import CODEC_LEVELS, FlowPair
from morse_cli.geometry.matches import NEAR_GAPS, Inputs, Target, inputs_of
from morse_cli.inference.key_frames import KeyFrames
from morse_cli.inference.postprocess import FrameLogits
from morse_cli.inference.predictor import Batch, Predictor
from morse_cli.inference.sampling import Sampler
from morse_cli.inference.timeline import Route, Timeline
from morse_cli.model.config import MAX_LOGIT
from morse_cli.parallel import delayed
from morse_cli.settings import Granularity, Settings


@dataclass
class Window:
    timeline: Timeline
    keys: KeyFrames
    sampler: Sampler
    predictor: Predictor
    settings: Settings
    side_of: Callable[[Stamp], int]  # see `Clip.side_of`
    margin: int = 0  # gaps from which later steps mix logits in
    requested: int = 0  # flow has been asked for up to this position
    settled: dict[int, Callable[[], FrameLogits]] = field(default_factory=dict)

    @property
    def reach(self) -> int:
        """In gaps: how far to either side a frame's logits look."""
        return max(self.settings.target_count, NEAR_GAPS, self._far_gaps, self.keys.reach)

    @property
    def _far_gaps(self) -> int:
        return self.timeline.far_gaps * (self.settings.granularity != Granularity.PAIR)

    def submit(
        self, network: Executor, size: int, spare: int
    ) -> Iterator[Callable[[], FrameLogits]]:
        """Start batches of up to `size` frames. A function for each frame waits for its logits.

        Each stride follows `spare` frames behind the wider one, whose results it needs.
        """
        positions, stride = self._needed(spare), self.sampler.widest
        while stride:
            positions = self._settle_all(positions, stride, network, size)
            stride //= 2
            positions = delayed(positions, stride and stride * self.sampler.unit + spare)
        for position in positions:
            yield self.settled[position]
            self.forget(position)

    def _needed(self, spare: int) -> Iterator[int]:
        """The positions in the range that was asked for, and those that have a say in them."""
        timeline, margin = self.timeline, self.margin + self.sampler.widest
        last = None

        def is_early(position: int) -> bool:
            return self.side_of(timeline.held[position].stamps[-1]) < 0

        for position in takewhile(timeline.has, count()):
            if last is None and self.side_of(timeline.held[position].stamps[0]) > 0:
                last = timeline.beyond(position, 1, margin)
            if last is not None and position > last:
                return
            if is_early(position) and is_early(timeline.beyond(position, 1, margin)):
                self.requested = self.forget(position)
            else:
                self._request_flow(timeline.beyond(position, 1, self.reach) + spare)
                yield position

    def forget(self, position: int) -> int:
        oldest = self.timeline.forget(position, max(self.reach, 1 + self.sampler.widest))
        self.keys.forget(oldest)
        self.settled = {p: logits for p, logits in self.settled.items() if p >= oldest}
        return oldest

    def _request_flow(self, until: int) -> None:
        """Match ahead of the planner, which would otherwise wait for one pair at a time."""
        timeline = self.timeline
        for early in takewhile(timeline.has, range(self.requested, until)):
            late = timeline.neighbour(early, 1)
            if late and self.sampler.needs_flow(early, late):
                timeline.request(early, late)
            self.requested = early + 1

    def _settle_all(
        self, positions: Iterator[int], stride: int, network: Executor, size: int
    ) -> Iterator[int]:
        for group in batched(positions, size * min(stride, 2), strict=False):
            batch = Batch(self.predictor)
            for position in group:
                if self.sampler.stride_of(position) == stride:
                    self.settled[position] = self.settle(position, batch)
            if batch.requests:
                batch.start(network)
            yield from group

    def settle(self, position: int, batch: Batch) -> Callable[[], FrameLogits]:
        timeline, frame = self.timeline, self.timeline.held[position]
        steps = [route for way in (-1, 1) for route in timeline.walk(position, way, 1)]
        sides = {route[-1]: timeline.later(route) for route in steps}
        gap = abs(float(timeline.held[min(sides)].time - frame.time)) if sides else 1.0
        item = partial(FrameLogits, position, frame, neighbours=sides, gap_seconds=gap)
        if (logits := self.sampler.between(position, self.settled)) is not None:
            return partial(item, logits)

        routes = timeline.targets(position, self.settings.target_count)
        far = list(filter(None, (timeline.far(position, way) for way in (-1, 1) if self._far_gaps)))
        if not (targets := self._telling(routes, far)):
            return partial(item, _nothing(frame.view.grey.shape), judged=bool(routes))

        # The trunk sees the same whichever targets are asked for, so more never mark less.
        near = [route for way in (-1, 1) for route in timeline.walk(position, way, NEAR_GAPS)]
        near = targets if self.settings.granularity == Granularity.PAIR else near or targets
        composed = list(dict.fromkeys(targets + near))
        gather = partial(_inputs, composed + far, [r in near for r in composed] + [True] * len(far))
        pairs = [*map(timeline.joined, composed), *map(timeline.far_pair, far)]
        inputs = timeline.prepare(gather, *pairs)
        result = batch.add(self.keys.source(position), inputs.result, len(targets))
        return cache(lambda: item(result()))  # held frames know each other by their one array

    def _telling(self, routes: list[Route], far: list[Route]) -> list[Route]:
        """The targets that may show motion. What creeps changes less in a gap than noise does."""
        timeline = self.timeline
        if all(timeline.unchanged(route[0], route[-1]) for route in routes + far):
            return []

        def differs(route: Route, levels: int = CODEC_LEVELS) -> bool:
            return not timeline.held[route[0]].view.same_as(timeline.held[route[-1]].view, levels)

        levels = 1 if any(map(differs, far)) else CODEC_LEVELS
        return [route for route in routes if differs(route, levels)]


@cache
def _nothing(cells_hw: tuple[int, ...]) -> Array:
    return np.full((*cells_hw, 3), -MAX_LOGIT, np.float32)


def _inputs(routes: list[Route], shown: list[bool], *pairs: FlowPair | None) -> Inputs:
    others, context = list[Target](), list[int]()
    for route, is_shown, pair in zip(routes, shown, pairs, strict=True):
        if pair:
            context += [len(others)] * is_shown
            others.append(Target(pair, (len(route) - 1) * (1 if route[1] > route[0] else -1)))
    return inputs_of(others, context)

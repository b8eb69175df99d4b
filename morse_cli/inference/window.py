"""Equation 1 over a stream: each frame's maximum over its targets, in bounded memory."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from itertools import batched, count, takewhile

import numpy as np

from morse_cli.frames import Stamp
from morse_cli.geometry.flow import CODEC_LEVELS, FlowPair
from morse_cli.geometry.matches import NEAR_GAPS, Inputs, Target, inputs_of
from morse_cli.inference.key_frames import KeyFrames
from morse_cli.inference.postprocess import REACH, FrameLogits, can_skip
from morse_cli.inference.predictor import Batch, Predictor
from morse_cli.inference.timeline import Route, Timeline, joined
from morse_cli.model.config import MAX_LOGIT
from morse_cli.settings import Granularity, Settings


@dataclass
class Window:
    timeline: Timeline
    keys: KeyFrames
    predictor: Predictor
    settings: Settings
    side_of: Callable[[Stamp], int]  # see `Clip.side_of`
    requested: int = 0  # flow has been asked for up to this position

    @property
    def reach(self) -> int:
        """In gaps: how far to either side a frame's logits look."""
        far = self.timeline.far_gaps * (self.settings.granularity != Granularity.PAIR)
        return max(self.settings.target_count, REACH + 2, far, self.keys.reach)

    def submit(
        self, network: Executor, size: int, spare: int
    ) -> Iterator[Callable[[], FrameLogits]]:
        """Start batches of `size` frames. A function for each frame waits for its logits."""
        timeline = self.timeline
        for positions in batched(self._needed(), size, strict=False):
            batch, last = Batch(self.predictor), positions[-1]
            self._request_flow(last, size + spare)
            pending = [self._add(position, batch) for position in positions]
            batch.start(network)
            self.keys.forget(timeline.forget(last, self.reach))
            yield from pending

    def _needed(self) -> Iterator[int]:
        """The positions in the range that was asked for, and those that smoothing mixes in."""
        timeline = self.timeline
        for position in takewhile(timeline.has, count()):
            behind = timeline.beyond(position, -1, REACH + 1)
            if self.side_of(timeline.held[behind].stamps[0]) > 0:
                return
            ahead = timeline.beyond(position, 1, REACH + 1)
            if self.side_of(timeline.held[ahead].stamps[-1]) < 0:
                self.requested = timeline.forget(position, self.reach)
            else:
                yield position

    def _request_flow(self, position: int, spare: int) -> None:
        """Match ahead of the planner, which would otherwise wait for one pair at a time."""
        timeline, last = self.timeline, position
        for _ in range(self.reach):
            last = timeline.neighbour(last, 1) or last
        for early in takewhile(timeline.has, range(self.requested, last + spare)):
            if late := timeline.neighbour(early, 1):
                timeline.request(early, late)
            self.requested = early + 1

    def _add(self, position: int, batch: Batch) -> Callable[[], FrameLogits]:
        timeline, frame = self.timeline, self.timeline.held[position]
        behind, ahead = (timeline.walk(position, direction, NEAR_GAPS) for direction in (-1, 1))
        sides = {route[-1]: timeline.steps_along(route)[0] for route in behind[:1] + ahead[:1]}
        routes = timeline.targets(position, self.settings.target_count)
        alone = self.settings.granularity == Granularity.PAIR
        far = [] if alone else list(filter(None, (timeline.far(position, way) for way in (-1, 1))))

        def differs(route: Route, levels: int = CODEC_LEVELS) -> bool:
            return not frame.view.same_as(timeline.held[route[-1]].view, levels)

        # What creeps may change less in one gap than a codec does.
        levels = 1 if any(map(differs, far)) else CODEC_LEVELS
        targets = [route for route in routes if differs(route, levels)]
        skipped = not alone and bool(targets) and self._skips(position, sides)
        if skipped or not targets:
            still = np.full((*frame.view.grey.shape, 2), -MAX_LOGIT, np.float32)
            return partial(FrameLogits, position, frame, still, sides, bool(routes), skipped)

        # The trunk sees the same whichever targets are asked for, so more never mark less.
        near = targets if alone else behind + ahead or targets
        composed = list(dict.fromkeys(targets + near))
        gather = partial(_inputs, [route in near for route in composed])
        inputs = timeline.prepare(gather, *composed, *far)
        logits = batch.add(self.keys.source(position), inputs.result, len(targets))
        return lambda: FrameLogits(position, frame, logits(), sides)

    def _skips(self, position: int, sides: dict[int, FlowPair]) -> bool:
        """Only odd frames between even ones, wherever reading began."""
        held, gap = self.timeline.held, self.timeline.gap_frames
        odd = [held[p].stamps[0].index // gap % 2 for p in (position, *sides)]
        return odd == [1, 0, 0] and can_skip(*sides.values())


def _inputs(near: list[bool], *routes: list[FlowPair]) -> Inputs:
    """The routes past those that `near` speaks of are the far ones."""
    others, context = list[Target](), list[int]()
    for number, steps in enumerate(routes):
        far = number >= len(near)
        if pair := joined(steps, far):
            context += [len(others)] * (far or near[number])
            others.append(Target(pair, len(steps) * (-1 if steps[0].flipped else 1)))
    return inputs_of(others, context)

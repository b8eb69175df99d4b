"""Equation 1 over a stream: each frame's maximum over its targets, in bounded memory."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from itertools import count, takewhile

import numpy as np

from morse_cli.frames import Array
from morse_cli.geometry.matches import REACH, PreparedPair, prepare_pair, window_inputs
from morse_cli.inference.key_frames import KeyFrames
from morse_cli.inference.postprocess import FrameLogits, pair_logits, window_logits
from morse_cli.inference.predictor import Batch, Predictor
from morse_cli.inference.timeline import Route, Timeline
from morse_cli.model.calibration import MAX_LOGIT
from morse_cli.parallel import batched
from morse_cli.profiling import timed
from morse_cli.settings import Granularity, Settings

Logits = Callable[[], Array]


@dataclass
class Window:
    timeline: Timeline
    keys: KeyFrames
    predictor: Predictor
    settings: Settings
    requested: int = 0  # flow has been asked for up to this position
    # A pair is predicted once for both directions, under its route in the order of time.
    pairs: dict[Route, tuple[Logits, Future[PreparedPair]]] = field(default_factory=dict)

    @property
    def reach(self) -> int:
        """In gaps, what the window network sees to each side. 1 where it does not run."""
        runs = self.predictor.model.window and self.settings.granularity != Granularity.PAIR
        return REACH if runs else 1

    def submit(
        self, network: Executor, size: int, spare: int
    ) -> Iterator[Callable[[], FrameLogits]]:
        """Start batches of `size` frames. A function for each frame waits for its logits."""
        timeline, reach = (
            self.timeline,
            max(self.settings.target_count, self.reach) + self.keys.reach,
        )
        for positions in batched(takewhile(timeline.has, count()), size):
            batch, last = Batch(self.predictor), positions[-1]
            self._request_flow(last, size + spare)
            pending = [self._add(position, batch) for position in positions]
            batch.start(network)
            self.keys.plan(last)
            self.keys.forget(timeline.forget(last, reach))
            self.pairs = {route: own for route, own in self.pairs.items() if route[-1] > last}
            yield from pending

    def _request_flow(self, position: int, spare: int) -> None:
        """Match ahead of the planner, which would otherwise wait for one pair at a time."""
        timeline, last = self.timeline, position
        for _ in range((self.settings.target_count + 1) // 2 + self.keys.reach):
            last = timeline.neighbour(last, 1) or last
        for early in takewhile(timeline.has, range(self.requested, last + spare)):
            if late := timeline.neighbour(early, 1):
                timeline.request(early, late)
            self.requested = early + 1

    def _add(self, position: int, batch: Batch) -> Callable[[], FrameLogits]:
        timeline, source, frame = self.timeline, self.keys.source, self.timeline.held[position]
        behind, ahead = (timeline.walk(position, direction, self.reach) for direction in (-1, 1))
        targets, near = (
            [route for route in routes if not frame.view.same_as(timeline.held[route[-1]].view)]
            for routes in (timeline.targets(position, self.settings.target_count), behind + ahead)
        )
        window = None
        if targets and len(near) > 1 and self.reach == REACH:  # a lone target is just a pair
            before, after = ([(position,), *routes][-1] for routes in (behind, ahead))
            inputs = timeline.prepare(window_inputs, before[::-1], after)
            window = batch.add_window(source(position), inputs.result)
        # The window network always sees all the nearest targets. Where fewer were asked for, their
        # pairs say what moved and it only caps them, so that more targets never mark less.
        caps = not set(near) <= set(targets)
        targets = [route for route in targets if not window or caps or route not in near]
        for route in sorted(set(map(_in_order, targets)) - self.pairs.keys()):
            prepared = timeline.prepare(prepare_pair, route)
            logits = batch.add_pair(source(route[0]), source(route[-1]), prepared.result)
            self.pairs[route] = logits, prepared
        pairs = {route: self.pairs[_in_order(route)] for route in targets}
        sides = {route[-1]: timeline.steps_along(route)[0] for route in behind[:1] + ahead[:1]}
        calibration = self.predictor.calibration

        @timed("post-process")
        def maximum() -> FrameLogits:
            logits = np.full(frame.view.grey.shape, -MAX_LOGIT, np.float32)
            for route, (both, prepared) in pairs.items():
                raw, flow = both()[int(route[0] > route[-1])], prepared.result().flow
                margin = calibration.composed_margin * (len(route) > 2)
                logits = np.maximum(logits, pair_logits(raw, flow, calibration, margin))
            if window:
                own = window_logits(window(), sides.values(), calibration)
                logits = np.minimum(logits, own) if caps else np.maximum(logits, own)
            return FrameLogits(position, frame, logits, sides)

        return maximum


def _in_order(route: Route) -> Route:
    return route if route[0] < route[-1] else route[::-1]

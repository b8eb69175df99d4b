"""Choosing key frames: the ViT runs on those, and frames that track well to one use its tokens."""

from fractions import Fraction
from functools import partial

from morse_cli.geometry.matches import can_propagate, key_frame_inputs
from morse_cli.inference.predictor import KeyFrame, Source
from morse_cli.inference.timeline import Route, Timeline

SECONDS_A_STEP = Fraction(11, 100)  # beyond this, on average, tokens are stale


class KeyFrames:
    def __init__(self, timeline: Timeline, reach: int) -> None:
        """`reach` is in gaps, to either side of a key frame."""
        self.timeline, self.reach, self.planned = timeline, reach, 0
        self.routes: dict[int, Route] = {}  # from each position to its key frame
        self.keys: dict[int, KeyFrame] = {}
        self.sources: dict[int, Source] = {}

    def plan(self, last: int) -> None:
        """Keys are chosen in order, so that they do not depend on the targets or the batches."""
        for position in range(self.planned, last + 1):
            if position in self.routes:
                continue
            ahead, behind = self._within_reach(position, 1), self._within_reach(position, -1)
            to_keys = [route for route in ahead + behind if route[-1] in self.keys]
            route = min(to_keys, key=len) if to_keys else [(position,), *ahead][-1]
            self.routes[position], self.routes[route[-1]] = route, route[-1:]
            self.keys.setdefault(route[-1], KeyFrame(self.timeline.held[route[-1]].rgb))
        self.planned = max(self.planned, last + 1)

    def _within_reach(self, position: int, direction: int) -> list[Route]:
        held, routes, changed = self.timeline.held, list[Route](), 0.0
        for route in self.timeline.walk(position, direction, self.reach):
            if abs(held[route[-1]].time - held[position].time) > SECONDS_A_STEP * self.reach:
                break
            step = self.timeline.request(*route[-2:]).result()
            changed += step.changed_share
            # The second half of the reach is for pictures that hardly change.
            if (len(routes) >= self.reach // 2 and changed > 0.4) or not can_propagate(step):
                break
            routes.append(route)
        return routes

    def source(self, position: int) -> Source:
        if position not in self.sources:
            self.plan(position)
            route, rgb = self.routes[position], self.timeline.held[position].rgb
            to_key = self.timeline.prepare(partial(key_frame_inputs, size_hw=rgb.shape[:2]), route)
            self.sources[position] = Source(rgb, self.keys[route[-1]], to_key.result)
        return self.sources[position]

    def forget(self, oldest: int) -> None:
        for store in (self.routes, self.keys, self.sources):
            for position in [p for p in store if p < oldest]:
                del store[position]

"""Choosing key frames: the ViT runs on those, and frames that track well to one use its tokens."""

from fractions import Fraction
from itertools import pairwise

from morse_cli.geometry.matches import can_propagate, key_frame_inputs
from morse_cli.inference.predictor import KeyFrame, Source
from morse_cli.inference.timeline import Route, Timeline

PERIODS = (4, 8, 16, 32)  # in gaps
SECONDS_A_STEP = Fraction(11, 100)  # beyond this, on average, tokens are stale
DOUBT_A_STEP = 0.05  # likewise: of the cells, whose flow is suspect


class KeyFrames:
    """A frame's key depends on its number and its surroundings, and not on where reading began."""

    def __init__(self, timeline: Timeline, reach: int) -> None:
        """`reach` is in gaps, to either side of a key frame."""
        self.timeline, self.reach = timeline, reach
        self.keys: dict[int, KeyFrame] = {}

    def source(self, position: int) -> Source:
        held = self.timeline.held
        routes = [
            route for way in (1, -1) for route in self.timeline.walk(position, way, self.reach)
        ]
        routes = sorted([(position,), *routes], key=lambda r: (-self._rank(r[-1]), len(r)))
        route = next(filter(self._can_serve, routes))
        key, rgb = (
            self.keys.setdefault(route[-1], KeyFrame(held[route[-1]].rgb)),
            held[position].rgb,
        )
        steps = map(self.timeline.later, pairwise(route))
        to_key = self.timeline.prepare(lambda *own: key_frame_inputs(own, rgb.shape[:2]), *steps)
        return Source(rgb, key, to_key.result)

    def _rank(self, position: int) -> int:
        """Highest for the roundest numbers, so that neighbours agree on one key."""
        stamps, gap = self.timeline.held[position].stamps, self.timeline.gap_frames
        numbers = (stamp.index // gap for stamp in stamps)
        return max(sum(n % period == 0 for period in PERIODS) for n in numbers)

    def _can_serve(self, route: Route) -> bool:
        timeline = self.timeline
        seconds = abs(timeline.held[route[-1]].time - timeline.held[route[0]].time)
        if seconds > SECONDS_A_STEP * self.reach:
            return False
        doubt = 0.0
        for pair in (timeline.later(step)() for step in pairwise(route)):
            doubt += pair.doubtful_share
            if doubt > DOUBT_A_STEP * self.reach or not can_propagate(pair):
                return False
        return True

    def forget(self, oldest: int) -> None:
        self.keys = {position: key for position, key in self.keys.items() if position >= oldest}

"""Each frame's features, computed once and only if a pair needs them."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, Future
from fractions import Fraction
from typing import Generic, NamedTuple, TypeVar

from torch import Tensor

from morse_cli.correspondence import CARRY_SHARE, Link, chain, to_key_frame
from morse_cli.frames import Array
from morse_cli.inference.runner import Runner
from morse_cli.inference.stopwatch import stage
from morse_cli.inference.timeline import Path, Timeline
from morse_cli.model.frame_encoder import Features

Value = TypeVar("Value")

CARRY_SECONDS_A_STEP = Fraction(11, 100)


class Slot(NamedTuple, Generic[Value]):
    """One result of a batched job."""

    job: Future[list[Value]]
    place: int

    def get(self) -> Value:
        return self.job.result()[self.place]


def slots(
    executor: Executor, job: Callable[[], list[Value]], keys: Sequence[object]
) -> list[Slot[Value]]:
    if not keys:
        return []
    future = executor.submit(job)
    return [Slot(future, place) for place in range(len(keys))]


class FeatureStore:
    """The ViT runs on key frames. Frames within `carry` well-tracked gaps borrow from them."""

    def __init__(self, timeline: Timeline, runner: Runner, executor: Executor, carry: int) -> None:
        self.timeline, self.runner, self.executor, self.carry = timeline, runner, executor, carry
        self.to_key: dict[int, Path] = {}
        self.tokens: dict[int, Slot[Tensor]] = {}
        self.features: dict[int, Slot[Features]] = {}
        self.planned = 0

    def plan(self, last: int) -> None:
        """Keys are chosen in order, so that they do not depend on the targets or the batches."""
        for position in range(self.planned, last + 1):
            if position in self.to_key:
                continue
            ahead, behind = self._within_reach(position, 1), self._within_reach(position, -1)
            to_keys = [p for p in ahead + behind if self.to_key.get(p[-1]) == (p[-1],)]
            path = min(to_keys, key=len) if to_keys else [(position,), *ahead][-1]
            self.to_key[position], self.to_key[path[-1]] = path, path[-1:]
        self.planned = max(self.planned, last + 1)

    def _within_reach(self, position: int, direction: int) -> list[Path]:
        held, paths, changed = self.timeline.held, list[Path](), 0.0
        for path in self.timeline.walk(position, direction, self.carry):
            if abs(held[path[-1]].time - held[position].time) > CARRY_SECONDS_A_STEP * self.carry:
                break
            step = self.timeline.request(*path[-2:]).result()
            changed += step.changed_share
            # The second half of the reach is for pictures that hardly change.
            stale = len(paths) >= self.carry // 2 and changed > 0.4
            if stale or step.tracked_share <= CARRY_SHARE:
                break
            paths.append(path)
        return paths

    def require(self, positions: Iterable[int]) -> None:
        new = sorted(set(positions) - self.features.keys())
        self.plan(max(new, default=0))
        held, paths = self.timeline.held, [self.to_key[position] for position in new]
        keys = sorted({path[-1] for path in paths} - self.tokens.keys())
        pictures = [held[key].rgb for key in keys]
        described = slots(self.executor, lambda: self.runner.describe(pictures), keys)
        self.tokens.update(zip(keys, described, strict=True))

        frames = []
        for path in paths:
            rgb, links = held[path[0]].rgb, self.timeline.links_along(path)
            frames.append(
                (rgb, self.tokens[path[-1]], self.timeline.pool.submit(_to_key, links, rgb))
            )

        def encode() -> list[Features]:
            return self.runner.encode([(rgb, t.get(), way.result()) for rgb, t, way in frames])

        self.features.update(zip(new, slots(self.executor, encode, new), strict=True))

    def forget(self, oldest: int) -> None:
        for store in (self.to_key, self.tokens, self.features):
            for position in [p for p in store if p < oldest]:
                del store[position]


@stage("evidence")
def _to_key(links: list[Link], rgb: Array) -> Array:
    return to_key_frame(chain(links) if links else None, rgb.shape[:2])

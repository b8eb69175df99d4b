"""Temporal smoothing of the network's logits, and hysteresis from its seeds.

Neither lowers a cell because another rose, so more targets never mark less.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import cv2
import numpy as np

from morse_cli.frames import Array
from morse_cli.geometry.flow import FlowPair
from morse_cli.geometry.warping import warp
from morse_cli.inference.repeats import UniqueFrame
from morse_cli.model.config import MAX_LOGIT
from morse_cli.parallel import CORES, ordered_map
from morse_cli.profiling import timed

NEIGHBOUR_WEIGHT = 1.2  # where the flow is sure, against a frame's own 1
PASSES = 2
FAINT = -4.0  # hysteresis lowers no logit past this, and so need not cross the background


@dataclass
class FrameLogits:
    position: int
    frame: UniqueFrame
    logits: Array  # [h, w, 3], as `Morse.maximum` gives them, until `hysteresis` makes them [h, w]
    neighbours: dict[int, Callable[[], FlowPair]]  # one gap to each side, within the shot
    judged: bool = True
    gap_seconds: float = 1.0  # to the first of its neighbours


def by_shot(stream: Iterable[FrameLogits]) -> Iterator[Iterator[FrameLogits]]:
    """A shot ends where no flow joins any frame of it to a later one."""
    shots, reach = 0, -1

    def shot_of(item: FrameLogits) -> int:
        nonlocal shots, reach
        shots += reach < item.position <= min(item.neighbours, default=item.position)
        reach = max(reach, item.position, *item.neighbours)
        return shots

    return (shot for _, shot in groupby(stream, shot_of))


def smooth(stream: Iterable[FrameLogits]) -> Iterator[FrameLogits]:
    """A false alarm rarely lasts for five frames."""
    for _ in range(PASSES):
        stream = ordered_map(smoothed, _with_neighbours(stream), min(CORES, 4))
    return iter(stream)


@timed("post-process")
def hysteresis(seeded: Array) -> Array:
    """Logits and their seeds to [h, w] logits, none higher than the best seed of its region.

    So at any threshold, a region is kept whole if one of its seeds passes, and else dropped whole.
    This is greyscale reconstruction.
    """
    logits, seeds, *_ = cv2.split(seeded)
    grown, neighbours = np.minimum(logits, np.maximum(seeds, FAINT)), np.ones((3, 3), np.uint8)
    while True:
        before, grown = grown, cv2.min(cv2.dilate(grown, neighbours), logits)
        if not cv2.norm(before, grown, cv2.NORM_INF) > 0:
            return grown


def _with_neighbours(
    stream: Iterable[FrameLogits],
) -> Iterator[tuple[FrameLogits, dict[int, Array]]]:
    """Each frame, held back until the logits of its neighbours are known too."""
    logits: dict[int, Array] = {}
    waiting: deque[FrameLogits] = deque()
    for frame in stream:
        logits[frame.position] = frame.logits
        waiting.append(frame)
        while waiting and max(waiting[0].neighbours, default=0) <= frame.position:
            ready = waiting.popleft()
            yield ready, {p: logits[p] for p in ready.neighbours if p in logits}
            oldest = min(ready.neighbours, default=ready.position)
            if oldest < ready.position or not ready.neighbours:
                logits = {p: values for p, values in logits.items() if p >= oldest}
    yield from ((last, {p: logits[p] for p in last.neighbours if p in logits}) for last in waiting)


@timed("post-process")
def smoothed(item: tuple[FrameLogits, dict[int, Array]]) -> FrameLogits:
    frame, others = item
    if frame.logits.max() <= -MAX_LOGIT:
        return frame
    sides = [(frame.neighbours[position](), logits) for position, logits in others.items()]
    return replace(frame, logits=along_flow(sides, own=frame.logits)[0])


def along_flow(
    sides: list[tuple[FlowPair, Array]], own: Array | None = None, power: int = 1
) -> tuple[Array, list[Array]]:
    """The mean along each cell's track, weighted by the flow's certainty, and each side warped."""
    warped = [warp(logits, pair.forward) for pair, logits in sides]
    weights = [cv2.pow(NEIGHBOUR_WEIGHT / (1 + p.uncertainty**2), power) for p, _ in sides]
    whole = sum(weights, np.full((1, 1), 1e-20 if own is None else 1, np.float32))
    shares = zip(warped, weights, strict=True)
    mean: Any = sum(values * cv2.merge([weight / whole] * 3) for values, weight in shares)
    return mean if own is None else mean + own / whole[..., None], warped

"""Temporal smoothing of the network's logits.

It never lowers a cell because another rose, so more targets never mark less.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from morse_cli.frames import Array
from morse_cli.geometry.flow import FlowPair
from morse_cli.geometry.warping import warp
from morse_cli.inference.repeats import UniqueFrame
from morse_cli.model.config import MAX_LOGIT
from morse_cli.parallel import CORES, ordered_map
from morse_cli.profiling import timed

NEIGHBOUR_WEIGHT = 1.2  # where the flow is sure, against a frame's own 1
PASSES = 2  # each reaches one gap further


@dataclass
class FrameLogits:
    position: int
    frame: UniqueFrame
    logits: Array  # [h, w]
    neighbours: dict[int, FlowPair]  # to the positions one gap to each side, within the shot
    judged: bool = True


def smooth(stream: Iterable[FrameLogits]) -> Iterator[FrameLogits]:
    """A false alarm rarely lasts for five frames."""
    for _ in range(PASSES):
        stream = ordered_map(_smoothed, _with_neighbours(stream), min(CORES, 4))
    return iter(stream)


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
def _smoothed(item: tuple[FrameLogits, dict[int, Array]]) -> FrameLogits:
    """A weighted mean along each cell's track."""
    frame, others = item
    if frame.logits.max() <= -MAX_LOGIT or not frame.neighbours:
        return frame
    total, weights = frame.logits.copy(), np.ones_like(frame.logits)
    for position, logits in others.items():
        pair = frame.neighbours[position]
        weight = NEIGHBOUR_WEIGHT / (1 + pair.uncertainty**2)
        total += weight * warp(logits, pair.forward)
        weights += weight
    return replace(frame, logits=total / weights)

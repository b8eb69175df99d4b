"""Temporal smoothing of the network's logits, and hysteresis from its seeds.

Neither lowers a cell because another rose, so more targets never mark less.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from morse_cli.frames import Array, connected_regions
from morse_cli.geometry.flow import FlowPair
from morse_cli.geometry.warping import warp
from morse_cli.inference.repeats import UniqueFrame
from morse_cli.model.config import MAX_LOGIT
from morse_cli.parallel import CORES, ordered_map
from morse_cli.profiling import timed

NEIGHBOUR_WEIGHT = 1.2  # where the flow is sure, against a frame's own 1
PASSES = 2
REACH = PASSES + 1  # in gaps: one for each pass, and one to fill in the frames that were skipped
LOST, MOST_LOST = 1.7, 16  # an uncertainty, and the cells of the largest patch that may pass it
FAINT = -4.0  # hysteresis lowers no logit past this, and so need not cross the background


@dataclass
class FrameLogits:
    position: int
    frame: UniqueFrame
    logits: Array  # [h, w, 2] with their seeds, until `hysteresis` makes them [h, w]
    neighbours: dict[int, FlowPair]  # to the positions one gap to each side, within the shot
    judged: bool = True
    skipped: bool = False  # its logits are to come from its neighbours


def can_skip(behind: FlowPair, ahead: FlowPair) -> bool:
    """Whether flow finds all of a frame in one neighbour or the other.

    Smoothing would then take most of its logits from them anyway.
    """
    lost = cv2.blur(np.minimum(behind.uncertainty, ahead.uncertainty), (3, 3)) > LOST
    return bool(connected_regions(lost)[1][1:].max(initial=0) <= MOST_LOST)


def smooth(stream: Iterable[FrameLogits]) -> Iterator[FrameLogits]:
    """A false alarm rarely lasts for five frames."""
    for step in [_filled] + [_smoothed] * PASSES:
        stream = ordered_map(step, _with_neighbours(stream), min(CORES, 4))
    return iter(stream)


@timed("post-process")
def hysteresis(seeded: Array) -> Array:
    """[h, w, 2] logits and seeds to [h, w] logits, none higher than the best seed of its region.

    So at any threshold, a region is kept whole if one of its seeds passes, and else dropped whole.
    This is greyscale reconstruction.
    """
    logits, seeds = cv2.split(seeded)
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


def _filled(item: tuple[FrameLogits, dict[int, Array]]) -> FrameLogits:
    """What is hidden on one side must come from the other, so the surer side counts for more."""
    return _mean(*item, own=1e-9, power=3) if item[0].skipped else item[0]


def _smoothed(item: tuple[FrameLogits, dict[int, Array]]) -> FrameLogits:
    return _mean(*item, own=1, power=1) if item[0].logits.max() > -MAX_LOGIT else item[0]


@timed("post-process")
def _mean(frame: FrameLogits, others: dict[int, Array], own: float, power: int) -> FrameLogits:
    """A weighted mean along each cell's track."""
    total, weights = own * frame.logits, np.full(frame.logits.shape[:2], own, np.float32)
    for position, logits in others.items():
        pair = frame.neighbours[position]
        weight = cv2.pow(NEIGHBOUR_WEIGHT / (1 + pair.uncertainty**2), power)
        total += cv2.merge([weight] * 2) * warp(logits, pair.forward)
        weights += weight
    return replace(frame, logits=total / cv2.merge([weights] * 2))

"""From the network's logits to a mask's: margins, temporal smoothing and hysteresis.

No step lowers a cell because another rose, so more targets never mark less.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

import cv2
import numpy as np

from morse_cli.frames import Array, regions_touching
from morse_cli.geometry.camera import camera_of
from morse_cli.geometry.flow import FlowPair, warp
from morse_cli.inference.timeline import UniqueFrame
from morse_cli.model.calibration import MAX_LOGIT, Calibration
from morse_cli.parallel import CORES, ordered_map
from morse_cli.profiling import timed


@dataclass
class FrameLogits:
    position: int
    frame: UniqueFrame
    logits: Array  # [h, w]
    neighbours: dict[int, FlowPair]  # to the positions one gap to each side, within the shot


def hysteresis(logits: Array, seed: float | Array) -> Array:
    """Push below zero each region that nowhere passes `seed`. The others keep their outline."""
    lowered, sure = logits - seed, logits > seed
    if sure.any():
        lowered = np.where(regions_touching(logits > 0, sure), logits, lowered)
    return lowered.clip(-MAX_LOGIT, MAX_LOGIT)


def pair_logits(raw: Array, pair: FlowPair, calibration: Calibration, margin: float = 0) -> Array:
    margin += calibration.exposure_margin(pair.gain)
    return hysteresis(raw - margin, calibration.pair_seed(float(camera_of(pair).epipolar_median)))


def window_logits(raw: Array, sides: Iterable[FlowPair], calibration: Calibration) -> Array:
    """Their hysteresis comes after smoothing."""
    margin = fmean(calibration.exposure_margin(pair.gain) for pair in sides)
    return (raw - margin).clip(-MAX_LOGIT, MAX_LOGIT)


def smooth(stream: Iterable[FrameLogits], calibration: Calibration) -> Iterator[FrameLogits]:
    """Twice, which reaches two gaps to each side. A false alarm rarely lasts that long."""
    for last in (False, True):
        step = partial(_smoothed, calibration=calibration, last=last)
        stream = ordered_map(step, _with_neighbours(stream), min(CORES, 4))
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


@timed("post-process")
def _smoothed(
    item: tuple[FrameLogits, dict[int, Array]], calibration: Calibration, last: bool
) -> FrameLogits:
    """A weighted mean along each cell's track."""
    frame, others = item
    if frame.logits.max() <= -MAX_LOGIT or not frame.neighbours:
        return frame
    total, weights = frame.logits.copy(), np.ones_like(frame.logits)
    for position, logits in others.items():
        pair = frame.neighbours[position]
        weight = calibration.neighbour_weight / (1 + pair.uncertainty**2)
        total += weight * warp(logits, pair.forward)
        weights += weight
    total /= weights
    if last:
        total = hysteresis(total, _seed(list(frame.neighbours.values()), calibration))
    return replace(frame, logits=total)


def _seed(sides: list[FlowPair], calibration: Calibration) -> Array:
    """[h, w]: higher under a poor camera fit, at the end of a shot, and where the flow fails."""
    seed = calibration.window_seed(fmean(float(camera_of(pair).epipolar_median) for pair in sides))
    around = cv2.blur(cv2.log(1 + np.mean([pair.uncertainty for pair in sides], 0)), (15, 15))
    rise = calibration.uncertain_slope * (around - calibration.uncertain_floor)
    seed += calibration.one_sided_seed * (len(sides) == 1)
    return rise.clip(0, calibration.uncertain_seed) + seed

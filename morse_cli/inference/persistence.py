"""Doubt is shared over time: a mover is seldom there for a moment only, and a false alarm often is.

A frame's peak is its best seed. Its seeds shift toward the mean peak of the frames around it.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

import cv2
import numpy as np

from morse_cli.inference.postprocess import FrameLogits, by_shot
from morse_cli.model.config import MAX_LOGIT

REACH = 12  # frames to either side
SURE = 3.0  # a peak past this, either way, counts as no surer
MOST_SHIFT = 1.5  # so that a brief motion that is plain stays marked


def with_shared_doubt(stream: Iterable[FrameLogits]) -> Iterator[FrameLogits]:
    for shot in by_shot(stream):
        peaks, waiting = deque[tuple[int, float]](maxlen=2 * REACH + 1), deque[FrameLogits]()
        for item in shot:
            peaks.append((item.position, _peak(item)))
            waiting.append(item)
            if len(waiting) > REACH:
                yield _shifted(waiting.popleft(), dict(peaks))
        yield from (_shifted(item, dict(peaks)) for item in waiting)


def _peak(item: FrameLogits) -> float:
    """By the trunk's own verdict, which is the same whatever the targets."""
    logits, seeds, trunk = cv2.split(item.logits)
    return float(np.clip((trunk - logits + seeds).max(), -SURE, SURE))


def _shifted(item: FrameLogits, peaks: dict[int, float]) -> FrameLogits:
    if item.logits.max() <= -MAX_LOGIT:
        return item
    weights = [max(0, REACH + 1 - abs(position - item.position)) for position in peaks]
    shift = np.average(list(peaks.values()), weights=weights) - peaks[item.position]
    shift = float(np.clip(shift, -MOST_SHIFT, MOST_SHIFT))
    return replace(item, logits=cv2.add(item.logits, (0, shift, 0, 0)))

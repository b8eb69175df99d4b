"""Coarse to fine in space: a few frames a second are searched for specks, at twice the size."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np

from morse_cli.frames import Array, Frame
from morse_cli.geometry.flow import FlowPair
from morse_cli.geometry.matches import far_pair
from morse_cli.geometry.specks import Speck, continues, find_specks
from morse_cli.inference.postprocess import FrameLogits
from morse_cli.profiling import timed

LOOK_SECONDS = Fraction(15, 100)
LEAST_ZOOM, MOST_ZOOM = 1.4, 2
REACH = 3  # looks to either side that have a say in a frame
PEAK, LEAST_RADIUS = 4.0, 0.95  # of a speck's logits; in cells, so that it always holds one


def stride_of(rate: Fraction) -> int:
    return max(1, round(LOOK_SECONDS * rate))


def with_larger(frames: Iterable[Frame], stride: int | None) -> Iterator[Frame]:
    """Every `stride`th gets its larger picture, and each lets go of its original."""
    for frame in frames:
        size_hw, larger = frame.rgb.shape[:2], None
        zoom = min(MOST_ZOOM, max(frame.stamp.size_hw) / max(size_hw))
        if stride and frame.grey_at and frame.stamp.index % stride == 0 and zoom >= LEAST_ZOOM:
            larger = frame.grey_at((round(size_hw[0] * zoom), round(size_hw[1] * zoom)))
        yield replace(frame, grey_at=None, larger=larger)


@dataclass
class Look:
    item: FrameLogits
    back: FlowPair | None  # to the look before
    found: list[Speck] = field(default_factory=list)
    sure: dict[int, Speck] = field(default_factory=dict)  # of those, by identity


def with_specks(stream: Iterable[FrameLogits], stride: int) -> Iterator[FrameLogits]:
    """A speck is marked once two looks in a row agree on it."""
    looks, waiting = deque[Look](maxlen=REACH + 3), deque[FrameLogits]()
    for item in stream:
        waiting.append(item)
        if item.frame.larger is not None:
            _look(looks, item)
        latest = item.frame.stamps[0].index
        while waiting and (
            not looks or waiting[0].frame.stamps[0].index + REACH * stride <= latest
        ):
            yield _painted(waiting.popleft(), looks)
    yield from (_painted(item, looks) for item in waiting)


@timed("specks")
def _look(looks: deque[Look], item: FrameLogits) -> None:
    view, back = item.frame.view, None
    if looks and not view.same_as(other := looks[-1].item.frame.view, 2):
        back = far_pair(view, other)
    looks.append(Look(item, back))
    if len(looks) < 3 or not back or not looks[-2].back:
        return
    before, middle, after = (look.item for look in list(looks)[-3:])
    others = [each.frame.larger for each in (before, after)]
    # The trunk's own verdict, which is the same whatever the targets.
    marked, pairs = middle.logits[..., 2] > 0, [looks[-2].back, back.reverse]
    looks[-2].found = find_specks(middle.frame.larger, others, pairs, marked)
    for earlier, later in continues(looks[-3].found, looks[-2].found):
        looks[-3].sure[id(earlier)], looks[-2].sure[id(later)] = earlier, later


@timed("specks")
def _painted(item: FrameLogits, looks: deque[Look]) -> FrameLogits:
    times, logits = [look.item.frame.time for look in looks], item.logits
    for place, look in enumerate(looks):
        ahead = item.frame.time >= times[place]
        if look.sure and place and place + 1 < len(times):
            share = (item.frame.time - times[place]) / (times[place - 1 + 2 * ahead] - times[place])
            for speck in look.sure.values() if share <= 1 else ():
                logits = logits.copy() if logits is item.logits else logits
                _paint(logits, speck.place + float(share) * speck.steps[int(ahead)], speck.radius)
    return replace(item, logits=logits)


def _paint(logits: Array, centre: Array, radius: float) -> None:
    radius = max(radius, LEAST_RADIUS)
    first, last = (np.rint(centre + way * 2.5 * radius).astype(int).clip(0) for way in (-1, 1))
    box = logits[first[1] : last[1] + 1, first[0] : last[0] + 1, :2]
    y, x = np.ogrid[: box.shape[0], : box.shape[1]]
    away = np.hypot(x + first[0] - centre[0], y + first[1] - centre[1])
    np.maximum(box, (PEAK * (1 - away / radius))[..., None], out=box, casting="same_kind")

"""Telling a picture that is stored several times from a scene in which nothing happens."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import chain, pairwise
from typing import Any

import cv2

from morse_cli.frames import Array, Frame, Stamp
from morse_cli.geometry.flow import CODEC_LEVELS, View

REPEAT_SECONDS = Fraction(21, 100)
PADDED_SECONDS = Fraction(21, 20)  # where every picture is held about as long


@dataclass
class UniqueFrame:
    """One picture, and the frames that show it."""

    rgb: Array
    view: View
    stamps: list[Stamp]
    larger: Any = None  # see `Frame`
    cache: dict[Any, Any] = field(default_factory=dict, repr=False)  # of pairs with later frames

    @property
    def time(self) -> Fraction:
        return self.stamps[0].time


Run = list[UniqueFrame]


def unique_frames(frames: Iterable[Frame], merge_repeats: bool) -> Iterator[UniqueFrame]:
    """A short run of equal frames is one picture shown again; a long run is a still scene."""
    each = (UniqueFrame(f.rgb, View.of(f.rgb), [f.stamp], f.larger) for f in frames)
    if not merge_repeats:
        yield from each
        return
    before: Run = []
    for run, after in pairwise(chain(_runs(each), [[]])):
        if run[1:] and _is_one_picture(before, run, after):
            larger = next((frame.larger for frame in run if frame.larger is not None), None)
            yield UniqueFrame(run[0].rgb, run[0].view, [frame.stamps[0] for frame in run], larger)
        else:
            yield from run
        before = run


def repeats(frame: UniqueFrame, earlier: UniqueFrame) -> bool:
    """As far as can be told without the frames to come."""
    return frame.time - earlier.time <= REPEAT_SECONDS and frame.view.same_as(earlier.view)


def _is_one_picture(before: Run, run: Run, after: Run) -> bool:
    if _steps(before, run) or _steps(run, after):
        return _alike(run[0], run[-1])
    return _seconds(run) <= REPEAT_SECONDS and run[0].view.same_as(run[-1].view)


def _alike(one: UniqueFrame, other: UniqueFrame) -> bool:
    """A codec goes on touching up a picture that is held."""
    if not one.view.same_as(other.view, 4 * CODEC_LEVELS):
        return False
    return bool((cv2.absdiff(one.view.grey, other.view.grey) > CODEC_LEVELS + 2).mean() < 2e-3)


def _runs(frames: Iterable[UniqueFrame]) -> Iterator[Run]:
    """Of frames that each look like the one before. A long one comes frame by frame."""
    run: Run = []
    last, still = None, False
    for frame in frames:
        if last is None or not _alike(frame, last):
            yield from filter(None, [run])
            run, still = [], False
        run.append(last := frame)
        if still := still or _seconds(run) > PADDED_SECONDS:
            yield from ([each] for each in run)
            run = []
    yield from filter(None, [run])


def _steps(first: Run, second: Run) -> bool:
    """Whether these are held about as long, and differ by more than a codec's key frame would."""
    if not (first and second and _seconds(first) / 2 <= _seconds(second) <= 2 * _seconds(first)):
        return False
    return bool(
        (cv2.absdiff(first[-1].view.grey, second[0].view.grey) > 4 * CODEC_LEVELS).mean() > 5e-4
    )


def _seconds(run: Run) -> Fraction:
    return run[-1].time - run[0].time

"""Frames that the caller already has in memory, as a clip."""

from collections import deque
from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import partial
from itertools import chain, islice
from math import isfinite
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from morse_cli.errors import OptionError
from morse_cli.frames import Array, Frame, Stamp, check_size, grey_of, resize
from morse_cli.spans import Span
from morse_cli.video import stills
from morse_cli.video.clip import Clip, Scale, scaled

Picture = Array | str | PathLike[str]
Timed = tuple[Picture, float | Fraction]  # with its seconds

_WANTED = "give uint8 [H, W, 3] RGB or [H, W] grey"


class ArrayClip(Clip):
    """An iterable can be read just once. With `twice`, a second reader may trail the first."""

    may_block = True

    def __init__(
        self,
        pictures: Iterable[Picture] | Iterable[Timed],
        start: Span | None,
        end: Span | None,
        rate: Fraction | None,
        twice: bool,
    ) -> None:
        super().__init__(Path("the clip"), start, end)
        self.rate = rate or self.rate
        self.time_base = 1 / self.rate
        if not isinstance(pictures, Iterable) and not hasattr(pictures, "__getitem__"):
            raise OptionError(f"the source is {type(pictures).__name__}; give a path or frames")
        # Its rows would pass for grey frames.
        if isinstance(pictures, np.ndarray) and pictures.ndim == 3 and pictures.shape[2] <= 4:
            raise OptionError("the source is one frame; give several, or use `pair`")
        rest = map(_timed, pictures)
        first = list(islice(rest, 1))
        if first:
            self.size_hw, self.origin = first[0][0].shape[:2], first[0][1] or self.origin
        else:
            self.size_hw = 1, 1
        self.trail: deque[Frame] = deque(maxlen=None if twice else 0)
        self.unread = [chain(first, rest)]

    def frames(self, scale: Scale = None) -> Iterator[Frame]:
        trailing = (frame for frame in iter(self.trail.popleft, None) if self.holds(frame.stamp))
        frames = self._read(self.unread.pop()) if self.unread else trailing
        return (
            Frame(f.stamp, resize(f.rgb, scaled(f.stamp.size_hw, scale)), partial(grey_of, f.rgb))
            for f in frames
        )

    def _read(self, pictures: Iterable[tuple[Array, Fraction | None]]) -> Iterator[Frame]:
        try:
            time = None
            for index, (rgb, given) in enumerate(pictures):
                before, time = time, self.origin + index / self.rate if given is None else given
                if before is not None and time <= before:
                    raise OptionError(f"frame {index} is at {float(time)} s, not after the last")
                if self.ended(index, time):
                    return
                if self.started(index, time):
                    # A copy, since capture loops fill one buffer again and again.
                    frame = Frame(Stamp(index, time, f"{index:05}", rgb.shape[:2]), rgb.copy())
                    self.trail.append(frame)
                    yield frame
        except Exception as error:  # the caller's own, which it gets after the masks so far
            self.failure = error


def _timed(item: Any) -> tuple[Array, Fraction | None]:
    if not (isinstance(item, tuple) and len(item) == 2):
        return as_rgb(item)[0], None
    picture, seconds = item
    if not isinstance(seconds, Real) or not isfinite(seconds):
        raise OptionError("a frame with its time is (frame, seconds)")
    return as_rgb(picture)[0], Fraction(round(float(seconds) * 10**6), 10**6)


def as_rgb(*pictures: Picture) -> list[Array]:
    """Arrays or files as [H, W, 3] uint8. Deep files share their white."""
    levels = [
        stills.read_levels(Path(each)) if isinstance(each, str | PathLike) else _checked(each)
        for each in pictures
    ]
    white = max(map(stills.white_of, levels))
    return [stills.to_8_bits(each, white) for each in levels]


def _checked(picture: object) -> Array:
    try:
        rgb = np.ascontiguousarray(picture)
    except (TypeError, ValueError, RuntimeError) as error:
        raise OptionError(f"a frame is a {type(picture).__name__}; {_WANTED}") from error
    if rgb.dtype != np.uint8 or rgb.ndim < 2 or rgb.shape[2:] not in ((), (1,), (3,)):
        raise OptionError(f"a frame is {rgb.dtype} {list(rgb.shape)}; {_WANTED}")
    if not rgb.size:
        raise OptionError(f"a frame is empty; {_WANTED}")
    check_size("a frame", (rgb.shape[0], rgb.shape[1]))
    return rgb if rgb.shape[2:] == (3,) else cv2.cvtColor(rgb, cv2.COLOR_GRAY2RGB)

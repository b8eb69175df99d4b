"""Frames that the caller already has in memory, as a clip."""

from collections import deque
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain, islice
from os import PathLike
from pathlib import Path

import cv2
import numpy as np

from morse_cli.errors import OptionError
from morse_cli.frames import Array, Frame, Stamp, check_size, resize
from morse_cli.spans import Span
from morse_cli.video import stills
from morse_cli.video.clip import Clip, Scale, scaled

Picture = Array | str | PathLike[str]

_WANTED = "give uint8 [H, W, 3] RGB or [H, W] grey"


class ArrayClip(Clip):
    """An iterable can be read just once. With `twice`, a second reader may trail the first."""

    may_block = True

    def __init__(
        self,
        pictures: Iterable[Picture],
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
        rest = (as_rgb(picture)[0] for picture in pictures)
        first = list(islice(rest, 1))
        self.size_hw = first[0].shape[:2] if first else (1, 1)
        self.trail: deque[Frame] = deque(maxlen=None if twice else 0)
        self.unread = [chain(first, rest)]

    def frames(self, scale: Scale = None) -> Iterator[Frame]:
        trailing = (frame for frame in iter(self.trail.popleft, None) if self.holds(frame.stamp))
        frames = self._read(self.unread.pop()) if self.unread else trailing
        return (Frame(f.stamp, resize(f.rgb, scaled(f.stamp.size_hw, scale))) for f in frames)

    def _read(self, pictures: Iterable[Array]) -> Iterator[Frame]:
        try:
            for index, rgb in enumerate(pictures):
                time = index / self.rate
                if self.ended(index, time):
                    return
                if self.started(index, time):
                    # A copy, since capture loops fill one buffer again and again.
                    frame = Frame(Stamp(index, time, f"{index:05}", rgb.shape[:2]), rgb.copy())
                    self.trail.append(frame)
                    yield frame
        except Exception as error:  # the caller's own, which it gets after the masks so far
            self.failure = error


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

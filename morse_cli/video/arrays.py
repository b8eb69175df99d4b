"""Frames that the caller already has in memory, as a clip."""

from collections import deque
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain, islice
from os import PathLike
from pathlib import Path

import numpy as np

from morse_cli.errors import OptionError
from morse_cli.frames import Array, Frame, Size, Stamp, check_size, resize
from morse_cli.spans import Span
from morse_cli.video.clip import Clip
from morse_cli.video.images import read_image

Picture = Array | str | PathLike[str]


class ArrayClip(Clip):
    """An iterable can be read just once. With `twice`, a second reader may trail the first."""

    def __init__(
        self,
        pictures: Iterable[Array],
        start: Span | None,
        end: Span | None,
        rate: Fraction,
        twice: bool,
    ) -> None:
        super().__init__(Path("the clip"), start, end, rate=rate, time_base=1 / rate)
        rest = map(as_rgb, pictures)
        first = list(islice(rest, 1))
        self.size_hw = first[0].shape[:2] if first else (1, 1)
        self.trail: deque[Frame] = deque(maxlen=None if twice else 0)
        self.readers = iter([self._read(chain(first, rest)), iter(self.trail.popleft, None)])

    def frames(self, size_hw: Size | None = None) -> Iterator[Frame]:
        return (Frame(f.stamp, resize(f.rgb, size_hw or self.size_hw)) for f in next(self.readers))

    def _read(self, pictures: Iterable[Array]) -> Iterator[Frame]:
        for index, rgb in enumerate(pictures):
            time = index / self.rate
            if self.ended(index, time):
                return
            if self.started(index, time):
                # A copy, since capture loops fill one buffer again and again.
                frame = Frame(Stamp(index, time, f"{index:05}", rgb.shape[:2]), rgb.copy())
                self.trail.append(frame)
                yield frame


def as_rgb(picture: Picture) -> Array:
    if isinstance(picture, str | PathLike):
        return read_image(Path(picture))[0]
    rgb = np.ascontiguousarray(picture)
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
        raise OptionError(f"a frame is {rgb.dtype} {list(rgb.shape)}; give uint8 [H, W, 3] RGB")
    check_size("a frame", (rgb.shape[0], rgb.shape[1]))
    return rgb

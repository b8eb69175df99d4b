"""A folder of pictures as a clip."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import numpy as np

from morse_cli.errors import MorseError
from morse_cli.frames import Array, Frame, Size, Stamp, grey_of, resize
from morse_cli.text import some_of
from morse_cli.video import stills
from morse_cli.video.clip import Clip, Scale, scaled
from morse_cli.video.orientation import Orientation

_PROBED = 8  # pictures from which a deep clip's white is judged


@dataclass
class ImageClip(Clip):
    files: list[Path] = field(default_factory=list)
    white: int = 0  # one level for all deep pictures, so that a dark one is not a step in exposure
    paged: set[Path] = field(default_factory=set)

    def probe(self, fps: Fraction | None) -> ImageClip:
        self.rate, self.length = fps or self.rate, len(self.files)
        self.time_base = 1 / self.rate
        with stills.open_image(self.files[0]) as image:
            self.size_hw = stills.upright_size(image)
            deep = stills.decode(image, self.files[0], (8, 8)).dtype != np.uint8
        if deep:
            some = ImageClip(self.path, files=self.files[:: -(-self.length // _PROBED)])
            self.white = max(stills.white_of(levels) for _, levels in some._decoded(None))
        return self

    def frames(self, scale: Scale = None) -> Iterator[Frame]:
        for stamp, levels in self._decoded(scale):
            rgb = stills.to_8_bits(levels, self.white)
            grey_at = partial(self._grey, stamp, rgb)
            yield Frame(stamp, resize(rgb, scaled(stamp.size_hw, scale)), grey_at)

    def _grey(self, stamp: Stamp, rgb: Array, size_hw: Size) -> Array:
        if len(rgb) < size_hw[0]:  # a JPEG was decoded only as large as was asked
            with stills.open_image(file := self.files[stamp.index]) as image:
                rgb = stills.to_8_bits(stills.decode(image, file, size_hw), self.white)
        return grey_of(rgb, size_hw)

    def originals(self) -> Iterator[av.VideoFrame]:
        for _, levels in self._decoded(None):
            layout = "rgb24" if levels.dtype == np.uint8 else "rgb48le"
            yield av.VideoFrame.from_ndarray(levels, layout)

    def orientation_at(self, index: int) -> Orientation:
        with stills.open_image(self.files[index]) as image:
            return stills.orientation_of(image)

    def notes(self, with_sound: bool = False) -> list[str]:
        pages = f"not used: all but the first picture in {some_of(sorted(self.paged))}"
        return [pages] if self.paged else []

    def _decoded(self, scale: Scale) -> Iterator[tuple[Stamp, Array]]:
        unreadable = []
        for index, file in enumerate(self.files):
            time = index / self.rate
            if self.ended(index, time):
                return
            if not self.started(index, time):
                continue
            try:
                with stills.open_image(file) as image:
                    size_hw = stills.upright_size(image)
                    if stills.further_pages(image):
                        self.paged.add(file)
                    levels = stills.decode(image, file, scale and scaled(size_hw, scale))
            except MorseError:
                unreadable.append(file.name)
                self.damage = f"left out {len(unreadable)} unreadable: {some_of(unreadable)}"
                continue
            yield Stamp(index, time, file.stem, size_hw), levels

"""The Python API: a loaded model, and the three things to ask of it."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from morse_cli import correspondence
from morse_cli.errors import MorseError, OptionError
from morse_cli.frames import Array, Frame, Mask, Size, Stamp, check_size, resize
from morse_cli.inference.engine import find_regions
from morse_cli.inference.runner import CERTAIN, Geometry, Pair, Runner
from morse_cli.inputs import open_clip
from morse_cli.model import checkpoint
from morse_cli.model.device import choose_device
from morse_cli.settings import Settings
from morse_cli.spans import Span, parse_range, parse_rate
from morse_cli.video.clip import Clip
from morse_cli.video.images import read_image
from morse_cli.weights import shipped_weights

Picture = Array | str | PathLike[str]
Time = Span | str | float | None


class Segmenter:
    """Loads the model once. Takes a `Settings`, or its fields as keywords."""

    def __init__(self, settings: Settings | None = None, **options: Any) -> None:
        self.settings = settings = Settings(**(vars(settings) if settings else {}) | options)
        self.device = choose_device(settings.device)
        self._objects = None
        if settings.objects:
            from morse_cli.objects.grower import Grower

            self._objects = Grower(settings.sam, self.device)
        backbone = Path(settings.backbone) if settings.backbone else None
        model = checkpoint.load(Path(settings.weights or shipped_weights()), backbone)
        self._runner = Runner(model, self.device, *([1.0] if settings.fast else []))

    def segment(
        self,
        source: str | PathLike[str] | Iterable[Array] | Clip,
        *,
        start: Time = None,
        end: Time = None,
        fps: float | str | Fraction = 24,
    ) -> Iterator[Mask]:
        """One mask for each frame, lazily and in order.

        `source` is a video, a folder of pictures, or any iterable of [H, W, 3] uint8 RGB frames.
        `fps` is the rate of the last two. A damaged file raises after its readable part.
        """
        if isinstance(source, str | PathLike):
            clip = open_clip(Path(source), *parse_range(start, end), parse_rate(fps))
        elif isinstance(source, Clip):
            clip = source
        else:
            clip = _ArrayClip(source, *parse_range(start, end), parse_rate(fps))
        return self._masks(clip)

    def _masks(self, clip: Clip) -> Iterator[Mask]:
        settings = self.settings
        if settings.step:
            settings.check_reach(round(abs(settings.step.in_seconds(clip.rate)) * clip.rate))
        working_hw = settings.working_size(clip.size_hw)
        frames = clip.frames(working_hw)
        opening = list(islice(frames, 2))
        if len(opening) < 2:
            if clip.damage:
                raise MorseError(f"{clip.path}: {clip.damage}; too little is left to show motion")
            within = " between --start and --end" if clip.start or clip.end else ""
            has = "only one frame" if opening else "no frames"
            raise MorseError(f"{clip.path}: has {has}{within}, and motion takes two")
        masks = find_regions(chain(opening, frames), clip.rate, self._runner, settings)
        yield from masks
        clip.raise_if_damaged()

    def pair(self, source: Picture, target: Picture) -> Mask:
        """What moved in `source`, judged against `target`. Each is an RGB array or a file."""
        size_hw, pair = self._pair(source, target)
        cells_hw = [side // 2 for side in self.settings.working_size(size_hw)]
        logits = self._runner.score([pair])[0][0] if pair else np.full(cells_hw, -CERTAIN, np.float32)
        return Mask(Stamp(0, Fraction(0), "00000", size_hw), logits, self.settings.cutoff)

    def query(self, source: Picture, target: Picture, points_xy: ArrayLike) -> Array:
        """The probability that each of [Q, 2] points, in `source`'s pixels, has moved."""
        points = np.asarray(points_xy, np.float32)
        if points.size and (points.ndim != 2 or points.shape[1] != 2):
            raise OptionError(f"points_xy has shape {points.shape}; give [Q, 2] as (x, y)")
        (height, width), pair = self._pair(source, target)
        where = (points.reshape(-1, 2) + 0.5) * np.array([2 / width, 2 / height], np.float32) - 1
        if not (np.abs(where) <= 1).all():
            raise OptionError(f"points_xy must lie within the {width}x{height} source picture")
        logits = self._runner.query(pair, where) if pair and len(where) else np.full(len(where), -CERTAIN)
        return (1 / (1 + np.exp(-logits))).astype(np.float32)

    def _pair(self, source: Picture, target: Picture) -> tuple[Size, Pair | None]:
        """No pair where the pictures are the same, or share no view."""
        full = [_rgb(picture) for picture in (source, target)]
        size_hw = (full[0].shape[0], full[0].shape[1])
        pictures = [resize(rgb, self.settings.working_size(size_hw)) for rgb in full]
        link = correspondence.match(*map(correspondence.View.of, pictures))
        if link.broken or link.source.same_as(link.target):
            return size_hw, None
        first, second = map(self._runner.encode_alone, pictures)
        return size_hw, (first, second, Geometry.of(link))


class _ArrayClip(Clip):
    """Frames from the caller, which can be read just once."""

    def __init__(
        self, pictures: Iterable[Array], start: Span | None, end: Span | None, rate: Fraction
    ) -> None:
        super().__init__(Path("the clip"), start, end, rate=rate, time_base=1 / rate)
        rest = map(_rgb, pictures)
        first = list(islice(rest, 1))
        self.size_hw = first[0].shape[:2] if first else (1, 1)
        self.pictures = chain(first, rest)

    def frames(self, size_hw: Size | None = None) -> Iterator[Frame]:
        for index, rgb in enumerate(self.pictures):
            time = index / self.rate
            if self.ended(index, time):
                return
            if self.started(index, time):
                # A copy, since capture loops fill one buffer again and again.
                small = resize(rgb, size_hw or self.size_hw).copy()
                yield Frame(Stamp(index, time, f"{index:05}", rgb.shape[:2]), small)


def _rgb(picture: Picture) -> Array:
    if isinstance(picture, str | PathLike):
        return read_image(Path(picture))[0]
    rgb = np.ascontiguousarray(picture)
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
        raise OptionError(f"a frame is {rgb.dtype} {list(rgb.shape)}; give uint8 [H, W, 3] RGB")
    check_size("a frame", (rgb.shape[0], rgb.shape[1]))
    return rgb

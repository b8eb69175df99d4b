"""The Python API: a loaded model, and the three things to ask of it."""

from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from morse_cli import correspondence
from morse_cli.errors import MorseError, OptionError
from morse_cli.frames import Array, Frame, Mask, Size, Stamp, resize
from morse_cli.inference.caution import CERTAIN
from morse_cli.inference.engine import find_regions
from morse_cli.inference.runner import Geometry, Pair, Runner
from morse_cli.inputs import open_clip
from morse_cli.model import checkpoint
from morse_cli.model.decoder import UNSURE
from morse_cli.model.device import choose_device
from morse_cli.objects.grower import grow
from morse_cli.objects.sam import PICTURE_SIDE, Sam
from morse_cli.settings import Granularity, Settings
from morse_cli.spans import Span, parse_range, parse_rate
from morse_cli.video.arrays import ArrayClip, Picture, as_rgb
from morse_cli.video.clip import Clip
from morse_cli.weights import shipped

Time = Span | str | float | None

_SQUARE = (PICTURE_SIDE, PICTURE_SIDE)


class Segmenter:
    """Loads the model once. Takes a `Settings`, or its fields as keywords."""

    def __init__(self, settings: Settings | None = None, **options: Any) -> None:
        self.settings = settings = Settings(**(vars(settings) if settings else {}) | options)
        self.device = choose_device(settings.device)
        self._sam = Sam(settings.sam, self.device) if settings.objects else None
        backbone = Path(settings.backbone) if settings.backbone else None
        model = checkpoint.load(Path(settings.weights or shipped()), backbone)
        self._runner = Runner(model, self.device, 0 if settings.fast else UNSURE)

    def segment(
        self,
        source: str | PathLike[str] | Iterable[Array],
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
        else:
            if self._sam and self.settings.granularity == Granularity.UNION:
                raise OptionError("objects with union read the clip twice; give a path, not frames")
            clip = ArrayClip(source, *parse_range(start, end), parse_rate(fps), bool(self._sam))
        yield from self.masks(clip)
        clip.raise_if_damaged()

    def masks(self, clip: Clip, seen: Callable[[Frame], object] | None = None) -> Iterator[Mask]:
        """For the package's own commands. `seen` is given each frame, small, before its mask."""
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
        masks = find_regions(
            _shown(chain(opening, frames), seen), clip.rate, self._runner, settings
        )
        return grow(masks, clip.frames(_SQUARE), self._sam) if self._sam else masks

    def pair(self, source: Picture, target: Picture) -> Mask:
        """What moved in `source`, judged against `target`. Each is an RGB array or a file."""
        rgb = as_rgb(source)
        size_hw, pair = self._pair(rgb, target)
        cells_hw = [side // 2 for side in self.settings.working_size(size_hw)]
        logits = (
            self._runner.score([pair])[0][0] if pair else np.full(cells_hw, -CERTAIN, np.float32)
        )
        mask = Mask(Stamp(0, Fraction(0), "00000", size_hw), logits, self.settings.cutoff)
        if self._sam:
            return next(grow([mask], [Frame(mask.stamp, resize(rgb, _SQUARE))], self._sam))
        return mask

    def query(self, source: Picture, target: Picture, points_xy: ArrayLike) -> Array:
        """The probability that each of [Q, 2] points, in `source`'s pixels, has moved."""
        points = np.asarray(points_xy, np.float32)
        if points.size and (points.ndim != 2 or points.shape[1] != 2):
            raise OptionError(f"points_xy has shape {points.shape}; give [Q, 2] as (x, y)")
        (height, width), pair = self._pair(source, target)
        where = (points.reshape(-1, 2) + 0.5) * np.array([2 / width, 2 / height], np.float32) - 1
        if not (np.abs(where) <= 1).all():
            raise OptionError(f"points_xy must lie within the {width}x{height} source picture")
        logits = (
            self._runner.query(pair, where)
            if pair and len(where)
            else np.full(len(where), -CERTAIN)
        )
        return (1 / (1 + np.exp(-logits))).astype(np.float32)

    def _pair(self, source: Picture, target: Picture) -> tuple[Size, Pair | None]:
        """No pair where the pictures are the same, or share no view."""
        full = [as_rgb(picture) for picture in (source, target)]
        size_hw = (full[0].shape[0], full[0].shape[1])
        pictures = [resize(rgb, self.settings.working_size(size_hw)) for rgb in full]
        link = correspondence.match(*map(correspondence.View.of, pictures))
        if link.broken or link.source.same_as(link.target):
            return size_hw, None
        first, second = map(self._runner.encode_alone, pictures)
        return size_hw, (first, second, Geometry.of(link))


def _shown(frames: Iterable[Frame], seen: Callable[[Frame], object] | None) -> Iterator[Frame]:
    for frame in frames:
        if seen:
            seen(frame)
        yield frame

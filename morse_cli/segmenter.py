"""The Python API: a loaded model, and the three things to ask of it."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields
from fractions import Fraction
from functools import partial
from itertools import chain, islice
from os import PathLike, fsdecode
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from morse_cli import correspondence
from morse_cli.errors import MorseError, MorseWarning, OptionError
from morse_cli.frames import Array, Frame, Mask, Size, Stamp, resize
from morse_cli.inference.caution import CERTAIN
from morse_cli.inference.engine import find_regions
from morse_cli.inference.runner import Geometry, Pair, Runner
from morse_cli.inference.shapes import aligned, by_shape
from morse_cli.inputs import Listing, notes_on, open_clip
from morse_cli.model import checkpoint
from morse_cli.model.decoder import UNSURE
from morse_cli.model.device import choose_device
from morse_cli.objects.grower import grow
from morse_cli.objects.sam import PICTURE_SIDE, Sam
from morse_cli.settings import Granularity, Settings
from morse_cli.spans import Time, parse_range, parse_rate
from morse_cli.video.arrays import ArrayClip, Picture, as_rgb
from morse_cli.video.clip import Clip
from morse_cli.weights import shipped

_SQUARE = (PICTURE_SIDE, PICTURE_SIDE)
_SAME_SHAPE = 0.1  # aspect ratios this close are stretched to one working size


class Segmenter:
    """Loads the model once. Takes a `Settings`, or its fields as keywords."""

    def __init__(self, settings: Settings | None = None, **options: Any) -> None:
        if not isinstance(settings, Settings | None):
            raise OptionError(f"{settings!r} is not a Settings; give options as keywords")
        if unknown := options.keys() - {field.name for field in fields(Settings)}:
            raise OptionError(f"no such option: {', '.join(sorted(unknown))}")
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
        start: Time | None = None,
        end: Time | None = None,
        fps: float | str | Fraction | None = None,
    ) -> Iterator[Mask]:
        """One mask for each frame, lazily and in order.

        `source` is a video, a folder of pictures, or any iterable of uint8 frames, [H, W, 3] RGB or
        [H, W] grey. `fps` is the rate of a source with no clock. A damaged file, or an iterable
        that fails, raises after the masks of its readable part.
        """
        reading, notes = (*parse_range(start, end), parse_rate(fps)), []
        if isinstance(source, str | bytes | PathLike):
            clip = open_clip(path := Path(fsdecode(source)), *reading)
            notes = notes_on(Listing.of(path).unused(as_pictures=True)) if path.is_dir() else []
        else:
            if self._sam and self.settings.granularity == Granularity.UNION:
                raise OptionError("objects with union read the clip twice; give a path, not frames")
            clip = ArrayClip(source, *reading, twice=bool(self._sam))
        yield from self.masks(clip)
        for note in notes + clip.notes():
            warnings.warn(note, MorseWarning, stacklevel=2)
        clip.raise_if_damaged()

    def masks(self, clip: Clip, seen: Callable[[Frame], object] | None = None) -> Iterator[Mask]:
        """For the package's own commands. `seen` is given each frame, small, before its mask."""
        settings = self.settings
        if settings.step:
            settings.check_reach(round(abs(settings.step.in_seconds(clip.rate)) * clip.rate))
        frames = clip.frames(partial(self._working_size, like_hw=clip.size_hw))
        opening = list(islice(frames, 2))
        if len(opening) < 2:
            if clip.failure:
                raise clip.failure
            if clip.damage:
                raise MorseError(f"{clip.path}: {clip.damage}; too little is left to show motion")
            within = " between --start and --end" if clip.start or clip.end else ""
            has = "only one frame" if opening else "no frames"
            raise MorseError(f"{clip.path}: has {has}{within}, and motion takes two")
        masks = by_shape(
            _shown(chain(opening, frames), seen),
            lambda run: find_regions(run, clip.rate, self._runner, settings, not clip.may_block),
        )
        return grow(masks, clip.frames(_SQUARE), self._sam) if self._sam else masks

    def _working_size(self, size_hw: Size, like_hw: Size) -> Size:
        stretch = (size_hw[0] * like_hw[1]) / (size_hw[1] * like_hw[0])
        return self.settings.working_size(like_hw if abs(stretch - 1) < _SAME_SHAPE else size_hw)

    def pair(self, source: Picture, target: Picture) -> Mask:
        """What moved in `source`, judged against `target`. Each is an RGB array or a file."""
        rgb, other = as_rgb(source, target)
        size_hw, pair = self._pair(rgb, other)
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
        try:
            points = np.asarray(points_xy, np.float32)
        except (TypeError, ValueError) as error:
            raise OptionError("points_xy must be [Q, 2] numbers, as (x, y)") from error
        if points.size and (points.ndim != 2 or points.shape[1] != 2):
            raise OptionError(f"points_xy has shape {points.shape}; give [Q, 2] as (x, y)")
        (height, width), pair = self._pair(*as_rgb(source, target))
        where = (points.reshape(-1, 2) + 0.5) * np.array([2 / width, 2 / height], np.float32) - 1
        if not (np.abs(where) <= 1).all():
            raise OptionError(f"points_xy must lie within the {width}x{height} source picture")
        logits = (
            self._runner.query(pair, where)
            if pair and len(where)
            else np.full(len(where), -CERTAIN)
        )
        return (1 / (1 + np.exp(-logits))).astype(np.float32)

    def _pair(self, source: Array, target: Array) -> tuple[Size, Pair | None]:
        """No pair where the pictures are the same, or share no view."""
        size_hw = (source.shape[0], source.shape[1])
        pictures = [
            resize(rgb, self._working_size(rgb.shape[:2], size_hw)) for rgb in (source, target)
        ]
        if pictures[0].shape != pictures[1].shape:
            if (reframed := aligned(pictures[1], pictures[0])) is None:
                return size_hw, None
            pictures[1] = reframed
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

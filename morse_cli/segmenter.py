"""The Python API: a loaded model, and the three things to ask of it."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields, replace
from fractions import Fraction
from functools import partial
from itertools import chain, groupby, takewhile
from os import PathLike, fsdecode
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from morse_cli.errors import MorseError, MorseWarning, OptionError
from morse_cli.frames import Array, Frame, Mask, Size, Stamp, Watch, connected_regions, resize
from morse_cli.geometry.flow import View, match
from morse_cli.geometry.matches import lone_inputs
from morse_cli.inference.closer import with_larger
from morse_cli.inference.pipeline import find_live, find_regions, look_stride, surroundings
from morse_cli.inference.postprocess import hysteresis
from morse_cli.inference.predictor import Batch, Predictor, Source
from morse_cli.inference.shapes import aligned, by_shape
from morse_cli.model import checkpoint
from morse_cli.model.config import MAX_LOGIT
from morse_cli.model.decoder import read
from morse_cli.model.device import choose_device
from morse_cli.objects.carrier import grow
from morse_cli.objects.sam import PICTURE_SIDE, Sam
from morse_cli.settings import Granularity, Settings
from morse_cli.spans import Time, parse_range, parse_rate
from morse_cli.tracks.tracker import Tracker, spread
from morse_cli.video.arrays import ArrayClip, Picture, Timed, as_rgb
from morse_cli.video.clip import Clip
from morse_cli.video.inputs import Listing, notes_on, open_clip
from morse_cli.weights import shipped

_SQUARE = (PICTURE_SIDE, PICTURE_SIDE)
_NOWHERE = np.empty((0, 2), np.float32)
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
        self._predictor = Predictor(model, self.device, settings.fast)

    def segment(
        self,
        source: str | PathLike[str] | Iterable[Array] | Iterable[Timed],
        *,
        start: Time | None = None,
        end: Time | None = None,
        fps: float | str | Fraction | None = None,
    ) -> Iterator[Mask]:
        """One mask for each frame, lazily and in order.

        `source` is a video, a folder of pictures, or any iterable of uint8 frames, [H, W, 3] RGB or
        [H, W] grey, or of `(frame, seconds)`. `fps` is the rate of a source with no clock. A
        damaged file, or an iterable that fails, raises after the masks of its readable part.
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

    def masks(
        self,
        clip: Clip,
        seen: Callable[[Frame], object] | None = None,
        watch: Watch | None = None,
        tracker: Tracker | None = None,
    ) -> Iterator[Mask]:
        """For the package's own commands. `seen` is given each frame, small, before its mask.

        With a `watch`, most masks only repeat the one before.
        """
        settings = self.settings
        if settings.instances or settings.objects:
            tracker = tracker or Tracker()
        given = clip, self._predictor, settings, tracker
        if settings.step:
            settings.check_reach(round(abs(settings.step.in_seconds(clip.rate)) * clip.rate))
        scale = partial(self._working_size, like_hw=clip.size_hw)
        stride = look_stride(settings, clip.rate, watch)
        frames = with_larger(clip.frames_around(scale, surroundings(settings, clip.rate)), stride)
        opening = []
        if settings.live:
            frames = takewhile(lambda frame: clip.side_of(frame.stamp) <= 0, frames)
            runs = groupby(_shown(frames, clip, seen), lambda frame: frame.rgb.shape)
            return (mask for _, run in runs for mask in find_live(run, *given))
        for frame in frames:
            opening.append(frame)
            if len(opening) > 1 and clip.side_of(frame.stamp) >= 0:
                break
        if len(opening) < 2 or not any(clip.holds(frame.stamp) for frame in opening):
            if clip.failure:
                raise clip.failure
            if clip.damage:
                raise MorseError(f"{clip.path}: {clip.damage}; too little is left to show motion")
            within = " between --start and --end" if clip.start or clip.end else ""
            has = (
                "only one frame"
                if len(opening) == 1 and clip.holds(opening[0].stamp)
                else "no frames"
            )
            raise MorseError(f"{clip.path}: has {has}{within}, and motion takes two")
        masks = by_shape(
            _shown(chain(opening, frames), clip, seen),
            lambda run: find_regions(run, *given, watch),
            lambda few: find_regions(
                few, clip, self._predictor, settings, tracker and tracker.aside(), None
            ),
        )
        return grow(masks, clip.frames(_SQUARE), self._sam) if self._sam else masks

    def _working_size(self, size_hw: Size, like_hw: Size) -> Size:
        stretch = (size_hw[0] * like_hw[1]) / (size_hw[1] * like_hw[0])
        return self.settings.working_size(like_hw if abs(stretch - 1) < _SAME_SHAPE else size_hw)

    def pair(self, source: Picture, target: Picture) -> Mask:
        """What moved in `source`, judged against `target`. Each is an RGB array or a file."""
        rgb, other = as_rgb(source, target)
        logits, _, judged = self._pair(rgb, other)
        stamp = Stamp(0, Fraction(0), "00000", rgb.shape[:2])
        mask = Mask(stamp, logits, self.settings.cutoff, judged=judged)
        if self._sam:
            pieces = connected_regions(logits > mask.cutoff)[0]
            mask = replace(mask, identities=spread(pieces))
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
        rgb, other = as_rgb(source, target)
        height, width = rgb.shape[:2]
        where = (points.reshape(-1, 2) + 0.5) * np.array([2 / width, 2 / height], np.float32) - 1
        if not (np.abs(where) <= 1).all():
            raise OptionError(f"points_xy must lie within the {width}x{height} source picture")
        return (1 / (1 + np.exp(-self._pair(rgb, other, where)[1]))).astype(np.float32)

    def _pair(
        self, source: Array, target: Array, where: Array = _NOWHERE
    ) -> tuple[Array, Array, bool]:
        """The [h, w] logits of `source`, those at [Q, 2] points from -1 to 1, and `Mask.judged`."""
        scale = partial(self._working_size, like_hw=source.shape[:2])
        first, second = (resize(rgb, scale(rgb.shape[:2])) for rgb in (source, target))
        other = second if first.shape == second.shape else aligned(second, first)
        flow = match(View.of(first), View.of(first if other is None else other))
        judged = other is not None and not flow.is_cut
        if not judged or flow.source.same_as(flow.target):
            still = np.full(flow.source.grey.shape, -MAX_LOGIT, np.float32)
            return still, np.full(len(where), -MAX_LOGIT), judged
        batch = Batch(self._predictor, where if len(where) else None)
        batch.add(Source.alone(first), partial(lone_inputs, flow))
        results = batch.run()
        logits = hysteresis(results[0])
        if not len(where):
            return logits, np.empty(0), True
        # A point is doubted as much as its region is.
        doubt = torch.from_numpy(results[0][..., 0] - logits)[None, None]
        return logits, results[1] - read(doubt, torch.from_numpy(where)[None]).numpy().ravel(), True


def _shown(
    frames: Iterable[Frame], clip: Clip, seen: Callable[[Frame], object] | None
) -> Iterator[Frame]:
    for frame in frames:
        if seen and clip.holds(frame.stamp):
            seen(frame)
        yield frame

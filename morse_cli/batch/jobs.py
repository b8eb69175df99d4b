"""What each command does to one clip. A job is plain data, so it can go to another machine."""

import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from morse_cli.batch.review import Review
from morse_cli.errors import MorseError
from morse_cli.events.detect import Detector
from morse_cli.events.rules import Rules
from morse_cli.frames import Array, Frame, Mask
from morse_cli.outputs import sinks
from morse_cli.outputs.masks import preset_notes, sequence_of, write_masks
from morse_cli.outputs.matte import polarised, render, shape
from morse_cli.outputs.options import Convention, Format, Matte, Paint, Style
from morse_cli.outputs.overlay import Item, write_overlay
from morse_cli.outputs.saved import saved_masks
from morse_cli.outputs.selection import selected
from morse_cli.profiling import timed_items
from morse_cli.spans import Pick, Span
from morse_cli.storage.ownership import Claim, Sequence
from morse_cli.storage.staging import Staging
from morse_cli.tracks.tracker import Tracker
from morse_cli.video.clip import Clip
from morse_cli.video.inputs import open_clip

if TYPE_CHECKING:
    from morse_cli.segmenter import Segmenter

Model = Callable[[], "Segmenter"]
Findings = dict[str, Any]


@dataclass
class Progress:
    """What a job has done so far."""

    changed: Callable[[Progress], object] = lambda _: None
    read: int = 0  # frames that have gone into the model
    frames: int = 0
    moving_frames: int = 0
    unjudged_frames: int = 0

    def count_read(self, _: Frame) -> None:
        self.read += 1
        self.changed(self)

    def count(self, moving: bool) -> None:
        self.frames += 1
        self.moving_frames += bool(moving)
        self.changed(self)

    def counted(self, masks: Iterable[Mask]) -> Iterator[Mask]:
        for mask in masks:
            self.unjudged_frames += not mask.judged
            self.count(mask.logits.max() > mask.cutoff)
            yield mask


@dataclass(frozen=True, kw_only=True)
class Job(ABC):
    command: ClassVar[str]

    start: Span | None = None
    end: Span | None = None
    fps: Fraction | None = None
    kind: Format = Format.PNG
    saved_masks: Path | None = None  # to use in place of the model's
    select: tuple[Pick, ...] = ()

    @property
    def needs_model(self) -> bool:
        return self.saved_masks is None

    @property
    def writes_folder(self) -> bool:
        return self.kind == Format.PNG

    def options(self) -> dict[str, Any]:
        """All that decides the output, by its name on the command line."""
        reading = {"start": self.start, "end": self.end, "fps": self.fps}
        return reading | {"format": self.kind, "select": tuple(map(str, self.select))}

    def masks(self, clip: Clip, model: Model, progress: Progress) -> Iterator[Mask]:
        if not self.select:
            return progress.counted(model().masks(clip, progress.count_read))
        masks = model().masks(clip, progress.count_read, tracker=Tracker())
        return progress.counted(selected(masks, self.select, clip))

    def open(self, path: Path) -> Clip:
        return open_clip(path, self.start, self.end, self.fps)

    def output_name(self, name: Path) -> Path:
        return name if self.writes_folder else name.with_name(f"{name.name}.{self.kind}")

    def for_input(self, name: Path) -> Job:
        """The job for one input of a batch."""
        return self

    def share_of(self, source: Path) -> str:
        """Empty, unless other clips' outputs may lie in the same folder."""
        return ""

    def within(self, claim: Claim, clip: Clip) -> Job:
        """The job, given what its output already holds."""
        return self

    def sequence(self, clip: Clip) -> Sequence | None:
        return sequence_of(clip, Convention()) if self.writes_folder else None

    def notes(self, clip: Clip) -> list[str]:
        return clip.notes()

    @abstractmethod
    def run(
        self, clip: Clip, model: Model, out: Path | None, progress: Progress
    ) -> Findings | None:
        """`out` is a new file, or an empty folder."""


@dataclass(frozen=True, kw_only=True)
class SegmentJob(Job):
    command = "segment"

    matte: Matte = field(default_factory=Matte)

    def options(self) -> dict[str, Any]:
        return super().options() | vars(self.matte)

    def sequence(self, clip: Clip) -> Sequence | None:
        return sequence_of(clip, self.matte.convention) if self.writes_folder else None

    def notes(self, clip: Clip) -> list[str]:
        return clip.notes() + preset_notes(clip, self.matte)

    def run(self, clip: Clip, model: Model, out: Path | None, progress: Progress) -> None:
        assert out
        write_masks(clip, self.masks(clip, model, progress), out, self.kind, self.matte)


@dataclass(frozen=True, kw_only=True)
class OverlayJob(Job):
    command = "overlay"

    paint: Paint = field(default_factory=Paint)
    matte: Matte = field(default_factory=Matte)

    def options(self) -> dict[str, Any]:
        return super().options() | vars(self.matte) | vars(self.paint) | {"masks": self.saved_masks}

    def for_input(self, name: Path) -> OverlayJob:
        if self.saved_masks is None:
            return self
        suffixes = ("", ".mkv", ".mov", ".mp4", ".jsonl")
        choices = [self.saved_masks / f"{name}{suffix}" for suffix in suffixes]
        return replace(self, saved_masks=next(filter(Path.exists, choices), choices[0]))

    def within(self, claim: Claim, clip: Clip) -> OverlayJob:
        if self.saved_masks is not None:
            if (staging := Staging(self.saved_masks)).swap_pending:
                with staging.held():  # which completes the swap
                    pass
            if not self.saved_masks.exists():
                raise MorseError(f"{self.saved_masks}: no such masks")
        return self

    def notes(self, clip: Clip) -> list[str]:
        return clip.notes(with_sound=self.kind not in (Format.PNG, Format.GIF))

    def run(self, clip: Clip, model: Model, out: Path | None, progress: Progress) -> None:
        assert out
        matte = replace(self.matte, soft=self.matte.soft or self.paint.style == Style.HEATMAP)
        frames = timed_items("decode", clip.frames())

        def saved(path: Path) -> Iterator[Item]:
            mask_of = saved_masks(path)
            for frame in frames:
                alpha = mask_of(frame.stamp)
                progress.count(alpha.max() > 127)
                yield frame, partial(finish, shape, alpha)
            if not progress.frames:
                raise MorseError(f"{clip.path}: has no frames between --start and --end")

        def finish(make: Callable[[Any, Matte, bool], Array], source: Array | Mask) -> Array:
            return polarised(make(source, matte, self.paint.style == Style.CUTOUT), matte)

        if self.saved_masks is None:
            masks = self.masks(clip, model, progress)
            items: Iterator[Item] = (
                (frame, partial(finish, render, mask))
                for mask, frame in zip(masks, frames, strict=False)
            )
        else:
            items = saved(self.saved_masks)
        write_overlay(clip, items, out, self.kind, self.paint)


@dataclass(frozen=True, kw_only=True)
class EventsJob(Job):
    """Its findings are the file's events, a thumbnail for each, and a timeline. Its output, if it
    has one, is a folder with each event as an excerpt, named after its source and first frame."""

    command = "events"

    rules: Rules = field(default_factory=Rules)
    cuts: bool = False
    copy: int = 1  # which of the recordings that have borne the source's name this is

    def options(self) -> dict[str, Any]:
        return super().options() | vars(self.rules)

    def share_of(self, source: Path) -> str:
        return source.stem

    def sequence(self, clip: Clip) -> Sequence:
        pattern = re.compile(rf"{re.escape(self._label(clip))}-\d+\.mp4")
        return Sequence(pattern.fullmatch, ("",) if self.cuts else ())

    def within(self, claim: Claim, clip: Clip) -> EventsJob:
        """An excerpt may be all that is left of a recording, so another's are never replaced."""
        if not (earlier := claim.earlier):
            return self
        if not claim.same_recording:
            claim.adopt(earlier := replace(earlier, files={}))
        if name := next(iter(earlier.files), None):
            number = re.match(r"~(\d+)", name.removeprefix(clip.path.stem))
            return replace(self, copy=int(number[1]) if number else 1)
        jobs = (replace(self, copy=number) for number in count(1))
        return next(job for job in jobs if not job.sequence(clip).names_in(claim.destination.path))

    def notes(self, clip: Clip) -> list[str]:
        return clip.notes(with_sound=self.cuts)

    def run(self, clip: Clip, model: Model, out: Path | None, progress: Progress) -> Findings:
        detector, seen, review = Detector(clip, self.rules), deque[Frame](), Review(clip)
        for mask in progress.counted(model().masks(clip, seen.append, detector.watch, Tracker())):
            review.add(detector.add(seen.popleft(), mask))
            review.note(detector.latest)
        review.add(detector.finish())
        names = []
        if out:
            for event in review.events:
                first, end = Span(event.start_frame), Span(event.end_frame + 1)
                names.append(name := f"{self._label(clip)}-{event.start_frame:06}.mp4")
                sinks.to_excerpt(out / name, replace(clip, start=first, end=end))
        return review.findings() | {"clips": names, "dropped": dict(detector.dropped)}

    def _label(self, clip: Clip) -> str:
        return clip.path.stem if self.copy == 1 else f"{clip.path.stem}~{self.copy}"

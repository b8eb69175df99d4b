"""What each command does to one clip. A job is plain data, so it can go to another machine."""

from abc import ABC, abstractmethod
from base64 import b64encode
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from morse_cli.errors import MorseError
from morse_cli.events.detect import Detector
from morse_cli.events.rules import Rules
from morse_cli.frames import Array, Frame, Mask, enlarge, resize
from morse_cli.inference.stopwatch import staged
from morse_cli.inputs import open_clip
from morse_cli.outputs import sinks, stills
from morse_cli.outputs.masks import check_masks, write_masks
from morse_cli.outputs.matte import polarised, render, shape
from morse_cli.outputs.options import Format, Look, Matte, Style
from morse_cli.outputs.overlay import Item, draw, write_overlay
from morse_cli.outputs.saved import saved_masks
from morse_cli.outputs.staging import Destination
from morse_cli.spans import Span
from morse_cli.video.clip import Clip

if TYPE_CHECKING:
    from morse_cli.segmenter import Segmenter

THUMBNAIL_SIDE = 400


@dataclass
class Tally:
    """What a job has done so far."""

    tick: Callable[[], object] = lambda: None
    frames: int = 0
    moving_frames: int = 0
    findings: dict[str, Any] = field(default_factory=dict)

    def count(self, moving: bool) -> None:
        self.frames += 1
        self.moving_frames += bool(moving)
        self.tick()

    def counted(self, masks: Iterable[Mask]) -> Iterator[Mask]:
        for mask in masks:
            self.count(mask.logits.max() > mask.cutoff)
            yield mask


@dataclass(frozen=True, kw_only=True)
class Job(ABC):
    start: Span | None = None
    end: Span | None = None
    fps: Fraction = Fraction(24)
    kind: Format = Format.PNG

    def open(self, path: Path) -> Clip:
        return open_clip(path, self.start, self.end, self.fps)

    def output_name(self, name: Path) -> Path:
        return name if self.kind == Format.PNG else name.with_name(f"{name.name}.{self.kind}")

    def for_input(self, name: Path) -> "Job":
        """The job for one input of a batch."""
        return self

    @property
    def needs_model(self) -> bool:
        return True

    def check(self, clip: Clip, destination: Destination) -> None:
        """Refuse an output before the model is loaded."""
        if self.kind == Format.PNG:
            destination.check_folder([""])
        else:
            destination.check_file()

    @abstractmethod
    def run(
        self,
        clip: Clip,
        model: Callable[[], "Segmenter"],
        destination: Destination | None,
        tally: Tally,
    ) -> None: ...


@dataclass(frozen=True, kw_only=True)
class SegmentJob(Job):
    matte: Matte = field(default_factory=Matte)

    def check(self, clip: Clip, destination: Destination) -> None:
        check_masks(clip, destination, self.kind, self.matte)

    def run(
        self,
        clip: Clip,
        model: Callable[[], "Segmenter"],
        destination: Destination | None,
        tally: Tally,
    ) -> None:
        assert destination
        write_masks(clip, tally.counted(model().masks(clip)), destination, self.kind, self.matte)


@dataclass(frozen=True, kw_only=True)
class OverlayJob(Job):
    look: Look = field(default_factory=Look)
    matte: Matte = field(default_factory=Matte)
    masks: Path | None = None  # saved masks to draw, in place of the model's

    def for_input(self, name: Path) -> "OverlayJob":
        if self.masks is None:
            return self
        choices = [
            self.masks / f"{name}{suffix}" for suffix in ("", ".mkv", ".mov", ".mp4", ".jsonl")
        ]
        return replace(self, masks=next((path for path in choices if path.exists()), choices[0]))

    @property
    def needs_model(self) -> bool:
        return self.masks is None

    def check(self, clip: Clip, destination: Destination) -> None:
        if self.masks is not None:
            if not self.masks.exists():
                raise MorseError(f"{self.masks}: no such masks")
            destination = replace(destination, inputs=destination.inputs | {self.masks.resolve()})
        super().check(clip, destination)

    def run(
        self,
        clip: Clip,
        model: Callable[[], "Segmenter"],
        destination: Destination | None,
        tally: Tally,
    ) -> None:
        assert destination
        matte = replace(self.matte, soft=self.matte.soft or self.look.style == Style.HEATMAP)
        frames = staged("decode", clip.frames())

        def saved(path: Path) -> Iterator[Item]:
            mask_of = saved_masks(path)
            for frame in frames:
                alpha = mask_of(frame.stamp)
                tally.count(alpha.max() > 127)
                yield frame, partial(finish, shape, alpha)
            if not tally.frames:
                raise MorseError(f"{clip.path}: has no frames between --start and --end")

        def finish(make: Callable[[Any, Matte], Array], source: Array | Mask) -> Array:
            return polarised(make(source, matte), matte)

        if self.masks is None:
            masks = tally.counted(model().masks(clip))
            items: Iterator[Item] = (
                (frame, partial(finish, render, mask))
                for mask, frame in zip(masks, frames, strict=False)
            )
        else:
            items = saved(self.masks)
        write_overlay(clip, items, destination, self.kind, self.look)


@dataclass(frozen=True, kw_only=True)
class EventsJob(Job):
    """Its findings are the file's events, a thumbnail for each, and a timeline. Its output, if it
    has one, is a folder with each event as a clip."""

    rules: Rules = field(default_factory=Rules)

    def check(self, clip: Clip, destination: Destination) -> None:
        super().check(clip, sinks.for_excerpts(destination, clip))

    def run(
        self,
        clip: Clip,
        model: Callable[[], "Segmenter"],
        destination: Destination | None,
        tally: Tally,
    ) -> None:
        detector, seen = Detector(clip, self.rules), deque[Frame]()
        for mask in tally.counted(model().masks(clip, seen.append)):
            frame = seen.popleft()
            if burst := detector.add(mask):
                burst.thumbnail = _thumbnail(frame, mask)
        found = list(detector.events())
        tally.findings = {
            "events": [asdict(event) for event, _ in found],
            "thumbnails": [b64encode(thumbnail).decode() for _, thumbnail in found],
            "timeline": detector.timeline(),
        }
        if destination:
            excerpts = [
                replace(clip, start=Span(e.start_frame), end=Span(e.end_frame + 1))
                for e, _ in found
            ]
            sinks.to_excerpts(sinks.for_excerpts(destination, clip), excerpts)


def _thumbnail(frame: Frame, mask: Mask) -> bytes:
    scale = THUMBNAIL_SIDE / max(mask.stamp.size_hw)
    height, width = (max(1, round(side * scale)) for side in mask.stamp.size_hw)
    alpha = (enlarge(mask.logits, (height, width)) > mask.cutoff) * np.uint8(255)
    return stills.jpeg(draw(resize(frame.rgb, (height, width)), alpha, Look(opacity=0.35)), 70)

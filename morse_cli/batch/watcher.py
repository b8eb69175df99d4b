"""Events from a stream as they happen, through every connection to it."""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from datetime import datetime
from fractions import Fraction
from math import inf
from pathlib import Path
from threading import Event as Flag
from time import monotonic
from typing import Any

from morse_cli.batch.jobs import Model
from morse_cli.errors import MorseError
from morse_cli.events.detect import PROBATION_SECONDS, Detector, Event, Moment
from morse_cli.events.rules import Rules
from morse_cli.frames import Frame
from morse_cli.storage.ownership import Claim, Destination
from morse_cli.tracks.tracker import Tracker
from morse_cli.video.address import Address
from morse_cli.video.recorder import Recorder
from morse_cli.video.stream import Feed, StreamClip

RETRY_SECONDS = (0.5, 1, 2, 5)
REMINDER_SECONDS = 60  # between two notes on dropped frames


@dataclass
class Watcher:
    address: Address
    rules: Rules
    clips: Path | None
    fps: Fraction | None
    emit: Callable[[dict[str, Any]], object]
    note: Callable[[str], object]
    stop: Flag = field(default_factory=Flag)
    frames: int = 0  # of the stream, dropped or not
    dropped_frames: int = 0
    events: int = 0
    left_out: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self.tracker, self.recording = Tracker(), ExitStack()
        self.announced = False
        self.clip_path: Path | None = None

    def run(self, model: Model) -> None:
        """Until a file or a pipe ends, or `stop` is set. Only a first connection must succeed."""
        seconds, lost_at, failures = Fraction(0), None, 0
        while not self.stop.is_set():
            with closing(Feed(self.address, self.stop)) as feed:
                gap = Fraction(
                    0 if lost_at is None else round((monotonic() - lost_at) * 1000), 1000
                )
                try:
                    clip = StreamClip(feed, self.frames, seconds + gap, self.fps)
                except MorseError:
                    if lost_at is None and not self.stop.is_set():
                        raise
                    failures += 1
                else:
                    if lost_at is not None:
                        self.note(f"{self.address.name}: connected again")
                    self._watch(clip, model)
                    is_live = self.address.kind not in ("pipe", "file") and not feed.recorded
                    if feed.failure and not is_live:
                        raise feed.failure
                    if self.stop.is_set() or not is_live:
                        return
                    why = feed.failure or f"{self.address.name}: it ended"
                    self.note(f"{why}; reconnecting")
                    seconds, lost_at, failures = clip.time, feed.pace[-1][0], 0
            self.stop.wait(RETRY_SECONDS[min(failures, len(RETRY_SECONDS) - 1)])

    def _watch(self, clip: StreamClip, model: Model) -> None:
        detector, seen = Detector(clip, self.rules), deque[Frame]()
        reach = detector.before + detector.shortest + PROBATION_SECONDS + 1
        recorder = Recorder(clip, reach) if self.clips else None
        clip.tap = clip.tap if recorder else lambda _: None
        told, told_at = 0, -inf
        with self.recording:
            for mask in model().masks(clip, seen.append, tracker=self.tracker):
                self._report(detector.add(seen.popleft(), mask), detector, recorder)
                if clip.dropped > told and monotonic() - told_at > REMINDER_SECONDS:
                    told, told_at = clip.dropped, monotonic()
                    total = self.dropped_frames + told
                    self.note(f"dropping frames to keep up, {total} so far; --fast drops fewer")
            self._report(detector.finish(), detector, recorder)
        self.frames, self.dropped_frames = clip.index, self.dropped_frames + clip.dropped
        self.left_out += detector.dropped

    def _report(
        self, ended: Iterable[tuple[Event, Moment]], detector: Detector, recorder: Recorder | None
    ) -> None:
        for event, _ in ended:
            if not self.announced:
                self._start(event.start_seconds, event.motion_start_seconds, recorder)
            if recorder:
                recorder.write_until(event.end_seconds)
                recorder.excerpt = None
            self.recording.close()
            self.announced = False
            self._emit("end", asdict(event))
        if motion := detector.open:
            if not self.announced:
                self._start(motion.start, motion.begins, recorder)
            if recorder:
                recorder.write_until(motion.last.end + detector.after)

    def _start(self, seconds: float, begins: float, recorder: Recorder | None) -> None:
        self.events, self.announced = self.events + 1, True
        if recorder and self.clips:
            self.clip_path = self.clips / f"{datetime.now():%Y%m%d-%H%M%S-%f}.mp4"
            claim = self.recording.enter_context(Claim(Destination(self.clip_path)))
            claim.check()
            self.recording.push(lambda failure, *_: None if failure else claim.commit())
            staged = self.recording.enter_context(claim.stage())
            self.recording.enter_context(recorder.begin(staged, seconds))
        times = {"start_seconds": round(seconds, 3), "motion_start_seconds": round(begins, 3)}
        self._emit("start", times)

    def _emit(self, kind: str, fields: dict[str, Any]) -> None:
        now = datetime.now().astimezone().isoformat(timespec="milliseconds")
        line = {"type": kind, "event": self.events, "time": now, "source": self.address.name}
        self.emit(line | fields | ({"clip": str(self.clip_path)} if self.clip_path else {}))

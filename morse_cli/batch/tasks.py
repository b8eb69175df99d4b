"""One input's share of a run, and what came of it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

from morse_cli.batch.records import Record, count_files, state_of
from morse_cli.errors import DamagedInputError, MorseError
from morse_cli.jobs import Job, Tally
from morse_cli.outputs.staging import Destination
from morse_cli.video.clip import Clip

if TYPE_CHECKING:
    from morse_cli.segmenter import Segmenter


class Status(StrEnum):
    DONE = "done"
    SKIPPED = "skipped"
    DAMAGED = "damaged"
    FAILED = "failed"


@dataclass(frozen=True)
class Outcome:
    status: str
    message: str = ""
    exit_code: int = 0
    frames: int = 0
    moving_frames: int = 0
    seconds: float = 0.0
    findings: dict[str, Any] = field(default_factory=dict)


class ModelError(MorseError):
    """The model cannot be loaded, so no other file would fare better."""


@dataclass(frozen=True)
class Task:
    job: Job
    source: Path
    destination: Destination | None
    record: Path | None = None  # only a batch keeps records
    recipe: str = ""
    redo: bool = False

    def finished(self) -> Outcome | None:
        """What an earlier run made of this task, if that still holds."""
        record = Record.read(self.record) if self.record and not self.redo else None
        if not record or not record.outcome:
            return None
        if (record.recipe, record.source_state) != (self.recipe, state_of(self.source)):
            return None
        if count_files(self.destination.path if self.destination else None) < record.files:
            return None
        outcome = Outcome(**record.outcome)
        return outcome if outcome.exit_code else replace(outcome, status=Status.SKIPPED, seconds=0)

    def run(
        self,
        model: Callable[[], "Segmenter"],
        watch: Callable[[Clip], Callable[[], object]] | None = None,
    ) -> Outcome:
        """`watch` is told when the clip starts, and gives a function to call for each frame."""
        try:
            return self._run(model, watch)
        except ModelError:
            raise
        except Exception as error:  # whatever is wrong with one file, the others go on
            return failure(self.source, error)

    def _run(
        self, model: Callable[[], "Segmenter"], watch: Callable[[Clip], Callable[[], object]] | None
    ) -> Outcome:
        clip, destination = self.job.open(self.source), self.destination
        record = Record(str(self.source.resolve()), state_of(self.source), self.recipe)
        earlier = Record.read(self.record) if self.record else None
        if destination:
            # A batch may replace what it made itself from this input, and nothing else.
            if earlier and (
                earlier.source == record.source or earlier.source_state == record.source_state
            ):
                destination = replace(destination, overwrite=True)
            self.job.check(clip, destination)
        if self.job.needs_model:
            model()
        if self.record:
            record.write(self.record)

        started, tally = monotonic(), Tally(watch(clip)) if watch else Tally()
        self.job.run(clip, model, destination, tally)
        seconds = round(monotonic() - started, 2)
        outcome = Outcome(
            Status.DONE, "", 0, tally.frames, tally.moving_frames, seconds, tally.findings
        )
        if clip.damage:
            message, code = f"{clip.path}: {clip.damage}", DamagedInputError.exit_code
            outcome = replace(outcome, status=Status.DAMAGED, message=message, exit_code=code)
        if self.record:
            files = count_files(destination.path if destination else None)
            replace(record, outcome=asdict(outcome), files=files).write(self.record)
        return outcome


Results = list[tuple[Task, Outcome]]


def failure(source: Path, error: BaseException) -> Outcome:
    if isinstance(error, MorseError):
        return Outcome(Status.FAILED, str(error), error.exit_code)
    reason = next(iter(str(error).splitlines()), "")
    return Outcome(
        Status.FAILED, f"{source}: {type(error).__name__}: {reason}", MorseError.exit_code
    )

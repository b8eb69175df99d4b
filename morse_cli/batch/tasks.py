"""One input's share of a run, and what came of it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from os.path import lexists
from pathlib import Path
from time import monotonic
from typing import Any

from morse_cli.batch import format1
from morse_cli.batch.jobs import Job, Model, Progress
from morse_cli.errors import DamagedInputError, MorseError
from morse_cli.storage.fingerprints import recording_of, state_of
from morse_cli.storage.ownership import Claim, Destination
from morse_cli.storage.records import Record
from morse_cli.storage.staging import write_atomically
from morse_cli.text import some_of
from morse_cli.video.clip import Clip
from morse_cli.video.inputs import files_of

Watch = Callable[[Clip], Progress]  # told when the clip starts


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
    unjudged_frames: int = 0  # with no shared view: their empty masks say nothing
    seconds: float = 0.0
    findings: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # what was passed over, or kept


class ModelError(MorseError):
    """The model cannot be loaded, so no other file would fare better."""


@dataclass(frozen=True)
class Task:
    job: Job
    source: Path
    output: Path | None
    destination: Destination | None  # the output, or else the place of the findings' record
    settings: str = ""  # a digest
    format1_run: format1.Earlier | None = None

    def finished(self) -> Outcome | None:
        """What an earlier run of the batch made of this task, if that still holds."""
        destination = self.destination
        if not destination or not destination.resumes or destination.overwrite:
            return None
        with suppress(MorseError, OSError), self._claim() as claim:  # running it will tell
            record = claim and claim.earlier
            state = state_of(files_of(self.source))
            if not record or not record.outcome:
                return None
            if (record.settings, record.source_state) != (self.settings, state):
                return None
            root = destination.path if self.job.writes_folder else destination.path.parent
            files = {root / name: own for name, own in record.files.items()}
            changed = [p for p, own in files.items() if not own.matches(p, trust_time=True)]
            if not all(map(lexists, changed)):
                return None
            outcome = Outcome(**record.outcome)
            outcome = replace(outcome, notes=outcome.notes + _kept(changed))
            skipped = replace(outcome, status=Status.SKIPPED, seconds=0)
            return outcome if outcome.exit_code else skipped
        return None

    def run(self, model: Model, watch: Watch = lambda _: Progress()) -> Outcome:
        try:
            with self._claim() as claim:
                return self._run(claim, model, watch)
        except ModelError:
            raise
        except Exception as error:  # whatever is wrong with one file, the others go on
            return failure(self.source, error)

    @contextmanager
    def _claim(self) -> Iterator[Claim | None]:
        if self.destination is None:
            yield None
            return
        with Claim(self.destination) as claim:
            old = self.format1_run
            if old and not claim.earlier and old.path.exists():
                sequence = self.job.sequence(self.job.open(self.source))
                claim.adopt(
                    old.upgrade(self.source, self.destination.path, sequence, self.settings)
                )
                if (upgraded := claim.earlier) and upgraded.settings:
                    write_atomically(claim.staging.record, upgraded.text)
            yield claim
            if old and claim.staging.record.exists():
                old.path.unlink(missing_ok=True)

    def _run(self, claim: Claim | None, model: Model, watch: Watch) -> Outcome:
        job, clip = self.job, self.job.open(self.source)
        if claim:
            if claim.destination.resumes or job.writes_folder:
                files, source = files_of(self.source), str(self.source.resolve())
                recording = recording_of(self.source, files)
                claim.describe(
                    Record(job.command, source, state_of(files), recording, self.settings)
                )
            job = job.within(claim, clip)
            claim.check(job.sequence(clip))
        if job.needs_model:
            model()

        started, progress = monotonic(), watch(clip)
        with claim.stage() if claim else nullcontext() as staged:
            findings = job.run(clip, model, staged if self.output else None, progress)
        outcome = Outcome(
            Status.DONE,
            frames=progress.frames,
            moving_frames=progress.moving_frames,
            unjudged_frames=progress.unjudged_frames,
            seconds=round(monotonic() - started, 2),
            findings=findings or {},
            notes=job.notes(clip),
        )
        if clip.damage:
            message, code = f"{clip.path}: {clip.damage}", DamagedInputError.exit_code
            outcome = replace(outcome, status=Status.DAMAGED, message=message, exit_code=code)
        if not claim:
            return outcome
        claim.commit(asdict(outcome))
        kept = _kept([claim.destination.path / name for name in sorted(claim.kept)])
        return replace(outcome, notes=outcome.notes + kept)


def _kept(changed: list[Path]) -> list[str]:
    return [f"kept, since it is not as morse wrote it: {some_of(changed)}"] if changed else []


Results = list[tuple[Task, Outcome]]


def failure(source: Path, error: BaseException) -> Outcome:
    if isinstance(error, MorseError):
        return Outcome(Status.FAILED, str(error), error.exit_code)
    reason = next(iter(str(error).splitlines()), "")
    message = f"{source}: {type(error).__name__}: {reason}"
    return Outcome(Status.FAILED, message, MorseError.exit_code)

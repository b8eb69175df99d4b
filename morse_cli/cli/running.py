"""Running a job from the command line: progress while it goes, and a summary at the end."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from morse_cli.batch import format1
from morse_cli.batch.jobs import Job, Progress
from morse_cli.batch.plan import lazy_model, plan
from morse_cli.batch.tasks import Outcome, Results, Status, Task
from morse_cli.cli.terminal import bar, complain, say, table
from morse_cli.errors import MorseError
from morse_cli.settings import Granularity, Settings
from morse_cli.storage.fingerprints import digest
from morse_cli.storage.ownership import Claim, Destination, check_distinct
from morse_cli.storage.records import Record
from morse_cli.storage.staging import Staging
from morse_cli.video.clip import Clip
from morse_cli.video.inputs import Sources, notes_on


@dataclass
class Run(ExitStack):
    """Holds its outputs until it is left."""

    job: Job
    settings: Settings
    sources: Sources
    out: Path | None
    options: dict[str, Any]
    report_paths: Sequence[Path] = ()
    claims: dict[Path, Claim] = field(default_factory=dict)  # on the reports and the summary

    def __post_init__(self) -> None:
        ExitStack.__init__(self)
        self.is_batch, self.json = self.sources.is_batch, self.options["json"]

    def complete(self) -> int:
        with self:
            return self.conclude(self.perform())

    def perform(self) -> Results:
        tasks = self._plan()
        outcomes = {task.source: earlier for task in tasks if (earlier := task.finished())}
        for earlier in outcomes.values():
            _tell(earlier)
        waiting = [task for task in tasks if task.source not in outcomes]
        hidden = None if self.is_batch else True
        with bar("all files", len(tasks), "file", initial=len(outcomes), disable=hidden) as overall:
            for task, outcome in self._outcomes(waiting) if waiting else []:
                outcomes[task.source] = outcome
                if outcome.status == Status.FAILED and not self.is_batch:
                    error = MorseError(outcome.message)
                    error.exit_code = outcome.exit_code
                    raise error
                _tell(outcome)
                overall.update()
        return [(task, outcomes[task.source]) for task in tasks]

    def _plan(self) -> list[Task]:
        out, reports, batch = self.out, self.report_paths, self.is_batch
        check_distinct([path for path in (out, *reports, self.json) if path])
        overwrite = self.options["overwrite"]
        given = self.job, self.settings, self.sources, out, overwrite, reports, self.json
        tasks, inputs, self.unused = plan(*given)
        if batch and out:
            self.enter_context(Staging(out).held())
        named = digest(sorted(str(path.resolve()) for path in self.sources.paths))
        for path in [*reports, *filter(None, [self.json])]:
            claim = Claim(Destination(path, overwrite, inputs, resumes=batch))
            self.claims[path] = self.enter_context(claim)
            if batch:  # which may replace its own reports while they are unchanged
                claim.describe(Record(self.job.command, named))
                old = format1.folder(None if path in reports else out, next(iter(reports), None))
                format1.adopt_report(claim, old, self.sources)
            claim.check()
        return tasks

    def _outcomes(self, tasks: list[Task]) -> Iterator[tuple[Task, Outcome]]:
        workers, cluster = self.options["workers"], self.options["cluster"]
        if workers or cluster:
            from morse_cli.batch.cluster import run_on_ray

            yield from run_on_ray(tasks, self.settings, workers, cluster, say)
            return
        model, unsaid = lazy_model(self.settings), self.job.needs_model
        # The union reads a whole shot before its first mask, and that is most of its work.
        read_share = 2 / 3 if unsaid and self.settings.granularity == Granularity.UNION else 0

        def watch(stack: ExitStack, clip: Clip) -> Progress:
            shown = stack.enter_context(bar(clip.path.name, clip.expected_frames(), "frame"))

            def show(progress: Progress) -> None:
                nonlocal unsaid
                if unsaid and progress.frames:  # only now, so that a bad input gets one line
                    unsaid = False
                    say(f"device: {model().device}")
                done = progress.frames + read_share * (progress.read - progress.frames)
                shown.update(max(0, int(done) - shown.n))

            return Progress(show)

        for task in tasks:
            with ExitStack() as stack:
                outcome = task.run(model, partial(watch, stack))
            yield task, outcome

    def conclude(self, results: Results) -> int:
        if self.json:
            files = [
                {"file": str(task.source), "output": task.output and str(task.output)}
                | {key: value for key, value in asdict(outcome).items() if key != "findings"}
                for task, outcome in results
            ]
            unused = [{"file": str(path), "reason": why} for path, why in self.unused.items()]
            summary = json.dumps({"files": files, "not_used": unused}, indent=2)
            self.claims[self.json].write(summary.encode() + b"\n")
        for note in notes_on(self.unused):
            complain(note)
        if self.is_batch:
            rows = (
                (
                    t.source,
                    o.status,
                    o.frames,
                    o.moving_frames,
                    o.unjudged_frames,
                    f"{o.seconds:.1f}",
                )
                for t, o in results
            )
            table(("file", "status", "frames", "with motion", "not judged", "seconds"), rows)
            counts = Counter(outcome.status for _, outcome in results)
            say(", ".join(f"{counts[status]} {status}" for status in Status if counts[status]))
        else:
            ((task, outcome),) = results
            where = f" -> {task.output}" if task.output else ""
            pace = f"{outcome.seconds:.1f} s ({outcome.frames / (outcome.seconds or 1):.1f} fps)"
            counted = f"{outcome.frames} frames, {outcome.moving_frames} with motion"
            if outcome.unjudged_frames:
                counted += f", {outcome.unjudged_frames} not judged (no view shared with another)"
            say(f"{task.source}: {counted}, {pace}{where}")
        # The gravest failure has the lowest code.
        return min((outcome.exit_code for _, outcome in results if outcome.exit_code), default=0)


def _tell(outcome: Outcome) -> None:
    for line in filter(None, [*outcome.notes, outcome.message]):
        complain(line)

"""Running a job from the command line: progress while it goes, and a summary at the end."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path

from morse_cli.batch.plan import lazy_model, plan
from morse_cli.batch.records import OwnFile
from morse_cli.batch.tasks import Outcome, Results, Status, Task
from morse_cli.cli.terminal import bar, complain, say, table
from morse_cli.errors import MorseError
from morse_cli.inputs import Sources
from morse_cli.jobs import Job
from morse_cli.settings import Settings
from morse_cli.video.clip import Clip


@dataclass
class Run:
    settings: Settings
    sources: Sources
    overwrite: bool
    json: Path | None
    workers: int | None
    cluster: str | None
    summary: OwnFile | None = None

    def write(self, job: Job, out: Path) -> int:
        return self.conclude(self.perform(job, out))

    def perform(self, job: Job, out: Path | None, records: Path | None = None) -> Results:
        tasks = plan(job, self.settings, self.sources, out, self.overwrite, records)
        if self.json:
            kept_in = tasks[0].record and tasks[0].record.parent
            self.summary = OwnFile(self.json, self.sources, self.overwrite, kept_in)
        outcomes = {task.source: earlier for task in tasks if (earlier := task.finished())}
        for earlier in outcomes.values():
            if earlier.exit_code:
                complain(earlier.message)
        waiting = [task for task in tasks if task.source not in outcomes]
        with ExitStack() as stack:
            overall = None
            if self.sources.is_batch:
                overall = stack.enter_context(
                    bar("all files", len(tasks), "file", initial=len(outcomes))
                )
            for task, outcome in self._outcomes(waiting) if waiting else []:
                outcomes[task.source] = outcome
                if outcome.status == Status.FAILED and not self.sources.is_batch:
                    error = MorseError(outcome.message)
                    error.exit_code = outcome.exit_code
                    raise error
                if outcome.exit_code:
                    complain(outcome.message)
                if overall is not None:
                    overall.update()
        return [(task, outcomes[task.source]) for task in tasks]

    def _outcomes(self, tasks: list[Task]) -> Iterator[tuple[Task, Outcome]]:
        if self.workers or self.cluster:
            from morse_cli.batch.cluster import run_on_ray

            yield from run_on_ray(tasks, self.settings, self.workers, self.cluster, say)
            return
        news: list[str] = []
        model = lazy_model(
            self.settings, lambda segmenter: news.append(f"device: {segmenter.device}")
        )
        for task in tasks:
            with ExitStack() as stack:

                def watch(clip: Clip, stack: ExitStack = stack) -> Callable[[], None]:
                    progress = stack.enter_context(
                        bar(clip.path.name, clip.expected_frames(), "frame")
                    )

                    def tick() -> None:
                        if news:  # said only now, so that a bad input gets one line and no more
                            say(news.pop())
                        progress.update()

                    return tick

                outcome = task.run(model, watch)
            yield task, outcome

    def conclude(self, results: Results) -> int:
        if self.sources.is_batch:
            rows = (
                (t.source, o.status, o.frames, o.moving_frames, f"{o.seconds:.1f}")
                for t, o in results
            )
            table(("file", "status", "frames", "with motion", "seconds"), rows)
            counts = Counter(outcome.status for _, outcome in results)
            say(", ".join(f"{counts[status]} {status}" for status in Status if counts[status]))
        else:
            ((task, outcome),) = results
            where = f" -> {task.destination.path}" if task.destination else ""
            pace = (
                f"{outcome.seconds:.1f} s ({outcome.frames / max(outcome.seconds, 0.01):.1f} fps)"
            )
            counted = f"{outcome.frames} frames, {outcome.moving_frames} with motion"
            say(f"{task.source}: {counted}, {pace}{where}")
        if self.summary:
            files = [
                {
                    "file": str(task.source),
                    "output": task.destination and str(task.destination.path),
                }
                | {key: value for key, value in asdict(outcome).items() if key != "findings"}
                for task, outcome in results
            ]
            self.summary.write(json.dumps({"files": files}, indent=2).encode() + b"\n")
        # The gravest failure has the lowest code.
        return min((outcome.exit_code for _, outcome in results if outcome.exit_code), default=0)

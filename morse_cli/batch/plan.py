"""From a command's inputs to its tasks."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from morse_cli.batch import format1
from morse_cli.batch.jobs import Job
from morse_cli.batch.tasks import ModelError, Task
from morse_cli.errors import MorseError, OutputError
from morse_cli.settings import Settings
from morse_cli.spans import Span
from morse_cli.storage.fingerprints import digest, state_of
from morse_cli.storage.ownership import Destination, Inputs
from morse_cli.video.inputs import Sources, Unused, files_of
from morse_cli.weights import shipped

if TYPE_CHECKING:
    from morse_cli.segmenter import Segmenter


def plan(
    job: Job,
    settings: Settings,
    sources: Sources,
    out: Path | None,
    overwrite: bool,
    reports: Sequence[Path] = (),
    summary: Path | None = None,
) -> tuple[list[Task], Inputs, Unused]:
    """`out` is the output of one clip, or the folder that a batch's outputs go in."""
    batch = sources.is_batch
    if batch and out and any(path.resolve() == out.resolve() for path in sources.paths):
        raise OutputError(f"{out}: holds the input; choose another output")
    found = sources.find([path for path in (out, *reports, summary, job.saved_masks) if path])
    jobs = [job.for_input(item.name) if batch else job for item in found.inputs]
    saved = [own.saved_masks for own in jobs if own.saved_masks]
    inputs = Inputs((*found.footage, *saved, *settings.files))
    among_inputs = out is not None and sources.searches(out)
    weights = Path(settings.weights or shipped()).read_bytes() if job.needs_model else b""
    weights = sha256(weights).digest()
    old_records = format1.folder(out, reports[0] if reports else None) if batch else None

    tasks = []
    for item, own in zip(found.inputs, jobs, strict=True):
        name, options = job.output_name(item.name), own.options() | settings.options()
        destination = output = None
        if out:
            output = out / name if batch else out
            share = job.share_of(item.path)
            destination = Destination(output, overwrite, inputs, batch, share, among_inputs)
        elif batch and reports:  # nothing is written there: only its record holds the findings
            place = reports[0].with_suffix(".findings")
            destination = Destination(place, overwrite, inputs, batch, name.as_posix())
        named = _digest_of(own.command, options, weights)
        old = None
        if old_records:
            old = format1.Earlier(old_records, name, own.command, options, weights)
        tasks.append(Task(own, item.path, output, destination, named, old))
    hidden = _footage_in(out, tasks) if out and among_inputs else []
    return tasks, inputs, found.unused | dict.fromkeys(hidden, "within the output folder")


def _footage_in(out: Path, tasks: list[Task]) -> list[Path]:
    outputs = {task.output for task in tasks if task.output}
    with suppress(MorseError):  # there is none
        found = Sources([out], recursive=True).find(outputs)
        return [item.path for item in found.inputs if item.path not in outputs and out.is_dir()]
    return []


def _digest_of(command: str, options: dict[str, Any], weights: bytes) -> str:
    """Options that are off are left out, so that a new one reruns nothing."""

    def plain(name: str, value: Any) -> object:
        if name == "masks":
            return state_of(files_of(value))
        if isinstance(value, Span):
            return [value.frames, str(value.seconds)]
        return value if isinstance(value, int | float | tuple) else str(value)

    given = {name: plain(name, value) for name, value in options.items() if value is not None}
    given = {name: value for name, value in given.items() if value is not False and value != ()}
    return digest({"command": command, "options": given, "weights": weights.hex()})


def lazy_model(settings: Settings) -> Callable[[], Segmenter]:
    """Loaded once, and only when a clip and its output have passed their checks."""

    @cache
    def model() -> Segmenter:
        from morse_cli.segmenter import Segmenter

        try:
            return Segmenter(settings)
        except MorseError as error:
            raise ModelError(str(error)) from error

    return model

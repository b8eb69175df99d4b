"""From a command's inputs to its tasks."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from morse_cli.batch.records import RECORDS, digest, record_path, state_of
from morse_cli.batch.tasks import ModelError, Task
from morse_cli.errors import MorseError, OutputError
from morse_cli.inputs import Sources, find_inputs
from morse_cli.jobs import Job, OverlayJob
from morse_cli.outputs.staging import Destination, check_writable
from morse_cli.settings import Settings
from morse_cli.weights import shipped

if TYPE_CHECKING:
    from morse_cli.segmenter import Segmenter


def plan(
    job: Job,
    settings: Settings,
    sources: Sources,
    out: Path | None,
    overwrite: bool,
    records: Path | None = None,
) -> list[Task]:
    """`out` is the output of one clip, or the folder that a batch's outputs go in."""
    if not sources.is_batch:
        source = sources.paths[0]
        return [
            Task(
                job,
                source,
                Destination(out, overwrite, frozenset([source.resolve()])) if out else None,
            )
        ]

    if out:
        if any(path.resolve() == out.resolve() for path in sources.paths):
            raise OutputError(f"{out}: holds the input; choose another output")
        check_writable(out)
        records = records / digest(str(out.resolve())) if records else out / RECORDS
    inputs = find_inputs(sources.paths, sources.recursive, skip=out)
    protected = frozenset(item.path.resolve() for item in inputs)
    weights = Path(settings.weights or shipped()).read_bytes() if job.needs_model else b""
    # Where the model runs, and where its files lie, do not change what it finds.
    model = digest(
        replace(settings, device="auto", weights=None, backbone=None), sha256(weights).digest()
    )
    tasks = []
    for item in inputs:
        own, name = job.for_input(item.name), job.output_name(item.name)
        saved = state_of(own.masks) if isinstance(own, OverlayJob) and own.masks else ""
        recipe = digest(own, model, saved)
        destination = Destination(out / name, overwrite, protected) if out else None
        record = record_path(records, name) if records else None
        tasks.append(Task(own, item.path, destination, record, recipe, redo=overwrite))
    return tasks


def lazy_model(
    settings: Settings, loaded: Callable[["Segmenter"], object] | None = None
) -> Callable[[], "Segmenter"]:
    """Loaded once, and only when a clip and its output have passed their checks."""

    @cache
    def model() -> "Segmenter":
        from morse_cli.segmenter import Segmenter

        try:
            segmenter = Segmenter(settings)
        except MorseError as error:
            raise ModelError(str(error)) from error
        if loaded:
            loaded(segmenter)
        return segmenter

    return model

"""`morse bench`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from morse_cli.cli import params as p
from morse_cli.cli.terminal import say, table
from morse_cli.outputs.options import MASK_FORMATS, Format, choose_format
from morse_cli.settings import Settings

_COLUMNS = {
    "name": "run", "device": "device", "frames": "frames", "seconds": "seconds", "fps": "fps",
    "speed_up": "x classical", "peak_mb": "peak MB", "gpu_mb": "GPU MB",
}  # fmt: skip
_FORMATS = {"seconds": ".1f", "fps": ".1f", "speed_up": ".2f"}


@p.shared("report overwrite targets end device weights backbone")
def bench(
    context: Context,
    clip: Annotated[Path | None, Argument(help="Without it: a rendered 720p clip.")] = None,
    kind: Annotated[
        Format, Option("--format", help="What morse writes.", metavar="SUFFIX")
    ] = Format.PNG,
    **options: Any,
) -> None:
    """Time whole runs, beside a classical baseline and, on a GPU, the paper's network."""
    settings = p.gather(Settings, options)
    claim = p.claim_report(context, options, *filter(None, [clip]), *settings.files)
    choose_format("bench/", kind, MASK_FORMATS, batch=True)

    from morse_cli.evaluation.speed import GPU_STAGES, STAGES, benchmark

    runs = benchmark(clip, settings, kind, options["end"])
    rows = ([format(run[key], _FORMATS.get(key, "")) for key in _COLUMNS] for run in runs)
    table(list(_COLUMNS.values()), rows)
    say("")
    shares = ([run["name"], *(f"{run['shares'][stage]:.0%}" for stage in STAGES)] for run in runs)
    table(("processor time", *STAGES), shares)
    if on_gpu := [run for run in runs if run["device"] == "cuda"]:
        say("")
        times = ([run["name"], *(f"{run['gpu_ms'][s]:.2f}" for s in GPU_STAGES)] for run in on_gpu)
        table(("GPU ms a frame", *GPU_STAGES), times)
    if claim:
        claim.write(json.dumps({"runs": runs}, indent=2).encode())

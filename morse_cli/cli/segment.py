"""`morse segment`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from morse_cli.cli import params as p
from morse_cli.outputs.options import MASK_FORMATS, Format, Matte, choose_format, default_out
from morse_cli.settings import Settings
from morse_cli.video.inputs import Sources

_OUT = "A folder for PNGs, or a .mkv, .mp4, .mov or .jsonl file."


@p.shared(
    p.CLIPS,
    p.MOTION,
    p.MODEL,
    p.SHAPING,
    "granularity objects sam kind instances select preset every",
)
def segment(
    inputs: p.Inputs,
    out: Annotated[
        str | None, Option("--out", "-o", help=_OUT, metavar="PATH", show_default="NAME-masks/")
    ] = None,
    **options: Any,
) -> int:
    """Write a mask for every frame: 255 where something moves."""
    settings, matte = p.gather(Settings, options), p.gather(Matte, options)
    reading = p.reading(options)
    sources, kind = Sources(inputs, options["recursive"]), options["kind"]
    if out is None:
        out = default_out(inputs, "masks", Format.PNG if sources.is_batch else kind or Format.PNG)
    matte.check_format(kind := choose_format(out, kind, MASK_FORMATS, sources.is_batch))

    from morse_cli.batch.jobs import SegmentJob
    from morse_cli.cli.running import Run

    job = SegmentJob(kind=kind, matte=matte, **reading)
    return Run(job, settings, sources, Path(out), options).complete()

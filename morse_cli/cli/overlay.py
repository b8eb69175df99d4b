"""`morse overlay`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from morse_cli.cli import params as p
from morse_cli.errors import OptionError
from morse_cli.outputs import options as o
from morse_cli.settings import Settings
from morse_cli.video.inputs import Sources

_OUT = "A .mp4, .mov, .mkv, .webm or .gif file, or a folder for PNGs."
_STYLE = "How masks are drawn. A tint has an outline too."


@p.shared(p.CLIPS, p.MOTION, p.MODEL, p.SHAPING, "granularity objects sam kind select")
def overlay(
    inputs: p.Inputs,
    out: Annotated[
        str | None,
        Option("--out", "-o", help=_OUT, metavar="PATH", show_default="NAME-overlay.mp4"),
    ] = None,
    style: Annotated[o.Style, Option(help=_STYLE)] = o.Paint.style,
    colour: Annotated[
        str, Option("--colour", "--color", help="A name, #rrggbb or r,g,b.", metavar="COLOUR")
    ] = o.Paint.colour,
    opacity: Annotated[float, Option(help="Of the tint or heat map, 0 to 1.")] = o.Paint.opacity,
    masks: Annotated[Path | None, Option(help="Draw these saved masks, without the model.")] = None,
    **options: Any,
) -> int:
    """Draw what moves on the video, keeping its sound."""
    settings, matte = p.gather(Settings, options), p.gather(o.Matte, options)
    paint, reading = o.Paint(style, colour, opacity), p.reading(options)
    if masks and reading["select"]:
        raise OptionError("--select needs tracks, which --masks lack; give it to `segment`")
    sources, kind = Sources(inputs, options["recursive"]), options["kind"]
    if out is None:
        kind = kind or (o.Format.MOV if style == o.Style.CUTOUT else o.Format.MP4)
        out = o.default_out(inputs, "overlay", o.Format.PNG if sources.is_batch else kind)
    paint.check_format(kind := o.choose_format(out, kind, o.OVERLAY_FORMATS, sources.is_batch))

    from morse_cli.batch.jobs import OverlayJob
    from morse_cli.cli.running import Run

    job = OverlayJob(kind=kind, matte=matte, paint=paint, saved_masks=masks, **reading)
    return Run(job, settings, sources, Path(out), options).complete()

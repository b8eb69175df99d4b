"""The commands that write masks and overlays."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from morse_cli.cli import params as p
from morse_cli.cli.terminal import say
from morse_cli.errors import OptionError
from morse_cli.inputs import Sources
from morse_cli.outputs.options import (
    MASK_FORMATS,
    OVERLAY_FORMATS,
    Format,
    Look,
    Matte,
    Preset,
    Style,
    choose_format,
    default_out,
)
from morse_cli.settings import SAM, Device, Granularity, Settings


def segment(
    context: Context,
    inputs: p.Inputs,
    out: Annotated[
        str | None,
        Option(
            "--out",
            "-o",
            help="A folder for PNGs, or a .mkv, .mp4, .mov or .jsonl file.",
            metavar="PATH",
            show_default="NAME-masks/",
        ),
    ] = None,
    overwrite: p.Overwrite = False,
    granularity: p.Granularity = Granularity.WINDOW,
    targets: p.Targets = Settings.targets,
    gap: p.Gap = None,
    threshold: p.Threshold = Settings.threshold,
    objects: p.Objects = False,
    instances: Annotated[
        bool,
        p.motion("Write each object with its own palette index. Implies --objects.", "--instances"),
    ] = False,
    soft: p.Soft = False,
    min_area: p.MinArea = 0,
    dilate: p.Dilate = None,
    feather: p.Feather = 0,
    invert: p.Invert = False,
    preset: Annotated[
        Preset | None,
        p.shaping(
            "Names, polarity and dilation for the next tool: " + ", ".join(Preset), metavar="NAME"
        ),
    ] = None,
    every: Annotated[
        int, p.shaping("Write every Nth frame only. Targets stay the neighbouring frames.")
    ] = 1,
    start: p.Start = None,
    end: p.End = None,
    fps: p.Fps = None,
    fast: p.Fast = False,
    size: p.Size = None,
    device: p.Device = Device.AUTO,
    weights: p.Weights = None,
    backbone: p.Backbone = None,
    sam: p.Sam = SAM,
    recursive: p.Recursive = False,
    kind: p.Format = None,
    json: p.Json = None,
    workers: p.Workers = None,
    cluster: p.Cluster = None,
) -> int:
    """Write a mask for every frame: 255 where something moves."""
    context.params["objects"] = objects or instances
    settings, matte, sources = (
        p.gather(Settings, context),
        p.gather(Matte, context),
        Sources(inputs, recursive),
    )
    reading, batch = p.reading_options(context), sources.is_batch
    if out is None:
        out = default_out(inputs, "masks", Format.PNG if batch else kind or Format.PNG)
    kind = choose_format(out, kind, MASK_FORMATS, batch)
    matte.check_format(kind)

    from morse_cli.cli.running import Run
    from morse_cli.jobs import SegmentJob

    job = SegmentJob(kind=kind, matte=matte, **reading)
    return Run(job, settings, sources, Path(out), overwrite, json, workers, cluster).complete()


def overlay(
    context: Context,
    inputs: p.Inputs,
    out: Annotated[
        str | None,
        Option(
            "--out",
            "-o",
            help="A .mp4, .mov, .mkv, .webm or .gif file, or a folder for PNGs.",
            metavar="PATH",
            show_default="NAME-overlay.mp4",
        ),
    ] = None,
    overwrite: p.Overwrite = False,
    style: Annotated[
        Style, Option(help="How masks are drawn. A tint has an outline too.")
    ] = Look.style,
    colour: Annotated[
        str, Option("--colour", "--color", help="A name, #rrggbb or r,g,b.", metavar="COLOUR")
    ] = Look.colour,
    opacity: Annotated[float, Option(help="Of the tint or the heat map, 0 to 1.")] = Look.opacity,
    masks: Annotated[Path | None, Option(help="Draw these saved masks, without the model.")] = None,
    granularity: p.Granularity = Granularity.WINDOW,
    targets: p.Targets = Settings.targets,
    gap: p.Gap = None,
    threshold: p.Threshold = Settings.threshold,
    objects: p.Objects = False,
    soft: p.Soft = False,
    min_area: p.MinArea = 0,
    dilate: p.Dilate = None,
    feather: p.Feather = 0,
    invert: p.Invert = False,
    start: p.Start = None,
    end: p.End = None,
    fps: p.Fps = None,
    fast: p.Fast = False,
    size: p.Size = None,
    device: p.Device = Device.AUTO,
    weights: p.Weights = None,
    backbone: p.Backbone = None,
    sam: p.Sam = SAM,
    recursive: p.Recursive = False,
    kind: p.Format = None,
    json: p.Json = None,
    workers: p.Workers = None,
    cluster: p.Cluster = None,
) -> int:
    """Draw what moves on the video, keeping its sound."""
    settings, matte, look = (
        p.gather(Settings, context),
        p.gather(Matte, context),
        p.gather(Look, context),
    )
    sources = Sources(inputs, recursive)
    reading, batch = p.reading_options(context), sources.is_batch
    if out is None:
        kind = kind or (Format.MOV if style == Style.CUTOUT else Format.MP4)
        out = default_out(inputs, "overlay", Format.PNG if batch else kind)
    kind = choose_format(out, kind, OVERLAY_FORMATS, batch)
    look.check_format(kind)

    from morse_cli.cli.running import Run
    from morse_cli.jobs import OverlayJob

    job = OverlayJob(kind=kind, matte=matte, look=look, saved_masks=masks, **reading)
    return Run(job, settings, sources, Path(out), overwrite, json, workers, cluster).complete()


def pair(
    context: Context,
    source: Annotated[Path, Argument(help="The picture to mark.")],
    target: Annotated[Path, Argument(help="The same scene at another moment.")],
    out: Annotated[
        Path | None,
        Option("--out", "-o", help="The mask, a .png file.", show_default="NAME-mask.png"),
    ] = None,
    overwrite: p.Overwrite = False,
    threshold: p.Threshold = Settings.threshold,
    objects: p.Objects = False,
    soft: p.Soft = False,
    min_area: p.MinArea = 0,
    dilate: p.Dilate = None,
    feather: p.Feather = 0,
    invert: p.Invert = False,
    size: p.Size = None,
    device: p.Device = Device.AUTO,
    weights: p.Weights = None,
    backbone: p.Backbone = None,
    sam: p.Sam = SAM,
) -> None:
    """Mark what moved between two pictures."""
    settings, matte = p.gather(Settings, context), p.gather(Matte, context)
    out = out or Path(f"{source.stem}-mask.png")
    if out.suffix.lower() != ".png":
        raise OptionError(f"--out {out}: end it in .png")

    from morse_cli.outputs import stills
    from morse_cli.outputs.matte import polarised, render
    from morse_cli.storage.ownership import Claim, Destination, Inputs
    from morse_cli.video.arrays import as_rgb

    with Claim(Destination(out, overwrite, Inputs((source, target, *settings.files)))) as claim:
        claim.check()
        pictures = as_rgb(source, target)

        from morse_cli.segmenter import Segmenter

        segmenter = Segmenter(settings)
        alpha = render(segmenter.pair(*pictures), matte)
        claim.write(stills.png(polarised(alpha, matte), signed=False))
    say(f"device: {segmenter.device}")
    say(f"{source}: {(alpha > 127).mean():.1%} moved -> {out}")

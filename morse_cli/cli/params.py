"""Options that several commands share."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, BadParameter, Context, Option

from morse_cli import settings
from morse_cli.outputs import options
from morse_cli.spans import parse_range, parse_rate

Group = TypeVar("Group")


def _panel(title: str) -> Any:
    def option(description: str, *names: str, **more: Any) -> Any:
        return Option(*names, help=description, rich_help_panel=title, **more)

    return option


motion, model, reading, shaping, batch = map(
    _panel, ("Motion", "Model", "Reading", "Mask", "Batches")
)

Inputs = Annotated[
    list[Path],
    Argument(help="Videos, a folder of pictures, or folders of videos.", metavar="INPUT..."),
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace existing output, once the new is ready.")
]


def json_file(path: Path | None) -> Path | None:
    if path is not None and path.suffix.lower() != ".json":
        raise BadParameter(f"{path} does not end in .json")
    return path


Json = Annotated[
    Path | None,
    Option(
        "--json", help="Also write the table to this JSON file.", metavar="FILE", callback=json_file
    ),
]

Granularity = Annotated[
    settings.Granularity, motion("Motion at this instant, around it, or at any time in the shot.")
]
Targets = Annotated[
    int, motion("Frames to compare with, nearest first in both directions (1 to 32).")
]
Gap = Annotated[
    str | None,
    motion(
        "Frames (3) or time (0.2s) between targets. Negative looks back, for a pair.",
        show_default="about 1/30 s",
        metavar="SPAN",
    ),
]
Threshold = Annotated[float, motion("The probability above which a pixel counts as moving.")]
Objects = Annotated[bool, motion("Grow regions into whole objects with SAM 2.1.", "--objects")]

Size = Annotated[
    int | None, model("Long side at which frames are analysed.", show_default="448 at 16:9")
]
Fast = Annotated[bool, model("Coarser masks, much sooner.", "--fast")]
Device = Annotated[settings.Device, model("Where the network runs.")]
Weights = Annotated[Path | None, model("A checkpoint from `morse train`.", metavar="FILE")]
Backbone = Annotated[Path | None, model("A folder holding facebook/dinov2-small.", metavar="DIR")]
Sam = Annotated[str, model("The SAM 2 checkpoint: a hub name or a folder.", metavar="NAME")]

Start = Annotated[
    str | None,
    reading("First frame: a number (120), seconds (4.5s) or a timecode.", metavar="SPAN"),
]
End = Annotated[str | None, reading("Stop before this frame or time.", metavar="SPAN")]
Fps = Annotated[
    str | None,
    reading(
        "The frame rate of pictures, or of a raw stream.",
        metavar="RATE",
        show_default="24, or the stream's own",
    ),
]

Soft = Annotated[bool, shaping("Write probabilities in place of 0 and 255.", "--soft")]
MinArea = Annotated[int, shaping("Drop regions of fewer pixels.")]
Dilate = Annotated[int | None, shaping("Grow regions by this many pixels.")]
Feather = Annotated[float, shaping("Soften edges over this many pixels to each side.")]
Invert = Annotated[bool, shaping("Mark what is still.", "--invert")]

Recursive = Annotated[bool, batch("Look in subfolders too, and mirror them.", "--recursive", "-r")]
Format = Annotated[
    options.Format | None,
    batch("The type of each output in a batch.", "--format", metavar="SUFFIX"),
]
Workers = Annotated[
    int | None, batch("Spread the files over this many Ray workers.", min=1, max=1024)
]
Cluster = Annotated[str | None, batch("Use the Ray cluster at this address.", metavar="ADDRESS")]


def gather(group: type[Group], context: Context) -> Group:
    """A dataclass of options, from the command's options of the same names."""
    names = {field.name for field in fields(group)}  # type: ignore[arg-type]
    return group(**{name: value for name, value in context.params.items() if name in names})


def reading_options(context: Context) -> dict[str, Any]:
    start, end = parse_range(context.params["start"], context.params["end"])
    return {"start": start, "end": end, "fps": parse_rate(context.params["fps"])}

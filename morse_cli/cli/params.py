"""Options that several commands share, each declared once."""

from collections.abc import Callable
from dataclasses import fields
from inspect import Parameter, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Context, Option

from morse_cli.events.rules import Rules
from morse_cli.outputs.options import Format, Preset
from morse_cli.settings import SAM, Device, Granularity, Settings
from morse_cli.spans import Pick, parse_range, parse_rate

if TYPE_CHECKING:
    from morse_cli.storage.ownership import Claim


Inputs = Annotated[
    list[Path],
    Argument(help="Videos, a folder of pictures, or folders of videos.", metavar="INPUT..."),
]
_OPTIONS: dict[str, Parameter] = {}


def _panel(title: str | None) -> Callable[..., None]:
    def add(name: str, kind: Any, default: Any, text: str, *flags: str, **more: Any) -> None:
        flags = flags or (f"--{name.replace('_', '-')}",)
        typed = Annotated[kind, Option(*flags, help=text, rich_help_panel=title, **more)]
        _OPTIONS[name] = Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=typed)

    return add


def _json_file(path: Path | None) -> Path | None:
    if path is not None and path.suffix.lower() != ".json":
        raise BadParameter(f"{path} does not end in .json")
    return path


# fmt: off
_add = _panel(None)
_add("overwrite", bool, False, "Replace existing output, once the new is ready.")
_add("json", Path | None, None, "Also write the table to this JSON file.",
     metavar="FILE", callback=_json_file)
_add("report", Path | None, None, "Write the figures to this JSON file.", "--out", "--json", "-o",
     callback=_json_file)

_add = _panel("Motion")
_add("granularity", Granularity, Granularity.WINDOW,
     "Motion at this instant, around it, or at any time in the shot.")
_add("targets", int, Settings.targets,
     "Frames to compare with, nearest first in both directions (1 to 32).")
_add("gap", str | None, None,
     "Frames (3) or time (0.2s) between targets. Negative looks back, for a pair.",
     show_default="about 1/30 s", metavar="SPAN")
_add("threshold", float, Settings.threshold, "The probability above which a pixel is moving.")
_add("objects", bool, False, "Grow regions into whole objects with SAM 2.1.")
_add("instances", bool, False, "Write each mover with its own palette index.")
_add("select", list[str] | None, None, "Keep only the mover at this point. May be repeated.",
     metavar="X,Y@TIME")
_add("live", bool, False, "Use past frames only, as `morse watch` does.")

_add = _panel("Mask")
_add("soft", bool, False, "Write probabilities in place of 0 and 255.")
_add("min_area", int, 0, "Drop regions of fewer pixels.")
_add("dilate", int | None, None, "Grow regions by this many pixels.")
_add("feather", float, 0, "Soften edges over this many pixels to each side.")
_add("invert", bool, False, "Mark what is still.")
_add("preset", Preset | None, None,
     f"Names, polarity and dilation for the next tool: {', '.join(Preset)}", metavar="NAME")
_add("every", int, 1, "Write every Nth frame only. Targets stay the neighbouring frames.")

_add = _panel("Events")
_add("clips", Path | None, None, "Cut each event out into this folder.", metavar="DIR")
_add("min_length", str, Rules.min_length, "Ignore shorter motion.", metavar="SPAN")
_add("least_area", str, Rules.min_area, "Ignore smaller motion: pixels, or a share of the frame.",
     "--min-area", metavar="AREA")
_add("any_motion", bool, False, "Count even what neither travels nor persists, such as rain.")
_add("before", str, Rules.before, "Padding before each event.", metavar="SPAN")
_add("after", str, Rules.after, "Padding after each event.", metavar="SPAN")
_add("roi", list[str] | None, None,
     "Look only within x,y,width,height or a polygon x,y,x,y,... May be repeated.",
     metavar="REGION")
_add("line", list[str] | None, None, "Count crossings of this line. May be repeated.",
     metavar="X1,Y1,X2,Y2")

_add = _panel("Reading")
_add("start", str | None, None, "First frame: a number (120), seconds (4.5s) or a timecode.",
     metavar="SPAN")
_add("end", str | None, None, "Stop before this frame or time.", metavar="SPAN")
_add("fps", str | None, None, "The frame rate of pictures, or of a raw stream.",
     metavar="RATE", show_default="24, or the stream's own")

_add = _panel("Model")
_add("fast", bool, False, "Coarser masks, much sooner.")
_add("size", int | None, None, "The long side to analyse frames at.", show_default="448 at 16:9")
_add("device", Device, Device.AUTO, "Where the network runs.")
_add("weights", Path | None, None, "A checkpoint from `morse train`.", metavar="FILE")
_add("backbone", Path | None, None, "A folder holding facebook/dinov2-small.", metavar="DIR")
_add("sam", str, SAM, "The SAM 2 checkpoint: a hub name or a folder.", metavar="NAME")

_add = _panel("Batches")
_add("recursive", bool, False, "Look in subfolders too, and mirror them.", "--recursive", "-r")
_add("kind", Format | None, None, "The type of a batch's outputs.", "--format", metavar="SUFFIX")
_add("workers", int | None, None, "Spread the files over this many Ray workers.", min=1, max=1024)
_add("cluster", str | None, None, "Use the Ray cluster at this address.", metavar="ADDRESS")
# fmt: on

MOTION, MODEL = "targets gap threshold", "size device weights backbone"
SHAPING = "soft min_area dilate feather invert"
EVENTS = "clips min_length least_area any_motion before after roi line"
CLIPS = "overwrite json start end fps fast recursive workers cluster"


def shared[Value](*groups: str) -> Callable[[Value], Value]:
    """Gives a command these options, by name, in place of its `**options`."""

    def extend(command: Any) -> Any:
        *own, _ = signature(command).parameters.values()
        added = (option for name, option in _OPTIONS.items() if name in " ".join(groups).split())
        command.__signature__ = signature(command).replace(parameters=[*own, *added])
        command.__annotations__ = {
            p.name: p.annotation for p in signature(command).parameters.values()
        }
        return command

    return extend


def gather[Value](group: type[Value], options: dict[str, Any]) -> Value:
    """A dataclass, from the options of the same names."""
    names = {field.name for field in fields(group)}  # type: ignore[arg-type]
    return group(**{name: value for name, value in options.items() if name in names})


def reading(options: dict[str, Any]) -> dict[str, Any]:
    start, end = parse_range(options["start"], options["end"])
    select = tuple(map(Pick.parse, options.get("select") or ()))
    return {"start": start, "end": end, "fps": parse_rate(options["fps"]), "select": select}


def rules(options: dict[str, Any]) -> Rules:
    repeated = {name: tuple(options[name] or ()) for name in ("roi", "line")}
    return gather(Rules, options | repeated | {"min_area": options["least_area"]})


def claim_report(context: Context, options: dict[str, Any], *inputs: Path) -> Claim | None:
    """Held until the command ends."""
    from morse_cli.storage import ownership

    if options["report"] is None:
        return None
    report = ownership.Destination(
        options["report"], options["overwrite"], ownership.Inputs(inputs)
    )
    (claim := context.with_resource(ownership.Claim(report))).check()
    return claim

"""How results are shaped and where they go. Checked here, before anything heavy is imported."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from morse_cli.errors import OptionError

MAX_RADIUS = 1000


class Format(StrEnum):
    PNG = "png"
    MKV = "mkv"
    MP4 = "mp4"
    MOV = "mov"
    WEBM = "webm"
    GIF = "gif"
    JSONL = "jsonl"


MASK_FORMATS = (Format.PNG, Format.MKV, Format.MP4, Format.MOV, Format.JSONL)
OVERLAY_FORMATS = (Format.MP4, Format.MOV, Format.MKV, Format.WEBM, Format.GIF, Format.PNG)


def default_out(inputs: Sequence[Path], word: str, kind: Format) -> str:
    """In the working folder, and named after a lone input: `clip-masks/`, `clip-overlay.mp4`."""
    first = Path(os.path.abspath(inputs[0]))
    name = f"{first.name if first.is_dir() else first.stem}-{word}" if len(inputs) == 1 else word
    return f"{name}/" if kind == Format.PNG else f"{name}.{kind}"


def choose_format(
    out: str, asked: Format | None, allowed: tuple[Format, ...], batch: bool
) -> Format:
    """One clip's format follows the suffix of `out`. A batch's `out` is a folder."""
    if not out:
        raise OptionError("--out is empty; give a file or a folder")
    suffix = Path(out).suffix.lower()[1:]
    is_folder = (
        out.endswith(("/", "\\")) or Path(out).is_dir() or not re.fullmatch(r"[a-z]\w{1,4}", suffix)
    )
    if asked and asked not in allowed:
        raise OptionError(f"--format {asked}: choose {', '.join(allowed)}")
    if batch:
        if not is_folder:
            raise OptionError(
                f"--out {out}: a batch needs a folder; choose its files' type with --format"
            )
        return asked or allowed[0]
    if not is_folder and (suffix not in allowed or suffix == Format.PNG):
        suffixes = ", ".join(f".{kind}" for kind in allowed if kind != Format.PNG)
        raise OptionError(f"--out {out}: end it in {suffixes}, or in / for a folder of PNGs")
    chosen = Format.PNG if is_folder else Format(suffix)
    if asked not in (None, chosen):
        raise OptionError(f"--format {asked} is for batches; for one clip, end --out in .{asked}")
    return chosen


class Preset(StrEnum):
    COLMAP = "colmap"
    NERFSTUDIO = "nerfstudio"
    OPENSFM = "opensfm"
    ODM = "odm"
    PROPAINTER = "propainter"
    DAVIS = "davis"


@dataclass(frozen=True)
class Convention:
    """What a consumer expects of its masks."""

    name: str = "{stem}.png"
    margin: float = 0.0  # the default dilation, as a share of the diagonal
    photogrammetry: bool = False  # movers are 0, and a video's frames are written too
    palette: bool = False
    among_pictures: bool = False
    unturned: tuple[str, ...] = ()  # it reads these as stored: "pictures" or "video"

    def mask_of(self, picture: Path) -> str:
        return self.name.format(stem=picture.stem, file=picture.name)


_SCAN = Convention(margin=0.015, photogrammetry=True, unturned=("pictures",))
CONVENTIONS = {
    None: Convention(),
    Preset.COLMAP: replace(_SCAN, name="{file}.png"),
    Preset.NERFSTUDIO: _SCAN,
    Preset.OPENSFM: replace(_SCAN, name="{file}.png", unturned=()),
    Preset.ODM: replace(_SCAN, name="{stem}_mask.png", among_pictures=True),
    Preset.PROPAINTER: Convention(margin=0.008, unturned=("video",)),
    Preset.DAVIS: Convention(palette=True),
}


@dataclass(frozen=True)
class Matte:
    """Applied in this order: `min_area`, `dilate`, `feather`, `invert`. Sizes are output pixels."""

    soft: bool = False
    min_area: int = 0
    dilate: int | None = None
    feather: float = 0.0
    invert: bool = False
    preset: Preset | None = None
    every: int = 1
    instances: bool = False

    def __post_init__(self) -> None:
        for name, value in (("dilate", self.dilate or 0), ("feather", self.feather)):
            if not 0 <= value <= MAX_RADIUS:
                raise OptionError(f"--{name} {value}: give 0 to {MAX_RADIUS} pixels")
        if self.min_area < 0:
            raise OptionError(f"--min-area {self.min_area}: cannot be negative")
        if self.every < 1:
            raise OptionError(f"--every {self.every}: give at least 1")
        if self.preset and self.invert:
            raise OptionError(f"--preset {self.preset} sets the polarity itself; drop --invert")
        if self.instances and (self.invert or self.preset not in (None, Preset.DAVIS)):
            raise OptionError(
                "--instances goes with neither --invert nor a preset other than davis"
            )

    @property
    def convention(self) -> Convention:
        return CONVENTIONS[self.preset]

    def check_format(self, kind: Format) -> None:
        sequence_only = {
            "--preset": self.preset,
            "--instances": self.instances,
            "--every": self.every > 1,
        }
        for option, given in sequence_only.items():
            if given and kind != Format.PNG:
                raise OptionError(f"{option} writes PNGs; give --out a folder")
        binary = self.instances or kind == Format.JSONL or self.preset
        if binary and (self.soft or self.feather):
            raise OptionError(
                "--soft and --feather make grey levels, which this output cannot hold"
            )


class Style(StrEnum):
    TINT = "tint"
    OUTLINE = "outline"
    SIDE_BY_SIDE = "side-by-side"
    HEATMAP = "heatmap"
    CUTOUT = "cutout"


@dataclass(frozen=True)
class Paint:
    style: Style = Style.TINT
    colour: str = "#ff2d55"
    opacity: float = 0.5

    def __post_init__(self) -> None:
        if not 0 <= self.opacity <= 1:
            raise OptionError(f"--opacity {self.opacity}: give 0 to 1")
        _ = self.rgb

    @property
    def rgb(self) -> tuple[int, ...]:
        from PIL import ImageColor

        text = f"#{self.colour}" if re.fullmatch(r"[0-9a-fA-F]{6}", self.colour) else self.colour
        try:
            return ImageColor.getrgb(f"rgb({text})" if text[:1].isdigit() else text)[:3]
        except ValueError:
            raise OptionError(f"--colour {self.colour}: give a name, #rrggbb or r,g,b") from None

    def check_format(self, kind: Format) -> None:
        if self.style == Style.CUTOUT and kind == Format.MP4:
            raise OptionError(
                "MP4 has no transparency; write a cutout as .mov, .webm, .gif or PNGs"
            )

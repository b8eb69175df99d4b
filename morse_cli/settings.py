"""What to mark, and with which model. Checked here, before anything heavy is imported."""

from dataclasses import dataclass
from enum import StrEnum
from math import log
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any

from morse_cli.errors import OptionError
from morse_cli.spans import Span, Time

MAX_TARGETS = 32
MAX_REACH_FRAMES = 256  # gap times targets: that many frames are held in memory
SIZE_LIMITS = (96, 1536)
SAM = "facebook/sam2.1-hiera-tiny"
Size = tuple[int, int]

_DEFAULT_AREA, _FAST_AREA = 448 * 256, 256 * 144


class Granularity(StrEnum):
    PAIR = "pair"
    WINDOW = "window"
    UNION = "union"


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"
    MPS = "mps"


_OPTIONAL_PATH = (str | PathLike | None, "a path")
_KINDS: dict[str, tuple[Any, str]] = {
    "targets": (Integral, "a whole number"),
    "threshold": (Real, "a number"),
    "size": (Real | None, "a number"),
    "weights": _OPTIONAL_PATH,
    "backbone": _OPTIONAL_PATH,
    "sam": (str | PathLike, "a name or a path"),
}


@dataclass(frozen=True)
class Settings:
    """The options of `morse segment` that decide a mask. docs/commands.md describes each."""

    granularity: Granularity | str = Granularity.WINDOW
    targets: int = 4
    gap: Time | None = None
    threshold: float = 0.5
    size: int | None = None
    fast: bool = False
    objects: bool = False
    device: Device | str = Device.AUTO
    weights: Path | str | None = None
    backbone: Path | str | None = None
    sam: Path | str = SAM
    instances: bool = False
    live: bool = False

    def __post_init__(self) -> None:
        for name, (kinds, wanted) in _KINDS.items():
            if not isinstance(value := getattr(self, name), kinds):
                raise OptionError(f"{name}={value!r}: give {wanted}")
        for name in ("fast", "objects", "instances", "live"):
            if isinstance(value := getattr(self, name), str):  # "no" would count as true
                raise OptionError(f"{name}={value!r}: give True or False")
        for name, choices in (("granularity", Granularity), ("device", Device)):
            if getattr(self, name) not in list(choices):
                raise OptionError(f"--{name} {getattr(self, name)}: choose {', '.join(choices)}")
        if not 1 <= self.targets <= MAX_TARGETS:
            raise OptionError(f"--targets {self.targets}: give 1 to {MAX_TARGETS}")
        if not 0 < self.threshold < 1:
            raise OptionError(f"--threshold {self.threshold}: give a probability between 0 and 1")
        if self.size is not None and not SIZE_LIMITS[0] <= self.size <= SIZE_LIMITS[1]:
            raise OptionError(f"--size {self.size}: give {SIZE_LIMITS[0]} to {SIZE_LIMITS[1]}")
        if self.step == Span():
            raise OptionError("--gap 0: a frame does not move against itself; give at least 1")
        if self.step and self.step.negative and self.granularity != Granularity.PAIR:
            raise OptionError(f"--gap {self.gap}: only --granularity pair has a direction")
        if self.live and (self.objects or self.granularity == Granularity.UNION):
            raise OptionError("live goes with neither objects nor union, which read ahead")
        if self.step:
            self.check_reach(abs(self.step.frames))
        if self.weights is not None and not Path(self.weights).is_file():
            raise OptionError(f"--weights {self.weights}: no such file")

    def options(self) -> dict[str, Any]:
        """Those that decide a mask. Where the model runs, and where its files lie, do not."""
        places = ("device", "weights", "backbone")
        return {name: value for name, value in vars(self).items() if name not in places}

    @property
    def files(self) -> list[Path]:
        """The model's files, where the user named them."""
        folders = (Path(folder) for folder in (self.backbone, self.sam) if folder)
        named = [file for folder in folders for file in folder.glob("*") if file.is_file()]
        return [*named, Path(self.weights)] if self.weights else named

    @property
    def step(self) -> Span | None:
        return None if self.gap is None else Span.parse(self.gap, "--gap")

    @property
    def target_count(self) -> int:
        return 1 if self.granularity == Granularity.PAIR else self.targets

    @property
    def cutoff(self) -> float:
        return log(self.threshold / (1 - self.threshold))

    def check_reach(self, gap_frames: int) -> None:
        if gap_frames * self.target_count > MAX_REACH_FRAMES:
            union = "" if self.granularity == Granularity.UNION else ", or use --granularity union"
            raise OptionError(
                f"a gap of {gap_frames} frames times {self.target_count} targets reaches past "
                f"{MAX_REACH_FRAMES} frames; lower --gap or --targets{union}"
            )

    def working_size(self, size_hw: Size) -> Size:
        """Multiples of 32 in about the picture's shape. By default each shape gets one area."""
        area = _FAST_AREA if self.fast else _DEFAULT_AREA
        scale = (area / (size_hw[0] * size_hw[1])) ** 0.5
        scale = min(scale, SIZE_LIMITS[1] / max(size_hw))
        if self.size:
            scale = self.size / max(size_hw)
        height, width = (max(2, round(side * scale / 32)) * 32 for side in size_hw)
        return height, width

"""From the paths that a user names to clips."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

from morse_cli.errors import MorseError, OptionError
from morse_cli.spans import Span

if TYPE_CHECKING:
    from morse_cli.video.clip import Clip

IMAGE_SUFFIXES = {
    ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp", ".ppm", ".pgm", ".avif",
}  # fmt: skip
VIDEO_SUFFIXES = {
    ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg",
    ".vob", ".mod", ".wmv", ".asf", ".flv", ".ogv", ".gif", ".mxf", ".dv", ".3gp", ".y4m",
    ".h264", ".264", ".h265", ".hevc", ".dav",
}  # fmt: skip


@dataclass(frozen=True)
class Input:
    path: Path
    name: Path  # where its output goes within a batch's folder; no two inputs share one


@dataclass(frozen=True)
class Sources:
    paths: Sequence[Path]
    recursive: bool = False

    @property
    def is_batch(self) -> bool:
        """Decided by what was named, not by what it holds, so the layout is predictable."""
        first = self.paths[0]
        return len(self.paths) > 1 or not is_one_clip(first) or (self.recursive and first.is_dir())


def files_in(folder: Path, suffixes: set[str]) -> list[Path]:
    """In natural order, without hidden files such as macOS's `._clip.mp4`."""
    return [p for p in _entries(folder) if p.suffix.lower() in suffixes and not p.is_dir()]


def _entries(folder: Path) -> list[Path]:
    from natsort import natsorted, ns

    try:
        names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except OSError as error:
        raise MorseError(f"{folder}: {error.strerror}") from error
    return [folder / name for name in natsorted(names, alg=ns.PATH | ns.IGNORECASE)]


def is_one_clip(path: Path) -> bool:
    """A file, or a folder of pictures. Pictures beside videos are thumbnails, not frames."""
    if not path.is_dir():
        return True
    return not files_in(path, VIDEO_SUFFIXES) and bool(files_in(path, IMAGE_SUFFIXES))


def find_inputs(paths: Iterable[Path], recursive: bool, skip: Path | None = None) -> list[Input]:
    """The clips under `paths`, named so as to mirror the tree. `skip` is the output folder."""
    paths = list({path.resolve(): path for path in paths}.values())
    found: dict[Path, Input] = {}
    for path in paths:
        own_name = Path(Path(os.path.abspath(path)).name)
        clips = list(_walk(path, recursive, skip)) if path.is_dir() else [path]
        if not clips:
            hint = "" if recursive else "; add --recursive to look in its subfolders"
            raise MorseError(f"{path}: holds no videos or pictures{hint}")
        for clip in clips:
            base = own_name if len(paths) > 1 or clip == path else Path()
            found.setdefault(clip.resolve(), Input(clip, base / clip.relative_to(path)))
    return _without_suffixes(list(found.values()))


def _walk(folder: Path, recursive: bool, skip: Path | None) -> Iterator[Path]:
    yield from [folder] if is_one_clip(folder) else files_in(folder, VIDEO_SUFFIXES)
    for entry in _entries(folder) if recursive else []:
        is_output = skip is not None and entry.resolve() == skip.resolve()
        if entry.is_dir() and not entry.is_symlink() and not is_output:
            yield from _walk(entry, recursive, skip)


def _without_suffixes(inputs: list[Input]) -> list[Input]:
    """`a.mp4` is named `a`, unless that would collide, even on a disk that ignores case."""

    def key(name: Path) -> str:
        return str(name).casefold()

    short = [item.name if item.path.is_dir() else item.name.with_suffix("") for item in inputs]
    uses = Counter(map(key, short))
    uses.update({key(parent) for item in inputs for parent in item.name.parents})
    named, taken = [], Counter[str]()
    for item, name in zip(inputs, short, strict=True):
        if uses[key(name)] > 1 and not item.path.is_dir():
            name = item.name
        taken[key(name)] += 1
        if taken[key(name)] > 1:
            name = name.with_name(f"{name.name}~{taken[key(name)]}")
        named.append(Input(item.path, name))
    return named


def open_clip(
    path: Path, start: Span | None = None, end: Span | None = None, fps: Fraction = Fraction(24)
) -> "Clip":
    """`fps` is the rate of a folder of pictures, which has none of its own."""
    if not path.is_dir():
        if path.suffix.lower() in IMAGE_SUFFIXES and path.exists():
            raise MorseError(f"{path}: one picture shows no motion; name its folder, or use `pair`")
        from morse_cli.video.read import VideoClip

        return VideoClip(path, start, end).probe()

    from morse_cli.video.images import ImageClip

    files = files_in(path, IMAGE_SUFFIXES)
    # OpenDroneMap keeps each picture's mask beside it.
    beside = {f"{file.stem}_mask.png" for file in files}
    files = [file for file in files if file.name not in beside]
    if not files:
        raise MorseError(f"{path}: holds no pictures")
    stem, uses = Counter(file.stem.casefold() for file in files).most_common(1)[0]
    if uses > 1:
        raise OptionError(f"{path}: {uses} pictures are named {stem}, so their order is unclear")
    return ImageClip(path, start, end, rate=fps, files=files).probe()

"""From the paths that a user names to clips, and to the names of all that is passed over."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

from morse_cli.errors import MorseError, OptionError
from morse_cli.spans import Span
from morse_cli.text import some_of

if TYPE_CHECKING:
    from morse_cli.video.clip import Clip

HEIF_SUFFIXES = {".heic", ".heif", ".hif"}
IMAGE_SUFFIXES = HEIF_SUFFIXES | {
    ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp", ".ppm", ".pgm", ".avif",
}  # fmt: skip
VIDEO_SUFFIXES = {
    ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg",
    ".vob", ".mod", ".wmv", ".asf", ".flv", ".ogv", ".gif", ".mxf", ".dv", ".3gp", ".y4m",
    ".h264", ".264", ".h265", ".hevc", ".dav", ".mjpeg", ".mjpg",
}  # fmt: skip
MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
_CLUTTER = {"thumbs.db", "ehthumbs.db", "desktop.ini"}
_ODM_MASK = "OpenDroneMap masks"

Unused = dict[Path, str]  # what was given and is not used, and why


@dataclass(frozen=True)
class Input:
    path: Path
    name: Path  # where its output goes within a batch's folder; no two inputs share one


@dataclass(frozen=True)
class Found:
    inputs: list[Input]
    unused: Unused

    @property
    def footage(self) -> list[Path]:
        """All that must not be touched: what is passed over is someone's footage too."""
        spare = (p for p, why in self.unused.items() if _is_media(p) and why != _ODM_MASK)
        return [*(item.path for item in self.inputs), *spare]


@dataclass(frozen=True)
class Sources:
    paths: Sequence[Path]
    recursive: bool = False

    def __post_init__(self) -> None:
        for path in self.paths:
            if re.match(r"(?i)(rtsp|http|rtmp)s?:[/\\]", str(path)) and not path.exists():
                raise MorseError(
                    "an input is an address, and no such file; only `watch` opens those"
                )

    @property
    def is_batch(self) -> bool:
        """Decided by what was named, not by what it holds, so the layout is predictable."""
        first = self.paths[0]
        if len(self.paths) > 1 or not first.is_dir():
            return len(self.paths) > 1
        return self.recursive or not Listing.of(first).is_one_clip

    def searches(self, path: Path) -> bool:
        """Whether `path` lies where inputs are looked for."""
        inner = path.resolve()
        return self.recursive and any(inner.is_relative_to(p.resolve()) for p in self.paths)

    def find(self, outputs: Collection[Path] = ()) -> Found:
        """The clips, named so as to mirror the tree. The run's own `outputs` are not looked at."""
        skip = {path.resolve() for path in outputs}
        paths = list({path.resolve(): path for path in self.paths}.values())
        found: dict[Path, Input] = {}
        unused: Unused = {}
        for path in paths:
            own_name, left = Path(Path(os.path.abspath(path)).name), Unused()
            clips = list(self._walk(path, skip, left)) if path.is_dir() else [path]
            if not clips:
                held = "".join(f"; not used: {group}" for group in _grouped(left))
                raise MorseError(f"{path}: holds no videos or pictures{held}")
            unused |= left
            for clip in clips:
                base = own_name if len(paths) > 1 or clip == path else Path()
                first = found.setdefault(clip.resolve(), Input(clip, base / clip.relative_to(path)))
                if os.path.abspath(first.path) != os.path.abspath(clip):
                    unused[clip] = f"the same as {first.path}"
        used = {os.path.abspath(path) for path in (*paths, *(i.path for i in found.values()))}
        unused = {path: why for path, why in unused.items() if os.path.abspath(path) not in used}
        return Found(_without_suffixes(list(found.values())), unused)

    def _walk(self, folder: Path, skip: set[Path], unused: Unused) -> Iterator[Path]:
        listing = Listing.of(folder)
        yield from [folder] if listing.is_one_clip else listing.videos
        left = listing.unused(listing.is_one_clip)
        for entry in listing.folders if self.recursive else []:
            if entry.is_symlink():
                left[entry] = "links to folders, which are not followed"
            elif left.pop(entry) and entry.resolve() not in skip:
                yield from self._walk(entry, skip, unused)
        for path, why in left.items():
            if (folder if why == _ODM_MASK else path).resolve() not in skip:
                unused[path] = why


@dataclass
class Listing:
    """A folder's entries by kind, each in natural order."""

    videos: list[Path] = field(default_factory=list)
    pictures: list[Path] = field(default_factory=list)
    folders: list[Path] = field(default_factory=list)
    others: Unused = field(default_factory=dict)

    @classmethod
    def of(cls, folder: Path) -> Listing:
        listing, pictures = cls(), list[Path]()
        for path in _entries(folder):
            if path.name.startswith("."):
                # macOS leaves a `._clip.mp4` beside every file on a card.
                if _is_media(path) and not path.name.startswith("._"):
                    listing.others[path] = "hidden"
            elif path.is_dir():
                listing.folders.append(path)
            elif _is_media(path):
                (listing.videos if path.suffix.lower() in VIDEO_SUFFIXES else pictures).append(path)
            elif path.name.casefold() not in _CLUTTER:
                listing.others[path] = "not a kind of video or picture that morse reads"
        masks = {f"{path.stem}_mask.png" for path in pictures}
        copies = {p.stem.casefold() for p in pictures if p.suffix.lower() not in HEIF_SUFFIXES}
        for path in pictures:
            if path.name in masks:
                listing.others[path] = _ODM_MASK
            elif path.suffix.lower() in HEIF_SUFFIXES and path.stem.casefold() in copies:
                listing.others[path] = "also there in another format"
            else:
                listing.pictures.append(path)
        return listing

    @property
    def is_one_clip(self) -> bool:
        """Pictures beside videos are mostly thumbnails, and not frames."""
        return bool(self.pictures) and not self.videos

    def unused(self, as_pictures: bool) -> Unused:
        if as_pictures:
            files = dict.fromkeys(self.videos, "videos among pictures")
        else:
            why = "pictures beside videos; to read them as a clip, give them a folder of their own"
            files = dict.fromkeys(self.pictures, why)
        return files | self.others | dict.fromkeys(self.folders, "folders, which need --recursive")


def notes_on(unused: Unused) -> list[str]:
    return [f"not used: {group}" for group in _grouped(unused)]


def _grouped(unused: Unused) -> Iterator[str]:
    groups = defaultdict(list)
    for path, why in unused.items():
        groups[why].append(path)
    return (f"{some_of(paths)} ({why})" for why, paths in groups.items())


def files_in(folder: Path, suffixes: set[str]) -> list[Path]:
    """In natural order, without hidden files."""
    shown = (path for path in _entries(folder) if not path.name.startswith("."))
    return [path for path in shown if path.suffix.lower() in suffixes and not path.is_dir()]


def files_of(clip: Path) -> list[Path]:
    return Listing.of(clip).pictures if clip.is_dir() else [clip]


def _is_media(path: Path) -> bool:
    return path.suffix.lower() in MEDIA_SUFFIXES


def _entries(folder: Path) -> list[Path]:
    from natsort import natsorted, ns

    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise MorseError(f"{folder}: {error.strerror}") from error
    return [folder / name for name in natsorted(names, alg=ns.PATH | ns.IGNORECASE)]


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
    path: Path, start: Span | None = None, end: Span | None = None, fps: Fraction | None = None
) -> Clip:
    """`fps` is the rate of a source that has no clock: pictures, or a raw stream."""
    if not path.is_dir():
        if path.suffix.lower() in IMAGE_SUFFIXES and path.exists():
            raise MorseError(f"{path}: one picture shows no motion; name its folder, or use `pair`")
        from morse_cli.video.read import VideoClip

        return VideoClip(path, start, end).probe(fps)

    from morse_cli.video.images import ImageClip

    files = files_of(path)
    if not files:
        raise MorseError(f"{path}: holds no pictures")
    stem, uses = Counter(file.stem.casefold() for file in files).most_common(1)[0]
    if uses > 1:
        raise OptionError(f"{path}: {uses} pictures are named {stem}, so their order is unclear")
    return ImageClip(path, start, end, files=files).probe(fps)

"""Pouring a stream of results into a folder, a video or a text file."""

from collections import deque
from collections.abc import Callable, Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

from morse_cli.frames import Array, Frame, Stamp
from morse_cli.parallel import CORES, ordered_map
from morse_cli.profiling import timed
from morse_cli.storage.ownership import SIGNATURE, Claim, Destination
from morse_cli.video.arrays import ArrayClip
from morse_cli.video.clip import Clip
from morse_cli.video.write import MP4, Encoding, VideoWriter

_WORKERS = min(CORES, 6)


def to_folder[Item](
    folder: Path, items: Iterable[Item], encode: Callable[[Item], dict[str, bytes]]
) -> None:
    for files in ordered_map(timed("write")(encode), items, _WORKERS):
        with timed("write"):
            for name, data in files.items():
                (folder / name).write_bytes(data)


def to_lines[Item](path: Path, items: Iterable[Item], encode: Callable[[Item], str]) -> None:
    with path.open("w", encoding="utf-8") as file:
        lines = ordered_map(timed("write")(encode), items, _WORKERS)
        file.writelines(f"{line}\n" for line in lines)


def to_video[Item](
    path: Path,
    encoding: Encoding,
    clip: Clip,
    items: Iterable[Item],
    draw: Callable[[Item], tuple[Any, ...]],
    tag: str = "",
) -> None:
    with VideoWriter(path, encoding, clip, tag) as writer:
        prepare = timed("write")(lambda item: writer.prepare(*draw(item)))
        prepared = ordered_map(prepare, items, _WORKERS)
        # One thread encodes, so that this one is free to keep the model fed.
        deque(ordered_map(timed("write")(writer.write), prepared, 1), maxlen=0)


def to_excerpt(path: Path, clip: Clip) -> None:
    to_video(path, MP4, clip, clip.frames(), _as_it_is, SIGNATURE.decode())


def save_video(path: Path, pictures: Iterable[Array]) -> None:
    """RGB pictures as an MP4 at 24 frames a second."""
    clip = ArrayClip(pictures, None, None, Fraction(24), twice=False)
    with Claim(Destination(path)) as claim:
        claim.check()
        with claim.stage() as staged:
            to_video(staged, MP4, clip, clip.frames(), _as_it_is)
        clip.raise_if_damaged()
        claim.commit()


def _as_it_is(frame: Frame) -> tuple[Stamp, Array]:
    return frame.stamp, frame.rgb

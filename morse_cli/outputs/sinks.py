"""Pouring a stream of results into a folder, a video or a text file."""

import re
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import TypeVar

from morse_cli.frames import Array, Frame, Stamp
from morse_cli.inference.stopwatch import stage
from morse_cli.inference.workers import CORES, ordered_map
from morse_cli.outputs.staging import SIGNATURE, Destination, staged_file, staged_folder
from morse_cli.video.arrays import ArrayClip
from morse_cli.video.clip import Clip
from morse_cli.video.write import MP4, Encoding, VideoWriter

Item = TypeVar("Item")

_WORKERS = min(CORES, 6)


def to_folder(
    destination: Destination,
    parts: Iterable[str],
    items: Iterable[Item],
    encode: Callable[[Item], dict[str, bytes]],
) -> None:
    with staged_folder(destination, parts) as place:
        for files in ordered_map(stage("write")(encode), items, _WORKERS):
            with stage("write"):
                for name, data in files.items():
                    place(name).write_bytes(data)


def to_lines(
    destination: Destination, items: Iterable[Item], encode: Callable[[Item], str]
) -> None:
    with staged_file(destination) as partial, partial.open("w", encoding="utf-8") as file:
        file.writelines(
            f"{line}\n" for line in ordered_map(stage("write")(encode), items, _WORKERS)
        )


def to_video(
    destination: Destination,
    encoding: Encoding,
    clip: Clip,
    items: Iterable[Item],
    draw: Callable[[Item], tuple[Stamp, Array]],
) -> None:
    with staged_file(destination) as partial:
        _encode(VideoWriter(partial, encoding, clip), items, draw)


def save_video(path: Path, pictures: Iterable[Array]) -> None:
    """RGB pictures as an MP4 at 24 frames a second."""
    clip = ArrayClip(pictures, None, None, Fraction(24), twice=False)
    to_video(Destination(path), MP4, clip, clip.frames(), _as_it_is)


def _as_it_is(frame: Frame) -> tuple[Stamp, Array]:
    return frame.stamp, frame.rgb


def for_excerpts(destination: Destination, clip: Clip) -> Destination:
    """Excerpts of other clips may share the folder."""
    return replace(destination, sequence=rf"{re.escape(clip.path.stem)}-\d+\.mp4")


def to_excerpts(destination: Destination, excerpts: list[Clip]) -> None:
    """A folder of videos, each named after its source and its first frame."""
    if not excerpts and not destination.path.exists():
        return
    with staged_folder(destination, [""]) as place:
        for clip in excerpts:
            name = f"{clip.path.stem}-{clip.start.frames if clip.start else 0:06}.mp4"
            writer = VideoWriter(place(name), MP4, clip, SIGNATURE.decode())
            _encode(writer, clip.frames(), _as_it_is)


def _encode(
    writer: VideoWriter, items: Iterable[Item], draw: Callable[[Item], tuple[Stamp, Array]]
) -> None:
    with writer:
        prepare = stage("write")(lambda item: writer.prepare(*draw(item)))
        # One thread encodes, so that this one is free to keep the model fed.
        written = ordered_map(
            stage("write")(writer.write), ordered_map(prepare, items, _WORKERS), 1
        )
        deque(written, maxlen=0)

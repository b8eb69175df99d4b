"""Pouring a stream of results into a folder, a video or a text file."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from morse_cli.frames import Array, Stamp
from morse_cli.inference.stopwatch import stage
from morse_cli.inference.workers import CORES, ordered_map
from morse_cli.outputs.staging import Destination, staged_file, staged_folder
from morse_cli.video.clip import Clip
from morse_cli.video.write import Encoding, VideoWriter

Item = TypeVar("Item")

_WORKERS = min(CORES, 6)


def to_folder(
    destination: Destination,
    parts: Iterable[str],
    items: Iterable[Item],
    encode: Callable[[Item], dict[str, bytes]],
) -> None:
    with staged_folder(destination, parts) as add:
        for files in ordered_map(stage("write")(encode), items, _WORKERS):
            with stage("write"):
                for name, data in files.items():
                    add(name, data)


def to_lines(destination: Destination, items: Iterable[Item], encode: Callable[[Item], str]) -> None:
    with staged_file(destination) as partial, partial.open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in ordered_map(stage("write")(encode), items, _WORKERS))


def to_video(
    destination: Destination,
    encoding: Encoding,
    clip: Clip,
    items: Iterable[Item],
    draw: Callable[[Item], tuple[Stamp, Array]],
) -> None:
    with staged_file(destination) as partial, VideoWriter(partial, encoding, clip) as writer:
        prepare = stage("write")(lambda item: writer.prepare(*draw(item)))
        for frame in ordered_map(prepare, items, _WORKERS):
            with stage("write"):
                writer.write(frame)

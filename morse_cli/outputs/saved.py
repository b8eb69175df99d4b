"""Reading masks back, to draw them without the model."""

import json
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco

from morse_cli.errors import MorseError
from morse_cli.frames import Array, Stamp, check_size
from morse_cli.storage.ownership import is_signed
from morse_cli.video.inputs import IMAGE_SUFFIXES, files_in
from morse_cli.video.read import VideoClip
from morse_cli.video.stills import read_matte

_SAME_TIME = Fraction(2, 1000)


def saved_masks(path: Path) -> Callable[[Stamp], Array]:
    """Gives each frame's [H, W] uint8 mask. Frames must be asked for in order."""
    by_file = _by_line if path.suffix.lower() == ".jsonl" else _by_time
    find = _by_name(path) if path.is_dir() else by_file(path)

    def mask_of(stamp: Stamp) -> Array:
        alpha = find(stamp)
        if alpha is None:
            raise MorseError(
                f"{path}: has no mask for frame {stamp.name}; "
                "for the masks of an excerpt, give the same --start and --end"
            )
        if alpha.shape != stamp.size_hw:
            sizes = ["{1}x{0}".format(*size) for size in (alpha.shape, stamp.size_hw)]
            raise MorseError(f"{path}: its masks are {sizes[0]}, but the frames are {sizes[1]}")
        return alpha

    return mask_of


def _by_name(folder: Path) -> Callable[[Stamp], Array | None]:
    files = {file.stem: file for file in files_in(folder, IMAGE_SUFFIXES)}

    @cache
    def zeros_and_ones() -> bool:
        """Other tools write 1 for moving. In a soft mask, 1 is all but still."""
        return all(not is_signed(file) and read_matte(file).max() <= 1 for file in files.values())

    def find(stamp: Stamp) -> Array | None:
        if stamp.name not in files:
            return None
        levels = read_matte(files[stamp.name])
        return levels * np.uint8(255) if levels.max() == 1 and zeros_and_ones() else levels

    return find


def _by_time(path: Path) -> Callable[[Stamp], Array | None]:
    mattes = VideoClip(path).probe().mattes()

    def find(stamp: Stamp) -> Array | None:
        time, alpha = next(
            (m for m in mattes if m[0] >= stamp.time - _SAME_TIME), (stamp.time, None)
        )
        return alpha if time <= stamp.time + _SAME_TIME else None

    return find


def _by_line(path: Path) -> Callable[[Stamp], Array | None]:
    def records() -> Iterator[Any]:
        with path.open(encoding="utf-8-sig") as file:
            yield from (json.loads(line) for line in file if line.strip())

    lines = records()

    def find(stamp: Stamp) -> Array | None:
        try:
            rle = next((line for line in lines if line["frame"] == stamp.index), None)
            if rle is None:
                return None
            check_size(path, (rle["size"][0], rle["size"][1]))
            return np.ascontiguousarray(coco.decode(rle)) * np.uint8(255)
        except (OSError, ValueError, KeyError, TypeError, IndexError) as error:
            raise MorseError(f"{path}: not readable as masks in COCO RLE lines") from error

    return find

"""Masks in each of their formats."""

import json
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as coco

from morse_cli.errors import OptionError
from morse_cli.frames import Array, Frame, Mask, Stamp
from morse_cli.outputs import sinks, stills
from morse_cli.outputs.matte import polarised, render
from morse_cli.outputs.options import Format, Matte
from morse_cli.outputs.staging import Destination, is_signed
from morse_cli.video import write
from morse_cli.video.clip import Clip
from morse_cli.video.images import ImageClip, as_stored

_ENCODINGS = {Format.MKV: write.MASK_MKV, Format.MP4: write.MASK_MP4}


def folder_parts(clip: Clip, matte: Matte) -> list[str]:
    """Photogrammetry from a video needs the frames too, in `images` beside `masks`."""
    if not matte.convention.photogrammetry or isinstance(clip, ImageClip):
        return [""]
    return ["images"] if matte.convention.among_pictures else ["images", "masks"]


def check_masks(clip: Clip, destination: Destination, kind: Format, matte: Matte) -> None:
    if kind != Format.PNG:
        destination.check_file()
        return
    if isinstance(clip, ImageClip) and matte.convention.among_pictures:
        spaced = next((file for file in clip.files if " " in file.name), None)
        if spaced:
            raise OptionError(f"{spaced}: OpenDroneMap ignores the mask of a name with a space")
        # Masks may join the user's photographs, but replacing a sequence of ours would delete it.
        if not is_signed(clip.files[0]):
            destination = replace(destination, inputs=frozenset())
    destination.check_folder(folder_parts(clip, matte))


def write_masks(
    clip: Clip, masks: Iterable[Mask], destination: Destination, kind: Format, matte: Matte
) -> None:
    def alpha(mask: Mask) -> Array:
        return polarised(render(mask, matte), matte)

    def with_alpha(item: tuple[Mask, Frame]) -> tuple[Stamp, Array]:
        rgba = cv2.cvtColor(item[1].rgb, cv2.COLOR_RGB2RGBA)
        rgba[..., 3] = alpha(item[0])
        return item[0].stamp, rgba

    if kind == Format.PNG:
        _write_sequence(clip, masks, destination, matte)
    elif kind == Format.JSONL:
        sinks.to_lines(destination, masks, lambda mask: _rle_line(mask.stamp, alpha(mask)))
    elif kind == Format.MOV:
        items = zip(masks, clip.frames(), strict=False)
        sinks.to_video(destination, write.MATTE_MOV, clip, items, with_alpha)
    else:
        sinks.to_video(destination, _ENCODINGS[kind], clip, masks, lambda m: (m.stamp, alpha(m)))


def _write_sequence(
    clip: Clip, masks: Iterable[Mask], destination: Destination, matte: Matte
) -> None:
    convention, parts = matte.convention, folder_parts(clip, matte)

    def encode(item: tuple[Mask, Frame | None]) -> dict[str, bytes]:
        mask, frame = item
        stamp, alpha = mask.stamp, polarised(render(mask, matte), matte)
        file = clip.files[stamp.index] if isinstance(clip, ImageClip) else Path(f"{stamp.name}.jpg")
        if convention.photogrammetry and isinstance(clip, ImageClip):
            alpha = as_stored(alpha, file)
        if matte.instances and mask.identities is not None:
            owners = cv2.resize(
                mask.identities, alpha.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT
            )
            data = stills.palette_png(owners & alpha)
        else:
            data = stills.palette_png(alpha & 1) if convention.palette else stills.png(alpha)
        name = convention.name.format(stem=stamp.name, file=file.name)
        pictures = {f"images/{file}": stills.jpeg(frame.rgb)} if frame else {}
        return pictures | {str(Path(parts[-1], name)): data}

    frames = clip.frames() if "images" in parts else None
    items = ((mask, next(frames) if frames else None) for mask in masks)
    sinks.to_folder(destination, parts, islice(items, 0, None, matte.every), encode)


def _rle_line(stamp: Stamp, alpha: Array) -> str:
    by_column: Array = cv2.transpose(alpha & np.uint8(1)).T
    rle: Any = coco.encode(by_column)
    line = {"frame": stamp.index, "name": stamp.name, "time_seconds": float(stamp.time)}
    return json.dumps(line | {"size": rle["size"], "counts": rle["counts"].decode()})

"""Masks in each of their formats."""

import json
import re
from collections.abc import Iterable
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
from morse_cli.outputs.options import Convention, Format, Matte, Preset
from morse_cli.storage.ownership import Sequence
from morse_cli.text import some_of
from morse_cli.video import write
from morse_cli.video.clip import Clip
from morse_cli.video.images import ImageClip
from morse_cli.video.inputs import HEIF_SUFFIXES
from morse_cli.video.orientation import Orientation

_ENCODINGS = {Format.MKV: write.MASK_MKV, Format.MP4: write.MASK_MP4}


def sequence_of(clip: Clip, convention: Convention) -> Sequence:
    """The names that a folder of this clip's masks can hold."""
    if isinstance(clip, ImageClip):
        spaced = next((file for file in clip.files if " " in file.name), None)
        if spaced and convention.among_pictures:
            raise OptionError(f"{spaced}: OpenDroneMap ignores the mask of a name with a space")
        names = {convention.mask_of(file) for file in clip.files}
        return Sequence(names.__contains__, joins_pictures=convention.among_pictures)
    folders, frame = _folders(clip, convention), Path("#.jpg")
    names = {Path(folders[-1], convention.mask_of(frame)).as_posix()}
    names |= {f"images/{frame}"} if "images" in folders else set()
    pattern = "|".join(re.escape(name).replace(r"\#", r"\d{5,}") for name in names)
    return Sequence(re.compile(pattern).fullmatch, folders)


def _folders(clip: Clip, convention: Convention) -> tuple[str, ...]:
    """Photogrammetry from a video needs the frames too, in `images` beside `masks`."""
    if not convention.photogrammetry or isinstance(clip, ImageClip):
        return ("",)
    return ("images",) if convention.among_pictures else ("images", "masks")


def preset_notes(clip: Clip, matte: Matte) -> list[str]:
    """What the next tool will get wrong, whatever the masks are."""
    files = clip.files if isinstance(clip, ImageClip) and matte.convention.margin else []
    notes = []
    if heif := [file for file in files if file.suffix.lower() in HEIF_SUFFIXES]:
        notes.append(f"{matte.preset} may not read {some_of(heif)}; make JPEGs, and mask those")
    if matte.preset == Preset.OPENSFM and not clip.damage:
        turned = [file for n, file in enumerate(files) if clip.orientation_at(n) != Orientation()]
        if turned:
            notes.append(
                f"OpenSfM's dense stage misplaces the masks of {some_of(turned)}; "
                "for that stage, first turn the pictures upright"
            )
    return notes


def write_masks(clip: Clip, masks: Iterable[Mask], path: Path, kind: Format, matte: Matte) -> None:
    def alpha(mask: Mask) -> Array:
        return polarised(render(mask, matte, kind == Format.MOV), matte)

    if kind == Format.PNG:
        _write_sequence(clip, masks, path, matte)
    elif kind == Format.JSONL:
        sinks.to_lines(path, masks, lambda mask: _rle_line(mask.stamp, alpha(mask)))
    elif kind == Format.MOV:
        items = zip(masks, clip.originals(), strict=False)
        sinks.to_video(
            path, write.MATTE_MOV, clip, items, lambda i: (i[0].stamp, alpha(i[0]), i[1])
        )
    else:
        sinks.to_video(path, _ENCODINGS[kind], clip, masks, lambda m: (m.stamp, alpha(m)))


def _write_sequence(clip: Clip, masks: Iterable[Mask], folder: Path, matte: Matte) -> None:
    convention, folders = matte.convention, _folders(clip, matte.convention)
    as_stored = ("pictures" if isinstance(clip, ImageClip) else "video") in convention.unturned

    def encode(item: tuple[Mask, Frame | None]) -> dict[str, bytes]:
        mask, frame = item
        stamp, alpha = mask.stamp, polarised(render(mask, matte), matte)
        file = clip.files[stamp.index] if isinstance(clip, ImageClip) else Path(f"{stamp.name}.jpg")
        if as_stored:
            alpha = clip.orientation_at(stamp.index).inverse.apply(alpha)
        if matte.instances and mask.identities is not None:
            indices = np.where(
                mask.identities > 0, (mask.identities - 1) % 254 + 1, 0
            )  # DAVIS reserves 255
            owners = cv2.resize(
                indices.astype(np.uint8), alpha.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT
            )
            data = stills.palette_png(owners & alpha)
        else:
            data = stills.palette_png(alpha & 1) if convention.palette else stills.png(alpha)
        pictures = {f"images/{file}": stills.jpeg(frame.rgb)} if frame else {}
        return pictures | {str(Path(folders[-1], convention.mask_of(file))): data}

    frames = clip.frames() if "images" in folders else None
    items = ((mask, next(frames) if frames else None) for mask in masks)
    sinks.to_folder(folder, islice(items, 0, None, matte.every), encode)


def _rle_line(stamp: Stamp, alpha: Array) -> str:
    by_column: Array = cv2.transpose(alpha & np.uint8(1)).T
    rle: Any = coco.encode(by_column)
    line = {"frame": stamp.index, "name": stamp.name, "time_seconds": float(stamp.time)}
    return json.dumps(line | {"size": rle["size"], "counts": rle["counts"].decode()})

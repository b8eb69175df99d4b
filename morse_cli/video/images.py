"""Still pictures, alone or as a clip."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from morse_cli.errors import MorseError
from morse_cli.frames import Array, Frame, Size, Stamp, check_size, resize
from morse_cli.video.clip import Clip

Image.MAX_IMAGE_PIXELS = None  # `check_size` sets the limit, with a clearer message
_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "PPM", "AVIF")
_TO_STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    try:
        # Given a name, Pillow maps the file into memory, and scrambles a turned TIFF.
        with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
            check_size(path, (image.height, image.width))
            yield image
    except FileNotFoundError as error:
        raise MorseError(f"{path}: no such file") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise MorseError(f"{path}: not a readable picture") from error


def exif_orientation(image: Image.Image) -> int:
    return int(image.getexif().get(ExifTags.Base.Orientation, 1))


def read_image(path: Path, size_hw: Size | None = None) -> tuple[Array, Size]:
    """Upright 8-bit RGB, at `size_hw` if given, and the picture's own upright size."""
    with open_image(path) as stored:
        width, height = stored.size
        if stored.format != "TIFF" and exif_orientation(stored) > 4:  # Pillow turns TIFF itself
            width, height = height, width
        if size_hw:
            stored.draft("RGB", (2 * max(size_hw),) * 2)  # JPEG can decode straight to less
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith(("I", "F")):
            scale = 255 if image.mode == "F" else 1 / 257
            image = Image.fromarray((np.array(image) * scale).round().clip(0, 255).astype(np.uint8))
        if image.has_transparency_data:
            # Colour under transparent pixels is arbitrary, and a viewer does not show it.
            black = Image.new("RGBA", image.size, "black")
            image = Image.alpha_composite(black, image.convert("RGBA"))
        rgb = np.array(image.convert("RGB"))
    return resize(rgb, size_hw or (height, width)), (height, width)


@dataclass
class ImageClip(Clip):
    files: list[Path] = field(default_factory=list)

    def probe(self) -> "ImageClip":
        self.length = len(self.files)
        self.time_base = 1 / self.rate
        self.size_hw = read_image(self.files[0], (8, 8))[1]
        return self

    def frames(self, size_hw: Size | None = None) -> Iterator[Frame]:
        unreadable = []
        for index, file in enumerate(self.files):
            time = index / self.rate
            if self.ended(index, time):
                return
            if not self.started(index, time):
                continue
            try:
                rgb, own_size = read_image(file, size_hw)
            except MorseError:
                unreadable.append(file.name)
                self.damage = f"left out {len(unreadable)} unreadable, starting at {unreadable[0]}"
                continue
            yield Frame(Stamp(index, time, file.stem, own_size), rgb)


def read_matte(path: Path) -> Array:
    """[H, W] uint8 with 255 for moving, from 0 and 255, 0 and 1, palette indices or soft levels."""
    with open_image(path) as image:
        levels = np.array(image if image.mode == "P" else image.convert("L"))
        numbered = image.mode == "P" or levels.max() == 1
    return (levels > 0).view(np.uint8) * np.uint8(255) if numbered else levels


def read_mask(path: Path) -> Array:
    return read_matte(path) > 127


def as_stored(upright: Array, path: Path) -> Array:
    """Turn a mask back to the way that the picture at `path` stores its pixels."""
    with open_image(path) as image:
        turn = _TO_STORED.get(exif_orientation(image))
    return upright if turn is None else np.array(Image.fromarray(upright).transpose(turn))

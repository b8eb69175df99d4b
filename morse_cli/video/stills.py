"""Reading one picture as a viewer shows it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps
from pillow_heif import register_heif_opener

from morse_cli.errors import MorseError
from morse_cli.frames import Array, Size, check_size
from morse_cli.video.orientation import Orientation

Image.MAX_IMAGE_PIXELS = None  # `check_size` sets the limit, with a clearer message
register_heif_opener()
_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "PPM", "AVIF", "HEIF")
_WHITES = [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
IGNORED = 128  # in masks that also mark what is not to be scored or learnt


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    try:
        # Given a name, Pillow maps the file into memory, and scrambles a turned TIFF.
        with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
            check_size(path, (image.height, image.width))
            # Known only until the pixels are loaded, which reading a PNG's EXIF does.
            image.info["deep"] = ";16" in str(image.tile)
            yield image
    except FileNotFoundError as error:
        raise MorseError(f"{path}: no such file") from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, cv2.error) as error:
        raise MorseError(f"{path}: not a readable picture") from error


def orientation_of(image: Image.Image) -> Orientation:
    return Orientation.from_exif(image.getexif().get(ExifTags.Base.Orientation))


def _left_to_turn(image: Image.Image) -> Orientation:
    """Pillow and OpenCV both turn a TIFF themselves."""
    return Orientation() if image.format == "TIFF" else orientation_of(image)


def upright_size(image: Image.Image) -> Size:
    return _left_to_turn(image).turned((image.height, image.width))


def further_pages(image: Image.Image) -> bool:
    """A JPEG's second picture is only its preview or gain map."""
    return image.format != "MPO" and getattr(image, "is_animated", False)


def decode(image: Image.Image, path: Path, enough_hw: Size | None = None) -> Array:
    """Upright RGB: uint8, or uint16 if the file is deeper. It may be as small as `enough_hw`."""
    if image.mode.startswith("RGB") and image.info["deep"]:
        # Pillow would keep only the upper 8 bits.
        stored = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
        rgb = cv2.cvtColor(stored, cv2.COLOR_BGR2RGB)  # type: ignore[arg-type]
        if stored is not None and stored.shape[2] == 4:
            rgb = (rgb * (stored[..., 3:] / np.float32(max(1, stored[..., 3].max())))).round()
        return _left_to_turn(image).apply(rgb.astype(np.uint16))
    if enough_hw:
        image.draft("RGB", (2 * max(enough_hw),) * 2)  # JPEG can decode straight to less
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        grey = np.nan_to_num(np.array(image))
        if image.mode == "F" and np.median(grey) <= 1:
            grey = grey * 65535
        return cv2.cvtColor(grey.clip(0, 65535).astype(np.uint16), cv2.COLOR_GRAY2RGB)
    if image.has_transparency_data:
        # Colour under transparent pixels is arbitrary, and a viewer does not show it.
        black = Image.new("RGBA", image.size, "black")
        image = Image.alpha_composite(black, image.convert("RGBA"))
    return np.array(image.convert("RGB"))


def read_levels(path: Path) -> Array:
    with open_image(path) as image:
        return decode(image, path)


def white_of(levels: Array) -> int:
    """Cameras put 10, 12 or 14 bits in a 16-bit file, and say so nowhere."""
    peak = 0 if levels.dtype == np.uint8 else levels.max()
    return next(white for white in _WHITES if white >= peak)


def to_8_bits(levels: Array, least_white: int) -> Array:
    if levels.dtype == np.uint8:
        return levels
    return cv2.convertScaleAbs(levels, alpha=255 / max(least_white, white_of(levels)))


def read_matte(path: Path) -> Array:
    """[H, W] uint8, with 255 for any palette index but 0."""
    with open_image(path) as image:
        if image.mode == "P":
            return (np.array(image) > 0).view(np.uint8) * np.uint8(255)
        if image.mode.startswith("I"):
            return to_8_bits(np.array(image).astype(np.uint16), 0)
        return np.array(image.convert("L"))


def read_mask(path: Path) -> Array:
    """[H, W] bool, from 0 and 255, 0 and 1, or palette indices."""
    levels = read_matte(path)
    return levels > (0 if levels.max() == 1 else 127)

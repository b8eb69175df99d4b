"""Pictures as the bytes of a PNG or JPEG file, tagged as part of one of our sequences."""

import io
import struct
import zlib
from colorsys import hsv_to_rgb

import cv2
from PIL import Image

from morse_cli.frames import Array
from morse_cli.storage.ownership import SIGNATURE

# Golden-ratio steps keep successive objects far apart in hue.
PALETTE = [0, 0, 0] + [
    round(255 * level) for n in range(255) for level in hsv_to_rgb(n * 0.618 % 1, 0.85, 1)
]
_PNG_HEADER_BYTES = 33


def png(picture: Array, signed: bool = True) -> bytes:
    """From grey, RGB or RGBA."""
    if picture.ndim == 3:
        picture = cv2.cvtColor(
            picture, cv2.COLOR_RGB2BGR if picture.shape[2] == 3 else cv2.COLOR_RGBA2BGRA
        )
    data = cv2.imencode(".png", picture)[1].tobytes()
    return _signed_png(data) if signed else data


def palette_png(indices: Array) -> bytes:
    image, file = Image.fromarray(indices), io.BytesIO()
    image.putpalette(PALETTE)
    image.save(file, "PNG", compress_level=1)
    return _signed_png(file.getvalue())


def jpeg(rgb: Array, quality: int = 95) -> bytes:
    file = io.BytesIO()
    Image.fromarray(rgb).save(file, "JPEG", quality=quality, subsampling=0, comment=SIGNATURE)
    return file.getvalue()


def _signed_png(data: bytes) -> bytes:
    """OpenCV encodes masks several times as fast as Pillow, but writes no text."""
    text = b"tEXtSoftware\0" + SIGNATURE
    chunk = struct.pack(">I", len(text) - 4) + text + struct.pack(">I", zlib.crc32(text))
    return data[:_PNG_HEADER_BYTES] + chunk + data[_PNG_HEADER_BYTES:]

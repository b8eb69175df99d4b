"""What a compositor needs of a matte: the source's own picture and timecode, with an alpha."""

from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter

from morse_cli.frames import Array, Size, resize
from morse_cli.video.colour import BT601, BT709, BT2020, UNSPECIFIED, matrix_of
from morse_cli.video.orientation import Orientation

PIXELS = "yuva444p10le"
_TEN_BITS = np.linspace(0, 1023, 256).round().astype(np.uint16)
_KEPT_MATRICES = {5: BT601, BT601: BT601, BT2020: BT2020}  # those that ProRes can state


def with_alpha(
    original: av.VideoFrame, orientation: Orientation, size_hw: Size, alpha: Array
) -> av.VideoFrame:
    """Upright and at `size_hw`. The picture never passes through RGB or 8 bits."""
    height, width = orientation.turned(size_hw)
    original.colorspace = matrix_of(original)
    matrix = BT709 if original.format.is_rgb else _KEPT_MATRICES.get(original.colorspace, BT709)
    picture = VideoReformatter().reformat(
        original,
        width,
        height,
        "yuv444p10le",
        dst_colorspace=matrix,
        dst_color_range=ColorRange.MPEG,
        interpolation=Interpolation.BICUBIC | Interpolation.ACCURATE_RND,
        threads=1,
    )
    frame = av.VideoFrame(size_hw[1], size_hw[0], PIXELS)
    layers = [*map(orientation.apply, _planes(picture)), _TEN_BITS.take(resize(alpha, size_hw))]
    for plane, layer in zip(_planes(frame), layers, strict=True):
        plane[:] = layer
    frame.colorspace, frame.color_range = matrix, ColorRange.MPEG
    frame.color_primaries, frame.color_trc = (
        BT709 if tag == UNSPECIFIED else tag
        for tag in (original.color_primaries, original.color_trc)
    )
    return frame


def timecode_after(first: str, frames: int, rate: Fraction) -> str:
    from timecode import Timecode

    nominal = max(1, round(rate))
    drops = ";" in first and nominal in (30, 60)
    timecode = Timecode(f"{nominal * 1000}/1001" if drops else nominal, first.replace(";", ":"))
    timecode.add_frames(frames)
    return str(timecode)


def _planes(frame: av.VideoFrame) -> list[Array]:
    rows = (np.asarray(plane).view(np.uint16).reshape(plane.height, -1) for plane in frame.planes)
    return [plane[:, : frame.width] for plane in rows]

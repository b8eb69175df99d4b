"""Drawing a mask on its frame."""

from collections.abc import Callable, Iterable
from pathlib import Path

import cv2
import numpy as np

from morse_cli.frames import Array, Frame, Stamp
from morse_cli.outputs import sinks, stills
from morse_cli.outputs.options import Format, Paint, Style
from morse_cli.video import write
from morse_cli.video.clip import Clip

_OPAQUE = {
    Format.MP4: write.MP4,
    Format.MOV: write.MOV,
    Format.MKV: write.MKV,
    Format.WEBM: write.WEBM,
    Format.GIF: write.GIF,
}
_TRANSPARENT = {
    Format.MOV: write.CUTOUT_MOV,
    Format.MKV: write.CUTOUT_MKV,
    Format.WEBM: write.CUTOUT_WEBM,
    Format.GIF: write.GIF,
}

Item = tuple[Frame, Callable[[], Array]]  # the mask is rendered on the drawing thread


def draw(rgb: Array, alpha: Array, paint: Paint) -> Array:
    """RGB, or straight RGBA for a cut-out. Pixels away from the mask keep their values."""
    if paint.style == Style.CUTOUT:
        rgba = cv2.cvtColor(cv2.copyTo(rgb, alpha), cv2.COLOR_RGB2RGBA)
        rgba[..., 3] = alpha
        return rgba
    drawn = rgb.copy()
    x, y, width, height = cv2.boundingRect(alpha)
    if width and paint.style != Style.OUTLINE:
        box = np.s_[y : y + height, x : x + width]
        if paint.style == Style.HEATMAP:
            colours = cv2.cvtColor(
                cv2.applyColorMap(alpha[box], cv2.COLORMAP_TURBO), cv2.COLOR_BGR2RGB
            )
            weight = np.minimum(alpha[box] * np.float32(4 / 255), 1) * np.float32(paint.opacity)
        else:
            colours = cv2.rectangle(np.empty_like(rgb[box]), (0, 0), (width, height), paint.rgb, -1)
            weight = alpha[box] * np.float32(paint.opacity / 255)
        drawn[box] = cv2.blendLinear(colours, rgb[box], weight, 1 - weight)
    if width and paint.style != Style.HEATMAP:
        inside = (alpha > 127).view(np.uint8)
        outlines = cv2.findContours(inside, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
        cv2.drawContours(
            drawn, outlines, -1, paint.rgb, max(1, round(max(alpha.shape) / 500)), cv2.LINE_AA
        )
    return np.hstack([rgb, drawn]) if paint.style == Style.SIDE_BY_SIDE else drawn


def write_overlay(
    clip: Clip, items: Iterable[Item], path: Path, kind: Format, paint: Paint
) -> None:
    def drawn(item: Item) -> tuple[Stamp, Array]:
        return item[0].stamp, draw(item[0].rgb, item[1](), paint)

    def encoded(item: Item) -> dict[str, bytes]:
        return {f"{item[0].stamp.name}.png": stills.png(drawn(item)[1])}

    if kind == Format.PNG:
        sinks.to_folder(path, items, encoded)
    else:
        encodings = _TRANSPARENT if paint.style == Style.CUTOUT else _OPAQUE
        sinks.to_video(path, encodings[kind], clip, items, drawn)

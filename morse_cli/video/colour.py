"""HDR and wide-gamut pictures as BT.709, by the conventions of ITU-R BT.2100 and BT.2408."""

from functools import cache

import av
import cv2
import numpy as np

from morse_cli.frames import Array

# FFmpeg's numbers for primaries, transfers and matrices.
BT709, UNSPECIFIED, BT601, BT2020, DISPLAY_P3, PQ, HLG = 1, 2, 6, 9, 12, 16, 18

_GAMMA = 2.4
_WHITE_NITS, _HLG_PEAK_NITS = 203, 1000
_KNEE = 0.3  # of white: light below this is kept, and highlights share the rest
_LEAST_PEAK = 1.05  # leaves some room for frames that were not looked at
_STRIP_PIXELS = 1 << 15  # so few stay in the processor's cache
_TO_LEVELS = (255 * np.linspace(0, 1, 4096) ** (2 / _GAMMA)).round().astype(np.uint8)
_LUMA_2020 = np.array([[0.2627, 0.6780, 0.0593]], np.float32)
_TO_BT709 = {
    BT2020: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    DISPLAY_P3: [[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0983]],
}


def matrix_of(frame: av.VideoFrame) -> int:
    """Players take untagged HD for BT.709, and untagged SD for BT.601."""
    if frame.colorspace != UNSPECIFIED or frame.format.is_rgb:
        return frame.colorspace
    return BT709 if frame.width >= 1280 or frame.height > 576 else BT601


def needs_mapping(frame: av.VideoFrame) -> bool:
    return frame.color_trc in (PQ, HLG) or frame.color_primaries in _TO_BT709


def peak_of(frame: av.VideoFrame) -> float:
    """How bright an HDR frame gets, but for a few glints. 1 is diffuse white."""
    rgb = frame.reformat(128, 128, "rgb48le", interpolation="POINT").to_ndarray()
    return float(np.quantile(_light(rgb, frame.color_trc, frame.color_primaries).max(-1), 0.99))


def to_bt709(rgb: Array, transfer: int, primaries: int, peak: float) -> Array:
    """[H, W, 3] uint16 to uint8. Shadows and greys keep their levels, and `peak` becomes white."""
    shown = np.empty(rgb.shape, np.uint8)
    rows = max(1, _STRIP_PIXELS // rgb.shape[1])
    squeeze = 1 / (1 - _KNEE) - 1 / (max(peak, _LEAST_PEAK) - _KNEE)
    for top in range(0, len(rgb), rows):
        light = _light(rgb[top : top + rows], transfer, primaries)
        if transfer in (PQ, HLG):  # one gain for the three channels keeps the hue
            red, green, blue = cv2.split(light)
            over = (cv2.max(cv2.max(red, green), blue) - _KNEE).clip(0)
            light *= cv2.merge([(_KNEE + over / (1 + squeeze * over)) / (_KNEE + over)] * 3)
        # The table is indexed by a square root, which leaves enough entries for the shadows.
        index = np.sqrt(light.clip(0, 1, out=light), out=light) * (len(_TO_LEVELS) - 1)
        shown[top : top + rows] = _TO_LEVELS.take(index.astype(np.uint16))
    return shown


def _light(rgb: Array, transfer: int, primaries: int) -> Array:
    """Linear, in BT.709's primaries, with diffuse white at 1."""
    light = _to_light(transfer).take(rgb)
    if transfer == HLG:
        gain = cv2.transform(light, _LUMA_2020) ** 0.2 * (_HLG_PEAK_NITS / _WHITE_NITS)
        light *= cv2.merge([gain] * 3)
    matrix = _TO_BT709.get(BT2020 if primaries == UNSPECIFIED else primaries, np.eye(3))
    return cv2.transform(light, np.array(matrix))


@cache
def _to_light(transfer: int) -> Array:
    """1 is diffuse white, except in HLG, which gives the scene's light."""
    level = np.linspace(0, 1, 1 << 16)
    if transfer == PQ:
        root = level ** (1 / 78.84375)
        ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
        light = ratio ** (16384 / 2610) * (10000 / _WHITE_NITS)
    elif transfer == HLG:
        upper = (np.exp((level - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = np.where(level <= 0.5, level**2 / 3, upper)
    else:
        light = level**_GAMMA
    return light.astype(np.float32)

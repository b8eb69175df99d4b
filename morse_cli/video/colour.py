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
_KNEE = 0.85  # levels below this are kept, and highlights share the rest
_BRIGHTEST = 64  # times white
_LEVELS = 65535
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


def to_bt709(rgb: Array, transfer: int, primaries: int) -> Array:
    """[H, W, 3] uint16 to uint8. Diffuse white stays white, and highlights roll off above it."""
    hdr = transfer in (PQ, HLG)
    light = _to_light(transfer).take(rgb)
    if transfer == HLG:
        luminance = cv2.transform(light, _LUMA_2020)
        light *= (luminance**0.2 * (_HLG_PEAK_NITS / _WHITE_NITS))[..., None]
    matrix = _TO_BT709.get(BT2020 if hdr and primaries == UNSPECIFIED else primaries, np.eye(3))
    light = cv2.transform(light, np.array(matrix) * (_LEVELS**2 / _BRIGHTEST))
    # The table is indexed by a square root, which leaves enough entries for the shadows.
    np.sqrt(light.clip(0, _LEVELS**2, out=light), out=light)
    return _to_levels(hdr).take(light.astype(np.uint16))


@cache
def _to_light(transfer: int) -> Array:
    """1 is diffuse white, except in HLG, which gives the scene's light."""
    level = np.linspace(0, 1, _LEVELS + 1)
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


@cache
def _to_levels(roll_off: bool) -> Array:
    level = (np.linspace(0, 1, _LEVELS + 1) ** 2 * _BRIGHTEST) ** (1 / _GAMMA)
    if roll_off:
        shoulder = 1 - (1 - _KNEE) * np.exp((_KNEE - level) / (1 - _KNEE))
        level = np.where(level > _KNEE, shoulder, level)
    return (255 * level.clip(0, 1)).round().astype(np.uint8)

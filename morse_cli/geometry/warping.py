"""Reading a picture where a flow points."""

from functools import cache

import cv2
import numpy as np

from morse_cli.frames import Array


@cache
def pixel_grid(height: int, width: int) -> Array:
    return np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)


def warp(values: Array, flow: Array) -> Array:
    """Read `values` where `flow` points."""
    how = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
    return cv2.remap(values, flow, None, how, borderMode=cv2.BORDER_REPLICATE)


def lands_inside(flow: Array) -> Array:
    height, width = flow.shape[:2]
    return cv2.inRange(pixel_grid(height, width) + flow, (-1, -1), (width, height)) > 0

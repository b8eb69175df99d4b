"""From a mask to the 8-bit picture that is written."""

from dataclasses import replace
from math import hypot

import cv2
import numpy as np

from morse_cli.frames import Array, Mask, connected_regions, regions_touching
from morse_cli.outputs.options import Matte

DOUBTFUL = 3.5  # logits below the threshold


def render(mask: Mask, matte: Matte) -> Array:
    """[H, W] uint8 with 255 for moving, before any inversion."""
    if matte.convention.margin:
        # For these tools a missed hand does more harm than a wide mask: take in doubtful parts.
        logits = mask.logits + DOUBTFUL
        attached = regions_touching(logits > mask.cutoff, mask.logits > mask.cutoff)
        mask = replace(mask, logits=np.where(attached, logits, mask.logits))
    if matte.soft:
        return shape(cv2.convertScaleAbs(mask.probability, alpha=255), matte)
    return shape(mask.moving.view(np.uint8) * np.uint8(255), matte)


def shape(alpha: Array, matte: Matte) -> Array:
    if matte.min_area:
        pieces, areas = connected_regions(alpha > 127)
        specks = areas < matte.min_area
        specks[0] = False
        if specks.any():
            alpha = alpha * ~specks[pieces]
    radius = matte.dilate
    if radius is None:
        radius = round(matte.convention.margin * hypot(*alpha.shape))
    if radius and alpha.any():
        # A distance map costs the same at any radius, unlike a round kernel.
        away = cv2.distanceTransform(
            (alpha <= 127).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE
        )
        alpha = np.maximum(alpha, (away <= radius).view(np.uint8) * np.uint8(255))
    if matte.feather:
        alpha = cv2.GaussianBlur(alpha, (0, 0), matte.feather / 2)
    return alpha


def polarised(alpha: Array, matte: Matte) -> Array:
    return 255 - alpha if matte.invert or matte.convention.photogrammetry else alpha

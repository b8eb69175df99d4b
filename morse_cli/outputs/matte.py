"""From a mask to the 8-bit picture that is written."""

from dataclasses import replace
from math import hypot

import cv2
import numpy as np

from morse_cli.frames import Array, Mask, connected_regions, coverage, regions_touching
from morse_cli.outputs.options import Matte

DOUBTFUL = 3.5  # logits below the threshold


def render(mask: Mask, matte: Matte, as_alpha: bool = False) -> Array:
    """[H, W] uint8 with 255 for moving, before any inversion. An alpha is anti-aliased."""
    if matte.convention.margin:
        # For these tools a missed hand does more harm than a wide mask: take in doubtful parts.
        logits = mask.logits + DOUBTFUL
        attached = regions_touching(logits > mask.cutoff, mask.logits > mask.cutoff)
        mask = replace(mask, logits=np.where(attached, logits, mask.logits))
    if matte.soft:
        return shape(cv2.convertScaleAbs(mask.probability, alpha=255), matte)
    return shape(
        mask.alpha if as_alpha else mask.moving.view(np.uint8) * np.uint8(255), matte, as_alpha
    )


def shape(alpha: Array, matte: Matte, as_alpha: bool = False) -> Array:
    if matte.min_area:
        pieces, areas = connected_regions(alpha > 127)
        specks = areas < matte.min_area
        specks[0] = False
        if specks.any():  # with their rims, which are grey
            alpha = alpha * ~regions_touching(specks[pieces], specks[pieces])
    radius = matte.dilate
    if radius is None:
        radius = round(matte.convention.margin * hypot(*alpha.shape))
    if radius and alpha.any():
        # A distance map costs the same at any radius, unlike a round kernel.
        away = cv2.distanceTransform(
            (alpha <= 127).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE
        )
        inside = (away <= radius).view(np.uint8) * np.uint8(255)
        alpha = np.maximum(alpha, coverage(radius + 0.5 - away) if as_alpha else inside)
    if matte.feather:
        alpha = cv2.GaussianBlur(alpha, (0, 0), matte.feather / 2)
    return alpha


def polarised(alpha: Array, matte: Matte) -> Array:
    return 255 - alpha if matte.invert or matte.convention.photogrammetry else alpha

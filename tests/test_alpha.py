"""Anti-aliased outlines."""

from fractions import Fraction

import cv2
import numpy as np
import pytest

from morse_cli.frames import Mask, Stamp
from morse_cli.outputs.matte import render
from morse_cli.outputs.options import Matte

STAMP = Stamp(0, Fraction(0), "0", (240, 320))


def disc(radius_cells):
    y, x = np.ogrid[-29.5:30, -39.5:40]
    return Mask(STAMP, (3 * (radius_cells - np.hypot(x, y))).clip(-10, 10).astype(np.float32))


def test_each_pixel_gets_the_share_of_it_that_a_disc_covers():
    y, x = np.ogrid[-959.5:960, -1279.5:1280]
    exact = cv2.resize(np.float32(np.hypot(x, y) < 32 * 20), (320, 240), None, 0, 0, cv2.INTER_AREA)
    assert np.abs(disc(20).alpha / 255 - exact).max() < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_an_alpha_thresholds_to_the_mask_and_is_grey_only_on_its_outline(seed):
    mask = Mask(STAMP, np.random.default_rng(seed).normal(0, 3, (30, 40)).astype(np.float32), 0.7)
    outline = cv2.morphologyEx(mask.moving.view(np.uint8), cv2.MORPH_GRADIENT, np.ones((3, 3)))
    assert np.array_equal(mask.alpha > 127, mask.moving)
    assert set(np.unique(mask.alpha[outline == 0])) == {0, 255}


def test_a_dropped_speck_leaves_no_rim():
    assert not render(disc(2), Matte(min_area=500), as_alpha=True).any()

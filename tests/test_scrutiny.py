from itertools import pairwise

import cv2
import numpy as np
import pytest
import torch
from media import scenery

from morse_cli.correspondence import Link, View, match
from morse_cli.model.config import ModelConfig
from morse_cli.model.consensus import Surround
from morse_cli.model.consensus import testimony as heard
from morse_cli.model.unet import UNet
from morse_cli.scrutiny import FINE_CHANNELS, scrutinise
from morse_cli.surround import survey

SIZE_HW = (128, 192)
INSIDE, OUTSIDE = np.s_[12:20, 18:30], np.s_[2:7, 3:45]
PLANE_SCORE, PLANE_Y = 1, 11


def grain(seed):
    noise = np.random.default_rng(seed).normal(128, 120, (*SIZE_HW, 3))
    return cv2.GaussianBlur(noise, (0, 0), 1.5).clip(0, 255).astype(np.uint8)


def with_its_middle_lowered(picture, pixels):
    down = np.array([[1, 0, 0], [0, 1, pixels]])
    result = picture.copy()
    result[40:88, 64:128] = cv2.warpAffine(picture, down, SIZE_HW[::-1])[40:88, 64:128]
    return result


def second_look(first, second):
    link = match(View.of(first), View.of(second))
    return scrutinise(link, link.camera[0])


def in_pixels(channel):
    return np.copysign(np.expm1(np.abs(channel)), channel) / 20 * 2


def steps_of_a_steady_descent(pixels):
    views = [View.of(with_its_middle_lowered(grain(0), pixels * n)) for n in range(-2, 3)]
    return [match(*pair) for pair in pairwise(views)]


@pytest.mark.parametrize("pixels", [-0.4, 0.25, 1.0])
def test_a_shift_that_the_flow_missed_is_measured(pixels):
    first, none = grain(0), np.zeros((64, 96, 2), np.float32)
    source, target = View.of(first), View.of(with_its_middle_lowered(first, pixels))
    still = Link(source, source, none, none).camera[0]
    down = scrutinise(Link(source, target, none, none), still)[..., PLANE_Y]
    measured = in_pixels(down)
    assert measured[INSIDE].mean() == pytest.approx(pixels, rel=0.3)
    assert np.abs(measured[OUTSIDE]).max() < 0.02


@pytest.mark.parametrize(
    ("behind", "ahead", "gaps"), [(2, 2, 4), (1, 2, 3), (0, 2, 2), (0, 1, 1), (2, 0, -2)]
)
def test_the_span_measures_the_motion_from_end_to_end(behind, ahead, gaps):
    steps = steps_of_a_steady_descent(0.75)
    around = Surround(*survey(steps[2 - behind : 2], steps[2 : 2 + ahead]))
    down = in_pixels(around.fine[2, ..., PLANE_Y])
    assert down[INSIDE].mean() == pytest.approx(0.75 * gaps, rel=0.2)
    assert np.abs(down[OUTSIDE]).mean() < 0.15


def test_both_sides_of_a_steady_motion_agree():
    steps = steps_of_a_steady_descent(1.5)
    around = Surround(*(torch.tensor(field)[None] for field in survey(steps[:2], steps[2:])))
    colours = torch.tensor(steps[2].source.colours).permute(2, 0, 1)[None] / 255
    with torch.no_grad():
        said = heard(UNet(ModelConfig(), 2).eval(), colours, around)[0].numpy()
    shared, dissent = (said[start + PLANE_Y][INSIDE] for start in (24, -FINE_CHANNELS))
    assert in_pixels(shared).mean() == pytest.approx(1.5, rel=0.2)
    assert dissent.mean() < 0.2


def test_the_same_shift_counts_for_more_where_there_is_texture():
    rich = grain(1)
    bare = rich.copy()
    bare[32:96, 56:136] = cv2.convertScaleAbs(rich, alpha=0.04, beta=123)[32:96, 56:136]
    sure, unsure = (
        np.expm1(second_look(picture, with_its_middle_lowered(picture, 0.5))[..., PLANE_SCORE])
        for picture in (rich, bare)
    )
    assert sure[INSIDE].mean() > 4 * unsure[INSIDE].mean()
    assert sure[INSIDE].mean() > 2 * sure[OUTSIDE].mean()


def test_any_two_pictures_give_finite_channels():
    black, stripes = np.zeros((2, *SIZE_HW, 3), np.uint8)
    stripes[:, ::4] = stripes[:, 1::4] = 255
    diagonal = np.dstack([np.indices(SIZE_HW).sum(0) // 3 % 2 * 255] * 3).astype(np.uint8)
    pictures = [black, ~black, stripes, diagonal, grain(2), scenery(0, SIZE_HW)]
    for first in pictures:
        for second in pictures:
            field = second_look(first, second)
            assert (field.shape, field.dtype) == ((32, 48, FINE_CHANNELS), np.float32)
            assert np.abs(field).max() < 7
            link = match(View.of(first), View.of(second))
            assert all(np.isfinite(part).all() for part in survey([link], [link.reverse, link]))

import cv2
import numpy as np
import pytest
from media import scenery

from morse_cli.correspondence import Link, View, fit_camera, match
from morse_cli.scrutiny import FINE_CHANNELS, scrutinise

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
    return scrutinise(link, fit_camera(link)[0])


@pytest.mark.parametrize("pixels", [-0.4, 0.25, 1.0])
def test_a_shift_that_the_flow_missed_is_measured(pixels):
    first, none = grain(0), np.zeros((64, 96, 2), np.float32)
    source, target = View.of(first), View.of(with_its_middle_lowered(first, pixels))
    still = fit_camera(Link(source, source, none, none))[0]
    down = scrutinise(Link(source, target, none, none), still)[..., PLANE_Y]
    measured = np.copysign(np.expm1(np.abs(down)), down) / 20 * 2
    assert measured[INSIDE].mean() == pytest.approx(pixels, rel=0.3)
    assert np.abs(measured[OUTSIDE]).max() < 0.02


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

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from threading import Barrier

import cv2
import numpy as np
import pytest
import torch
from media import scenery, slide

from morse_cli.geometry.camera import camera_of, epipolar_residual, fit_camera, project
from morse_cli.geometry.flow import FlowPair, View, match
from morse_cli.geometry.matches import prepare_pair, window_inputs
from morse_cli.geometry.residuals import REFINED_CHANNELS, dense, normalised
from morse_cli.model.config import ModelConfig
from morse_cli.model.network import Morse
from morse_cli.tensors import stack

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


def residuals(refined):
    """[N, H/4, W/4, C]"""
    return normalised(refined).permute(0, 2, 3, 1).numpy()


def of_pair(first, second):
    return residuals(
        stack([prepare_pair([match(View.of(first), View.of(second))]).forward.refined])
    )[0]


def in_pixels(channel):
    return np.copysign(np.expm1(np.abs(channel)), channel) / 20 * 2


def steps_of_a_steady_descent(pixels):
    views = [View.of(with_its_middle_lowered(grain(0), pixels * n)) for n in range(-2, 3)]
    return [match(*pair) for pair in pairwise(views)]


@pytest.mark.parametrize("pixels", [-0.4, 0.25, 1.0])
def test_a_shift_that_the_flow_missed_is_measured(pixels):
    first, none = grain(0), np.zeros((64, 96, 2), np.float32)
    source, target = View.of(first), View.of(with_its_middle_lowered(first, pixels))
    inputs = prepare_pair([FlowPair(source, target, none, none)]).forward
    down = residuals(stack([inputs.refined]))[0, ..., PLANE_Y]
    measured = in_pixels(down)
    assert measured[INSIDE].mean() == pytest.approx(pixels, rel=0.3)
    assert np.abs(measured[OUTSIDE]).max() < 0.02


@pytest.mark.parametrize(
    ("behind", "ahead", "gaps"), [(2, 2, 4), (1, 2, 3), (0, 2, 2), (0, 1, 1), (2, 0, -2)]
)
def test_the_span_measures_the_motion_from_end_to_end(behind, ahead, gaps):
    steps = steps_of_a_steady_descent(0.75)
    inputs = window_inputs(steps[2 - behind : 2], steps[2 : 2 + ahead])
    down = in_pixels(residuals(inputs.refined)[2, ..., PLANE_Y])
    assert down[INSIDE].mean() == pytest.approx(0.75 * gaps, rel=0.2)
    assert np.abs(down[OUTSIDE]).mean() < 0.15


def test_both_sides_of_a_steady_motion_agree():
    steps = steps_of_a_steady_descent(1.5)
    inputs = stack([window_inputs(steps[:2], steps[2:])])
    colours = torch.tensor(steps[2].source.colours).permute(2, 0, 1)[None] / 255
    with torch.no_grad():
        said = Morse(ModelConfig(vit_depth=0)).eval().encode_windows(colours, inputs)[0].numpy()
    shared, dissent = (said[start + PLANE_Y][INSIDE] for start in (24, -REFINED_CHANNELS))
    assert in_pixels(shared).mean() == pytest.approx(1.5, rel=0.2)
    assert dissent.mean() < 0.2


def test_the_same_shift_counts_for_more_where_there_is_texture():
    rich = grain(1)
    bare = rich.copy()
    bare[32:96, 56:136] = cv2.convertScaleAbs(rich, alpha=0.04, beta=123)[32:96, 56:136]
    sure, unsure = (
        np.expm1(of_pair(picture, with_its_middle_lowered(picture, 0.5))[..., PLANE_SCORE])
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
            field = of_pair(first, second)
            assert (field.shape, field.dtype) == ((32, 48, REFINED_CHANNELS), np.float32)
            assert np.abs(field).max() < 7
            pair = match(View.of(first), View.of(second))
            assert np.isfinite(residuals(window_inputs([pair], [pair.reverse, pair]).refined)).all()


def test_dense_residuals_are_the_flow_that_the_camera_does_not_explain():
    world, thing = scenery(1, (256, 448)), scenery(2, (60, 60))
    first, second = world.copy(), slide(world, 6)
    first[100:160, 200:260] = second[104:164, 206:266] = thing
    flow, *both = prepare_pair([match(View.of(first), View.of(second))])
    colours = torch.tensor(np.array([flow.source.colours, flow.target.colours])).movedim(3, 1) / 255
    field = dense(colours, colours.flip(0), stack(both).dense)
    down = field[:, 1].abs().expm1().copysign(field[:, 1]) / 6 * 2  # in pixels
    assert down[0, 58:72, 108:122].mean() == pytest.approx(4, abs=0.3)
    assert down[1, 60:74, 111:125].mean() == pytest.approx(-4, abs=0.3)
    assert down[0, 10:40, 10:200].abs().mean() < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_a_sideways_camera_has_level_epipolar_lines(seed):
    rng = np.random.default_rng(seed)
    p = rng.uniform(0, 100, (300, 2)).astype(np.float32)
    q = p + np.float32([1, 0]) * np.where(np.arange(300) < 200, 2, rng.uniform(3, 9, 300))[
        :, None
    ].astype(np.float32)
    ahead, back = fit_camera(p, q)
    x, y = torch.tensor([[30.0]]), torch.tensor([[40.0]])
    assert [*map(float, project(ahead.homography, x, y))] == pytest.approx([32, 40], abs=0.01)
    assert [*map(float, project(back.homography, x, y))] == pytest.approx([28, 40], abs=0.01)
    assert float(ahead.homography_inliers) == pytest.approx(2 / 3)
    off_line = epipolar_residual(ahead.fundamental, x, y, x + 7, y + 1.5)[0]
    assert abs(float(off_line)) == pytest.approx(1.5, abs=0.05)


def test_cameras_are_fitted_side_by_side_and_once_for_a_pair_and_its_reverse(monkeypatch):
    both_at_work, fits = Barrier(2), []

    def fit(p, q):
        fits.append(both_at_work.wait(10))
        return fit_camera(p, q)

    monkeypatch.setattr("morse_cli.geometry.camera.fit_camera", fit)
    first, second = steps_of_a_steady_descent(1.0)[:2]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(camera_of, [first, first.reverse, second.reverse.reverse, second]))
    assert len(fits) == 2

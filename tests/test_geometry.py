from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from threading import Barrier

import cv2
import numpy as np
import pytest
import torch
from media import scenery, slide

from morse_cli.geometry.camera import camera_of, epipolar_residual, fit_camera, project
from morse_cli.geometry.flow import FlowPair, View, compose, match
from morse_cli.geometry.matches import Target, context_of, far_pair, inputs_of, lone_inputs
from morse_cli.geometry.residuals import TARGET_CHANNELS, dense, per_target, summary
from morse_cli.model.config import ModelConfig
from morse_cli.model.network import Morse
from morse_cli.tensors import cat, stack

SIZE_HW = (128, 192)
INSIDE, OUTSIDE = np.s_[12:20, 18:30], np.s_[2:7, 3:45]
PLANE_SCORE, PLANE_Y, HUE, GRAIN = 1, 11, 16, 17


def grain(seed):
    noise = np.random.default_rng(seed).normal(128, 120, (*SIZE_HW, 3))
    return cv2.GaussianBlur(noise, (0, 0), 1.5).clip(0, 255).astype(np.uint8)


def with_its_middle_lowered(picture, pixels):
    down = np.array([[1, 0, 0], [0, 1, pixels]])
    result = picture.copy()
    result[40:88, 64:128] = cv2.warpAffine(picture, down, SIZE_HW[::-1])[40:88, 64:128]
    return result


def residuals(pair):
    """[H/4, W/4, C]"""
    colours = torch.tensor(pair.source.patch_colours).permute(2, 0, 1)[None] / 255
    return per_target(colours, lone_inputs(pair).targets)[0].permute(1, 2, 0).numpy()


def matched(first, second):
    return match(View.of(first), View.of(second))


def of_pair(first, second):
    return residuals(matched(first, second))


def carried(pair, x, y):
    """Where the fitted world takes a point, in pixels."""
    cells = project(camera_of(pair).homography, torch.tensor([[x / 2]]), torch.tensor([[y / 2]]))
    return [2 * float(value) for value in cells]


def in_pixels(channel):
    return np.copysign(np.expm1(np.abs(channel)), channel) / 20 * 2


def steps_of_a_steady_descent(pixels):
    views = [View.of(with_its_middle_lowered(grain(0), pixels * n)) for n in range(-2, 3)]
    return [match(*pair) for pair in pairwise(views)]


@pytest.mark.parametrize("pixels", [-0.4, 0.25, 1.0])
def test_a_shift_that_the_flow_missed_is_measured(pixels):
    first, none = grain(0), np.zeros((64, 96, 2), np.float32)
    source, target = View.of(first), View.of(with_its_middle_lowered(first, pixels))
    measured = in_pixels(residuals(FlowPair(source, target, none, none))[..., PLANE_Y])
    assert measured[INSIDE].mean() == pytest.approx(pixels, rel=0.3)
    assert np.abs(measured[OUTSIDE]).max() < 0.02


def test_a_far_frame_shows_what_creeps():
    first = grain(0)
    pair = far_pair(View.of(first), View.of(with_its_middle_lowered(first, 8 * 0.3)))
    assert in_pixels(residuals(pair)[..., PLANE_Y])[INSIDE].mean() == pytest.approx(2.4, rel=0.2)
    assert far_pair(View.of(first), View.of(scenery(1, SIZE_HW))) is None


def test_every_target_of_a_steady_motion_points_forward_in_time():
    steps = steps_of_a_steady_descent(1.0)
    pairs = compose(steps[:2]).reverse, steps[1].reverse, steps[2], compose(steps[2:])
    inputs = stack([inputs_of(list(map(Target, pairs, (-2, -1, 1, 2), strict=False)), range(4))])
    model, rgb = Morse(ModelConfig(vit_depth=0)).eval(), torch.tensor(grain(0))[None]
    with torch.no_grad():
        frames, _ = model.encode_frames(rgb, model.encode_keys(rgb), torch.zeros(1, 8, 12, 3))
        down = model.encode_evidence(frames, inputs)[0].targets[0, :, PLANE_Y].numpy()
    assert [in_pixels(own)[INSIDE].mean() for own in down] == pytest.approx([2, 1, 1, 2], rel=0.2)


@pytest.mark.parametrize(
    ("gaps", "expected"),
    [
        ([1, -1, 2, -2, -8, 8], [[-1, 1], [-2, 2], [-8, 8]]),
        ([1, -1, 2, 5], [[-1, 1], [2, 2], [5, 5]]),
        ([-1, -2], [[-1, -1], [-2, -2], [-2, -2]]),
        ([1], [[1, 1]] * 3),
    ],
)
def test_a_missing_frame_has_a_stand_in(gaps, expected):
    assert torch.tensor(gaps)[context_of(gaps, range(len(gaps)))].tolist() == expected


@pytest.mark.parametrize("pan", [0, 1.5])
@pytest.mark.parametrize("step", [0.4, 3])
def test_a_large_mover_on_bare_ground_is_not_taken_for_the_world(pan, step):
    ground = cv2.convertScaleAbs(grain(3), alpha=0.12, beta=100)
    first, second = ground.copy(), slide(ground, pan)
    first[30:120, 40:150] = grain(4)[30:120, 40:150]
    second[30:120, 40:150] = slide(grain(4), pan, step)[30:120, 40:150]
    assert carried(matched(first, second), 96, 64) == pytest.approx([96 + pan, 64], abs=0.3)


def test_a_bonnet_is_not_taken_for_the_world():
    world = cv2.convertScaleAbs(grain(3), alpha=0.15, beta=100)
    first, second = world.copy(), slide(world, 3)
    first[84:] = second[84:] = grain(4)[84:]
    assert carried(matched(first, second), 96, 40) == pytest.approx([99, 40], abs=0.3)


@pytest.mark.parametrize(("degrees", "shift"), [(0, 130), (25, 40)])
def test_a_wide_baseline_is_matched(degrees, shift):
    first = cv2.resize(grain(5), (448, 256), interpolation=cv2.INTER_CUBIC)
    turn = cv2.getRotationMatrix2D((224, 128), degrees, 1) + np.array([[0, 0, shift], [0, 0, 0]])
    pair = matched(first, cv2.warpAffine(first, turn, (448, 256)))
    assert not pair.is_cut
    assert carried(pair, 200, 120) == pytest.approx(turn @ (200, 120, 1), abs=1)


def test_a_shadow_keeps_the_grounds_hue_and_grain_and_a_thing_does_not():
    ground = grain(0)
    shaded, covered = ground.copy(), ground.copy()
    shaded[40:88, 64:128] = 0.6 * ground[40:88, 64:128]
    covered[40:88, 64:128] = 0.6 * grain(1)[40:88, 64:128]
    light, matter = (of_pair(picture, ground)[INSIDE] for picture in (shaded, covered))
    for channel in (HUE, GRAIN):
        assert light[..., channel].mean() < 0.5 * matter[..., channel].mean()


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
            assert (field.shape, field.dtype) == ((32, 48, TARGET_CHANNELS), np.float32)
            assert np.abs(field).max() < 7
            assert summary(lone_inputs(matched(first, second)).targets).isfinite().all()


def test_dense_residuals_are_the_flow_that_the_camera_does_not_explain():
    world, thing = scenery(1, (256, 448)), scenery(2, (60, 60))
    first, second = world.copy(), slide(world, 6)
    first[100:160, 200:260] = second[104:164, 206:266] = thing
    flow = matched(first, second)
    colours = torch.tensor(np.array([flow.source.colours, flow.target.colours])).movedim(3, 1) / 255
    field = dense(
        colours, colours.flip(0), cat([lone_inputs(p).nearest for p in (flow, flow.reverse)])
    )
    down = field[:, 1].abs().expm1().copysign(field[:, 1]) / 6 * 2  # in pixels
    assert down[0, 58:72, 108:122].mean() == pytest.approx(4, abs=0.3)
    assert down[1, 60:74, 111:125].mean() == pytest.approx(-4, abs=0.3)
    assert down[0, 10:40, 10:200].abs().mean() < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_a_sideways_camera_before_two_planes_has_level_epipolar_lines(seed):
    first = grain(seed)
    second = slide(first, 2)
    second[40:88, 64:128] = slide(first, 5)[40:88, 64:128]
    ahead, back = fit_camera(matched(first, second))
    x, y = torch.tensor([[45.0]]), torch.tensor([[30.0]])
    assert [*map(float, project(ahead.homography, x, y))] == pytest.approx([46, 30], abs=0.05)
    assert [*map(float, project(back.homography, x, y))] == pytest.approx([44, 30], abs=0.05)
    assert [*map(float, project(ahead.rival, x, y))] == pytest.approx([47.5, 30], abs=0.15)
    off_line = epipolar_residual(ahead.fundamental, x, y, x + 2.5, y + 1.5)[0]
    assert abs(float(off_line)) == pytest.approx(1.5, abs=0.15)


def test_cameras_are_fitted_side_by_side_and_once_for_a_pair_and_its_reverse(monkeypatch):
    both_at_work, fits = Barrier(2), []

    def fit(pair):
        fits.append(both_at_work.wait(10))
        return fit_camera(pair)

    monkeypatch.setattr("morse_cli.geometry.camera.fit_camera", fit)
    first, second = steps_of_a_steady_descent(1.0)[:2]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(camera_of, [first, first.reverse, second.reverse.reverse, second]))
    assert len(fits) == 2

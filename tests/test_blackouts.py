"""The shipped weights, on the kinds of footage in which movers vanish or light passes for one."""

import cv2
import numpy as np
import pytest
from media import overlap, scenery, slide

SIZE_HW = (256, 448)
KNOWN_FAILURE = pytest.mark.xfail(reason="in the model card", strict=True)


def driving(ground, box_hw, step, count):
    """A patterned box that crosses from the left, and where it is in each frame."""
    (height, width), layer = box_hw, np.zeros((*SIZE_HW, 4), np.uint8)
    layer[230 - height : 230, 40 : 40 + width] = cv2.cvtColor(
        scenery(7, box_hw), cv2.COLOR_RGB2RGBA
    )
    rng, frames, truth = np.random.default_rng(0), [], []
    for number in range(count):
        moved = slide(layer, step * number)
        alpha = moved[..., 3:] / 255
        rgb = moved[..., :3] + (1 - alpha) * ground + rng.normal(0, 1, ground.shape)
        frames.append(rgb.clip(0, 255).astype(np.uint8))
        truth.append(alpha[..., 0] > 0.5)
    return frames, truth


def found_in(segmenter, frames, **more):
    return [mask.moving for mask in segmenter().segment(frames, **more)]


@pytest.mark.parametrize(
    ("contrast", "box_hw", "step"),
    [
        pytest.param(0.05, (170, 260), 4, id="large on bare ground"),
        pytest.param(1, (60, 110), 0.3, id="creeping"),
        pytest.param(1, (170, 260), 0.4, id="large and slow"),
        pytest.param(1, (90, 70), 70, id="a sixth of the frame a step", marks=KNOWN_FAILURE),
    ],
)
def test_a_plain_mover_is_marked_in_every_frame(segmenter, contrast, box_hw, step):
    ground = 110 + contrast * (scenery(1, SIZE_HW) - 110.0)
    frames, truth = driving(ground, box_hw, step, 5 if step > 9 else 10)
    assert min(map(overlap, found_in(segmenter, frames), truth, strict=False)) > 0.6


def test_a_flat_shape_on_a_flat_ground_is_marked(segmenter):
    truth = np.zeros((8, *SIZE_HW), bool)
    for number, own in enumerate(truth):
        own[100:150, 60 + 6 * number : 110 + 6 * number] = True
    frames = np.where(truth[..., None], np.uint8([220, 30, 30]), np.uint8(128))
    assert min(map(overlap, found_in(segmenter, frames), truth, strict=True)) > 0.6


def test_a_fast_mover_is_marked_under_a_jolted_camera(segmenter):
    frames, truth = driving(scenery(1, SIZE_HW), (90, 110), 25, 10)
    corners = np.random.default_rng(0).integers(0, 24, (10, 2))
    views = [np.s_[y : y + 232, x : x + 424] for y, x in corners]
    found = found_in(segmenter, [frame[view] for frame, view in zip(frames, views, strict=True)])
    truth = [own[view] for own, view in zip(truth, views, strict=True)]
    assert min(map(overlap, found, truth, strict=True)) > 0.6


def test_three_pictures_a_second_stored_at_24_are_all_marked(segmenter):
    frames, truth = driving(scenery(1, SIZE_HW), (90, 70), 20, 4)
    found = found_in(segmenter, [frame for frame in frames for _ in range(8)], fps=24)
    assert min(overlap(mask, truth[number // 8]) for number, mask in enumerate(found)) > 0.6


def test_the_shade_of_leaves_is_not_motion(segmenter, staged):
    (still,) = staged().frames([0])
    blots = cv2.resize(
        np.random.default_rng(0).random((16, 24), np.float32),
        (480, 270),
        interpolation=cv2.INTER_CUBIC,
    )
    shade = cv2.blur((blots > 0.55) * np.float32(0.4), (5, 5))
    ground = np.linspace(-6, 4, 270).clip(0, 1)[:, None]
    lit = (1 - ground * slide(shade, 6 * np.sin(number / 3)) for number in range(8))
    assert not np.any(found_in(segmenter, [np.uint8(still * light[..., None]) for light in lit]))


def test_a_switch_to_infrared_is_not_motion(segmenter, staged):
    (still,), rng = staged().frames([0]), np.random.default_rng(0)
    grey = 255 * (still.mean(-1, keepdims=True).repeat(3, -1) / 255) ** 0.7
    frames = [
        cv2.convertScaleAbs(rgb + rng.normal(0, 2, rgb.shape))
        for rgb in [0.4 * still] * 4 + [grey] * 4
    ]
    assert not np.any(found_in(segmenter, frames))

"""Frames that take their masks from others, and those that must not."""

from fractions import Fraction

import cv2
import numpy as np
import pytest
from media import overlap, scenery, slide

from morse_cli.frames import Watch
from morse_cli.geometry.change import unchanged
from morse_cli.geometry.flow import View, match
from morse_cli.inference.predictor import Batch
from morse_cli.inference.sampling import carried
from morse_cli.tracks.tracker import Tracker
from morse_cli.video.arrays import ArrayClip

SIZE_HW = (96, 160)


def blob(shift_cells, height=4):
    logits = np.full((48, 80, 3), -8, np.float32)
    logits[14:34, 20 + shift_cells : 44 + shift_cells] = height
    return logits


def carried_to_the_middle(behind, ahead, visitor=False):
    pictures = [slide(scenery(0, SIZE_HW), 4 * n) for n in range(3)]
    if visitor:
        pictures[1][70:90, 120:140] = 255 - scenery(5, (20, 20)) // 4
    first, own, last = map(View.of, pictures)
    return carried([match(own, first), match(own, last)], [behind, ahead])


def test_a_mask_is_carried_along_the_flow_undiminished():
    found = carried_to_the_middle(blob(0), blob(4))[..., 0]
    assert overlap(found > -2, blob(2)[..., 0] > 0) > 0.95
    assert found.max() == pytest.approx(4, abs=0.01)


def test_nothing_is_carried_between_frames_that_disagree():
    assert carried_to_the_middle(blob(0), blob(4, height=-4)) is None


def test_nor_to_a_frame_that_alone_shows_something():
    assert carried_to_the_middle(blob(0), blob(4), visitor=True) is None


def filmed(picture, seed, noise=3):
    grain = np.random.default_rng(seed).normal(0, noise, picture.shape)
    return (picture + grain).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("seed", range(4))
def test_noise_sway_and_exposure_are_no_change_but_a_small_mover_is(seed):
    ground = scenery(seed, (256, 448))
    one, other = filmed(ground, 0), filmed(1.05 * slide(ground, 0.3, 0.2), 1)
    assert unchanged(View.of(one), View.of(other))
    other[100:104, 200:204] = cv2.add(other[100:104, 200:204], (50, 50, 50, 0))
    assert not unchanged(View.of(one), View.of(other))


@pytest.fixture
def judged(monkeypatch):
    """Gains an item for each frame that goes through the network."""
    calls, add = [], Batch.add
    monkeypatch.setattr(Batch, "add", lambda *given: calls.append(1) or add(*given))
    return calls


def visit(first, last, count):
    """A noisy fixed view, in which a box travels from frame `first` until `last`."""
    ground, box = scenery(1, (144, 256)), 255 - scenery(7, (40, 30)) // 2
    for number in range(count):
        frame, x = ground.copy(), 10 + 3 * int(np.clip(number - first, 0, last - first))
        frame[60:100, x : x + 30] = box
        yield filmed(frame, number, 2)


def test_an_empty_noisy_view_never_reaches_the_network(segmenter, judged):
    masks = list(segmenter(fast=True).segment(visit(99, 100, 20)))
    assert (len(masks), len(judged)) == (20, 0)


def test_held_frames_do_not_break_a_track(segmenter):
    clip = ArrayClip(visit(0, 60, 48), None, None, Fraction(24), twice=False)
    masks = list(segmenter(fast=True).masks(clip, None, Watch(np.any, Fraction(3, 10)), Tracker()))
    assert {number for mask in masks for number in mask.travel} == {1}
    assert masks[-1].travel[1] == pytest.approx((3 * 47, 0), abs=8)


def test_a_watch_finds_the_same_start_and_end_from_few_frames(segmenter, judged):
    def moving(watch):
        clip = ArrayClip(visit(21, 75, 96), None, None, Fraction(24), twice=False)
        masks = segmenter(fast=True).masks(clip, watch=watch)
        return np.flatnonzero([mask.moving.any() for mask in masks])

    found = moving(Watch(np.any, Fraction(3, 10)))
    assert len(judged) < 30
    assert np.array_equal(found, np.arange(found[0], found[-1] + 1))
    assert found[[0, -1]] == pytest.approx(moving(None)[[0, -1]], abs=1)

"""Smoothing and hysteresis, on made-up logits."""

from fractions import Fraction

import numpy as np
import pytest
from media import scenery, slide

from morse_cli.frames import Stamp, connected_regions
from morse_cli.geometry.flow import View, match
from morse_cli.inference.postprocess import FrameLogits, can_skip, hysteresis, smooth
from morse_cli.inference.repeats import UniqueFrame

FRAMES, SPEED_CELLS = 7, 2


def smoothed(logits, skipped=()):
    """The picture slides to the right, at `SPEED_CELLS` a frame."""
    pictures = [slide(scenery(0, (96, 160)), 2 * SPEED_CELLS * n) for n in range(FRAMES)]
    views = list(map(View.of, pictures))
    steps = [match(views[n], views[n + 1]) for n in range(FRAMES - 1)]
    frames = []
    for n, own in enumerate(logits):
        sides = {n - 1: steps[n - 1].reverse} if n else {}
        sides |= {n + 1: steps[n]} if n < FRAMES - 1 else {}
        frame = UniqueFrame(pictures[n], views[n], [Stamp(n, Fraction(n, 24), str(n), (96, 160))])
        frames.append(FrameLogits(n, frame, np.dstack([own] * 2), sides, skipped=n in skipped))
    return np.array([frame.logits[..., 0] for frame in smooth(frames)])


def blob(heights):
    """One that goes along with the picture, this high in each frame."""
    logits = np.full((FRAMES, 48, 80), -8, np.float32)
    for n, height in enumerate(heights):
        logits[n, 18:30, 20 + SPEED_CELLS * n : 32 + SPEED_CELLS * n] = height
    return logits


def test_a_frame_that_drops_out_is_filled_in_where_the_flow_leads():
    found = smoothed(blob([9, 9, 9, -3, 9, 9, 9])) > 0
    expected = blob([9] * FRAMES) > 0
    assert (found != expected).sum() < 0.05 * expected.sum()


def test_skipped_frames_take_their_neighbours_logits_undiminished():
    found, expected = smoothed(blob([2, -10] * 3 + [2]), skipped=(1, 3, 5)), blob([2] * FRAMES)
    assert np.median(found[expected > 0]) == pytest.approx(2, abs=0.1)
    assert ((found > -3) != (expected > 0)).sum() < 0.05 * (expected > 0).sum()


@pytest.mark.parametrize("visitor", [False, True])
def test_a_frame_is_not_skipped_if_it_alone_shows_something(visitor):
    pictures = [slide(scenery(0, (96, 160)), 3 * n) for n in range(3)]
    if visitor:
        pictures[1][40:60, 70:90] = scenery(5, (20, 20))
    behind, own, ahead = map(View.of, pictures)
    assert can_skip(match(own, behind), match(own, ahead)) != visitor


def test_a_flash_is_dropped():
    assert smoothed(blob([-8, -8, -8, 10, -8, -8, -8])).max() < 0


@pytest.mark.parametrize("seed", range(3))
def test_higher_logits_never_mark_less(seed):
    rng = np.random.default_rng(seed)
    fields = rng.normal(0, 4, (2, FRAMES, 6, 10)).repeat(8, 2).repeat(8, 3).astype(np.float32)
    lower, higher = (smoothed(logits.clip(-10, 10)) for logits in (fields[0], fields.max(0)))
    assert (lower > 0).any()
    assert (higher >= lower - 1e-4).all()


@pytest.mark.parametrize("cutoff", [-2, 0, 1.5])
@pytest.mark.parametrize("seed", range(3))
def test_hysteresis_keeps_just_the_regions_that_hold_a_seed(seed, cutoff):
    rng = np.random.default_rng(seed)
    logits = rng.normal(cutoff - 3, 4, (12, 20)).repeat(3, 0).repeat(3, 1).astype(np.float32)
    seeds = logits - rng.uniform(1, 6, logits.shape).astype(np.float32)
    regions, _ = connected_regions(logits > cutoff)
    expected = np.isin(regions, regions[seeds > cutoff])
    assert 0 < expected.sum() < (logits > cutoff).sum()
    assert np.array_equal(hysteresis(np.dstack([logits, seeds])) > cutoff, expected)

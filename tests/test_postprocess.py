"""Smoothing and hysteresis, on made-up logits."""

from fractions import Fraction

import numpy as np
import pytest
from media import scenery, slide

from morse_cli.frames import Stamp, connected_regions
from morse_cli.geometry.flow import View, match
from morse_cli.inference.persistence import with_shared_doubt
from morse_cli.inference.postprocess import FrameLogits, hysteresis, smooth
from morse_cli.inference.repeats import UniqueFrame

FRAMES, SPEED_CELLS = 7, 2


def smoothed(logits):
    """The picture slides to the right, at `SPEED_CELLS` a frame."""
    pictures = [slide(scenery(0, (96, 160)), 2 * SPEED_CELLS * n) for n in range(FRAMES)]
    views = list(map(View.of, pictures))
    steps = [match(views[n], views[n + 1]) for n in range(FRAMES - 1)]
    frames = []
    for n, own in enumerate(logits):
        sides = {n - 1: steps[n - 1].reverse} if n else {}
        sides |= {n + 1: steps[n]} if n < FRAMES - 1 else {}
        frame = UniqueFrame(pictures[n], views[n], [Stamp(n, Fraction(n, 24), str(n), (96, 160))])
        lazily = {place: lambda pair=pair: pair for place, pair in sides.items()}
        frames.append(FrameLogits(n, frame, np.dstack([own] * 3), lazily))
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


def vouched_for(peaks, cut=None):
    """The frames that keep a region, given its best seed in each."""
    frames = []
    for n, peak in enumerate(peaks):
        sides = [m for m in (n - 1, n + 1) if 0 <= m < len(peaks) and max(m, n) != cut]
        logits = np.full((4, 4, 3), (peak + 3, peak, peak + 3), np.float32)
        frames.append(FrameLogits(n, None, logits, dict.fromkeys(sides)))
    return [f.position for f in with_shared_doubt(frames) if hysteresis(f.logits).max() > 0]


def test_a_doubtful_moment_goes_with_the_rest_of_its_shot():
    assert vouched_for([2] * 20 + [-0.5] * 3 + [2] * 20) == list(range(43))
    assert vouched_for([-2] * 20 + [0.5] * 3 + [-2] * 20) == []
    assert vouched_for([-2] * 20 + [0.5] * 3, cut=20) == [20, 21, 22]


def test_a_brief_motion_that_is_plain_stays_and_does_not_spread():
    assert vouched_for([-9] * 20 + [2] * 3 + [-9] * 20) == [20, 21, 22]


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

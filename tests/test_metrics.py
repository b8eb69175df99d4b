import numpy as np
import pytest

from morse_cli.evaluation import metrics
from morse_cli.evaluation.metrics import FrameScore


def square(shift=0):
    mask = np.zeros((480, 854), bool)
    mask[100:200, 100 + shift : 200 + shift] = True
    return mask


def test_a_shifted_square_scores_as_in_davis():
    score = FrameScore.of(square(9), square())
    assert score.j == pytest.approx(0.83486, abs=1e-5)
    assert score.f == pytest.approx(0.54, abs=0.005)
    assert FrameScore.of(square(8), square()).f == 1


def test_empty_masks():
    empty = np.zeros((480, 854), bool)
    assert (FrameScore.of(empty, empty).j, FrameScore.of(empty, empty).f) == (1, 1)
    assert (FrameScore.of(empty, square()).j, FrameScore.of(empty, square()).f) == (0, 0)


def test_the_first_and_last_frame_do_not_count():
    wrong, right = FrameScore.of(square(300), square()), FrameScore.of(square(), square())
    assert metrics.accuracy([wrong, right, wrong])["J&F"] == 100


def test_a_false_frame_has_more_than_20_pixels():
    frames = [FrameScore(0, 0, marked, 0, 0, 1000) for marked in (0, 20, 21, 39)]
    assert metrics.false_alarms(frames) == {"PER": 2.0, "FER": 50.0}


@pytest.mark.parametrize("seed", range(5))
def test_scores_are_symmetric(seed):
    a, b = np.random.default_rng(seed).random((2, 40, 60)) > 0.97
    assert metrics.region_similarity(a, b) == metrics.region_similarity(b, a)
    assert metrics.boundary_accuracy(a, b) == metrics.boundary_accuracy(b, a)

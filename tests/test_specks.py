"""Movers of 12 px in 1080p."""

from functools import cache

import numpy as np
import pytest

from morse_cli.evaluation.metrics import Things, identity
from morse_cli.evaluation.synthetic import tiny_clip

clip = cache(tiny_clip)


@pytest.mark.parametrize("number", [0, 1], ids=["fixed", "panning"])
def test_many_are_found_and_nothing_else(segmenter, number):
    pictures, truth = clip(number, 21)
    masks = [mask.moving for mask in segmenter().segment(pictures)][6:15:4]
    assert identity(list(map(Things.of, masks, truth[6:15:4], strict=True)))["found"] > 35
    assert np.sum(masks) < 4 * np.count_nonzero(truth[6:15:4])


def test_a_range_does_not_change_them(segmenter):
    pictures = [picture[::2, ::2] for picture in clip(0, 21)[0]]
    whole = list(segmenter().segment(pictures))[13]
    (alone,) = segmenter().segment(pictures, start=13, end=14)
    assert whole.moving.any() and np.array_equal(alone.moving, whole.moving)

"""Portrait photographs among landscape ones."""

from itertools import product

import numpy as np
import pytest
from media import overlap

UPRIGHT = {
    "turned": np.rot90,
    "cropped": lambda picture: picture[:, 90:290],
}


PLACES = {0}, {1}, {3}, {6}, {3, 4, 5, 6}, {1, 3, 5}
SLIDES = pytest.mark.xfail(reason="along its epipolar lines: see the model card", strict=True)


@pytest.mark.parametrize(
    ("how", "places", "first"),
    [*product(UPRIGHT, PLACES, [48]), pytest.param("cropped", {6}, 54, marks=SLIDES)],
    ids=str,
)
def test_each_is_marked_like_its_neighbours(segmenter, staged, how, places, first):
    def framed(place, picture):
        return np.ascontiguousarray(UPRIGHT[how](picture) if place in places else picture)

    demo, numbers = staged(), range(first, first + 7)
    frames = [framed(*each) for each in enumerate(demo.frames(numbers))]
    masks = list(segmenter(fast=True).segment(frames))
    assert [mask.stamp.index for mask in masks] == list(range(7))
    for place, (mask, number) in enumerate(zip(masks, numbers, strict=True)):
        assert overlap(mask.moving, framed(place, demo.moved(number, number + 1))) > 0.7


@pytest.mark.parametrize("how", UPRIGHT)
def test_a_still_scene_stays_unmarked(segmenter, staged, how):
    frames = staged().frames(range(5))
    frames[2] = UPRIGHT[how](frames[2])
    assert not any(mask.moving.any() for mask in segmenter().segment(frames))


@pytest.mark.parametrize("how", UPRIGHT)
def test_a_pair_of_two_shapes(segmenter, staged, how):
    source, target = staged().frames([55, 57])
    moved = UPRIGHT[how](staged().moved(55, 57))
    assert overlap(segmenter().pair(UPRIGHT[how](source), target).moving, moved) > 0.6

from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import pytest
from media import scenery, slide

from morse_cli.frames import Frame, Stamp
from morse_cli.inference.repeats import unique_frames
from morse_cli.inference.timeline import Timeline
from morse_cli.spans import Span


def pan(count, seed=0, step=1.0):
    return [slide(scenery(seed, (64, 96)), step * index) for index in range(count)]


def framed(pictures, rate=24):
    return [Frame(Stamp(i, Fraction(i, rate), "", (64, 96)), p) for i, p in enumerate(pictures)]


def targets(pictures, source, count, gap=None, rate=24):
    with ThreadPoolExecutor(1) as pool:
        timeline = Timeline(unique_frames(framed(pictures, rate), False), gap, Fraction(rate), pool)
        assert timeline.has(source)
        return [path[-1] for path in timeline.targets(source, count)]


@pytest.mark.parametrize(
    ("source", "count", "gap", "expected"),
    [
        (5, 4, None, [6, 4, 7, 3]),
        (5, 3, None, [6, 4, 7]),
        (0, 4, None, [1, 2, 3, 4]),
        (10, 4, None, [11, 9, 8, 7]),
        (5, 4, Span(2), [7, 3, 9, 1]),
        (5, 1, Span(-3), [2]),
        (1, 1, Span(-3), [4]),
        (11, 1, None, [10]),
        (5, 2, Span(seconds=Fraction(1, 8)), [8, 2]),
        (5, 2, Span(40), [11]),
    ],
)
def test_targets_are_nearest_first_in_both_directions(source, count, gap, expected):
    assert targets(pan(12), source, count, gap) == expected


@pytest.mark.parametrize(("rate", "gap"), [(10, 1), (24, 1), (30, 1), (60, 2), (240, 8)])
def test_the_default_gap_follows_the_frame_rate(rate, gap):
    assert targets(pan(20), 10, 2, rate=rate) == [10 + gap, 10 - gap]


def test_targets_never_cross_a_cut():
    pictures = pan(6, seed=1) + pan(6, seed=2)
    assert targets(pictures, 5, 4) == [4, 3, 2, 1]
    assert targets(pictures, 7, 4) == [8, 6, 9, 10]
    assert targets(pictures, 4, 2, Span(3)) == [1]
    assert targets(pan(3, 1) + pan(1, 2) + pan(3, 3), 3, 4) == []


@pytest.mark.parametrize("source", range(10))
def test_more_targets_only_add(source):
    pictures = pan(6, seed=1) + pan(4, seed=2)
    sets = [set(targets(pictures, source, count)) for count in range(1, 8)]
    assert all(sets[n] <= sets[n + 1] for n in range(6))


@pytest.mark.parametrize(
    ("held", "merged"),
    [
        ([3, 2, 10], [3, 2, *[1] * 10]),
        ([1, 12, 1], [1] * 14),  # a pause
        ([8, 8, 9], [8, 8, 9]),  # three pictures a second
        ([24, 24, 30], [24, 24, *[1] * 30]),
    ],
)
def test_repeats_are_merged_and_stillness_is_not(held, merged):
    pictures = [rgb for rgb, times in zip(pan(3, step=3), held, strict=True) for _ in range(times)]
    assert [len(each.stamps) for each in unique_frames(framed(pictures), True)] == merged


@pytest.mark.parametrize(
    ("rate", "source", "expected"),
    [
        (30, 20, [12, 28]),
        (60, 20, [4, 36]),
        (10, 20, [17, 23]),
        (5, 20, [None] * 2),
        (30, 4, [0, 12]),
    ],
)
def test_a_far_frame_is_about_a_third_of_a_second_away(rate, source, expected):
    with ThreadPoolExecutor(1) as pool:
        frames = unique_frames(framed(pan(40, step=0.5), rate), False)
        timeline = Timeline(frames, None, Fraction(rate), pool)
        assert timeline.has(source)
        routes = [timeline.far(source, direction) for direction in (-1, 1)]
    assert [route and route[-1] for route in routes] == expected

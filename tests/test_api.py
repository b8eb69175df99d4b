"""The Python API with awkward callers."""

from fractions import Fraction
from queue import Queue
from threading import Thread

import cv2
import numpy as np
import pytest
import torch
from media import scenery, slide

from morse_cli import MorseError, Segmenter, Settings
from morse_cli.spans import Span

FRAMES = [slide(scenery(0, (64, 96)), step) for step in range(30)]


@pytest.fixture
def small(segmenter):
    return segmenter(size=96)


def test_break_returns_while_the_source_waits(small):
    def count_read():
        for count, frame in enumerate(FRAMES * 9, 1):
            read[:] = [count]
            yield frame

    def take_one():
        for _ in small.segment(queue.get() for _ in range(999)):
            break

    read, queue = [], Queue()
    next(small.segment(count_read()))
    for frame in (FRAMES * 9)[: read[0]]:  # just enough for the first mask
        queue.put(frame)
    (thread := Thread(target=take_one, daemon=True)).start()
    thread.join(60)
    assert not thread.is_alive()


@pytest.mark.parametrize("count", [1, 30])
def test_a_failing_source_gives_its_masks_and_then_its_error(small, count):
    def source():
        yield from FRAMES[:count]
        raise ConnectionError("unplugged")

    masks = []
    with pytest.raises(ConnectionError, match="unplugged"):
        for mask in small.segment(source()):
            masks.append(mask)
    assert len(masks) == (count if count > 1 else 0)


@pytest.mark.parametrize(
    "seconds", [1 / 30, 1e-5, Fraction(1, 8), Fraction(2), 2.0, np.float32(0.5)]
)
def test_any_number_but_a_whole_one_is_seconds(seconds):
    step = Settings(gap=seconds).step
    assert (step.frames, float(step.seconds)) == (0, pytest.approx(float(seconds)))
    assert Settings(gap=np.int64(2)).step == Span(frames=2)


def test_a_range_in_seconds(small):
    masks = small.segment(FRAMES, start=1 / 12, end=Fraction(1, 4))
    assert [mask.stamp.index for mask in masks] == [2, 3, 4, 5]


@pytest.mark.parametrize(
    "options",
    [
        {"targets": "4"}, {"targets": 2.5}, {"threshold": None}, {"size": "big"}, {"gap": [1]},
        {"gap": float("nan")}, {"weights": 3}, {"fast": "no"}, {"sam": None}, {"target": 4},
        {"settings": "fast"}, {"device": 0}, {"backbone": "nowhere"},
    ],
    ids=str,
)  # fmt: skip
def test_wrong_options_are_morse_errors(options):
    with pytest.raises(MorseError):
        Segmenter(**options)


@pytest.mark.parametrize(
    "source",
    [
        None,
        7,
        FRAMES[0],
        [(0, FRAMES[0])] * 2,
        [None] * 2,
        [FRAMES[0] / 255] * 2,
        [FRAMES[0][:0]] * 2,
    ],
)
def test_wrong_sources_are_morse_errors(small, source):
    with pytest.raises(MorseError):
        list(small.segment(source))


def test_wrong_pictures_and_points_are_morse_errors(small):
    with pytest.raises(MorseError):
        small.pair(None, FRAMES[0])
    for points in ("middle", [(1, 2), (3,)], None):
        with pytest.raises(MorseError):
            small.query(*FRAMES[:2], points)


def test_grey_frames_are_read(segmenter, staged):
    grey = np.array([rgb[..., 1] for rgb in staged().frames(range(55, 58))])
    found, expected = (
        [mask.moving for mask in segmenter().segment(frames)]
        for frames in (grey, grey[..., None].repeat(3, -1))
    )
    assert np.any(found) and np.array_equal(found, expected)


def test_overlapping_runs_restore_the_users_threads(small):
    usual = cv2.getNumThreads()
    cv2.setNumThreads(3)
    before = cv2.getNumThreads(), torch.get_num_threads()
    first, second = small.segment(FRAMES[:4]), small.segment(FRAMES[:4])
    assert next(first) and next(second) and list(first) and list(second)
    after = cv2.getNumThreads(), torch.get_num_threads()
    cv2.setNumThreads(usual)
    assert after == before

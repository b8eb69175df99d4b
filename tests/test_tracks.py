"""Tracks of boxes whose masks and flow are exact, and what the commands make of tracks."""

import json
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from media import RED, encode, overlap, pictures_in, save_pictures, scenery

from morse_cli.evaluation.metrics import Things, identity
from morse_cli.tracks.pieces import Sight
from morse_cli.tracks.tracker import Tracker

CELLS_HW = (60, 200)
COLOURS = [(200, 40, 40), (40, 40, 200)]


def followed(*paths, pan=0, colours=COLOURS, pole=slice(0), side=14):
    """The track of each box in each frame in which it shows. Later boxes hide earlier ones."""
    tracker, found = Tracker(), [[] for _ in paths]
    for tick in range(1, len(paths[0])):
        owners = np.zeros(CELLS_HW, int)
        picture = np.full((*CELLS_HW, 3), 100, np.uint8)
        flow = np.full((*CELLS_HW, 2), (pan, 0), np.float32)
        for number, path in enumerate(paths):
            left, step = path[tick] + pan * tick, path[tick] - path[tick - 1]
            box = np.s_[20 + 3 * number : 20 + 3 * number + side, left : left + side]
            owners[box] = (number + 1) * (step != 0)
            picture[box], flow[box] = colours[number], (step + pan, 0)
        owners[:, pole], flow[:, pole] = 0, (pan, 0)
        identities, _ = tracker.follow(Sight(tick / 24, owners > 0, picture, flow, 1 / 24))
        for number, own in enumerate(found, 1):
            if (owners == number).sum() > 60:
                own.append(int(np.bincount(identities[owners == number]).argmax()))
    return found


@pytest.mark.parametrize("pan", [0, 1])
@pytest.mark.parametrize("colours", [COLOURS, COLOURS[:1] * 2], ids=["unlike", "alike"])
def test_two_that_cross_keep_their_numbers(pan, colours):
    one, other = followed(range(20, 100, 2), range(100, 20, -2), pan=pan, colours=colours)
    assert len(set(one)) == len(set(other)) == 1 and one[0] != other[0]


@pytest.mark.parametrize("pan", [0, 2])
def test_one_that_rests_is_known_again(pan):
    (numbers,) = followed([*range(10, 30, 2), *[30] * 30, *range(30, 10, -2)], pan=pan)
    assert set(numbers) == {1}


def test_so_is_one_that_goes_behind_something():
    assert set(*followed(range(10, 130, 2), pole=slice(50, 85))) == {1}


def test_two_that_touch_from_the_start_but_move_differently_are_apart():
    one, other = followed(range(40, 60, 2), range(50, 60))
    assert len(set(one)) == len(set(other)) == 1 and one[0] != other[0]


def test_idf1_gives_each_mover_one_track():
    labels = np.repeat([[1, 2]], 30, 0)
    same, swapped = Things.of(labels + 5, labels), Things.of(8 - labels, labels)
    scores = identity([same] * 3 + [swapped])
    assert scores == {"found": 100, "detection F1": 100, "IDF1": 75}


def traffic(count=40):
    """One square goes right along the top. Another goes left along the bottom, with a pause."""
    frames = np.full((count, 96, 200, 3), 100, np.uint8)
    for tick, frame in enumerate(frames):
        frame[10:30, 10 + 4 * tick :][:, :20] = RED
        if tick not in range(10, 15):
            frame[60:80, 170 - 4 * (tick - 5 * (tick > 10)) :][:, :20] = RED
    return list(frames)


@pytest.fixture
def road(tmp_path, red_model):
    return encode(tmp_path / "road.mp4", traffic(), 10)


@pytest.mark.parametrize("pick", ["100,70@2.3s", "180,70@0", "140,70@12"])
def test_select_keeps_one_mover_through_the_whole_clip(morse, road, pick):
    assert morse("segment", road, "--select", pick, "--out", "m").code == 0
    masks = np.array(pictures_in(Path("m")))
    assert not masks[:, :48].any()
    assert [bool(mask.any()) for mask in masks] == [t not in range(10, 15) for t in range(40)]


def test_a_miss_names_a_pick_that_works(morse, road):
    missed = morse("segment", road, "--select", "60,42@1s", "--out", "m")
    assert missed.refused(2, "the nearest mover is at") and not Path("m").exists()
    both = "--select", missed.err.split()[-1], "--select", "180,70@0"
    assert morse("segment", road, *both, "--out", "m").code == 0
    assert pictures_in(Path("m"))[30][[20, 70]].any(1).all()
    assert morse("overlay", road, "--select", "60,20@9s").refused(2, "ends before")
    assert morse("overlay", road, "--select", "600,20@1s").refused(2, "outside")
    assert morse("overlay", road, "--select", "60,20").refused(2, "640,360@4.5s")


def test_events_list_tracks_and_count_crossings(morse, road):
    lines = "--line", "100,0,100,96", "--line", "100,50,100,0", "--line", "0,45,200,45"
    ran = morse("events", road, *lines, "-o", "e.json", "-o", "page/e.html", "--clips", "a #1")
    (event,) = json.loads(Path("e.json").read_text())["events"]
    top, bottom = event["tracks"]
    assert (top["path"][0], top["path"][-1]) == ([0, 20, 20], [3.9, 176, 20])
    assert (bottom["start_seconds"], bottom["end_seconds"]) == (0, 4)
    assert event["crossings"] == [
        {"line": [100, 0, 100, 96], "rightward": 1, "leftward": 1},
        {"line": [100, 50, 100, 0], "rightward": 1, "leftward": 0},
        {"line": [0, 45, 200, 45], "downward": 0, "upward": 0},
    ]
    assert "line 100,50,100,0: 1 rightward, 0 leftward" in ran.out
    page = Path("page/e.html").read_text()
    assert page.count("<polyline") == 2 and 'src="../a%20%231/road-000000.mp4"' in page


def test_snow_is_no_event_and_is_counted_but_an_animal_in_it_is(morse, red_model, tmp_path):
    rng, frames = np.random.default_rng(0), np.full((60, 180, 320, 3), 100, np.uint8)
    for x, y in rng.integers((316, 176), size=(25, 2)):
        for tick, frame in enumerate(frames):
            frame[(y + 3 * tick) % 176 :, x:][:4, :4] = RED
    snow = save_pictures(tmp_path / "snow", [f"{n}.png" for n in range(60)], list(frames))
    ran = morse("events", snow)
    assert "0 events" in ran.out and "neither travelled nor persisted" in ran.out
    assert "1 event" in morse("events", snow, "--any-motion").out
    for tick, frame in enumerate(frames):
        frame[90:96, 4 * tick :][:, :6] = RED
    save_pictures(snow, [f"{n}.png" for n in range(60)], list(frames))
    assert "1 event" in morse("events", snow).out


def crossing(count):
    ground, boxes = scenery(1, (144, 256)), [255 - scenery(n, (44, 36)) // 2 for n in (7, 8)]
    boxes[1] = boxes[1] // (3, 3, 1)
    for tick in range(count):
        frame, truth = ground.copy(), np.zeros(ground.shape[:2], int)
        for number, (x, y) in enumerate([(40 + 5 * tick, 40), (180 - 5 * tick, 60)]):
            frame[y : y + 44, x : x + 36], truth[y : y + 44, x : x + 36] = boxes[number], number + 1
        yield frame, truth


@pytest.mark.parametrize("more", [(), ("--granularity", "union")])
def test_instances_with_the_real_model(morse, tmp_path, more):
    frames, truth = zip(*crossing(28), strict=True)
    save_pictures(tmp_path / "in", [f"{n:02}.png" for n in range(28)], frames)
    assert morse("segment", "in", "--instances", "--fast", "--out", "m", *more).code == 0
    things = list(map(Things.of, pictures_in(Path("m")), truth, strict=True))
    assert identity(things)["IDF1"] > 70


def test_live_gives_each_mask_before_it_asks_for_the_next_frame(segmenter):
    (frames, truth), given = zip(*crossing(10), strict=True), []

    def camera():
        for tick, frame in enumerate(frames):
            given.append(tick)
            yield frame, 100 + tick / 20

    for tick, mask in enumerate(segmenter(live=True, fast=True).segment(camera())):
        assert (given[-1], mask.stamp.time) == (tick, 100 + Fraction(tick, 20))
        assert mask.judged == (tick > 0)
        assert not tick or overlap(mask.moving, truth[tick] > 0) > 0.7

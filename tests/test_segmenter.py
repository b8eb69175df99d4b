"""The shipped weights, on rendered scenes with exact labels."""

import gc
import json
from itertools import count, islice, pairwise

import cv2
import numpy as np
import pytest
from media import encode, overlap, scenery, slide

from morse_cli import OptionError
from morse_cli.frames import Frame
from morse_cli.inference.repeats import UniqueFrame


def masks(segmenter, frames, **more):
    return [mask.moving for mask in segmenter.segment(frames, **more)]


def test_the_arm_is_marked_and_the_body_is_not(segmenter, staged):
    demo = staged()
    found = masks(segmenter(), demo.frames(range(20, 27)))[3]
    arm, body = demo.moved(23, 25), demo.moved(23, 60)
    assert overlap(found, arm) > 0.6
    assert found[body & ~arm].mean() < 0.1


@pytest.mark.parametrize("size_hw", [(270, 480), (480, 270), (360, 480), (220, 560)])
def test_the_walker_is_marked_at_any_aspect_ratio(segmenter, staged, size_hw):
    demo = staged(size_hw)
    found = masks(segmenter(), demo.frames(range(55, 60)))
    assert [mask.shape for mask in found] == [size_hw] * 5
    assert overlap(found[2], demo.moved(57, 58)) > 0.75


@pytest.mark.parametrize("granularity", ["pair", "window", "union"])
def test_camera_motion_cuts_and_whip_pans_are_not_motion(segmenter, staged, granularity):
    other = scenery(3, (270, 480))
    whip = [cv2.blur(slide(other, 170 * step), (61, 1)) for step in (1, 2)]
    frames = [*staged().frames(range(8)), *(slide(other, 2 * i) for i in range(3)), *whip]
    found = masks(segmenter(granularity=granularity), frames)
    assert len(found) == 13
    assert not np.any(found)


@pytest.mark.parametrize("seed", range(3))
def test_noise_flicker_and_an_exposure_step_are_not_motion(segmenter, staged, seed):
    (still,) = staged().frames([50])
    rng = np.random.default_rng(seed)
    gains = np.array([1.2, 1.2, 1.2, 0.7, 0.7, 0.7]) * rng.normal(1, 0.04, 6)
    frames = [cv2.convertScaleAbs(gain * still + rng.normal(0, 5, still.shape)) for gain in gains]
    assert not np.any(masks(segmenter(), frames))


def test_a_frame_against_itself_is_empty(segmenter, staged):
    (frame,) = staged().frames([50])
    assert not segmenter().pair(frame, frame).moving.any()
    assert not np.any(masks(segmenter(), [frame] * 3))


def test_a_pair_grows_from_nothing_to_an_arm(segmenter, staged):
    demo = staged()
    source, *targets = demo.frames([10, 12, 20])
    nothing, arm = (segmenter().pair(source, target).moving for target in targets)
    assert not nothing.any()
    assert overlap(arm, demo.moved(10, 20)) > 0.35


def test_a_distant_pair_marks_the_whole_walker(segmenter, staged):
    demo = staged()
    assert overlap(segmenter().pair(*demo.frames([10, 46])).moving, demo.moved(10, 46)) > 0.6


def test_more_targets_never_mark_less(segmenter, staged):
    frames = staged().frames(range(36, 45))
    runs = [np.array(masks(segmenter(targets=n, fast=True), frames)) for n in (1, 2, 4, 8)]
    for fewer, more in pairwise(runs):
        assert not (fewer & ~more).any()
    assert runs[-1].sum() > runs[0].sum() > 0


def test_the_union_marks_the_walker_while_it_stands(segmenter, staged):
    demo = staged()
    frames = demo.frames(range(0, 72, 2))
    window = masks(segmenter(), frames[:5], fps=12)
    union = masks(segmenter(granularity="union"), frames, fps=12)
    assert not window[2].any()
    assert overlap(union[2], demo.moved(4, 60)) > 0.6


def test_repeated_frames_and_high_rates_give_the_same_masks(segmenter, staged):
    frames = staged().frames(range(50, 62))
    plain = masks(segmenter(), frames[::2], fps=30)
    repeated = masks(segmenter(), [frame for frame in frames[::2] for _ in range(3)], fps=90)
    doubled = masks(segmenter(), frames, fps=60)
    assert all(np.array_equal(mask, plain[index // 3]) for index, mask in enumerate(repeated))
    assert min(map(overlap, plain, doubled[::2], strict=False)) > 0.9


def test_queries_agree_with_the_mask(segmenter, staged):
    source, target = staged().frames([50, 52])
    points = np.random.default_rng(0).integers((480, 270), size=(500, 2))
    answers = segmenter().query(source, target, points) > 0.5
    expected = segmenter().pair(source, target).moving[points[:, 1], points[:, 0]]
    assert expected.sum() > 5
    assert (answers == expected).mean() > 0.98
    with pytest.raises(OptionError, match="within"):
        segmenter().query(source, target, [(480, 0)])


def test_frames_are_read_lazily_and_not_kept(segmenter):
    world, read = scenery(0, (64, 96)), count()
    endless = (slide(world, abs(index % 20 - 10)) for index in read)
    stream = segmenter(size=96).segment(endless)

    def held_after(frames):
        assert len(list(islice(stream, frames))) == frames
        gc.collect()
        # `gc.get_objects` would also take hold of tuples that other threads are still building.
        kinds = Frame, UniqueFrame
        return sum(type(thing) in kinds for thing in gc.get_referrers(*kinds))

    early, late = held_after(30), held_after(200)
    stream.close()
    assert 0 < late < early + 30
    assert next(read) < 230 + 200


@pytest.mark.parametrize(
    ("options", "fps", "start", "end"),
    [
        ({}, 24, 9, 13),
        ({}, 60, "0.2s", "0.25s"),
        ({}, 24, 11, 12),
        ({"gap": 3, "targets": 2}, 24, 17, None),
    ],
)
def test_a_range_has_the_masks_of_the_whole_clip(
    segmenter, staged, tmp_path, options, fps, start, end
):
    frames, model = staged().frames(range(44, 66)), segmenter(size=160, **options)
    for source in (frames, encode(tmp_path / "clip.mp4", frames, rate=fps)):
        whole = [mask.logits for mask in model.segment(source, fps=fps)]
        part = list(model.segment(source, start=start, end=end, fps=fps))
        assert 0 < len(part) <= 5
        for mask in part:
            assert mask.moving.any()
            np.testing.assert_allclose(mask.logits, whole[mask.stamp.index], atol=0.02)


def test_a_range_late_in_a_clip_does_not_depend_on_where_reading_began(segmenter, staged):
    there = staged().frames(range(50, 62))
    frames, model = ((there + there[-2:0:-1]) * 4)[:80], segmenter(size=96)
    whole = list(model.segment(frames, fps=12))
    for start in (66, 73):
        (mask,) = model.segment(frames, start=start, end=start + 1, fps=12)
        np.testing.assert_allclose(mask.logits, whole[start].logits, atol=0.02)


@pytest.mark.parametrize("granularity", ["pair", "window", "union"])
def test_a_frame_that_shares_no_view_is_not_judged(segmenter, staged, granularity):
    frames = [*staged().frames(range(3)), scenery(3, (270, 480)), *staged().frames([4, 4])]
    found = segmenter(granularity=granularity, gap=1, fast=True).segment(frames)
    assert [mask.judged for mask in found] == [True, True, True, False, True, True]
    assert not segmenter().pair(frames[0], frames[3]).judged


def test_frames_that_were_not_judged_are_counted(morse, tmp_path):
    encode(tmp_path / "slides.mp4", [scenery(seed) for seed in (0, 1, 2, 2)], rate=1)
    assert "2 not judged" in morse("segment", "slides.mp4", "--fast", "--json", "run.json").out
    assert json.loads((tmp_path / "run.json").read_text())["files"][0]["unjudged_frames"] == 2


def test_wrong_frames_are_refused(segmenter):
    with pytest.raises(OptionError, match="uint8"):
        list(segmenter().segment([np.zeros((8, 8, 3))] * 2))

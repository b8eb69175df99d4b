import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from media import encode, marked, overlap, redness, save_pictures
from PIL import Image

from morse_cli.evaluation import synthetic
from morse_cli.evaluation.datasets import find_cases
from morse_cli.evaluation.paper import Paper
from morse_cli.model.config import CONFIGS
from morse_cli.video.inputs import open_clip

NAMES = [f"{n:05}.png" for n in range(6)]
TRUTH = [np.uint8(255) * (redness(frame) > 0) for frame in marked()]


def report(morse, *arguments):
    assert morse("eval", *arguments, "--out", "scores.json").code == 0
    return json.loads(Path("scores.json").read_text())


def test_any_tools_masks_are_scored(morse, tmp_path):
    save_pictures(tmp_path / "data/moving/dev/a", NAMES, TRUTH)
    (tmp_path / "data/static/dev").mkdir(parents=True)
    for name in ("moving/dev/a.mp4", "static/dev/b.mp4"):
        encode(tmp_path / "data" / name, marked())
    save_pictures(tmp_path / "theirs/a", NAMES, [np.roll(mask, 8, 1) // 255 for mask in TRUTH])
    save_pictures(tmp_path / "theirs/b", NAMES, TRUTH[:3] + [0 * TRUTH[0]] * 3)
    scores = report(morse, "data", "--masks", "theirs")
    assert scores["moving"]["clips"]["a"]["J"] == pytest.approx(100 / 3)
    assert scores["static"]["overall"] == pytest.approx({"PER": 100 / 24, "FER": 50})
    (tmp_path / "theirs/a/00005.png").unlink()
    assert morse("eval", "data", "--masks", "theirs").refused(1, "differ in number")


def test_varied_clips_have_an_f_measure_and_blackouts_and_ignore_grey(morse, tmp_path):
    labels = [np.where(np.arange(48)[:, None] < 4, np.uint8(128), mask) for mask in TRUTH]
    save_pictures(tmp_path / "data/varied/dev/a", NAMES, labels)
    encode(tmp_path / "data/varied/dev/a.mp4", marked())
    found = [np.uint8(255) * (mask > 0) for mask in labels[:4]] + [0 * TRUTH[0]] * 2
    save_pictures(tmp_path / "theirs/a", NAMES, found)
    scores = report(morse, "data", "--masks", "theirs")["varied"]["overall"]
    assert (scores["F-measure"], scores["blackouts"]) == pytest.approx((80, 100 / 3))


def test_moving_clips_are_also_given_with_most_frames_left_out(tmp_path):
    frames = marked(12, (48, 160))
    truth = [np.uint8(255) * (redness(frame) > 0) for frame in frames]
    save_pictures(tmp_path / "a", [f"{n:05}.png" for n in range(12)], truth)
    encode(tmp_path / "a.mp4", frames)
    whole, fifths = find_cases(tmp_path, sparse=True)  # every tenth would leave only two
    assert (whole.group, fifths.group) == ("moving", "every 5th frame")
    given = list(zip(fifths.source, fifths.truth(), strict=True))
    assert len(given) == 3
    assert all(overlap(redness(rgb) > 0, mask) > 0.8 for rgb, mask in given)


def test_the_davis_layout_with_the_model_and_the_frozen_test(morse, tmp_path, staged):
    demo, davis = staged(), tmp_path / "DAVIS"
    for name in ("walk", "unlisted"):
        save_pictures(
            davis / "JPEGImages/480p" / name,
            [n[:5] + ".jpg" for n in NAMES],
            demo.frames(range(50, 56)),
        )
    (davis / "Annotations/480p/walk").mkdir(parents=True)
    for frame, name in enumerate(NAMES, 50):
        label = Image.fromarray(demo.moved(frame, frame + 1).astype(np.uint8))
        label.putpalette([0, 0, 0, 128, 0, 0])
        label.save(davis / "Annotations/480p/walk" / name)
    (davis / "ImageSets/2016").mkdir(parents=True)
    (davis / "ImageSets/2016/val.txt").write_text("walk\r\n")
    scores = report(morse, davis, "--fast")
    assert list(scores["moving"]["clips"]) == ["walk"]
    assert scores["moving"]["overall"]["J&F"] > 70
    assert scores["frozen"]["overall"]["FER"] == 0


def test_the_benchmark_needs_no_data(morse, monkeypatch):
    monkeypatch.setattr(synthetic, "CLIPS_A_SETTING", 1)
    monkeypatch.setattr(synthetic, "TINY_CLIPS", 1)
    scores = report(morse)
    assert list(scores) == ["synthetic", "static", "dynamic-static", "dynamic", "tiny"]
    assert scores["dynamic"]["overall"]["J&F"] > 50
    assert scores["dynamic"]["overall"]["IDF1"] > 25


def test_bench_accounts_for_each_run(morse, example):
    assert morse("bench", example, "--end", "4", "--device", "cpu", "--json", "b.json").code == 0
    runs = json.loads(Path("b.json").read_text())["runs"]
    assert [(run["name"], run["frames"]) for run in runs] == [
        ("default", 4),
        ("fast", 4),
        ("classical", 4),
    ]
    assert all(sum(run["shares"].values()) == pytest.approx(1, abs=0.02) for run in runs)


def test_the_paper_baseline_queries_at_stride_4(clip):
    thin = replace(
        CONFIGS["paper"], vit_width=64, vit_depth=1, joint_width=64, joint_depth=2, query_width=32
    )
    assert next(Paper("cpu", thin).masks(open_clip(clip))).logits.shape == (72, 128)

import json
import os
import shutil
from pathlib import Path

import pytest
from media import RedMeansMoving, encode, marked, pictures_in, save_pictures, scenery


@pytest.fixture
def card(tmp_path, red_model):
    (tmp_path / "in/day 2").mkdir(parents=True)
    for name, count in {"a.mp4": 3, "a.mov": 4, "b.MP4": 5, "day 2/b.mp4": 6}.items():
        encode(tmp_path / "in" / name, marked(count))
    save_pictures(tmp_path / "in/burst", ["1.jpg", "2.jpg"])
    return tmp_path


def statuses(morse, *options):
    ran = morse("segment", "in", "--out", "out", "--json", "run.json", *options)
    files = json.loads(Path("run.json").read_text())["files"]
    return ran, {file["file"][3:]: file["status"] for file in files}


def test_the_tree_is_mirrored_with_one_model(morse, card, red_model):
    assert morse("segment", "in", "--out", "out", "--recursive").code == 0
    counts = {"a.mp4": 3, "a.mov": 4, "b": 5, "day 2/b": 6, "burst": 2}
    assert {name: len(list((card / "out" / name).iterdir())) for name in counts} == counts
    assert len(red_model) == 1


def test_overlays_of_a_batch_from_its_saved_masks(morse, card, red_model):
    morse("segment", "in", "--out", "masks", "--format", "mkv")
    assert morse("overlay", "in", "--masks", "masks", "--out", "seen").code == 0
    assert sorted(p.name for p in (card / "seen").glob("*.mp4")) == [
        "a.mov.mp4",
        "a.mp4.mp4",
        "b.mp4",
    ]
    assert len(red_model) == 1


def test_bad_files_are_reported_and_the_others_finish(morse, card):
    (card / "in/0.mp4").write_text("junk")
    frames = [scenery(seed, (48, 64)) for seed in range(30)]
    cut = encode(card / "in/cut.mp4", frames, container={"movflags": "faststart"})
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size * 6 // 10])
    for others in ("done", "skipped"):
        ran, found = statuses(morse)
        assert (ran.code, ran.err.count("\n")) == (1, 3)  # and the subfolders are named
        assert (found.pop("0.mp4"), found.pop("cut.mp4")) == ("failed", "damaged")
        assert set(found.values()) == {others}


def test_a_second_run_redoes_only_what_it_must(morse, card, monkeypatch):
    masks = RedMeansMoving.masks

    def interrupted(self, clip, seen):
        yield from masks(self, clip)
        if clip.path.name == "b.MP4":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(RedMeansMoving, "masks", interrupted)
        assert morse("segment", "in", "--out", "out").code == 130
    assert statuses(morse)[1] == {"a.mov": "skipped", "a.mp4": "skipped", "b.MP4": "done"}

    (card / "out/a.mov/00001.png").unlink()
    os.utime(card / "in/b.MP4", (1, 1))
    assert statuses(morse)[1] == {"a.mov": "done", "a.mp4": "skipped", "b.MP4": "done"}
    assert len(pictures_in(card / "out/a.mov")) == 4

    (card / "other.safetensors").write_bytes(b"other weights")
    for change in (["--targets", "2"], ["--invert"], ["--weights", "other.safetensors"]):
        assert set(statuses(morse, *change)[1].values()) == {"done"}


def test_another_card_does_not_replace_the_masks_of_the_first(morse, card):
    morse("segment", "in", "--out", "out")
    assert morse("segment", "in/day 2", "--out", "out").refused(3, "--overwrite")
    assert len(pictures_in(card / "out/b")) == 5


def test_an_output_inside_the_input_is_not_read_as_input(morse, card):
    for _ in range(2):
        ran = morse("segment", "in", "--out", "in/masks", "--recursive")
    assert ran.out.splitlines()[-1] == "5 skipped"


def test_a_batch_can_move_to_another_disk(morse, card):
    morse("segment", "in", "--out", "out")
    for name in ("in", "out"):
        shutil.copytree(card / name, card / "disk" / name)
    assert morse("segment", "disk/in", "--out", "disk/out").out.splitlines()[-1] == "3 skipped"

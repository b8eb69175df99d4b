"""What morse may replace, case by case."""

import json
import os
import shutil
from pathlib import Path

import pytest
from media import RedMeansMoving, encode, marked, retouch, save_pictures, shown, tree

from morse_cli import cli

pytestmark = pytest.mark.usefixtures("card")


@pytest.fixture
def card(morse, red_model):
    Path("card/day2").mkdir(parents=True)
    encode("card/a.mp4", marked(12))
    encode("card/day2/a.mp4", marked(3))


def test_the_users_pictures_are_refused_every_time(morse):
    before = tree(save_pictures(Path("masks/a"), ["00000.png", "00001.png"]).parent)
    for _ in range(2):
        ran = morse("segment", "card", "--out", "masks")
        assert (ran.code, tree("masks")) == (3, before)


def test_a_gap_is_filled_and_a_retouch_stays(morse):
    morse("segment", "card", "--out", "masks")
    expected = shown("masks") | {"a/00001.png": retouch("masks/a/00001.png")}
    Path("masks/a/00002.png").unlink()
    Path("masks/a/Thumbs.db").touch()
    ran = morse("segment", "card", "--out", "masks")
    assert (ran.code, shown("masks")) == (0, expected | {"a/Thumbs.db": b""})
    assert "1 done" in ran.out and "00001.png" in ran.err
    assert morse("segment", "card", "--out", "masks", "--invert").code == 3
    assert shown("masks")["a/00001.png"] == expected["a/00001.png"]


@pytest.mark.parametrize("kind", ["mp4", "png"])
def test_another_command_is_refused(morse, kind):
    morse("segment", "card", "--out", "o", "--format", kind)
    before, ran = tree("o"), morse("overlay", "card", "--out", "o", "--format", kind)
    assert (ran.code, tree("o")) == (3, before)
    assert "`morse segment`" in ran.err


def test_the_users_file_in_an_outputs_place_is_refused(morse):
    morse("overlay", "card", "--out", "o")
    Path("o/a.mp4").write_text("mine")
    assert "o/a.mp4" in morse("overlay", "card", "--out", "o").err
    os.utime("card/a.mp4", (1, 1))
    assert morse("overlay", "card", "--out", "o").code == 3
    assert Path("o/a.mp4").read_text() == "mine"


def test_a_recording_may_be_touched_or_grow_but_not_be_replaced(morse):
    whole = encode(Path("card/b.ts"), marked(30), options={"g": "5"}).read_bytes()
    Path("card/b.ts").write_bytes(whole[: len(whole) // 188 // 2 * 188])
    morse("segment", "card", "--out", "o")
    Path("card/b.ts").write_bytes(whole)
    os.utime("card/a.mp4", (1, 1))
    assert "2 done" in morse("segment", "card", "--out", "o").out
    assert len(shown("o/b")) == 30
    encode("card/a.mp4", marked(4))
    assert "other footage" in morse("segment", "card", "--out", "o").err
    assert len(shown("o/a")) == 12


@pytest.mark.parametrize("source", ["card", "card/a.mp4"])
def test_an_old_recordings_excerpts_outlive_a_new_one_of_its_name(morse, source):
    command = ["events", source, "--clips", "cuts"] + ["--out", "r.json"] * (source == "card")
    morse(*command)
    ((name, old),) = shown("cuts").items()
    encode("card/a.mp4", marked(20))
    for more in ([], ["--overwrite", "--after", "0"]):
        assert morse(*command, *more).code == 0
        assert sorted(shown("cuts")) == [name, name.replace("a-", "a~2-")]
        assert shown("cuts")[name] == old


def test_frames_that_morse_wrote_are_safe_as_inputs(morse):
    morse("segment", "card/a.mp4", "--preset", "odm", "--out", "scan")
    save_pictures(Path("scan/images"), ["00000.jpg"])
    before = {name: data for name, data in shown("scan").items() if name.endswith(".jpg")}
    for preset, out in (("odm", "scan/images"), ("colmap", "scan")):
        assert (
            morse("segment", "scan/images", "--preset", preset, "-o", out, "--overwrite").code == 0
        )
        assert before.items() <= shown("scan").items()


def test_footage_in_an_output_folder_within_the_input_is_safe(morse):
    before, ran = shown("card"), morse("overlay", "card", "-r", "--out", "card/day2", "--overwrite")
    assert (ran.code, shown("card")) == (3, before)
    for _ in range(2):
        assert morse("overlay", "card", "-r", "--out", "card/seen", "--overwrite").code == 0


def test_footage_that_an_output_folder_hides_is_named(morse):
    ran = morse("segment", "card", "-r", "--out", "card/day2")
    assert ran.code == 0 and "card/day2/a.mp4" in ran.err


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_input_is_safe_under_any_link(morse, link):
    save_pictures(Path("all"), ["1.png", "2.png"])
    Path("sel").mkdir()
    for name in ("1.png", "2.png"):
        link(Path("all", name).resolve(), f"sel/{name}")
    link(Path("card/a.mp4").resolve(), "other.mp4")
    before = tree(".")
    assert morse("segment", "sel", "--out", "all", "--overwrite").refused(3, "input")
    assert morse("overlay", "other.mp4", "-o", "card/a.mp4", "--overwrite").refused(3, "input")
    assert tree(".") == before


def test_weights_and_pictures_that_are_passed_over_are_inputs_too(morse):
    Path("w.json").write_text("weights")
    save_pictures(Path("card"), ["00000.png"])
    encode("card/card.mp4", marked(2))
    before = shown(".")
    ran = morse("segment", "card", "--weights", "w.json", "--json", "w.json", "--overwrite")
    assert ran.refused(3, "input")
    assert "card/00000.png: is an input" in morse("segment", "card", "-o", ".", "--overwrite").err
    assert before.items() <= shown(".").items()


@pytest.mark.parametrize("moved", [False, True])
def test_overwrite_clears_the_old_sequence_and_leaves_a_copy(morse, moved):
    morse("segment", "card/a.mp4", "--out", "m")
    out = Path("m").rename("elsewhere") if moved else Path("m")
    shutil.copy2(out / "00005.png", out / "keep_this_one.png")
    assert morse("segment", "card/a.mp4", "--out", out, "--start", "20").refused(3, "--overwrite")
    assert morse("segment", "card/a.mp4", "--out", out, "--end", "2", "--overwrite").code == 0
    assert sorted(os.listdir(out)) == ["00000.png", "00001.png", "keep_this_one.png"]


@pytest.mark.parametrize("other", ["x.json", "card/../x.json", "X.JSON"])
def test_two_outputs_of_one_name_are_refused(morse, other):
    ran = morse("events", "card", "--out", "x.json", "--json", other, "--overwrite")
    assert ran.refused(3, "two outputs")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("card/a.mp4 --out m", "card/a.mp4 --out card/../m"),
        ("card/a.mp4 --out m.jsonl", "card/day2/a.mp4 --out m.jsonl"),
        ("card --out m", "card/day2 --out m"),
        ("card --out m", "card/day2/a.mp4 --out m/a"),
        ("card/a.mp4 --out m --preset colmap", "card/day2/a.mp4 --out m/masks"),
    ],
)
def test_a_second_run_at_the_same_time_is_refused(morse, monkeypatch, first, second):
    morse("segment", *first.split())
    expected, masks, codes = shown("."), RedMeansMoving.masks, []

    def contested(self, clip, seen):
        monkeypatch.setattr(RedMeansMoving, "masks", masks)
        codes.append(cli.run(["segment", *second.split(), "--overwrite"]))
        return masks(self, clip)

    monkeypatch.setattr(RedMeansMoving, "masks", contested)
    ran = morse("segment", *first.split(), "--overwrite")
    assert (ran.code, codes, shown(".")) == (0, [3], expected)
    assert "another run" in ran.err


def test_a_file_saved_during_the_run_stays(morse, monkeypatch):
    morse("segment", "card", "--out", "m")
    masks, expected = RedMeansMoving.masks, shown("m")

    def meanwhile(self, clip, seen):
        expected["a/00003.png"] = retouch("m/a/00003.png")
        return masks(self, clip)

    monkeypatch.setattr(RedMeansMoving, "masks", meanwhile)
    assert (morse("segment", "card", "--out", "m", "--invert").code, shown("m")) == (3, expected)


def test_a_record_reaches_no_further_than_its_output(morse):
    morse("segment", "card", "--out", "m")
    shutil.copy2("m/a/00000.png", "precious.png")
    (path,) = Path("m/.morse").iterdir()
    record = json.loads(path.read_text())
    record["files"]["../../precious.png"] = record["files"]["00000.png"]
    path.write_text(json.dumps(record))
    assert morse("segment", "card", "--out", "m", "--overwrite").code == 0
    assert Path("precious.png").exists()


def test_a_folder_whose_parent_is_closed_keeps_its_own_record(morse, monkeypatch):
    Path("mount/m").mkdir(parents=True)
    closed = Path("mount").resolve()
    monkeypatch.setattr(os, "access", lambda path, _: Path(path).resolve() != closed)
    assert morse("segment", "card/a.mp4", "--out", "mount/m").code == 0
    assert os.listdir("mount") == ["m"]

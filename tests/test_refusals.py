"""Bad input gets one line and a nonzero exit, and nothing is lost."""

import signal
import subprocess
import sys
import time

import pytest
import torch
from media import RedMeansMoving, encode, marked, save_pictures, tree


def test_bad_inputs(morse, tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "notes.txt").write_text("not a video\n" * 500)
    (tmp_path / "nothing").mkdir()
    encode(tmp_path / "one.mp4", marked(1))
    before = tree(tmp_path)
    for name, words in {
        "missing.mp4": "no such file",
        "empty.mp4": "empty",
        "notes.txt": "not a video",
        "nothing": "no videos",
        "one.mp4": "only one frame",
        "\x1b[2J[red]\n.mp4": r"\x1b[2J[red]\n.mp4",
    }.items():
        ran = morse("segment", name, "--out", "m")
        assert ran.refused(1, words) and not ran.out
    assert tree(tmp_path) == before


@pytest.mark.parametrize(
    "options",
    [
        "--targets 0", "--targets 33", "--targets x", "--gap 0", "--gap -2", "--gap 999",
        "--threshold 1", "--threshold nan", "--size 5", "--granularity shot", "--nonsense",
        "--start 5 --end 2", "--dilate -1", "--preset colmap --invert", "--preset davis --soft",
        "--weights none", "--fps 0", "--format mkv", "--out m.avi", "--out m.mp4 --every 2",
        "--json clip.mp4 --overwrite",
    ],
)  # fmt: skip
def test_bad_options(morse, clip, options):
    assert morse("segment", clip, "--out", "m", *options.split()).refused(2, "--")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu(morse, clip):
    assert morse("segment", clip, "--out", "m", "--device", "cuda").refused(1, "--device cuda")


@pytest.mark.parametrize(
    ("option", "module"), [("--objects", "transformers"), ("--workers=2", "ray")]
)
def test_a_missing_extra_says_how_to_install_it(morse, clip, monkeypatch, option, module):
    monkeypatch.setitem(sys.modules, module, None)
    assert morse("segment", clip, "--out", "m", option).refused(1, "pip install")


def test_help_and_bad_options_import_nothing_heavy():
    script = (
        "import sys; from morse_cli.cli import run; run(['--help']);"
        "run(['segment', 'a', '-o', 'b', '--targets', '0']);"
        "sys.exit(bool({'torch', 'numpy', 'av', 'cv2'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_outputs_and_inputs_are_not_overwritten(morse, red_model, clip, tmp_path):
    save_pictures(tmp_path / "in", ["00000.png", "00001.png"])
    (tmp_path / "link.mp4").symlink_to(clip)
    assert (
        morse("segment", clip, "--out", "m").code == morse("segment", clip, "-o", "m.mkv").code == 0
    )
    before = tree(tmp_path)
    for arguments, words in [
        (("segment", clip, "--out", "m"), "--overwrite"),
        (("segment", clip, "--out", "m.mkv"), "--overwrite"),
        (("segment", clip, "--out", "in"), "--overwrite"),
        (("segment", clip, "--out", "clip.mp4/m"), "not a folder"),
        (("segment", "in", "--out", "in", "--overwrite"), "input"),
        (("overlay", clip, "--out", "link.mp4", "--overwrite"), "input"),
        (("overlay", clip, "--masks", "m", "--out", "m", "--overwrite"), "input"),
        (("pair", "in/00000.png", "in/00001.png", "-o", "in/00001.png", "--overwrite"), "input"),
    ]:
        assert morse(*arguments).refused(3, words)
    assert tree(tmp_path) == before


def test_overwrite_deletes_only_what_morse_wrote(morse, red_model, clip, tmp_path):
    morse("segment", clip, "--out", "m")
    save_pictures(tmp_path / "m", ["00099.png", "mine.png"])
    assert morse("segment", clip, "--out", "m", "--end", "2", "--overwrite").refused(0, "00099")
    assert sorted(tree(tmp_path / "m")) == ["00000.png", "00001.png", "00099.png", "mine.png"]


@pytest.mark.parametrize("out", ["m", "m.mkv", "m.jsonl"])
@pytest.mark.parametrize("mishap", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_the_old_output_outlives_a_failed_run(
    morse, red_model, clip, tmp_path, monkeypatch, out, mishap
):
    morse("segment", clip, "--out", out)
    before, masks = tree(tmp_path), RedMeansMoving.masks

    def failing(self, clip, seen):
        yield from masks(self, clip)
        raise mishap

    monkeypatch.setattr(RedMeansMoving, "masks", failing)
    ran = morse("segment", clip, "--out", out, "--invert", "--overwrite")
    assert ran.refused(3, "No space") if isinstance(mishap, OSError) else ran.code == 130
    assert tree(tmp_path) == before


def test_a_kill_leaves_nothing_that_looks_finished(morse, red_model, example, tmp_path):
    command = [sys.executable, "-m", "morse_cli", "segment", example, "--out", "m.mkv"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while not any(tmp_path.glob("*.partial")) and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGKILL)
    assert {path.suffix for path in tmp_path.iterdir()} == {".lock", ".partial"}
    morse("segment", example, "--out", "m.mkv")
    assert list(tree(tmp_path)) == ["m.mkv"]

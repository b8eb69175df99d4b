"""Help, defaults, pipes, progress and messages."""

import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from media import save_pictures

from morse_cli import cli
from morse_cli.cli.help import EXAMPLES


@pytest.mark.parametrize("command", ["", *EXAMPLES])
def test_help_shows_no_python_types_and_ends_with_two_examples(morse, command):
    page = re.sub(r"\x1b\[[\d;]*m", "", morse(*command.split(), "--help").out)
    assert not re.search(r"<\w", page)
    if command:
        parser = typer.main.get_command(cli.app).commands[command]
        for line in page.strip().splitlines()[-2:]:
            assert line.split()[:2] == ["morse", command]
            parser.make_context(command, line.split()[2:])


@pytest.mark.parametrize(
    ("command", "made"),
    [
        ("segment clip.mp4", "clip-masks/00005.png"),
        ("segment clip.mp4 --format mkv", "clip-masks.mkv"),
        ("segment v1.2", "v1.2-masks/b.png"),
        ("segment clip.mp4 v1.2", "masks/clip/00005.png"),
        ("overlay clip.mp4", "clip-overlay.mp4"),
        ("overlay clip.mp4 --style cutout", "clip-overlay.mov"),
        ("overlay clip.mp4 v1.2", "overlay/v1.2.mp4"),
    ],
)
def test_out_has_a_default(morse, red_model, clip, command, made):
    save_pictures(Path("v1.2"), ["a.png", "b.png"])
    assert morse(*command.split()).code == 0
    assert Path(made).is_file()


def test_pair_has_a_default_out(morse):
    save_pictures(Path("in"), ["a.png", "b.png"])
    assert morse("pair", "in/a.png", "in/b.png", "--size", "96").code == 0
    assert Path("a-mask.png").is_file()


def test_a_closed_pipe_fails_no_work(morse, clip):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "morse_cli", "segment", ".", "--fast", "--json", "run.json"]
    done = subprocess.run([*command, "--out", "m"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")
    assert json.loads(Path("run.json").read_text())["files"][0]["status"] == "done"


def test_a_unions_progress_moves_before_its_first_mask(morse, example, monkeypatch):
    class Bar(contextlib.nullcontext):
        n = 0

        def __enter__(self):
            return self

        def update(self, step=0):
            self.n += step
            shown.append(self.n)

    shown = []
    monkeypatch.setattr("morse_cli.cli.running.bar", lambda *_, **__: Bar())
    morse("segment", example, "--granularity", "union", "--size", "96", "--end", "30")
    assert (shown[29], max(shown)) == (20, 30)


def test_too_long_a_reach_does_not_advise_the_union_to_its_users(morse, clip):
    assert morse("segment", clip, "--gap", "100").refused(2, "use --granularity union")
    assert "use --gran" not in morse("segment", clip, "--gap", "100", "--granularity", "union").err


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a full disk")
def test_a_full_temporary_folder_is_blamed(morse, clip, monkeypatch):
    full = lambda **_: open("/dev/full", "r+b")  # noqa: E731, SIM115
    monkeypatch.setattr("morse_cli.inference.union.TemporaryFile", full)
    assert morse("segment", clip, "--granularity", "union", "--fast").refused(3, "temporary folder")

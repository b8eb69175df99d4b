import re
import runpy

import numpy as np
from media import decode


def output_of(script, example, monkeypatch, capsys, *arguments):
    monkeypatch.setattr("sys.argv", [script, *arguments])
    runpy.run_path(str(example.with_name(script)))
    return capsys.readouterr().out


def test_moving_area(example, monkeypatch, capsys):
    lines = output_of("moving_area.py", example, monkeypatch, capsys).splitlines()
    shares = [float(line.split()[-1][:-1]) for line in lines]
    assert len(shares) == 72
    assert shares[3] == 0 < shares[25] < shares[60]


def test_advancing_target(example, monkeypatch, capsys):
    text = output_of("advancing_target.py", example, monkeypatch, capsys)
    nothing, arm, body = map(int, re.findall(r"(\d+) pixels", text))
    assert nothing == 0 < arm < body / 3


def test_query_points(example, monkeypatch, capsys):
    text = output_of("query_points.py", example, monkeypatch, capsys)
    walking, standing = map(float, re.findall(r"\d\.\d+", text))
    assert walking > 0.5 > 0.1 > standing


def test_the_clip_is_what_the_renderer_makes(example, monkeypatch, capsys, tmp_path):
    output_of("render_clip.py", example, monkeypatch, capsys, str(tmp_path / "again.mp4"))
    again, kept = (
        np.array(decode(path)[1][::10], int) for path in (tmp_path / "again.mp4", example)
    )
    assert np.abs(again - kept).mean() < 3

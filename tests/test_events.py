import csv
import json
from pathlib import Path

import pytest
from media import beep_time, decode, encode, marked


def events(morse, *arguments):
    assert morse("events", *arguments, "--out", "e.json", "--overwrite").code == 0
    return json.loads(Path("e.json").read_text())["events"]


def spans(found):
    return [(event["start_seconds"], event["end_seconds"]) for event in found]


@pytest.fixture
def visits(tmp_path, red_model):
    """Motion from 3 to 4 s, from 6 to 7 s, a blip at 10 s, and from 14 s to the end at 15 s."""
    shown = [*range(30, 40), *range(60, 70), 100, *range(140, 150)]
    return encode(tmp_path / "a.mp4", marked(150, shown=shown), rate=10, beep=14)


def test_events_are_padded_merged_and_kept_within_the_clip(morse, visits):
    first, last = events(morse, visits)
    assert spans([first, last]) == [(1.5, 9), (12.5, 15)]
    assert (first["file"], first["start_frame"], first["end_frame"]) == (str(visits), 15, 89)
    assert (last["peak_frame"], last["peak_area"], last["bbox"]) == (140, 256, [16, 8, 16, 16])


def test_the_rules(morse, visits):
    bare = [visits, "--before", "0", "--after", "0"]
    assert spans(events(morse, *bare)) == [(3, 4), (6, 7), (14, 15)]
    assert (10, 10.1) in spans(events(morse, *bare, "--min-length", "1"))
    assert (
        events(morse, *bare, "--min-area", "257") == events(morse, *bare, "--min-area", "9%") == []
    )
    assert events(morse, *bare, "--roi", "0,30,64,18") == []
    assert len(events(morse, *bare, "--roi", "0,0 63,0 0,47")) == 3
    assert morse("events", visits, "--roi", "100,100,5,5").refused(2, "outside")


def test_times_come_from_timestamps(morse, red_model, tmp_path):
    times = [n / 30 for n in range(90)] + [3 + n / 10 for n in range(80)]
    source = encode(tmp_path / "a.mp4", marked(170, shown=range(120, 130)), 30, times)
    assert spans(events(morse, source)) == [(4.5, 9)]


def test_clips_are_cut_out_with_their_sound(morse, visits, tmp_path):
    events(morse, visits, "--clips", "cuts")
    assert [len(decode(path)[0]) for path in sorted((tmp_path / "cuts").iterdir())] == [75, 25]
    assert beep_time(tmp_path / "cuts/a-000125.mp4") == pytest.approx(1.5, abs=0.03)
    events(morse, visits, "--clips", "cuts", "--start", "11s")
    assert [path.name for path in (tmp_path / "cuts").iterdir()] == ["a-000125.mp4"]
    events(morse, "cuts/a-000125.mp4", "--clips", "cuts")
    assert morse("segment", "cuts/a-000125.mp4", "--out", "cuts", "--overwrite").code == 0
    assert (tmp_path / "cuts/a-000125.mp4").exists()


def test_a_file_name_stays_text(morse, visits, tmp_path):
    name = '=SUM(1,2)"<img src=x>.mp4'
    visits.rename(tmp_path / name)
    morse("events", name, "--out", "e.csv", "--out", "e.html")
    with open("e.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(row["file"], row["start_seconds"]) for row in rows] == [
        (f"./{name}", "1.5"),
        (f"./{name}", "12.5"),
    ]
    page = Path("e.html").read_text()
    assert "&lt;img src=x&gt;" in page
    assert page.count("<img") == page.count('<img src="data:image/jpeg;base64,') == 2


def test_a_batch_resumes_and_replaces_only_its_own_report(morse, visits, red_model):
    morse("events", ".", "--out", "e.json")
    first = Path("e.json").read_text()
    assert "1 skipped" in morse("events", ".", "--out", "e.json").out
    assert (Path("e.json").read_text(), len(red_model)) == (first, 1)
    Path("e.json").write_text("edited")
    assert morse("events", ".", "--out", "e.json").refused(3, "--overwrite")


def test_the_real_model_finds_when_the_arm_lifts(morse, example):
    (event,) = events(morse, example, "--end", "30", "--before", "0")
    assert 0.5 - 0.3 <= event["start_seconds"] < 0.5 + 0.1  # the far frame may see it coming

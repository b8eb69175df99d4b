"""Run records of each format."""

import json
import os
import shutil
from hashlib import sha256
from pathlib import Path

import pytest
from media import encode, marked, retouch, shown

# Commands, each with its output's name and the digest that morse 367635e gave its settings.
FORMAT_1 = {
    "segment card --out o": ("a", "afb0cd3a55c874efa00dc4bb"),
    "segment card --out o --format mp4 --granularity pair --gap 2 --end 0.4s": (
        "a.mp4",
        "b1e1ff874532fcf4c6a29f9a",
    ),
    "segment card --out o --preset colmap --fps 24": ("a", "321d96b8ac99b183b8f78647"),
    "overlay card --out o --style side-by-side": ("a.mp4", "eecb87ccb30a7529a385a04c"),
    "events card --clips o --roi 0,0,50,40": ("a", "2ee80dd98636f5edb91d000a"),
}


@pytest.fixture(autouse=True)
def card(morse, red_model):
    Path("card").mkdir()
    Path("w").write_bytes(b"weights")
    encode("card/a.mp4", marked(12))


def run(morse, command):
    return morse(*command.split(), "--weights", "w")


def digest(*parts):
    return sha256(ascii(parts).encode()).hexdigest()[:24]


def state(path):
    return digest([(Path(path).name, os.stat(path).st_size, os.stat(path).st_mtime_ns)])


def write_format_1(folder, name, source, source_state, recipe="", outcome=None, files=0):
    Path(folder).mkdir(parents=True, exist_ok=True)
    record = {"format": 1, "source": source, "source_state": source_state, "recipe": recipe}
    record |= {"outcome": outcome or {}, "files": files}
    Path(folder, f"{digest(name)}.json").write_text(json.dumps(record))


def as_format_1(morse, command, folder="o/.morse", whole=True):
    """Leave the command's output as that release did."""
    run(morse, command)
    outcome = json.loads(next(Path("o/.morse").iterdir()).read_text())["outcome"]
    del outcome["notes"]
    shutil.rmtree("o/.morse")
    name, recipe = FORMAT_1[command.removesuffix(" --out r.json")]
    source = str(Path("card/a.mp4").resolve()), state("card/a.mp4")
    write_format_1(folder, name, *source, recipe, outcome if whole else {}, len(shown("o")))


@pytest.mark.parametrize("command", FORMAT_1)
def test_a_format_1_batch_is_not_run_again(morse, command):
    as_format_1(morse, command)
    for _ in range(2):
        assert "1 skipped" in run(morse, command).out
    assert [json.loads(p.read_text())["format"] for p in Path("o/.morse").iterdir()] == [2]


@pytest.mark.parametrize("command", FORMAT_1)
def test_a_format_1_batch_goes_on_with_other_settings(morse, command):
    as_format_1(morse, command)
    assert "1 done" in run(morse, f"{command} --threshold 0.4").out


@pytest.mark.parametrize(
    "encoding", ["png", "mp4", "mkv", "mov", "mov --style cutout", "mkv --style cutout"]
)
@pytest.mark.parametrize(("maker", "other"), [("segment", "overlay"), ("overlay", "segment")])
def test_a_format_1_output_is_known_by_its_encoding(morse, encoding, maker, other):
    kind = encoding.split()[0]
    options = {"segment": f"card -o o --format {kind}", "overlay": f"card -o o --format {encoding}"}
    run(morse, f"{maker} {options[maker]}")
    shutil.rmtree("o/.morse")
    name, done = "a" if kind == "png" else f"a.{kind}", {"status": "done", "seconds": 1}
    write_format_1("o/.morse", name, "/a.mp4", state("card/a.mp4"), "unknown", done, 1)
    assert f"`morse {maker}`" in run(morse, f"{other} {options[other]}").err
    assert "1 done" in run(morse, f"{maker} {options[maker]}").out


@pytest.mark.parametrize("whole", [True, False])
def test_a_format_1_batch_fills_a_gap(morse, whole):
    as_format_1(morse, "segment card --out o", whole=whole)
    expected = shown("o")
    Path("o/a/00002.png").unlink()
    if whole:
        expected["a/00001.png"] = retouch("o/a/00001.png")
        os.utime("o/a/00001.png", (2**32, 2**32))
    assert ("1 done" in run(morse, "segment card --out o").out, shown("o")) == (True, expected)


def test_a_format_1_record_claims_nothing_of_the_users(morse):
    as_format_1(morse, command := "overlay card --out o --style side-by-side")
    Path("o/a.mp4").write_text("mine, and older")
    os.utime("o/a.mp4", (1, 1))
    assert run(morse, f"{command} --opacity 1").code == 3
    assert Path("o/a.mp4").read_text() == "mine, and older"


def test_a_format_1_report_is_still_the_batchs_own(morse):
    command = "events card --clips o --roi 0,0,50,40 --out r.json"
    as_format_1(morse, command, f".morse/r/{digest(str(Path('o').resolve()))}")
    next(Path(".morse").glob("*.json")).unlink()
    write_format_1(
        ".morse/r", "report/r.json", digest([str(Path("card").resolve())]), state("r.json")
    )
    before = Path("r.json").read_text()
    assert "1 skipped" in run(morse, command).out
    assert Path("r.json").read_text() == before


def test_format_2_lists_its_files_and_digests_settings_by_name(morse):
    run(morse, "segment card --out o --format jsonl --end 0.4s --dilate 0")
    (path,) = Path("o/.morse").iterdir()
    record, data = json.loads(path.read_text()), Path("o/a.jsonl").read_bytes()
    size, _, content = record["files"]["a.jsonl"]
    assert (record["format"], size, content) == (2, len(data), sha256(data).hexdigest()[:24])
    # Were either of these to change, every user's archive would be run again.
    assert (path.name, record["settings"]) == (
        "a67ee1e45166eb7cec87c729.json",
        "6e2a221bb8a025486ef2b786",
    )
    path.write_text(json.dumps(record | {"format": 3}))
    assert "newer than this morse" in run(morse, "segment card --out o --format jsonl").err

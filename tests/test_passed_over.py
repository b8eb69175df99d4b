"""Whatever is given and not used is named."""

import json
from pathlib import Path

import av
import pytest
from media import encode, marked, save_pictures, shown
from PIL import Image

from morse_cli import MorseWarning


def test_a_clean_input_and_the_runs_own_outputs_get_no_remark(morse, red_model):
    save_pictures(Path("in"), ["1.jpg", "2.jpg"])
    for clutter in ("Thumbs.db", ".DS_Store", "._1.jpg"):
        Path("in", clutter).touch()
    for _ in range(2):
        ran = morse(
            "segment", "in", "--preset=odm", "-o", "in", "--json=in/run.json", "--overwrite"
        )
        assert (ran.code, ran.err) == (0, "")


def test_in_a_folder_of_pictures(morse, red_model):
    save_pictures(Path("in"), ["1.jpg", "2.HEIC", "3.jpg", "3.heic", ".4.jpg"])
    first, second = map(Image.fromarray, marked(2))
    first.save("in/5.tif", save_all=True, append_images=[second])
    for name in ("6.CR2", "7.exr", "8.dpx"):
        Path("in", name).write_text("pixels")
    Path("in/more").mkdir()
    ran = morse("segment", "in", "--out", "m")
    assert (ran.code, sorted(shown("m"))) == (0, ["1.png", "2.png", "3.png", "5.png"])
    for name in ("3.heic", ".4.jpg", "5.tif", "6.CR2", "7.exr", "8.dpx", "more"):
        assert f"in/{name}" in ran.err
    assert "2.HEIC" in morse("segment", "in", "--out", "c", "--preset", "colmap").err


def test_a_folder_with_nothing_readable_says_what_it_holds(morse):
    Path("in").mkdir()
    Path("in/1.NEF").touch()
    assert morse("segment", "in").refused(1, "1.NEF")


def test_in_a_batch(morse, red_model):
    save_pictures(Path("in"), [f"{n}.jpg" for n in range(30)], marked(30))
    encode("in/a.mp4", marked())
    Path("in/b.mp4").symlink_to("a.mp4")
    Path("in/loop").symlink_to(".")
    for _ in range(2):
        ran = morse("segment", "in", "--recursive", "--json", "run.json")
        assert all(words in ran.err for words in ("in/0.jpg", "10 more", "in/b.mp4", "in/loop"))
        assert len(json.loads(Path("run.json").read_text())["not_used"]) == 32


@pytest.fixture
def two_cameras(tmp_path):
    """Two video streams, and two of sound."""
    with av.open(str(encode(tmp_path / "one.mp4", marked(), beep=0))) as one:
        packets = [packet for packet in one.demux() if packet.size]
        with av.open(str(tmp_path / "two.mkv"), "w") as two:
            copies = [(s, two.add_stream_from_template(s)) for s in [*one.streams] * 2]
            for packet in packets:
                for original, copy in copies:
                    if packet.stream is original:
                        twin = av.Packet(bytes(packet))
                        twin.pts, twin.dts, twin.time_base = (
                            packet.pts,
                            packet.dts,
                            packet.time_base,
                        )
                        twin.is_keyframe, twin.stream = packet.is_keyframe, copy
                        two.mux(twin)
    return tmp_path / "two.mkv"


def test_other_streams_and_an_idle_fps(morse, red_model, two_cameras):
    assert morse("segment", two_cameras).refused(0, "video stream 2 is not used")
    assert "audio stream 3" in morse("overlay", two_cameras).err
    assert morse("segment", "one.mp4", "--fps", "60").refused(0, "--fps is not used")


def test_the_api_warns(segmenter, two_cameras):
    with pytest.warns(MorseWarning, match="video stream 2"):
        assert len(list(segmenter(size=96).segment(two_cameras))) == 6

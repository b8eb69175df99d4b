import struct
from fractions import Fraction

import numpy as np
import pytest
from media import encode, marked, pictures_in, redness, save_pictures, scenery
from PIL import Image

from morse_cli import MorseError, OptionError
from morse_cli.inputs import open_clip
from morse_cli.spans import Span, parse_range


def read(path, start=None, end=None):
    return list(open_clip(path, *parse_range(start, end)).frames())


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_frames_are_as_a_player_shows_them(tmp_path, degrees, mirror):
    frames = marked()
    path = encode(
        tmp_path / "a.mp4", frames, prepare=lambda s: s.set_display_rotation(degrees, hflip=mirror)
    )
    expected = np.rot90(frames[0], degrees // 90)[:, :: -1 if mirror else 1]
    shown = read(path)[0]
    assert shown.stamp.size_hw == expected.shape[:2]
    assert np.array_equal(redness(shown.rgb) > 0, redness(expected) > 0)


def test_wide_pixels_are_stretched(tmp_path):
    def anamorphic(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    assert read(encode(tmp_path / "a.mp4", marked(), prepare=anamorphic))[0].rgb.shape == (
        48,
        128,
        3,
    )


def test_tags_in_an_old_encoding_do_no_harm(tmp_path):
    def tag(stream):
        stream.metadata["title"] = stream.container.metadata["title"] = "Caf?"

    path = encode(tmp_path / "a.mkv", marked(4), prepare=tag)
    assert path.read_bytes().count(b"Caf?") == 2
    path.write_bytes(path.read_bytes().replace(b"Caf?", "Café".encode("latin-1")))
    assert len(read(path)) == 4


def test_joined_recordings_keep_the_first_size_and_a_forward_clock(tmp_path):
    parts = [
        encode(tmp_path / f"{n}.ts", marked(12, size))
        for n, size in enumerate([(48, 64), (96, 128)])
    ]
    (tmp_path / "both.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    clip = open_clip(tmp_path / "both.ts")
    frames = list(clip.frames())
    assert [frame.rgb.shape for frame in frames] == [(48, 64, 3)] * 24
    assert np.allclose(np.diff([float(frame.stamp.time) for frame in frames]), 1 / 24)
    assert clip.damage is None


@pytest.mark.parametrize(("transfer", "white", "shadow"), [(16, 148, 70), (18, 191, 50)])
def test_hdr_is_tone_mapped(tmp_path, transfer, white, shadow):
    def tag(stream):
        codec = stream.codec_context
        codec.color_trc, codec.color_primaries = transfer, 9

    frame = np.full((64, 96, 3), shadow, np.uint8)
    frame[:, 32:64], frame[:, 64:] = white, (white * 0.9, white * 0.6, white * 0.6)
    path = encode(tmp_path / "a.mkv", [frame] * 2, pixels="yuv420p10le", prepare=tag)
    dark, bright, red = read(path)[0].rgb[32, [16, 48, 80]].astype(int)
    assert dark[1] < shadow and bright[1] > 150
    assert red[0] - red[1] > 1.3 * 0.3 * white


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
@pytest.mark.parametrize(
    ("start", "end"), [("30", "36"), ("1.25s", "1.5"), ("0:01.25", "00:00:01:12")]
)
def test_a_range_keeps_the_source_numbers(tmp_path, suffix, start, end):
    path = encode(tmp_path / f"a.{suffix}", marked(48), options={"g": "8", "bf": "2"})
    some, whole = read(path, start, end), read(path)
    assert [frame.stamp for frame in some] == [frame.stamp for frame in whole[30:36]]
    assert np.array_equal(some[0].rgb, whole[30].rgb)


@pytest.mark.parametrize("text", ["", "abc", "1:2:3:4:5", "1e9", "nan", "1,5"])
def test_a_bad_position_is_refused(text):
    with pytest.raises(OptionError):
        Span.parse(text, "--start")


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "ts"])
def test_a_cut_off_file_gives_its_readable_part_and_says_so(morse, red_model, tmp_path, suffix):
    frames = [scenery(seed, (48, 64)) for seed in range(40)]
    path = encode(tmp_path / f"a.{suffix}", frames, container={"movflags": "faststart"})
    assert morse("segment", path, "--out", "whole").err == ""
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10 - 99])
    assert morse("segment", path, "--out", "part").refused(4, "cut off: it ends at frame")
    assert 15 < len(pictures_in(tmp_path / "part")) < 30


def test_pictures_come_in_natural_order_without_clutter(tmp_path):
    names = [f"{n}.png" for n in (1, 2, 9, 10, 9999)] + ["10001.JPG"]
    folder = save_pictures(tmp_path / "视频 é [1]", names)
    for clutter in (".DS_Store", "Thumbs.db", "._1.png", "notes.txt"):
        (folder / clutter).write_bytes(b"junk")
    assert [frame.stamp.name for frame in read(folder)] == ["1", "2", "9", "10", "9999", "10001"]


def test_every_kind_of_picture_reads_alike(tmp_path):
    grey = scenery(0, (48, 64))[..., 0]
    image, exif = Image.fromarray(grey), Image.Exif()
    exif[0x0112] = 6
    image.save(tmp_path / "1.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "2.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "3.TIF")
    image.convert("RGBA").save(tmp_path / "4.png")
    image.convert("P").save(tmp_path / "5.png")
    for name in ("6.jpeg", "7.tiff"):
        image.transpose(Image.Transpose.ROTATE_90).save(
            tmp_path / name, exif=exif, **({"quality": 100} if "j" in name else {})
        )
    frames = read(tmp_path)
    assert [frame.stamp.size_hw for frame in frames] == [(48, 64)] * 7
    assert all(np.abs(frame.rgb - grey[..., None].astype(int)).max() <= 3 for frame in frames)


def test_a_path_is_only_a_local_file(tmp_path, clip, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile clip.mp4\n")
    with pytest.raises(MorseError, match="not a video"):
        open_clip(tmp_path / "list.mp4")
    assert len(read(clip.rename("cam1:front %03d.mp4"))) == 6


def test_frames_over_16k_are_refused(tmp_path):
    wide = encode(tmp_path / "wide.mkv", [np.zeros((2, 16400, 3), np.uint8)] * 2, codec="ffv1")
    header = b"BM" + struct.pack("<IIIIiiHH", 0, 0, 54, 40, 60000, 60000, 1, 24) + bytes(24)
    (tmp_path / "huge").mkdir()
    (tmp_path / "huge" / "1.bmp").write_bytes(header)
    for path in (wide, tmp_path / "huge"):
        with pytest.raises(MorseError, match="16K"):
            open_clip(path)

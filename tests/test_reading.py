import struct
from fractions import Fraction

import cv2
import numpy as np
import pytest
from media import encode, marked, pictures_in, redness, save_pictures, scenery
from PIL import Image

from morse_cli import MorseError, OptionError
from morse_cli.spans import Span, parse_range
from morse_cli.video.inputs import open_clip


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


# BT.2408's levels for diffuse white and for 18% grey. Then a highlight, and pure BT.709 red.
@pytest.mark.parametrize(
    ("transfer", "levels"),
    [(16, [0.58, 0.38, 0.7, (0.533, 0.327, 0.22)]), (18, [0.75, 0.38, 0.9, (0.709, 0.267, 0.13)])],
)
def test_hdr_is_tone_mapped(tmp_path, transfer, levels):
    def tag(stream):
        stream.codec_context.color_trc, stream.codec_context.color_primaries = transfer, 9

    def shown(name, *frames):
        pictures = [
            np.hstack(
                [np.full((64, 32, 3), np.multiply(level, 255).round(), np.uint8) for level in bands]
            )
            for bands in frames
        ]
        path = encode(
            tmp_path / name,
            pictures,
            pixels="yuv420p10le",
            prepare=tag,
            options={"g": "1", "crf": "5"},
        )
        return read(path)[-1].rgb[32, 16::32].astype(int)

    white, grey, highlight, red = levels
    plain = shown("plain.mkv", [white, grey, red])
    assert plain[0].min() > 240
    assert plain[1] == pytest.approx([108] * 3, abs=5)
    assert plain[2][0] > 220 and plain[2][1:].max() < 50
    glaring = shown("glaring.mkv", *[[grey] * 3] * 6, *[[white, grey, highlight]] * 6)
    assert 200 < glaring[0].min() < glaring[2].min() - 15
    assert np.array_equal(glaring[1], plain[1])


def test_a_wide_gamut_is_converted_and_not_relabelled(tmp_path):
    def tag(stream):
        stream.codec_context.color_primaries = 9

    frames = [np.full((32, 32, 3), (170, 113, 80), np.uint8)] * 2
    shown = read(encode(tmp_path / "a.mkv", frames, prepare=tag))[0].rgb
    assert shown[9, 9] == pytest.approx((194, 102, 71), abs=5)


@pytest.mark.parametrize(
    ("name", "codec", "own"), [("a.h264", "libx264", 15), ("a.mjpeg", "mjpeg", 25)]
)
def test_a_raw_stream_has_its_stated_rate_or_the_one_given(tmp_path, name, codec, own):
    path = encode(tmp_path / name, marked(), 15, codec=codec, pixels="yuvj420p", options={})
    for fps, rate in ((None, own), (Fraction(10), 10)):
        clip = open_clip(path, fps=fps)
        assert [frame.stamp.time for frame in clip.frames()] == [
            Fraction(n, rate) for n in range(6)
        ]
        assert bool(clip.notes()) == (codec == "mjpeg" and not fps)


def test_jpegs_joined_end_to_end_are_a_video(tmp_path):
    save_pictures(tmp_path, names := [f"{n}.jpg" for n in range(5)])
    (tmp_path / "a.mjpeg").write_bytes(b"".join((tmp_path / name).read_bytes() for name in names))
    assert len(read(tmp_path / "a.mjpeg")) == 5


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("channels", [np.s_[..., 0], np.s_[..., ::-1]])
def test_fewer_bits_in_a_16_bit_file_read_as_at_full_range(tmp_path, bits, suffix, channels):
    pictures = [scenery(0, (48, 64)), scenery(0, (48, 64)) // 8]
    for n, rgb in enumerate(pictures):
        deep = (rgb[channels] * ((2**bits - 1) / 255)).round().astype(np.uint16)
        cv2.imwrite(str(tmp_path / f"{n}.{suffix}"), deep)
    for frame, rgb in zip(read(tmp_path), pictures, strict=True):
        assert np.array_equal(frame.rgb[channels], rgb[channels])


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_deep_colour_picture_is_turned_upright(tmp_path, suffix):
    rgb, exif = scenery(0, (48, 64)), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(rgb).save(path := tmp_path / f"0.{suffix}", exif=exif)
    # Pillow writes no deep colour, so its file's header is kept and the pixels are swapped.
    deep, data = rgb.astype(np.uint16) * 257, path.read_bytes()
    if suffix == "png":
        tag = data[data.index(b"eXIf") - 4 : data.index(b"IDAT") - 4]
        data = cv2.imencode(".png", deep[..., ::-1])[1].tobytes()
        path.write_bytes(data[:33] + tag + data[33:])
    else:
        counts = [struct.pack("<HHII", 279, 4, 1, size) for size in (rgb.size, 2 * rgb.size)]
        header = data[: -rgb.size].replace(b"\x08\0" * 3, b"\x10\0" * 3).replace(*counts)
        path.write_bytes(header + deep.tobytes())
    (frame,) = read(tmp_path)
    assert np.array_equal(frame.rgb, np.rot90(rgb, -1))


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
    for name in ("6.jpeg", "7.tiff", "8.HEIC"):
        image.transpose(Image.Transpose.ROTATE_90).save(
            tmp_path / name, exif=exif.tobytes(), **({} if "tif" in name else {"quality": 100})
        )
    frames = read(tmp_path)
    assert [frame.stamp.size_hw for frame in frames] == [(48, 64)] * 8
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

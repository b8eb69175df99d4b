import json
from fractions import Fraction

import av
import numpy as np
import pytest
from media import beep_time, decode, encode, marked, pictures_in, redness, save_pictures
from PIL import Image, ImageSequence
from pycocotools import mask as coco

from morse_cli.frames import Stamp
from morse_cli.outputs import sinks, stills
from morse_cli.outputs.matte import shape
from morse_cli.outputs.options import Matte
from morse_cli.video import write
from morse_cli.video.inputs import open_clip

pytestmark = pytest.mark.usefixtures("red_model")

UNEVEN = [0, 0.033, 0.1, 0.5, 0.533, 1.2, 1.25, 2.0]


def read_masks(path):
    if path.is_dir():
        return pictures_in(path)
    if path.suffix == ".jsonl":
        return [255 * coco.decode(json.loads(line)) for line in path.read_text().splitlines()]
    return [rgba[..., 3 if path.suffix == ".mov" else 1] for rgba in decode(path, "rgba")[1]]


@pytest.mark.parametrize("size_hw", [(48, 64), (47, 63), (10, 12)])
@pytest.mark.parametrize("out", ["m", "m.mkv", "m.mp4", "m.mov", "m.jsonl"])
def test_every_format_holds_the_exact_masks_and_can_be_drawn(morse, tmp_path, out, size_hw):
    frames = marked(size_hw=size_hw)
    source = encode(tmp_path / "a.mp4", frames)
    assert morse("segment", source, "--out", out).code == 0
    assert np.array_equal(read_masks(tmp_path / out), [255 * (redness(f) > 0) for f in frames])
    assert morse("overlay", source, "--out", "live").code == 0
    assert morse("overlay", source, "--masks", out, "--out", "saved").code == 0
    assert np.array_equal(pictures_in(tmp_path / "saved"), pictures_in(tmp_path / "live"))


@pytest.mark.parametrize("command", ["segment", "overlay"])
@pytest.mark.parametrize("out", ["m.mkv", "m.mp4", "m.mov"])
def test_the_rate_and_the_timestamps_are_kept(morse, tmp_path, command, out):
    morse(command, encode(tmp_path / "a.mp4", marked(30), Fraction(30000, 1001)), "--out", out)
    with av.open(out) as video:
        assert video.streams.video[0].average_rate == Fraction(30000, 1001)
    morse(command, encode(tmp_path / "b.mp4", marked(8), times=UNEVEN), "--out", out, "--overwrite")
    assert decode(out)[0] == pytest.approx(UNEVEN, abs=1e-3)


@pytest.mark.parametrize("encoding", [write.MASK_MKV, write.MASK_MP4])
def test_a_ramp_comes_back_from_black_to_white(tmp_path, encoding):
    clip = open_clip(encode(tmp_path / "a.mp4", marked(2, (32, 256))))
    ramp = np.tile(np.arange(256, dtype=np.uint8), (32, 1))
    stamp, out = Stamp(0, Fraction(0), "", (32, 256)), tmp_path / "ramp"
    sinks.to_video(out, encoding, clip, [ramp], lambda picture: (stamp, picture))
    for back in (decode(out, "gray")[1][0], decode(out)[1][0][..., 1]):
        assert (back[0, 0], back[0, -1]) == (0, 255)
        assert np.abs(back - ramp.astype(int)).max() <= 3


@pytest.mark.parametrize("out", ["o.mp4", "o.mkv", "o.webm"])
@pytest.mark.parametrize("sound", ["aac", "pcm_mulaw"])
def test_picture_and_sound_stay_together(morse, tmp_path, out, sound):
    source = encode(tmp_path / "a.mov", marked(8), times=UNEVEN, beep=1.2, sound=sound)
    morse("overlay", source, "--out", out)
    assert beep_time(out) == pytest.approx(decode(out)[0][5], abs=0.025)
    morse("overlay", source, "--out", out, "--start", "0.5s", "--overwrite")
    assert decode(out)[0][0] < 0.03
    assert beep_time(out) == pytest.approx(decode(out)[0][2], abs=0.025)


@pytest.mark.parametrize("out", ["o.mp4", "o.mov", "o.mkv", "o.webm", "o.gif"])
def test_an_overlay_keeps_the_colours_around_its_tint(morse, tmp_path, out):
    frames = marked(size_hw=(47, 63))
    for frame in frames:
        frame[30:] = (40, 180, 90)
    source = save_pictures(tmp_path / "in", [f"{n}.png" for n in range(6)], frames)
    assert morse("overlay", source, "--out", out, "--colour", "blue", "--opacity", "0.4").code == 0
    pictures = np.array(decode(out)[1], int)
    padded = out in ("o.mp4", "o.mov")
    assert [picture.shape for picture in pictures] == [(47 + padded, 63 + padded, 3)] * 6
    if padded:
        with av.open(out) as video:
            assert video.streams.video[0].codec_context.pix_fmt == "yuv420p"
    assert pictures[0][40, 50] == pytest.approx((40, 180, 90), abs=4)
    assert pictures[0][16, 16] == pytest.approx((153, 0, 102), abs=8)


def test_the_styles(morse, tmp_path):
    source = save_pictures(tmp_path / "in", ["a.png", "b.png"])
    drawn = {}
    for style in ("outline", "side-by-side", "heatmap", "cutout"):
        morse("overlay", source, "--out", style, "--style", style, "--colour", "0,255,0")
        drawn[style] = pictures_in(tmp_path / style)[0]
    assert tuple(drawn["outline"][16, 16]) == (255, 0, 0)
    assert drawn["outline"][8, 16, 1] > 200
    assert np.array_equal(drawn["side-by-side"][:, :64], marked()[0])
    assert drawn["side-by-side"][16, 64 + 16, 1] > 100
    assert tuple(drawn["heatmap"][16, 16]) != (255, 0, 0)
    assert tuple(drawn["heatmap"][40, 50]) == (100, 100, 100)
    assert (tuple(drawn["cutout"][16, 16]), drawn["cutout"][40, 50, 3]) == ((255, 0, 0, 255), 0)


@pytest.mark.parametrize("out", ["c.mov", "c.mkv", "c.gif"])
def test_a_cutout_video_is_transparent(morse, clip, out):
    morse("overlay", clip, "--out", out, "--style", "cutout")
    for rgba, frame in zip(decode(out, "rgba")[1], marked(), strict=True):
        assert np.array_equal(rgba[..., 3], 255 * (redness(frame) > 0))


def test_shaping(morse, clip, tmp_path):
    alpha = np.zeros((40, 40), np.uint8)
    alpha[10:20, 10:20] = alpha[30, 30] = 255
    assert np.count_nonzero(shape(alpha, Matte(min_area=2))) == 100
    assert np.flatnonzero(shape(alpha, Matte(dilate=3))[15]).tolist() == list(range(7, 23))
    assert 100 < shape(alpha, Matte(feather=3))[15, 10] < 200
    morse("segment", clip, "--out", "m", "--invert")
    assert np.array_equal(pictures_in(tmp_path / "m")[0], 255 * (redness(marked()[0]) <= 0))


def test_names_sort_right_and_keep_the_source_numbers(morse, tmp_path):
    source = encode(tmp_path / "a.mp4", marked(2, (16, 16)) * 5001, options={"preset": "ultrafast"})
    morse("segment", source, "--out", "m", "--start", "9998")
    names = sorted(path.name for path in (tmp_path / "m").iterdir())
    assert names == ["09998.png", "09999.png", "10000.png", "10001.png"]


def test_a_gif_of_a_fast_camera_has_the_clips_length(morse, tmp_path):
    for rate in (240, 60, 24):
        morse("overlay", encode(tmp_path / "a.mp4", marked(rate), rate), "-o", f"{rate}.gif")
        with Image.open(f"{rate}.gif") as gif:
            delays = [frame.info["duration"] for frame in ImageSequence.Iterator(gif)]
        assert min(delays) >= 20
        assert sum(delays) == pytest.approx(1000, abs=20)


def test_a_faint_soft_mask_is_drawn_as_still_and_a_mask_of_ones_as_moving(morse, tmp_path):
    source = save_pictures(tmp_path / "in", ["0.png", "1.png"])
    ones = [(redness(frame) > 0).astype(np.uint8) for frame in marked(2)]
    save_pictures(tmp_path / "ones", ["0.png", "1.png"], ones)
    save_pictures(tmp_path / "resaved", ["0.png", "1.png"], [ones[0], 9 * ones[1]])
    (tmp_path / "soft").mkdir()
    for name in ("0.png", "1.png"):
        (tmp_path / "soft" / name).write_bytes(stills.png(ones[0]))
    for masks, moving in {"ones": 2, "resaved": 0, "soft": 0}.items():
        assert (
            f" {moving} with motion"
            in morse("overlay", source, "--masks", masks, "-o", f"{masks}.mp4").out
        )


def test_the_masks_of_an_excerpt_ask_for_its_range(morse, clip):
    morse("segment", clip, "--out", "m", "--start", "2")
    assert morse("overlay", clip, "--masks", "m").refused(1, "--start")
    assert morse("overlay", clip, "--masks", "m", "--start", "2").code == 0


@pytest.mark.parametrize(
    ("suffix", "codec", "rate", "first", "later"),
    [
        ("mov", "libx264", 25, "01:00:00:24", "01:00:01:02"),
        ("mkv", "libx264", Fraction(24000, 1001), "10:59:59:22", "11:00:00:01"),
        ("mxf", "mpeg2video", 25, "01:00:00:00", "01:00:00:03"),
        ("mov", "libx264", Fraction(30000, 1001), "00:00:59;28", "00:01:00;03"),
        ("mov", "libx264", Fraction(30000, 1001), "00:00:59:28", "00:01:00:01"),
    ],
)
def test_a_matte_keeps_the_timecode(morse, tmp_path, suffix, codec, rate, first, later):
    def tag(stream):
        stream.container.metadata["timecode"] = first

    source = encode(tmp_path / f"a.{suffix}", marked(), rate, codec=codec, prepare=tag, options={})
    for start, expected in (("0", first), ("3", later)):
        assert morse("segment", source, "--out", f"{start}.mov", "--start", start).code == 0
        with av.open(f"{start}.mov") as matte:
            assert matte.streams.video[0].metadata["timecode"] == expected


@pytest.mark.parametrize("tags", [(9, 9, 16), (9, 9, 18), (1, 1, 1), (6, 6, 1)])
def test_a_matte_keeps_the_depth_and_the_colours(morse, tmp_path, tags):
    def tag(stream):
        codec = stream.codec_context
        codec.colorspace, codec.color_primaries, codec.color_trc = tags
        stream.set_display_rotation(90)

    planes = np.empty((3, 64, 256), np.uint16)
    planes[0], planes[1], planes[2] = 401 + np.arange(256), 433, 611
    frame = av.VideoFrame.from_ndarray(planes.transpose(1, 2, 0), "yuv444p16le")
    deep = av.VideoFrame(256, 64, "yuv444p10le")
    for own, plane in zip(deep.planes, frame.planes, strict=True):
        own.update(plane)
    with av.open(str(tmp_path / "a.mov"), "w") as video:
        stream = video.add_stream(
            "libx264", 25, {"qp": "0"}, width=256, height=64, pix_fmt="yuv444p10le"
        )
        tag(stream)
        for deep.pts in range(2):
            video.mux(stream.encode(deep))
        video.mux(stream.encode(None))
    morse("segment", "a.mov", "--out", "m.mov")
    with av.open("m.mov") as matte:
        back = next(matte.decode(video=0))
    assert (back.colorspace, back.color_primaries, back.color_trc) == tags
    levels = [np.frombuffer(p, np.uint16).reshape(256, -1)[:, :64] / 4 for p in back.planes[:3]]
    assert np.abs(levels - np.rot90(planes, axes=(1, 2))).mean() < 0.4


@pytest.mark.parametrize("full_range", [False, True])
def test_a_matte_looks_like_its_source(morse, tmp_path, full_range):
    frames = [np.full((48, 64, 3), (230, 180, 20), np.uint8)] * 2
    video = encode(tmp_path / "a.mp4", frames, pixels="yuvj420p" if full_range else "yuv420p")
    for source in (video, save_pictures(tmp_path / "in", ["1.png", "2.png"], frames)):
        morse("segment", source, "--out", "m.mov", "--overwrite")
        assert decode("m.mov")[1][0][9, 9].tolist() == pytest.approx((230, 180, 20), abs=3)

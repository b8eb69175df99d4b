import json
from fractions import Fraction

import av
import numpy as np
import pytest
from media import beep_time, decode, encode, marked, pictures_in, redness, save_pictures
from PIL import Image
from pycocotools import mask as coco

from morse_cli.frames import Stamp
from morse_cli.inputs import open_clip
from morse_cli.outputs import sinks
from morse_cli.outputs.matte import shape
from morse_cli.outputs.options import Matte
from morse_cli.outputs.staging import Destination
from morse_cli.video import write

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
    sinks.to_video(Destination(out), encoding, clip, [ramp], lambda picture: (stamp, picture))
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
    assert [picture.shape for picture in pictures] == [(47, 63, 3)] * 6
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


@pytest.mark.parametrize(
    ("preset", "name", "moving", "still"),
    [
        ("colmap", "012.jpg.png", 0, 255),
        ("nerfstudio", "012.png", 0, 255),
        ("opensfm", "012.jpg.png", 0, 255),
        ("odm", "012_mask.png", 0, 255),
        ("propainter", "012.png", 255, 0),
        ("davis", "012.png", 1, 0),
    ],
)
def test_presets_set_names_and_polarity(morse, tmp_path, preset, name, moving, still):
    morse(
        "segment",
        save_pictures(tmp_path / "in", ["012.jpg", "013.jpg"]),
        "-o",
        "m",
        "--preset",
        preset,
    )
    mask = np.array(Image.open(tmp_path / "m" / name))
    assert (mask[16, 16], mask[40, 50]) == (moving, still)
    assert (mask[7, 16] == moving) == (preset != "davis")
    assert len(list((tmp_path / "m").iterdir())) == 2


@pytest.mark.parametrize("orientation", range(1, 9))
def test_photogrammetry_masks_follow_the_stored_pixels(morse, tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    (tmp_path / "in").mkdir()
    for name in ("a.png", "b.png"):
        Image.fromarray(marked()[0]).save(tmp_path / "in" / name, exif=exif)
    morse("segment", "in", "--out", "m", "--preset", "colmap", "--dilate", "0")
    assert np.array_equal(pictures_in(tmp_path / "m")[0] == 0, redness(marked()[0]) > 0)


def test_odm_masks_join_the_pictures_and_can_be_redone(morse, tmp_path):
    folder = save_pictures(tmp_path / "images", ["a.jpg", "b.jpg"])
    assert morse("segment", folder, "--out", folder, "--preset", "odm").code == 0
    assert morse("segment", folder, "--out", folder, "--preset", "odm", "--overwrite").code == 0
    assert sorted(p.name for p in folder.iterdir()) == [
        "a.jpg",
        "a_mask.png",
        "b.jpg",
        "b_mask.png",
    ]

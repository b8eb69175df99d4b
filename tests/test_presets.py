"""Each preset, against what its tool does with a mask's name, orientation and size."""

import os
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from media import encode, marked, redness, save_pictures
from PIL import Image, ImageOps

pytestmark = pytest.mark.usefixtures("red_model")


def stored(path):
    return np.array(Image.open(path))


def colmap(picture, masks):
    """Each of these gives the pixels that the tool sees, and those that it leaves out."""
    return stored(picture), stored(masks / f"{picture.name}.png") == 0


def nerfstudio(picture, masks):
    return stored(picture), stored(masks / f"{picture.stem}.png") == 0


def opensfm(picture, masks):
    """It turns each feature upright, and then looks it up in the mask."""
    upright = np.array(ImageOps.exif_transpose(Image.open(picture)))
    return upright, stored(masks / f"{picture.name}.png") == 0


def odm(picture, masks):
    """Its masks serve only the dense stage, which turns nothing."""
    return stored(picture), stored(masks / f"{picture.stem}_mask.png") == 0


def propainter(frames, masks):
    """It opens every entry in lexical order, and stretches it to fit."""
    if frames.is_dir():
        seen = [cv2.imread(str(frames / name))[..., ::-1] for name in sorted(os.listdir(frames))]
    else:
        with av.open(str(frames)) as video:
            seen = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    found = [Image.open(masks / name) for name in sorted(os.listdir(masks))]
    fitted = (mask.resize(seen[0].shape[1::-1], Image.Resampling.NEAREST) for mask in found)
    return zip(seen, (np.array(mask) > 0 for mask in fitted), strict=True)


def covers_the_mover(rgb, masked):
    assert masked.shape == rgb.shape[:2]
    return masked[redness(rgb) > 0].all() and 0 < masked.mean() < 0.15


def phone_video(degrees):
    return Path(encode("a.mp4", marked(), prepare=lambda s: s.set_display_rotation(degrees)))


def photographs(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Path("in").mkdir()
    for name, rgb in zip(("9.jpg", "10.jpg"), marked(2), strict=True):
        Image.fromarray(rgb).save(f"in/{name}", exif=exif, quality=95)
    return Path("in")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("tool", [colmap, nerfstudio, opensfm, odm])
def test_photogrammetry_from_photographs(morse, tool, orientation):
    pictures = sorted(photographs(orientation).iterdir())
    masks = Path("in" if tool is odm else "m")
    ran = morse("segment", "in", "--out", masks, "--preset", tool.__name__)
    assert all(covers_the_mover(*tool(picture, masks)) for picture in pictures)
    assert ("dense stage" in ran.err) == (tool is opensfm and orientation > 1)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("tool", [colmap, nerfstudio, opensfm, odm])
def test_photogrammetry_from_phone_video(morse, tool, degrees):
    morse(
        "segment", phone_video(degrees), "--out", "scan", "--preset", tool.__name__, "--every", "2"
    )
    pictures, masks = (
        sorted(Path("scan/images").glob("*.jpg")),
        "images" if tool is odm else "masks",
    )
    assert len(pictures) == 3
    assert all(covers_the_mover(*tool(picture, Path("scan", masks))) for picture in pictures)


@pytest.mark.parametrize(
    ("make", "turn"),
    [*((phone_video, d) for d in (0, 90, 180, 270)), *((photographs, o) for o in (1, 3, 6, 8))],
)
def test_propainter(morse, make, turn):
    morse("segment", source := make(turn), "--out", "m", "--preset", "propainter")
    assert all(covers_the_mover(*both) for both in propainter(source, Path("m")))


def test_davis_takes_index_1(morse):
    morse(
        "segment", save_pictures(Path("in"), ["012.jpg", "013.jpg"]), "-o", "m", "--preset", "davis"
    )
    assert Image.open("m/012.png").mode == "P"
    assert np.array_equal(stored("m/012.png"), redness(stored("in/012.jpg")) > 0)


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

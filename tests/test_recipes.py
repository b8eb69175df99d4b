"""The commands of docs/recipes.md, as far as the point where the next tool uses the masks."""

import re
import shlex
from pathlib import Path

import numpy as np
import pycolmap
import pytest
from media import decode, encode
from test_presets import nerfstudio, odm, opensfm, propainter

PAGE = (Path(__file__).parents[1] / "docs/recipes.md").read_text("utf-8")
FIRST, COUNT = 50, 12


def recipe(title):
    """The commands under that heading, each as its words."""
    section = PAGE.split(f"# {title}\n")[1].split("\n#")[0].replace("\\\n", "")
    lines = "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL)).splitlines()
    return [shlex.split(line) for line in lines]


def option(words, name):
    return words[words.index(name) + 1]


@pytest.fixture
def run(morse, staged):
    """Runs a `morse` command on a phone's video, which is stored on its side."""

    def on_phone_video(words):
        if not Path(words[2]).exists():
            frames = [np.rot90(f, -1).copy() for f in staged().frames(range(FIRST, FIRST + COUNT))]
            encode(words[2], frames, prepare=lambda stream: stream.set_display_rotation(90))
        assert morse(*words[1:]).code == 0

    return on_phone_video


def hides_the_mover(masked, moved):
    return masked[moved].mean() > 0.99 and masked.mean() < 0.3


@pytest.mark.parametrize("title", ["COLMAP", "nerfstudio"])
def test_no_keypoint_falls_on_a_mover(run, staged, title):
    segment, extract, *rest = recipe(title)
    run(segment)
    pictures = Path(option(extract, "--image_path"))
    assert option(extract, "--ImageReader.single_camera") == "1"

    def keypoints(database, **reader):
        options, shared = pycolmap.ImageReaderOptions(**reader), pycolmap.CameraMode.SINGLE
        pycolmap.extract_features(
            database, pictures, camera_mode=shared, reader_options=options, device="cpu"
        )
        on_mover = []
        with pycolmap.Database.open(database) as found:
            assert (found.num_cameras(), found.num_images()) == (1, 2)
            for image in found.read_all_images():
                x, y = found.read_keypoints(image.image_id)[:, :2].astype(int).T
                frame = FIRST + int(image.name[:5])
                on_mover.extend(staged().moved(frame, frame + 1)[y, x])
        return sum(on_mover), len(on_mover)

    unmasked = keypoints("plain.db")
    masked = keypoints("masked.db", mask_path=option(extract, "--ImageReader.mask_path"))
    assert (unmasked[0] > 10, masked[0]) == (True, 0)
    assert masked[1] > 0.6 * unmasked[1]
    if title == "nerfstudio":
        data, mapper = Path(option(rest[-1], "--data")), rest[-2]
        assert data / option(rest[-1], "--colmap-path") == Path(
            option(mapper, "--output_path"), "0"
        )
        _, left_out = nerfstudio(data / "images/00000.jpg", data / option(rest[-1], "--masks-path"))
        assert hides_the_mover(left_out, staged().moved(FIRST, FIRST + 1))


@pytest.mark.parametrize(
    ("title", "tool", "masks"), [("OpenSfM", opensfm, "masks"), ("OpenDroneMap", odm, "images")]
)
def test_a_project_folder(run, staged, title, tool, masks):
    segment, reconstruct = recipe(title)
    run(segment)
    project = Path(reconstruct[-1])
    _, left_out = tool(project / "images/00000.jpg", project / masks)
    assert hides_the_mover(left_out, staged().moved(FIRST, FIRST + 1))


def test_object_removal(run, staged):
    segment, inpaint = recipe("Object removal")
    run(segment)
    given = propainter(Path(option(inpaint, "--video")), Path(option(inpaint, "--mask")))
    for frame, (_, masked) in enumerate(given, FIRST):
        assert hides_the_mover(masked, np.rot90(staged().moved(frame, frame + 1), -1))


def test_compositing(run, staged):
    segment, check = recipe("Compositing")
    for words in (segment, check):
        run([*words, "--end", "2"])
    alpha = decode(option(segment, "--out"), "rgba")[1][0][..., 3]
    assert alpha[staged().moved(FIRST, FIRST + 1)].mean() > 200 > 30 > alpha.mean()
    assert decode(option(check, "--out"))[1][0].shape == (270, 960, 3)

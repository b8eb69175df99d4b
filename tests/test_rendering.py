import cv2
import numpy as np
import pytest
from media import overlap, scenery

from morse_cli.rendering import raster
from morse_cli.rendering.cards import Camera, Card, Label, Scene
from morse_cli.rendering.lens import Mount, smeared
from morse_cli.rendering.props import Props, with_alpha
from morse_cli.rendering.scenes import SceneBuilder

KINDS = ["photo_scene", "world_scene", "street_scene", "walk_scene", "crowd_scene"]


def test_a_card_lands_where_the_pinhole_says_and_moves_only_when_it_does():
    poses = np.array([[[x, -0.2, 2], [0.4, 0, 0], [0, 0.4, 0]] for x in (0, 0, 0.1)])
    positions = np.array([[0, 0, 0], [0.2, 0, 0], [0.2, 0, 0]])
    camera = Camera((60, 80), np.full(3, 100.0), np.tile(np.eye(3), (3, 1, 1)), positions)
    scene = Scene(camera, [Card([with_alpha(scenery(0, (20, 20)))], poses)])
    drawings = [raster.draw(scene, frame) for frame in range(3)]
    boxes = [cv2.boundingRect((drawing.owner == 0).astype(np.uint8)) for drawing in drawings]
    assert boxes == [(40, 20, 20, 20), (30, 20, 20, 20), (35, 20, 20, 20)]
    assert (raster.label(scene, drawings[0], 1) == Label.STILL_OBJECT).sum() == 400
    assert (raster.label(scene, drawings[0], 2) == Label.MOVING).sum() == 400
    assert camera.pose_between(0, 1)[:6] == pytest.approx([0, 0, 0, 1, 0, 0], abs=1e-4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(4))
def test_nothing_moves_in_a_still_scene_or_against_the_same_frame(kind, seed):
    def labels(liveliness, target):
        scene = getattr(
            SceneBuilder(np.random.default_rng(seed), Props(), (64, 96), 3, liveliness), kind
        )()
        return raster.label(scene, raster.draw(scene, 0), target)

    assert labels(0, 2).max() < Label.MOVING
    assert labels(1, 0).max() < Label.MOVING


@pytest.mark.parametrize("seed", range(12))
def test_labels_follow_a_jolted_camera_which_never_sees_past_the_picture(seed):
    mount = Mount(np.random.default_rng(seed), (90, 160), (-8, -1, 0, 1, 8))
    labels = np.zeros((90, 160), np.uint8)
    labels[30:60, 60:100] = 1
    rim = np.pad(np.zeros((86, 156), np.uint8), 2, constant_values=1)
    for frame in range(5):
        shown, told = mount.picture(frame, 255 * labels), mount.labels(frame, labels)
        assert overlap(shown > 127, told > 0) > 0.85
        assert not mount.labels(frame, rim)[5:-5, 5:-5].any()


def test_a_point_is_smeared_evenly_along_its_step():
    point = np.pad(np.full((1, 1), 250, np.uint8), 4)
    assert np.array_equal(smeared(point, np.array([2, 2])), np.pad(50 * np.eye(5), 2))

import cv2
import numpy as np
import pytest
from media import scenery

from morse_cli.rendering import raster
from morse_cli.rendering.cards import Camera, Card, Label, Scene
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

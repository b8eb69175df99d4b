"""Our own benchmark: rendered clips in the paper's three settings, with exact region labels."""

from collections.abc import Iterator
from itertools import count

import cv2
import numpy as np
from numpy.random import Generator

from morse_cli.evaluation.datasets import Case
from morse_cli.evaluation.metrics import UNDECIDED
from morse_cli.frames import Array, Size, enlarge
from morse_cli.rendering import raster
from morse_cli.rendering.cards import Label, Scene
from morse_cli.rendering.lens import expose
from morse_cli.rendering.props import Bone, Props, smooth_noise
from morse_cli.rendering.scenes import SceneBuilder

CLIPS_A_SETTING, TINY_CLIPS, FRAMES = 14, 6, 16
# Each setting's chance that an actor moves, and that it starts or stops in a frame.
SETTINGS = {"static": (0.0, 0.0), "dynamic-static": (0.6, 0.12), "dynamic": (0.8, 0.0)}
SIZES_HW = ((360, 640), (360, 640), (640, 360), (420, 560), (300, 720))

CRANE = (
    Bone(-1, 3.14, 0.5, 0.3), Bone(-1, 0, 0.3, 0.22),
    Bone(1, 1.2, 0.35, 0.12, 1, 0.3), Bone(2, 1.0, 0.3, 0.1, 1, -0.4),
)  # fmt: skip
TRIPOD = (
    Bone(-1, 0, 0.4, 0.36), Bone(0, 1.9, 0.35, 0.1, 0.7, 0.4), Bone(0, -1.9, 0.35, 0.1, 0.7, 0.4),
    Bone(-1, 2.7, 0.52, 0.1, 0, 0.3), Bone(-1, 3.14, 0.5, 0.1, 0, -0.3),
    Bone(-1, -2.7, 0.52, 0.1, 0, 0.3),
)  # fmt: skip


class UnseenProps(Props):
    """Mosaics, marble, stars and machines. Training has none of them."""

    def surface(self, rng: Generator, side: int) -> Array:
        base = rng.uniform(50, 205, 3)
        if rng.random() < 0.5:
            seeds = (rng.random((side, side)) > rng.uniform(0.004, 0.03)).astype(np.uint8)
            tiles: Array = cv2.distanceTransformWithLabels(seeds, cv2.DIST_L2, 3)[1]
            shades = rng.normal(0, 25, (tiles.max() + 1, 1)) + rng.normal(
                0, 8, (tiles.max() + 1, 3)
            )
            paint = base + shades[tiles]
        else:
            veins = 5 * smooth_noise(rng, (side, side), 5) + smooth_noise(
                rng, (side, side), side // 5
            )
            paint = base + np.sin(veins)[..., None] * (rng.uniform(15, 40) + rng.normal(0, 8, 3))
        return cv2.GaussianBlur(paint.clip(0, 255).astype(np.uint8), (3, 3), 0.7)

    def silhouette(self, rng: Generator) -> Array:
        angles = np.linspace(0, 2 * np.pi, 2 * rng.integers(4, 9), endpoint=False)
        radii = np.resize([46, rng.uniform(22, 34)], len(angles))
        points = 48 + np.stack([np.sin(angles), np.cos(angles)], 1) * radii[:, None]
        return cv2.fillPoly(
            np.zeros((96, 96), np.uint8), [points.astype(np.int32)], (255,), cv2.LINE_AA
        )

    def limb(self, rng: Generator) -> Array:
        hexagon = np.array([[12, 0], [23, 9], [21, 56], [12, 63], [2, 56], [0, 9]], np.int32)
        return cv2.fillPoly(np.zeros((64, 24), np.uint8), [hexagon], (255,), cv2.LINE_AA)

    def skeleton(self, rng: Generator) -> tuple[Bone, ...]:
        return CRANE if rng.random() < 0.5 else TRIPOD


def film(scene: Scene) -> tuple[list[Array], list[Array]]:
    """Each frame, and what moves between it and any frame up to two away.

    A label is the number of the actor that moves there, 0 or `UNDECIDED`.
    """
    frames = range(len(scene.camera.positions))
    pictures, truth = [], []
    actors = np.array([*(max(1, card.actor) for card in scene.cards), 0], np.int8)
    for source in frames:
        drawing = raster.draw(scene, source)
        targets = (t for t in frames if 0 < abs(t - source) <= 2)
        pictures.append(drawing.rgb)
        labels = np.array([raster.label(scene, drawing, target) for target in targets])
        undecided = (labels == Label.UNKNOWN).any(0) * np.int8(UNDECIDED)
        truth.append(np.where((labels == Label.MOVING).any(0), actors[drawing.owner], undecided))
    return pictures, truth


def render_clip(
    setting: str, number: int, size_hw: Size, frames: int = FRAMES
) -> tuple[list[Array], list[Array]]:
    for attempt in count():
        rng = np.random.default_rng([list(SETTINGS).index(setting), number, attempt])
        builder = SceneBuilder(rng, UnseenProps(), size_hw, frames, *SETTINGS[setting], pace=0.8)
        kinds = builder.world_scene, builder.photo_scene, builder.world_scene, builder.street_scene
        scene = kinds[number % 4]()
        # A clip of a moving setting whose movers are all out of sight would test nothing.
        seen = (
            raster.label(scene, raster.draw(scene, f), f + 1) == Label.MOVING
            for f in (0, frames // 2)
        )
        if setting == "static" or any(0.005 < moving.mean() < 0.5 for moving in seen):
            break
    pictures, truth = film(scene)
    return expose(rng, pictures, moving=True), truth


def tiny_clip(number: int, frames: int = FRAMES) -> tuple[list[Array], list[Array]]:
    """Twelve things of 12 px in 1080p, on a ground that stands still or, in odd clips, goes by."""
    rng, (height, width), side = np.random.default_rng([3, number]), (1080, 1920), 12
    ground = enlarge(UnseenProps().surface(rng, 512), (height + 200, width + 200))
    pan = rng.integers(-6, 7, 2) * (number % 2)
    places, turns = rng.uniform(0.15, 0.85, (12, 2)) * (width, height), rng.uniform(0, 7, 12)
    steps = rng.uniform(3, 10, (12, 1)) * np.column_stack([np.cos(turns), np.sin(turns)])
    colours, pictures, truth = rng.integers(0, 256, (12, 3)), [], []
    for tick in range(frames):
        left, top = 100 + tick * pan
        pictures.append(ground[top : top + height, left : left + width].copy())
        truth.append(np.zeros((height, width), np.int8))
        for actor, (x, y) in enumerate((places + tick * (steps - pan)).astype(int)):
            box = np.s_[y : y + side, x : x + side]
            pictures[-1][box], truth[-1][box] = colours[actor], actor + 1
    return [cv2.GaussianBlur(picture, (3, 3), 0.7) for picture in pictures], truth


def benchmark_cases() -> Iterator[Case]:
    for setting in SETTINGS:
        for number in range(CLIPS_A_SETTING):
            pictures, truth = render_clip(setting, number, SIZES_HW[number % len(SIZES_HW)])
            yield Case(
                setting, f"{number:02}", pictures, None if setting == "static" else truth.copy, True
            )
    for number in range(TINY_CLIPS):
        pictures, truth = tiny_clip(number)
        yield Case("tiny", f"{number:02}", pictures, truth.copy, True)

"""The still world: a photograph in relief, or a room or street built of planes.

The first camera stands at the origin, and the ground is one unit below it.
"""

from itertools import pairwise

import cv2
import numpy as np
from numpy.random import Generator

from morse_cli.frames import Array, Size, dilated
from morse_cli.rendering.cards import Card, Label, rotation
from morse_cli.rendering.props import Props, log_uniform, smooth_noise, with_alpha

RELIEF_HW = (48, 80)


def facing_plane(size_hw: Size, focal_px: float, depth: float) -> Array:
    """The pose of a card that exactly fills a level camera's view."""
    height, width = np.array(size_hw) * depth / focal_px
    return np.array([[-width / 2, -height / 2, depth], [width, 0, 0], [0, height, 0]])


def landscape(rng: Generator) -> Array:
    """Inverse depth over a picture: ground that nears toward the bottom, walls, and bumps."""
    y, x = np.ogrid[-1:1:48j, -1:1:80j]
    relief = np.maximum(rng.uniform(0, 0.5) * (y - rng.uniform(-1.2, 0.4)), rng.uniform(0.01, 0.2))
    for _ in range(rng.integers(3)):
        relief = np.maximum(relief, rng.normal(0, 0.25) * x + rng.normal(0, 0.05) * y)
    bumps = smooth_noise(rng, RELIEF_HW, int(rng.integers(3, 10))) * log_uniform(rng, 0.01, 0.3)
    return (relief * np.exp(bumps)).astype(np.float32)


def photograph(picture: Array, relief: Array, pose: Array, count: int) -> Card:
    poses = np.tile(pose, (count, 1, 1))
    return Card(
        [with_alpha(picture)], poses, Label.BACKGROUND, relief=relief, eyes=np.zeros((count, 3))
    )


def without(picture: Array, mask: Array, filler: Array) -> Array:
    """The picture with its subject painted out, in the colours around it and `filler`'s grain."""
    hole = dilated(mask, 5)
    known = cv2.resize(
        with_alpha(picture) * ~hole[..., None], (28, 16), interpolation=cv2.INTER_AREA
    )
    known = cv2.GaussianBlur(known.astype(np.float32), (0, 0), 2.5)
    wash = cv2.resize(255 * known[..., :3] / (known[..., 3:] + 1e-3), picture.shape[1::-1])
    grain = cv2.resize(filler, picture.shape[1::-1]).astype(np.float32)
    patch = cv2.convertScaleAbs(wash + 0.7 * (grain - cv2.blur(grain, (15, 15))))
    return np.where(hole[..., None], patch, picture)


def world(rng: Generator, props: Props, count: int, street: bool) -> list[Card]:
    """Ground, a far backdrop, and perhaps walls to each side and a ceiling."""
    turn = rotation(np.array([0, rng.normal(0, 0.03 if street else 0.35), 0]))
    far = rng.uniform(40, 90) if street else log_uniform(rng, 4, 40)
    cards = []

    def plane(paint: Array, corner: Array, across: Array, down: Array, tile: float) -> None:
        poses = np.tile(np.array([corner, across, down], float) @ turn.T, (count, 1, 1))
        repeats = (float(np.linalg.norm(across)) / tile, float(np.linalg.norm(down)) / tile)
        cards.append(Card([paint], poses, Label.BACKGROUND, repeats))

    def level(y: float, paint: Array, tile: float) -> None:
        # Strips, so that each can blur its texture for its own distance.
        for near, away in pairwise([-2, *np.geomspace(2.5, far + 1, 4)]):
            half = 3 * away + 6
            plane(paint, np.array([-half, y, near]), (2 * half) * _X, (away - near) * _Z, tile)

    ground = props.surface(rng, 160)
    if street and rng.random() < 0.75:
        ground = _asphalt(rng, ground)
    level(1, with_alpha(ground), rng.uniform(1.5, 4))

    sky = props.backdrop(rng, (256, 448))[0]
    pose = np.array([[-0.55 * far, 1 - 0.5 * far, far], 1.1 * far * _X, 0.6 * far * _Y])
    cards.append(photograph(sky, np.ones((2, 2), np.float32), pose, count))

    top = rng.uniform(1.8, 5)
    for side in (-1, 1):
        if rng.random() < (0.4 if street else 0.6):
            x = side * rng.uniform(*((2.5, 8) if street else (0.7, 4)))
            for near, away in pairwise([-2, *np.geomspace(3, far, 3)]):
                paint = with_alpha(props.surface(rng, 160))
                plane(paint, np.array([x, 1 - top, near]), (away - near) * _Z, top * _Y, top)
    if not street and rng.random() < 0.2:
        level(1 - top, with_alpha(props.surface(rng, 96)), 4)
    return cards


def _asphalt(rng: Generator, paint: Array) -> Array:
    grey = paint.mean(-1, keepdims=True)
    road = rng.uniform(60, 150) + log_uniform(rng, 0.02, 0.5) * (grey - grey.mean())
    road = (road + rng.normal(0, 3, 3)).clip(0, 255).astype(np.uint8)
    road[: rng.choice([50, 160]), 78:83] = rng.integers(170, 250)
    return road


_X, _Y, _Z = np.eye(3)

"""The example scene: the camera pans, and then also travels, past two figures.

The one on the left stands for half a second, lifts an arm, and then walks. The other never moves.
"""

import cv2
import numpy as np

from morse_cli.frames import Array, Size
from morse_cli.rendering import actors, raster
from morse_cli.rendering.cards import Camera, Card, Label, Scene, rotation
from morse_cli.rendering.props import PERSON, Props, smooth_noise, with_alpha

FRAMES, ARM_STARTS, WALK_STARTS = 72, 12, 40
_FOREARM, _UPPER_ARM = 5, 4


def scene(size_hw: Size = (360, 640)) -> Scene:
    rng, ticks = np.random.default_rng(4), np.arange(FRAMES, dtype=float)

    def paint(colour: tuple[int, int, int], grain: float, side: int = 96) -> Array:
        noise = sum(smooth_noise(rng, (side, side), cells) for cells in (4, side // 8, side // 3))
        return (colour + grain * np.asarray(noise)[..., None]).clip(0, 255).astype(np.uint8)

    def plane(texture: Array, pose: list[list[float]], repeats: tuple[float, float]) -> Card:
        poses = np.tile(np.array(pose, float), (FRAMES, 1, 1))
        return Card([with_alpha(texture)], poses, Label.BACKGROUND, repeats)

    def role(x: float | Array, depth: float, height: float) -> actors.Role:
        feet = np.stack(np.broadcast_arrays(x, 1 + 0 * ticks, depth), 1)
        return actors.Role(feet, np.tile(np.eye(3), (FRAMES, 1, 1)), height, 200, ticks)

    def person(where: actors.Role, shirt: tuple[int, int, int], angles: list[Array]) -> list[Card]:
        top, skin, legs = (
            paint(shirt, 13, 64),
            paint((176, 120, 88), 8, 48),
            paint((52, 60, 84), 9, 64),
        )
        paints = [top, skin, top, skin, top, skin, legs, legs, legs, legs]
        return actors.articulate(where, PERSON, angles, paints, Props().limb(rng))

    wall, paving = paint((206, 190, 166), 7, 256), paint((128, 138, 122), 7, 256)
    cv2.rectangle(wall, (70, 50), (186, 170), (84, 110, 132), -1)
    for corner in ((70, 50), (128, 50)):
        cv2.rectangle(wall, corner, (corner[0] + 58, 170), (240, 238, 230), 4)
    cv2.rectangle(paving, (0, 0), (255, 255), (92, 100, 90), 4)
    cards = [plane(wall, [[-12, -5, 8], [24, 0, 0], [0, 6, 0]], (12, 3))]
    cards += [plane(paving, [[-12, 1, z], [24, 0, 0], [0, 0, 2]], (24, 2)) for z in (0, 2, 4, 6)]
    for x, depth, side in ((-2.6, 5.5, 0.9), (0.4, 6, 0.7), (2.2, 3.4, 0.55)):
        crate = paint((150, 108, 66), 9)
        cv2.polylines(
            crate,
            [np.array([[8, 8], [87, 8], [87, 87], [8, 87], [8, 8], [87, 87]])],
            False,
            (104, 72, 42),
            9,
        )
        edge = cv2.blur(np.pad(np.full((90, 90), 255, np.uint8), 3), (3, 3))
        pose = np.array([[0, -1, 0], [1, 0, 0], [0, 1.03, 0]])
        cards.append(Card([with_alpha(crate, edge)], role(x, depth, side).place(pose)))

    lifted = np.clip(ticks - ARM_STARTS, 0, WALK_STARTS - ARM_STARTS) / (WALK_STARTS - ARM_STARTS)
    walked = np.maximum(ticks - WALK_STARTS, 0)
    angles = [bone.swing * np.sin(0.25 * walked) for bone in PERSON]
    angles[_UPPER_ARM] = angles[_UPPER_ARM] + 0.25 + 1.1 * lifted
    angles[_FOREARM] = angles[_FOREARM] + 1.1 * lifted
    cards += person(role(-0.75 + 0.025 * walked, 3.2, 1.55), (62, 130, 200), angles)
    cards += person(role(1.35, 3.9, 1.55), (232, 190, 70), [0 * ticks] * len(PERSON))

    positions = np.stack([0.3 * (ticks / FRAMES) ** 3 - 0.1, 0 * ticks, 0.0005 * ticks], 1)
    turns = np.array(
        [
            rotation(np.array([0.07 + 0.01 * np.sin(0.15 * tick), 0.07 - 0.002 * tick, 0]))
            for tick in ticks
        ]
    )
    return Scene(Camera(size_hw, np.full(FRAMES, 0.8 * max(size_hw)), turns, positions), cards)


def pictures(size_hw: Size = (360, 640)) -> list[Array]:
    staged = scene(size_hw)
    return [raster.draw(staged, frame).rgb for frame in range(FRAMES)]

"""Scenes are textured cards in 3D, seen by a pinhole camera: x right, y down, z forward."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property

import cv2
import numpy as np

from morse_cli.frames import Array, Size


class Label(IntEnum):
    BACKGROUND = 0
    STILL_OBJECT = 1
    MOVING = 2
    UNKNOWN = 3
    CREEPING = 4  # moving, though only a far frame shows it


@dataclass
class Card:
    """A parallelogram. Its texture coordinates (u, v) run from 0 to 1."""

    textures: Sequence[Array]  # RGBA; one for each frame, or one for all
    poses: Array  # [T, 3, 3]: in each frame the corner, the u edge and the v edge
    label: Label = Label.STILL_OBJECT  # what it counts as while it does not move
    repeats: tuple[float, float] = (1, 1)
    # Relief pushes each point along its ray from `eyes` [T, 3] to 1 / relief times the distance.
    relief: Array | None = None
    eyes: Array | None = None
    # Bending shifts each point by its weight in `bend` times `shifts` [T, 2], in (u, v).
    bend: Array | None = None
    shifts: Array | None = None
    is_light: bool = False  # a shadow or a reflection: it changes the picture, but not the labels
    actor: int = 0  # which thing it is a part of, from 1

    def texture(self, frame: int) -> Array:
        return self.textures[frame % len(self.textures)]

    @cached_property
    def ever_moves(self) -> bool:
        bends = self.shifts is not None and np.ptp(self.shifts, axis=0).any()
        return bool(bends or len(self.textures) > 1 or np.ptp(self.poses, axis=0).max() > 1e-9)


@dataclass
class Camera:
    size_hw: Size
    focal_px: Array  # [T]
    rotations: Array  # [T, 3, 3], world to camera
    positions: Array  # [T, 3]

    def projection(self, frame: int) -> Array:
        """Takes a world direction to homogeneous pixels."""
        (height, width), focal = self.size_hw, self.focal_px[frame]
        lens = np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])
        return lens @ self.rotations[frame]

    def project(self, frame: int, points: Array) -> Array:
        seen = (points - self.positions[frame]) @ self.projection(frame).T
        return seen[..., :2] / np.maximum(seen[..., 2:], 1e-3)

    def pose_between(self, source: int, target: int) -> Array:
        """Rotation vector, direction of travel (zero if none), and the source's field of view."""
        turn = cv2.Rodrigues(self.rotations[target] @ self.rotations[source].T)[0][:, 0]
        travel = self.rotations[source] @ (self.positions[target] - self.positions[source])
        view = 2 * np.arctan(self.size_hw[1] / 2 / self.focal_px[source])
        return np.array([*turn, *travel / (np.linalg.norm(travel) + 1e-6), view], np.float32)


@dataclass
class Scene:
    camera: Camera
    cards: list[Card]
    plates: list[Array] = field(default_factory=list)  # real frames to draw the cards over


def rotation(vector: Array) -> Array:
    return cv2.Rodrigues(np.asarray(vector, float))[0]

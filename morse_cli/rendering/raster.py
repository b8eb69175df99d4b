"""Drawing a scene, and telling for each pixel whether its point moved between two frames."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from morse_cli.frames import Array, enlarge, resize
from morse_cli.rendering.cards import Card, Label, Scene

# Between these, in pixels, two views cannot decide whether a point moved.
STILL_PX, MOVING_PX = 0.06, 0.35
_NEAR = 0.05

Box = tuple[slice, slice]


@dataclass(frozen=True)
class Drawing:
    frame: int
    rgb: Array
    owner: Array  # [H, W] int16: the card that shows, or -1
    placed: dict[int, tuple[Box, Array, Array]]  # each moving card's box, and u and v within it


def draw(scene: Scene, frame: int) -> Drawing:
    size_hw = scene.camera.size_hw
    rgb = scene.plates[frame].copy() if scene.plates else np.full((*size_hw, 3), 128, np.uint8)
    owner, nearness = np.full(size_hw, -1, np.int16), np.zeros(size_hw, np.float32)
    placed = {}
    position = scene.camera.positions[frame]

    def order(index: int) -> tuple[bool, float]:
        # Far to near, so that soft edges blend with what is really behind them.
        card = scene.cards[index]
        centre = np.array([1, 0.5, 0.5]) @ card.poses[frame]
        return card.label != Label.BACKGROUND, -float(np.linalg.norm(centre - position))

    for index in sorted(range(len(scene.cards)), key=order):
        card = scene.cards[index]
        found = _cast(scene, card, frame)
        if found is None:
            continue
        box, u, v, near = found
        shown = (near > nearness[box] * 0.999) & (near > 0)
        if card.relief is None or card.label != Label.BACKGROUND:
            shown &= (np.abs(u - 0.5) < 0.501) & (np.abs(v - 0.5) < 0.501)
        if not shown.any():
            continue
        texels = _look_up(card, frame, u, v, shown)
        alpha = texels[..., 3] * shown
        weight = alpha.astype(np.float32) / 255
        colour = cv2.cvtColor(texels, cv2.COLOR_RGBA2RGB)
        rgb[box] = cv2.blendLinear(colour, rgb[box], weight, 1 - weight)
        if not card.is_light:
            solid = alpha > 127
            np.copyto(owner[box], index, where=solid)
            np.copyto(nearness[box], near, where=solid)
            if card.ever_moves:
                placed[index] = (box, u, v)
    return Drawing(frame, rgb, owner, placed)


def label(scene: Scene, drawing: Drawing, target: int, moving_px: float = MOVING_PX) -> Array:
    """[H, W] uint8 `Label`s for the pair (the drawing's frame, `target`)."""
    source = drawing.frame
    at_rest = np.array([*(card.label for card in scene.cards), Label.BACKGROUND], np.uint8)
    labels = at_rest[drawing.owner]
    for index, (box, u, v) in drawing.placed.items():
        card, own = scene.cards[index], drawing.owner[box] == index
        if card.texture(source) is not card.texture(target):
            labels[box][own] = Label.MOVING
            continue
        uv = np.stack([u[own], v[own]], -1)
        then, now = (
            scene.camera.project(target, _in_world(card, frame, uv)) for frame in (source, target)
        )
        shift_px = np.hypot(*(now - then).T)
        if card.bend is None and shift_px.size and shift_px.mean() > moving_px:
            shift_px[:] = np.inf  # a rigid card that visibly moves has moved everywhere
        verdicts = np.array([card.label, Label.UNKNOWN, Label.MOVING], np.uint8)
        labels[box][own] = verdicts[np.digitize(shift_px, (STILL_PX, moving_px))]
    return labels


def _in_world(card: Card, frame: int, uv: Array) -> Array:
    if card.bend is not None and card.shifts is not None:
        rows, columns = (uv[:, ::-1] * card.bend.shape).astype(int).T
        weights = card.bend[rows.clip(0, len(card.bend) - 1), columns.clip(0, len(card.bend) - 1)]
        uv = uv + weights[:, None] * card.shifts[frame]
    return card.poses[frame, 0] + uv @ card.poses[frame, 1:]


def _cast(scene: Scene, card: Card, frame: int) -> tuple[Box, Array, Array, Array] | None:
    """Where each pixel's ray meets the card: (u, v) and inverse depth, within a bounding box."""
    projection, position = scene.camera.projection(frame), scene.camera.positions[frame]
    corner, across, down = card.poses[frame]
    to_pixels = projection @ np.column_stack([across, down, corner - position])
    box = _bounds(card, to_pixels, scene.camera.size_hw)
    if box is None:
        return None
    relieved = card.relief is not None and card.eyes is not None
    if card.eyes is not None:
        epipole = projection @ (card.eyes[frame] - position)
        to_pixels[:, 2] -= epipole
    if abs(np.linalg.det(to_pixels)) < 1e-6:
        return None
    to_card = np.linalg.inv(to_pixels).astype(np.float32)
    y, x = (np.arange(side.start, side.stop, dtype=np.float32) for side in box)
    u, v, near = (row[0] * x + (row[1] * y[:, None] + row[2]) for row in to_card)
    depth = 1 / np.maximum(near, 1e-6)
    u, v = u * depth, v * depth
    if relieved and card.relief is not None:
        nu, nv, nw = (to_card @ epipole).astype(np.float32)
        slide_u, slide_v = u * nw - nu, v * nw - nv
        coarse = [resize(a, (-(-len(y) // 4), -(-len(x) // 4))) for a in (u, v, slide_u, slide_v)]
        height = _read(card.relief, coarse[0] + coarse[2], coarse[1] + coarse[3])
        for _ in range(3):
            height = _read(
                card.relief, coarse[0] + height * coarse[2], coarse[1] + height * coarse[3]
            )
        height = enlarge(height, u.shape)
        u, v = u + height * slide_u, v + height * slide_v
        near = near * height / np.maximum(1 + height * nw, 1e-3)
    if card.bend is not None and card.shifts is not None:
        du, dv = card.shifts[frame].astype(np.float32)
        weight = _read(card.bend, u, v)
        weight = _read(card.bend, u - weight * du, v - weight * dv)
        u, v = u - weight * du, v - weight * dv
    return box, u, v, near


def _bounds(card: Card, to_pixels: Array, size_hw: tuple[int, int]) -> Box | None:
    if card.relief is not None and card.label == Label.BACKGROUND:
        return slice(0, size_hw[0]), slice(0, size_hw[1])
    corners = (
        _unit_square(0.02 if card.bend is None and card.relief is None else 0.15) @ to_pixels.T
    )
    ahead = corners[:, 2] > _NEAR
    if not ahead.any():
        return None
    if not ahead.all():  # clip the outline where it passes the camera
        following = np.roll(corners, 1, 0)
        a, b = (points[ahead != np.roll(ahead, 1)] for points in (corners, following))
        crossings = a + (b - a) * (_NEAR - a[:, 2:]) / (b[:, 2:] - a[:, 2:])
        corners = np.concatenate([corners[ahead], crossings])
    pixels = corners[:, 1::-1] / corners[:, 2:]
    top, left = np.floor(pixels.min(0)).clip(0, size_hw).astype(int)
    bottom, right = np.ceil(pixels.max(0) + 1).clip(0, size_hw).astype(int)
    return (slice(top, bottom), slice(left, right)) if bottom > top and right > left else None


@cache
def _unit_square(margin: float) -> Array:
    low, high = -margin, 1 + margin
    return np.array([[low, low, 1], [high, low, 1], [high, high, 1], [low, high, 1]])


def _read(texture: Array, u: Array, v: Array, repeats: tuple[float, float] = (1, 1)) -> Array:
    height, width = texture.shape[:2]
    x = u.clip(-1, 2) * np.float32(width * repeats[0]) - 0.5
    y = v.clip(-1, 2) * np.float32(height * repeats[1]) - 0.5
    return cv2.remap(texture, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def _look_up(card: Card, frame: int, u: Array, v: Array, shown: Array) -> Array:
    """Sample the texture, blurred where it is far enough away to shimmer."""
    texture = card.texture(frame)
    if min(u.shape) > 1:
        rows, columns = np.nonzero(shown[:-1:3, :-1:3])
        if len(rows):
            y, x = 3 * rows[len(rows) // 2], 3 * columns[len(rows) // 2]
            size = list(texture.shape[:2])
            for axis, (w, repeats) in enumerate([(v, card.repeats[1]), (u, card.repeats[0])]):
                step = np.hypot(w[y + 1, x] - w[y, x], w[y, x + 1] - w[y, x]) * repeats
                if step * size[axis] > 1.6:
                    size[axis] = max(1, round(1.2 / step))
            texture = resize(texture, (size[0], size[1]))
    return _read(texture, u, v, card.repeats)

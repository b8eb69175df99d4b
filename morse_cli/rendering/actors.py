"""Things that stand in a scene. Any of them may rest, travel, or move only a part.

Whether one moves is drawn apart from how it looks, so looks cannot stand in for motion.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from morse_cli.frames import Array
from morse_cli.rendering.cards import Card, rotation
from morse_cli.rendering.props import Bone, Props, log_uniform, smooth_noise, with_alpha


@dataclass(frozen=True)
class Role:
    """Where an actor stands in each frame, and what else it does."""

    feet: Array  # [T, 3]
    turns: Array  # [T, 3, 3]: its own axes to the world's
    height: float
    height_px: float  # as first seen; sets texture detail and the size of gestures
    clock: Array  # [T]: advances only while it is active
    travels: bool = False
    gestures: bool = False
    tempo: float = 1  # how fast its limbs go, as across a long gap in time

    def place(self, local: Array) -> Array:
        """A pose [3, 3] or [T, 3, 3] in its own axes, in heights, to the world's."""
        poses = self.height * local @ self.turns.transpose(0, 2, 1)
        poses[:, 0] += self.feet
        return poses

    def paint(self, rng: Generator, props: Props) -> Array:
        return props.surface(rng, int(np.clip(self.height_px * 0.8, 24, 160)))

    def wave(self, rng: Generator, lever: float) -> Array:
        """[T] angles that move the tip of a lever (in heights) by a visible amount a frame."""
        step = min(log_uniform(rng, 0.7, 12) / (lever * self.height_px), 0.35)
        rate = rng.uniform(0.1, 0.25) * rng.choice([-1, 1])
        return min(step / abs(rate), 1.2) * np.sin(rate * self.tempo * (self.clock - 1))


def cut_out(rng: Generator, role: Role, textures: list[Array], aspect: float) -> list[Card]:
    local = np.array([[-aspect / 2, -1, 0], [aspect, 0, 0], [0, 1, 0]])
    card = Card(textures, role.place(local))
    if len(textures) == 1 and role.height_px > 40 and rng.random() < 0.7:
        bulge = cv2.GaussianBlur(cv2.resize(textures[0][..., 3], (24, 24)), (0, 0), 3) / 255
        shape = bulge - 0.5 + 0.3 * smooth_noise(rng, (24, 24), 4)
        card.relief = (1 + rng.uniform(0.03, 0.2) * shape).astype(np.float32)
        card.eyes = role.place(np.array([[0, -0.5, -2.0]]))[:, 0]
    if len(textures) == 1 and (role.gestures or (role.travels and rng.random() < 0.4)):
        y, x = np.ogrid[-1:1:48j, -1:1:48j]
        angle = rng.uniform(0, 2 * np.pi)
        beyond = x * np.cos(angle) + y * np.sin(angle) - rng.uniform(-0.1, 0.6)
        card.bend = (beyond * rng.uniform(2, 6)).clip(0, 1).astype(np.float32)
        heading = angle + np.pi / 2 + rng.normal(0, 0.4)
        reach = role.wave(rng, 1).clip(-0.13, 0.13)
        card.shifts = reach[:, None] * (np.cos(heading), np.sin(heading))
    return [card]


def subject(rng: Generator, props: Props, role: Role, vehicle: bool) -> list[Card] | None:
    """A real cut-out. While it travels it may also play its own footage."""
    alive = role.travels and not vehicle and rng.random() < 0.6
    shown = (role.clock * min(role.tempo, 4)).astype(int)
    textures = props.subject(rng, int(shown[-1]) + 1 if alive else 1, vehicle)
    if textures is None:
        return None
    aspect = textures[0].shape[1] / textures[0].shape[0]
    if alive:
        return cut_out(rng, role, [textures[frame] for frame in shown], aspect)
    if rng.random() < (0.6 if role.gestures else 0.1):
        at_rest = Role(role.feet, role.turns, role.height, role.height_px, role.clock)
        return cut_out(rng, at_rest, textures, aspect) + arm(rng, props, role, textures[0])
    return cut_out(rng, role, textures, aspect)


def arm(rng: Generator, props: Props, role: Role, body: Array) -> list[Card]:
    """Two bones in front of a body, often in the body's own clothes."""
    height, width = body.shape[:2]
    clothes = body[height // 4 : height * 2 // 3, width // 3 : width * 2 // 3, :3]
    paints = [role.paint(rng, props), cv2.resize(clothes, (64, 64)), cv2.resize(clothes, (48, 48))]
    thickness = rng.uniform(0.06, 0.15)
    bones = (
        Bone(-1, rng.uniform(0, 6.3), rng.uniform(0.15, 0.3), thickness),
        Bone(0, rng.normal(0, 1), rng.uniform(0.15, 0.3), 0.8 * thickness),
    )
    shoulder = (rng.normal(0, 0.25 * width / height), -rng.uniform(0.4, 0.75), -0.25)
    return figure(rng, props, role, bones, paints, shoulder)


def figure(
    rng: Generator,
    props: Props,
    role: Role,
    bones: tuple[Bone, ...],
    paints: list[Array],
    root: tuple[float, float, float] = (0, -0.5, 0),
) -> list[Card]:
    stride = np.sin(role.clock * role.tempo * rng.uniform(0.1, 0.35) + rng.uniform(0, 6.3))
    waving = rng.integers(len(bones) > 2, len(bones)) if role.gestures else -1
    outline = props.limb(rng)
    angles, worn = [], []
    for index, bone in enumerate(bones):
        angle = np.full(len(stride), rng.normal(0, 0.03 + 0.4 * abs(bone.swing)))
        angle += bone.swing * stride * role.travels
        angles.append(angle + role.wave(rng, 1.5 * bone.length) if index == waving else angle)
        worn.append(paints[rng.integers(len(paints))])
    return articulate(role, bones, angles, worn, outline, root)


def articulate(
    role: Role,
    bones: tuple[Bone, ...],
    angles: list[Array],
    paints: list[Array],
    outline: Array,
    root: tuple[float, float, float] = (0, -0.5, 0),
) -> list[Card]:
    """A card for each bone, which in each frame is turned from rest by its entry in `angles`."""
    cards, joints = [], list[tuple[Array, Array, Array]]()
    for bone, turn, paint in zip(bones, angles, paints, strict=True):
        start, angle = np.tile(np.array(root, float), (len(turn), 1)), bone.angle + turn
        if bone.parent >= 0:
            base, span, inherited = joints[bone.parent]
            start, angle = base + bone.along * span - (0, 0, 0.01), angle + inherited
        along = np.stack([np.sin(angle), -np.cos(angle), 0 * angle], 1)
        joints.append((start, bone.length * along, angle))
        across = bone.width * np.stack([np.cos(angle), np.sin(angle), 0 * angle], 1)
        overlap = 0.3 * bone.width
        corner = start - across / 2 - overlap * along
        local = np.stack([corner, across, (bone.length + 2 * overlap) * along], 1)
        strip = paint[:, : max(6, round(len(paint) * min(1, bone.width / bone.length)))]
        cards.append(Card([with_alpha(strip, outline)], role.place(local)))
    return cards


def box(rng: Generator, props: Props, role: Role, width: float, depth: float) -> list[Card]:
    x, y, z = np.diag([width, 1, depth])
    corner = -(x / 2 + y)
    faces = [(corner, x, y), (corner, z, y), (corner + x, z, y), (corner, x, z)]
    paint = role.paint(rng, props)
    shades = (cv2.convertScaleAbs(paint, alpha=rng.uniform(0.6, 1.15)) for _ in faces)
    return [
        Card([with_alpha(shade)], role.place(np.array(face)))
        for face, shade in zip(faces, shades, strict=True)
    ]


def shadow(rng: Generator, role: Role, caster: Array) -> Card:
    """A shadow changes the picture, but the ground under it stays where it is."""
    alpha = cv2.GaussianBlur(cv2.resize(caster, (32, 32)), (0, 0), rng.uniform(0.5, 2))
    texture = with_alpha(
        np.zeros((32, 32, 3), np.uint8), (alpha * rng.uniform(0.2, 0.65)).astype(np.uint8)
    )
    fall = rotation(np.array([0, rng.uniform(-3, 3), 0])) @ (0, 0, rng.uniform(0.3, 1.2))
    across = np.array([rng.uniform(0.5, 1.2), 0, 0])
    local = np.array([fall - across / 2 - (0, 0.01, 0), across, -1.1 * fall])
    return Card([texture], role.place(local), is_light=True)


def close_up(rng: Generator, props: Props, role: Role) -> list[Card]:
    """A shoulder or a door frame: out of focus, and with little texture to follow."""
    found = props.subject(rng, 1) if rng.random() < 0.55 else None
    texture = found[0] if found else with_alpha(props.surface(rng, 96))
    aspect = texture.shape[1] / texture.shape[0] if found else log_uniform(rng, 0.04, 0.4)
    colour = texture[..., :3].astype(np.float32)
    mean = np.array(cv2.mean(colour, texture[..., 3])[:3])
    texture[..., :3] = mean + log_uniform(rng, 0.1, 1) * (colour - mean)
    return cut_out(
        rng, role, [cv2.GaussianBlur(texture, (0, 0), rng.uniform(0.3, 2))], min(aspect, 0.7)
    )


def door(rng: Generator, props: Props, role: Role) -> list[Card]:
    """Bare paint, on which a handle or a switch is all that shows the parallax."""
    paint = cv2.convertScaleAbs(
        props.surface(rng, 160), alpha=rng.uniform(0.02, 0.2), beta=rng.uniform(60, 200)
    )
    paint = paint[:, :32].copy()
    for _ in range(rng.integers(3)):
        y, x, side = rng.integers(70, 120), rng.integers(24), int(rng.integers(2, 8))
        paint[y : y + side, x : x + side] = props.surface(rng, 24)[:side, :side]
    return cut_out(rng, role, [with_alpha(paint)], rng.uniform(0.05, 0.2))


def reflection(rng: Generator, props: Props, role: Role) -> Card:
    """A faint patch of light that slides over what is behind it."""
    alpha = cv2.GaussianBlur(props.silhouette(rng), (0, 0), rng.uniform(2, 8))
    alpha = alpha * np.outer(np.hanning(96), np.hanning(96)) ** 0.5 * rng.uniform(0.15, 0.6)
    paint = cv2.convertScaleAbs(props.surface(rng, 48), beta=rng.uniform(0, 150))
    local = np.array([[-0.4, -1, 0], [0.8, 0, 0], [0, 1, 0]])
    return Card([with_alpha(paint, alpha.astype(np.uint8))], role.place(local), is_light=True)


def cast(rng: Generator, props: Props, role: Role, vehicle: bool = False) -> list[Card]:
    """Any actor in the given role."""
    kind = rng.random()
    if kind < (0.65 if vehicle else 0.5) and (cards := subject(rng, props, role, vehicle)):
        return cards
    if vehicle or (kind > 0.85 and not role.gestures):
        return box(rng, props, role, rng.uniform(0.7, 1.6), rng.uniform(0.5, 2.5))
    if kind < 0.68 and role.height_px > 12:
        paints = [role.paint(rng, props) for _ in range(rng.integers(1, 4))]
        return figure(rng, props, role, props.skeleton(rng), paints)
    texture = with_alpha(role.paint(rng, props), props.silhouette(rng))
    return cut_out(rng, role, [texture], log_uniform(rng, 0.35, 2))

"""Staging a scene: a set, actors with their roles, and a camera that moves among them."""

from dataclasses import dataclass, field, replace

import cv2
import numpy as np
from numpy.random import Generator

from morse_cli.frames import Array, Size, enlarge
from morse_cli.rendering import actors, sets
from morse_cli.rendering.actors import Role
from morse_cli.rendering.cards import Camera, Card, Scene, rotation
from morse_cli.rendering.props import Props, log_uniform, with_alpha


@dataclass
class SceneBuilder:
    rng: Generator
    props: Props
    size_hw: Size
    count: int  # frames
    liveliness: float  # the chance that an actor moves at all
    restlessness: float = 0.2  # the chance, each frame, that a mover starts or stops
    pace: float = 1.0  # scales every speed
    leap: float = 1.0  # scales the actors' speeds alone, as across a long gap in time
    freedom: float = 1.0  # scales how far the camera may travel and turn in the whole shot
    gesturing: float = 0.3  # the chance that a large mover stays put and moves only a part
    cards: list[Card] = field(default_factory=list)
    roles: list[Role] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.focal_px = max(self.size_hw) * log_uniform(self.rng, 0.55, 1.7)
        self.tilt = np.eye(3)
        self.ticks = np.arange(self.count, dtype=float)[:, None]

    def photo_scene(self, smallest: float = 0.1, fixed_share: float = 0.2) -> Scene:
        """A real picture in relief, with its own subject, if it has one, standing free."""
        rng = self.rng
        picture, mask = self.props.backdrop(rng, self.size_hw)
        relief = sets.landscape(rng)
        if mask is not None and np.count_nonzero(mask) > 50:
            self._free_subject(picture, mask, relief)
            picture = sets.without(picture, mask, self.props.surface(rng, 128))
        pose = sets.facing_plane(self.size_hw, self.focal_px, 1)
        self.cards.append(sets.photograph(picture, relief, pose, self.count))
        for _ in range(rng.integers(not self.roles, 4)):
            share = log_uniform(rng, smallest, 1.1)
            u, v = rng.uniform(0, 1), max(rng.uniform(0.3, 1.25), 0.8 * share)
            self._add(self._role(self._on_relief(relief, u, v), share * min(self.size_hw)))
        self._foreground(1 / float(relief.max()))
        return Scene(self._camera(1 / float(np.median(relief)), fixed_share), self.cards)

    def gesture_scene(self) -> Scene:
        """Large subjects that move an arm, mostly under a fixed camera."""
        self.liveliness, self.gesturing = 0.8, 0.9
        return self.photo_scene(smallest=0.55, fixed_share=0.6)

    def crowd_scene(self, shares: tuple[float, float] = (0.035, 0.16)) -> Scene:
        """Many small, slow things, mostly under a fixed camera."""
        rng = self.rng
        picture = self.props.backdrop(rng, self.size_hw)[0]
        if rng.random() < 0.3:
            floor = cv2.convertScaleAbs(
                self.props.surface(rng, 256), alpha=0.15, beta=rng.uniform(50, 215)
            )
            picture = enlarge(floor, self.size_hw)
        relief, pose = sets.landscape(rng), sets.facing_plane(self.size_hw, self.focal_px, 1)
        self.cards.append(sets.photograph(picture, relief, pose, self.count))
        self.liveliness, self.pace = 0.8 * (self.liveliness > 0), self.pace * rng.uniform(0.5, 1)
        typical = log_uniform(rng, *shares) * min(self.size_hw)
        for _ in range(rng.integers(2, 22)):
            feet = self._on_relief(relief, rng.random(), rng.uniform(0.1, 1))
            self._add(self._role(feet, typical * log_uniform(rng, 0.6, 1.6)))
        return Scene(self._camera(1 / float(np.median(relief)), 0.7), self.cards)

    def tiny_scene(self) -> Scene:
        """Things of a few pixels, as traffic is from the air."""
        return self.crowd_scene((0.018, 0.04))

    def world_scene(self) -> Scene:
        """A room or a yard, with things standing on its floor and some close to the lens."""
        rng = self.rng
        self.tilt = rotation(np.array([rng.uniform(-0.05, 0.45), 0, 0]))
        self.cards += sets.world(rng, self.props, self.count, street=False)
        for _ in range(rng.integers(2, 8)):
            depth = log_uniform(rng, 0.8, 7)
            x = rng.uniform(-0.5, 0.5) * depth * self.size_hw[1] / self.focal_px
            height = rng.uniform(0.8, 1.4) if depth < 2 else log_uniform(rng, 0.3, 1.6)
            height = min(height, depth * self.size_hw[0] / self.focal_px * 1.6)
            self._add(self._role(np.array([x, 1, depth]), height * self.focal_px / depth), True)
        self._poles(1, 8, 0)
        self._foreground(1.5)
        return Scene(self._camera(3, 0.12), self.cards)

    def walk_scene(self) -> Scene:
        """Long strides through still clutter and doorways, where much of the flow fails."""
        rng = self.rng
        self.liveliness *= 0.15
        self.tilt = rotation(np.array([rng.uniform(-0.05, 0.3), 0, 0]))
        self.cards += sets.world(rng, self.props, self.count, street=False)
        for _ in range(rng.integers(3, 14)):
            depth = log_uniform(rng, 1.3, 8)
            feet = np.array([rng.choice([-1, 1]) * rng.uniform(0.3, 0.6 * depth), 1, depth])
            self._add(self._role(feet, rng.uniform(0.3, 0.9) * self.focal_px / depth), True)
        for side in (-1, 1):
            if rng.random() < 0.4:
                depth = rng.uniform(0.9, 1.8)
                x = side * rng.uniform(0.35, 0.6) * depth * self.size_hw[1] / self.focal_px
                role = self._role(
                    np.array([x, 1, depth]), 2.4 * self.focal_px / depth, lively=False
                )
                self.cards += actors.door(rng, self.props, role)
        stride = min(log_uniform(rng, 0.03, 0.28) * self.pace, 0.8 * self.freedom / self.count)
        heading = rng.normal((0, 0, 0.8), (0.6, 0.08, 0.4))
        positions = (
            self.ticks * stride * heading / np.linalg.norm(heading) + self._shake(50) * stride
        )
        turns = self.ticks * rng.normal(0, (0.02, 0.2, 0.02)) * stride + self._shake(6)
        return Scene(self._film(positions, turns), self.cards)

    def street_scene(self) -> Scene:
        """Forward driving among parked things and traffic that slides along its epipolar lines."""
        rng = self.rng
        self.tilt = rotation(np.array([rng.normal(-0.02, 0.06), rng.normal(0, 0.06), 0]))
        self.cards += sets.world(rng, self.props, self.count, street=True)
        speed = min(log_uniform(rng, 0.08, 1.1) * self.pace, 4 * self.freedom / self.count)
        for _ in range(rng.integers(2, 7)):
            drives = rng.random() < self.liveliness
            x = rng.uniform(-7, 7) if drives else rng.choice([-1, 1]) * rng.uniform(1.3, 5)
            feet = np.array([x, 1, log_uniform(rng, 3.5, 30)])
            role = self._role(feet, rng.uniform(0.8, 1.5) * self.focal_px / feet[2], lively=False)
            if drives:
                own = speed * (
                    rng.uniform(0.7, 1.3) if rng.random() < 0.8 else -rng.uniform(0.5, 1)
                )
                role = replace(role, feet=feet + self.ticks * (0, 0, own), travels=True)
                role = replace(role, clock=self.ticks[:, 0])
            self._add(role, True, vehicle=True)
        self._poles(4, 25, 1.5)
        return Scene(self._film(self.ticks * (0, 0, speed), self._shake(0.7)), self.cards)

    def over_plates(self, plates: list[Array]) -> Scene:
        """Movers drawn over real footage, which brings real parallax and real noise."""
        self.restlessness = 0
        for _ in range(self.rng.integers(1, 4)):
            share = log_uniform(self.rng, 0.05, 0.8)
            feet = self._along_ray(self.rng.random(), self.rng.uniform(0.8 * share, 1.1), 3)
            role = self._role(feet, share * min(self.size_hw), lively=False)
            self._add(self._travelling(replace(role, clock=self.ticks[:, 0]), 2.5))
        still = np.zeros((self.count, 3))
        return Scene(self._film(still, still, zoom=0), self.cards, plates)

    def _along_ray(self, u: float, v: float, depth: float) -> Array:
        return np.array([1, u, v]) @ sets.facing_plane(self.size_hw, self.focal_px, depth)

    def _on_relief(self, relief: Array, u: float, v: float) -> Array:
        """A point just in front of the surface, or well in front where the feet are out of view."""
        row, column = (np.array([v, u]).clip(0, 0.999) * relief.shape).astype(int)
        near = relief[max(row - 12, 0) : row + 1, max(column - 3, 0) : column + 4].max()
        free = v > 1 or self.rng.random() < 0.15
        return self._along_ray(u, v, 1 / (near * (self.rng.uniform(1.1, 3) if free else 1.04)))

    def _free_subject(self, picture: Array, mask: Array, relief: Array) -> None:
        x, y, width, height = cv2.boundingRect(mask)
        u, v = (x + width / 2) / self.size_hw[1], (y + height) / self.size_hw[0]
        role = self._role(self._on_relief(relief, u, v + 0.01), height)
        texture = with_alpha(picture, cv2.GaussianBlur(mask, (3, 3), 0.7))
        texture = np.ascontiguousarray(texture[y : y + height, x : x + width])
        self._enter(role, actors.cut_out(self.rng, role, [texture], width / height))

    def _role(self, feet: Array, height_px: float, lively: bool = True) -> Role:
        rng = self.rng
        switches = rng.random(self.count - 1) < self.restlessness
        active = (np.cumsum(switches) % 2 == 0).astype(float)
        role = Role(
            feet=np.tile(feet, (self.count, 1)),
            turns=np.tile(np.eye(3), (self.count, 1, 1)),
            height=height_px * feet[2] / self.focal_px,
            height_px=height_px,
            clock=np.concatenate([[0], np.cumsum(active)]),
        )
        if not lively or rng.random() >= self.liveliness:
            return role
        if height_px > 45 and rng.random() < self.gesturing:
            return replace(role, gestures=True)
        return self._travelling(role, 0.5)

    def _travelling(self, role: Role, slowest_px: float) -> Role:
        rng, depth = self.rng, role.feet[0, 2]
        speed_px = log_uniform(rng, slowest_px, np.clip(role.height_px / 3, 3, 18))
        speed_px *= self.pace * self.leap
        heading = rng.normal(0, (1, 0.6 * (rng.random() < 0.35), 1))
        heading /= np.linalg.norm(heading * (1, 1, 0.35))
        velocity = heading * speed_px * depth / self.focal_px
        velocity[2] = np.clip(velocity[2], -0.4 * depth / self.count, depth / self.count)
        spin = rng.normal(0, (0.2, 1, 0.5)) * min(speed_px / role.height_px, 0.5 / self.count)
        spin *= rng.random() < 0.5
        turns = np.array([rotation(spin * tick) for tick in role.clock])
        return replace(
            role, feet=role.feet + role.clock[:, None] * velocity, turns=turns, travels=True
        )

    def _add(self, role: Role, grounded: bool = False, vehicle: bool = False) -> None:
        cards = actors.cast(self.rng, self.props, role, vehicle)
        if grounded and self.rng.random() < 0.6:
            cards.append(actors.shadow(self.rng, role, cards[0].texture(0)[..., 3]))
        self._enter(role, cards)

    def _enter(self, role: Role, cards: list[Card]) -> None:
        self.roles.append(role)
        self.cards += [replace(card, actor=len(self.roles)) for card in cards]

    def _foreground(self, depth: float) -> None:
        """Still things that sweep by close to the lens, and reflections: both mislead flow."""
        rng = self.rng
        if rng.random() < 0.3:
            u = rng.choice([0, 1]) + rng.normal(0, 0.13)
            feet = self._along_ray(u, rng.uniform(1.1, 1.7), depth * log_uniform(rng, 0.2, 0.8))
            role = self._role(feet, self.size_hw[0] * rng.uniform(1, 2), lively=False)
            self.cards += actors.close_up(rng, self.props, role)
            self.roles.append(role)
        if rng.random() < 0.15:
            feet = self._along_ray(rng.random(), rng.uniform(0.2, 1.1), depth * rng.uniform(0.6, 1))
            role = self._role(feet, self.size_hw[0] * log_uniform(rng, 0.1, 0.6), lively=False)
            self.cards.append(actors.reflection(rng, self.props, self._travelling(role, 0.5)))

    def _poles(self, nearest: float, farthest: float, clearance: float) -> None:
        rng = self.rng
        for _ in range(rng.choice([0, 0, 2, 5])):
            depth = log_uniform(rng, nearest, farthest)
            x = rng.choice([-1, 1]) * (clearance + rng.uniform(0, 0.5) * depth)
            role = self._role(
                np.array([x, 1, depth]), rng.uniform(0.7, 3) * self.focal_px / depth, False
            )
            texture = with_alpha(self.props.surface(rng, 64)[:, :8])
            self.cards += actors.cut_out(rng, role, [texture], log_uniform(rng, 0.01, 0.08))

    def _shake(self, pixels: float) -> Array:
        steps = self.rng.normal(0, pixels * self.rng.random() / self.focal_px, (self.count, 3))
        return np.cumsum(steps, 0) - steps[0]

    def _camera(self, depth: float, fixed_share: float) -> Camera:
        """Fixed, turning or travelling, and perhaps keeping its eye on the first actor."""
        rng, still = self.rng, np.zeros((self.count, 3))
        if rng.random() < fixed_share:
            return self._film(still, self._shake(0.3) * (rng.random() < 0.3), zoom=0)
        positions = still
        nearest = min(depth, *(role.feet[0, 2] for role in self.roles))
        if rng.random() < 0.75:
            step = (
                log_uniform(rng, 1, 30 if self.liveliness else 70)
                * self.pace
                * nearest
                / self.focal_px
            )
            heading = rng.normal(0, (1, 0.3, 1.3))
            heading /= np.linalg.norm(heading * (1, 1, 0.5))
            step = min(step, 0.4 * self.freedom * nearest / self.count)
            positions = self.ticks * heading * step + self._shake(60) * step
        pan = rng.normal(0, (0.4, 1, 0.25)) * log_uniform(rng, 0.2, 10) * self.pace / self.focal_px
        most = 0.2 * self.freedom / self.count
        turns = self.ticks * pan.clip(-most, most)
        if rng.random() < 0.4:
            sight = self.roles[0].feet - positions
            bearing = np.stack(
                [np.arctan2(sight[:, 1], sight[:, 2]), -np.arctan2(sight[:, 0], sight[:, 2])], 1
            )
            turns = np.pad(bearing - bearing[0], ((0, 0), (0, 1))) * rng.uniform(0.7, 1.05)
        return self._film(positions, turns + self._shake(1.5))

    def _film(self, positions: Array, turns: Array, zoom: float = 0.012) -> Camera:
        rate = self.rng.normal(0, zoom) * self.pace * (self.rng.random() < 0.15)
        rotations = np.array([rotation(turn) @ self.tilt for turn in turns])
        return Camera(
            self.size_hw, self.focal_px * np.exp(rate * self.ticks[:, 0]), rotations, positions
        )

"""Scenes in which the obvious reading of the flow is wrong."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator

from morse_cli.frames import Array, Size, enlarge
from morse_cli.geometry.warping import warp
from morse_cli.rendering import actors, sets
from morse_cli.rendering.cards import Camera, Card, Label, Scene, rotation
from morse_cli.rendering.lens import smeared
from morse_cli.rendering.props import log_uniform, smooth_noise, with_alpha
from morse_cli.rendering.scenes import SceneBuilder


@dataclass
class TrapBuilder(SceneBuilder):
    creeps: bool = False  # whatever travels does so by a fraction of a pixel a frame
    orbits: bool = False
    tempo: float = 1  # see `Role`

    def orbit_scene(self) -> Scene:
        """Round a large subject, which stays in view while the world sweeps by, as if it ran."""
        self.orbits = True
        scene = self.photo_scene(smallest=0.4) if self.rng.random() < 0.7 else self.world_scene()
        depth = self.rng.uniform(1, 2.5)
        for card in scene.cards:
            if card.relief is not None and card.label != Label.BACKGROUND:
                card.relief = (1 + depth * (card.relief - 1)).clip(0.6, None)
        return scene

    def rows_scene(self) -> Scene:
        """A walk between rows of parked things, too close and too alike to be matched."""
        rng = self.rng
        self.tilt = rotation(np.array([rng.uniform(-0.05, 0.2), rng.normal(0, 0.2), 0]))
        self.cards += sets.world(rng, self.props, self.count, street=True)
        for side in rng.choice([-1, 1], 2):
            x, height = side * rng.uniform(0.7, 2.5), rng.uniform(0.45, 1)
            looks = [self.props.subject(rng, 1) for _ in range(2)]
            for depth in np.cumsum(rng.uniform(0.3, 1.1, 9)) + rng.uniform(0.5, 3):
                feet = np.array([x + rng.normal(0, 0.15), 1, depth])
                role = self._role(feet, height * self.focal_px / depth, lively=False)
                if look := looks[rng.integers(2)]:
                    self.cards += actors.cut_out(rng, role, look, look[0].shape[1] / len(look[0]))
                else:
                    self._add(role)
        if self.liveliness:
            feet = np.array([rng.normal(0, 0.7), 1, rng.uniform(4, 9)])
            self._add(self._role(feet, 1.1 * self.focal_px / feet[2]), True)
        stride = min(log_uniform(rng, 0.03, 0.2) * self.pace, 3.5 / self.count)
        positions = self.ticks * stride * rng.normal((0, 0, 1), (0.15, 0.02, 0.1))
        turns = self.ticks * rng.normal(0, (0.01, 0.08, 0.01)) * stride + self._shake(20 * stride)
        return Scene(self._film(positions, turns), self.cards)

    def waving_scene(self) -> Scene:
        """Large subjects, each of which moves a part all the time."""
        rng, self.liveliness, self.gesturing, self.restlessness = self.rng, 1, 1, 0
        relief = self._hang(self.props.backdrop(rng, self.size_hw)[0])
        for _ in range(rng.choice([1, 1, 2])):
            share = rng.uniform(0.6, 1.3)
            feet = self._on_relief(relief, rng.uniform(0.2, 0.8), share + rng.uniform(0, 0.2))
            role = self._role(feet, share * self.size_hw[0])
            for _ in range(2):
                if cards := actors.subject(rng, self.props, role, vehicle=False):
                    break
            self.cards += cards or actors.cast(rng, self.props, role)
            self.roles.append(role)
        return Scene(self._camera(1 / float(np.median(relief)), 0.85), self.cards)

    def big_scene(self) -> Scene:
        """Large things, often on bare ground: they hold more matches than the world does."""
        rng = self.rng
        picture = self.props.backdrop(rng, self.size_hw)[0]
        if rng.random() < 0.55:
            picture = self.props.surface(rng, 256) if rng.random() < 0.5 else picture
            picture = bare(rng, enlarge(picture, self.size_hw))
        relief = self._hang(picture)
        self.gesturing, self.restlessness = 0.1, 0.02
        for _ in range(rng.choice([1, 1, 2])):
            share = log_uniform(rng, 0.25, 1.1)
            feet = self._on_relief(relief, rng.uniform(0.1, 0.9), rng.uniform(0.7 * share, 1.2))
            self._stand(self._role(feet, share * min(self.size_hw)), vehicle=rng.random() < 0.5)
        return Scene(self._camera(1 / float(np.median(relief)), 0.75), self.cards)

    def planes_scene(self) -> Scene:
        """Flat things before a flat ground, whose parallax looks just like sliding."""
        rng, still = self.rng, np.zeros((self.count, 3))
        ground = enlarge(self.props.surface(rng, 256), self.size_hw)
        y, x = np.ogrid[-1:1:48j, -1:1:80j]
        slope = rng.normal(0, 0.1, 2).clip(-0.25, 0.25)
        self._hang(ground, (0.25 * (1 + slope[0] * x + slope[1] * y)).astype(np.float32))
        for _ in range(rng.choice([1, 1, 2, 3])):
            share = log_uniform(rng, 0.3, 1.1)
            u, v = rng.uniform(0.2, 0.8), rng.uniform(0.3, 0.7) + share / 2
            role = self._role(
                self._along_ray(u, v, rng.uniform(1.6, 3.2)), share * min(self.size_hw)
            )
            role = replace(role, turns=role.turns @ rotation(rng.normal(0, (0.15, 0.15, 0.3))))
            self._slab(role)
        step = min(log_uniform(rng, 0.5, 12) * self.pace * 4 / self.focal_px, 2 / self.count)
        path = self.ticks * rng.normal(0, (0.7, 0.5, 0.3)) + self._shake(150)
        positions = (path - path[self.count // 2]) * step
        # A hand that moves round a thing also turns to keep it in view.
        turns = still + positions[:, [1, 0, 2]] * (-1, 1, 0) * rng.uniform(0, 0.4)
        return Scene(self._film(positions, turns + self._shake(2)), self.cards)

    def creep_scene(self) -> Scene:
        """Slabs and vehicles, which do not sway: however slowly they go, they are on their way."""
        rng, self.gesturing = self.rng, 0
        ground = self.props.backdrop(rng, self.size_hw)[0]
        if rng.random() < 0.4:
            ground = enlarge(self.props.surface(rng, 256), self.size_hw)
        relief = self._hang(ground)
        for _ in range(rng.choice([1, 1, 2, 3])):
            share = log_uniform(rng, 0.12, 0.9)
            feet = self._on_relief(relief, rng.uniform(0.1, 0.9), rng.uniform(share, 1.05))
            role = self._role(feet, share * min(self.size_hw))
            if rng.random() < 0.6:
                self._slab(role)
                self.roles.append(role)
            else:
                self._stand(role, vehicle=True)
        return Scene(self._camera(1 / float(np.median(relief)), 0.9), self.cards)

    def traffic_scene(self) -> Scene:
        """Things that dash past a fixed camera, often too fast and too blurred for the flow."""
        rng, still = self.rng, np.zeros((self.count, 3))
        ground = self.props.backdrop(rng, self.size_hw)[0]
        if rng.random() < 0.4:
            verge = int(rng.uniform(0, 0.6) * len(ground))
            ground[verge:] = bare(rng, ground[verge:])
        self._hang(ground, np.full(sets.RELIEF_HW, 0.01, np.float32))
        lane, typical = rng.normal(0, (1, 0.6)), log_uniform(rng, 0.1, 0.8)
        speed_px = log_uniform(rng, 0.006, 0.14) * max(self.size_hw)
        shutter, time = rng.uniform(0, 0.3) * (rng.random() < 0.6), self.ticks - self.count // 2
        for _ in range(rng.integers(1, 2 + int(0.7 / typical))):
            share = typical * log_uniform(rng, 0.7, 1.4)
            u, v = rng.uniform(-0.05, 1.05), rng.uniform(0.4 * share, 1 + 0.5 * share)
            feet = self._along_ray(u, v, 10 / share**0.5)
            role = self._role(feet, share * min(self.size_hw), lively=False)
            step_px = lane / np.hypot(*lane) * speed_px * rng.normal(rng.choice([-1, 1]), 0.2)
            if rng.random() < 0.85:
                path = np.pad(time * step_px * feet[2] / self.focal_px, ((0, 0), (0, 1)))
                nearing = (time * step_px[1] / self.size_hw[0] * rng.uniform(0, 0.7)).clip(
                    -0.7, 0.7
                )
                role = replace(role, feet=feet * np.exp(-nearing) + path, travels=True)
            first = len(self.cards)
            self._stand(role, vehicle=rng.random() < 0.75)
            for card in self.cards[first:] if role.travels else ():
                if len(card.textures) == 1:
                    reach = shutter * step_px * len(card.texture(0)) / role.height_px
                    card.textures = [smeared(card.texture(0), reach)]
        return Scene(self._film(still, still, zoom=0), self.cards)

    def water_scene(self) -> Scene:
        """Things afloat. Ripples pass through the water, and are no more a mover than a shadow."""
        rng = self.rng
        shore = self.props.backdrop(rng, self.size_hw)[0]
        relief = self._hang(shore)
        self.cards[0] = replace(self.cards[0], textures=Ripples(rng, shore), is_light=True)
        for _ in range(rng.integers(1, 4)):
            feet = self._on_relief(relief, rng.uniform(0.1, 0.9), rng.uniform(0.4, 1))
            self._add(self._role(feet, log_uniform(rng, 0.08, 0.5) * min(self.size_hw)))
        return Scene(self._camera(1 / float(np.median(relief)), 0.6), self.cards)

    def street_scene(self) -> Scene:
        """With signs and bridges, which grow and rise just as oncoming things would."""
        rng = self.rng
        for _ in range(rng.integers(4)):
            width = rng.uniform(20, 60) if rng.random() < 0.35 else rng.uniform(1, 5)
            corner = rng.uniform(-7, 7) - width / 2, -rng.uniform(3, 6), log_uniform(rng, 9, 40)
            pose = np.array(
                [corner, [width, 0, rng.normal(0, width / 6)], [0, rng.uniform(1, 2.5), 0]]
            )
            face = with_alpha(self.props.surface(rng, 96))
            self.cards.append(Card([face], np.tile(pose, (self.count, 1, 1))))
        scene = super().street_scene()
        driven = scene.camera.positions - scene.camera.positions[self.count // 2]
        for lane in rng.permutation([0, -2.6, 2.6])[: rng.integers(4) * (self.liveliness > 0)]:
            ahead = np.array([lane + rng.normal(0, 0.4), 1, log_uniform(rng, 5, 30)])
            role = self._role(ahead, rng.uniform(1, 1.5) * self.focal_px / ahead[2], lively=False)
            feet = ahead + scene.camera.positions + driven * rng.normal(0, 0.1)
            self._add(replace(role, feet=feet, travels=True), True, vehicle=True)
        if rng.random() < 0.5:  # under a clear sky, most of the picture shows no travel at all
            sky = next(
                c for c in scene.cards if c.relief is not None and c.label == Label.BACKGROUND
            )
            paint, horizon = sky.texture(0), int(rng.uniform(0.6, 0.85) * len(sky.texture(0)))
            paint[:horizon, :, :3] = bare(rng, paint[:horizon, :, :3], 0.1)
        return scene

    def _role(self, feet: Array, height_px: float, lively: bool = True) -> actors.Role:
        return replace(super()._role(feet, height_px, lively), tempo=self.tempo)

    def _add(self, role: actors.Role, grounded: bool = False, vehicle: bool = False) -> None:
        # A person this large and this slow would only be swaying.
        large = self.creeps and role.travels and role.height_px > 0.5 * self.size_hw[0]
        super()._add(role, grounded, vehicle or large)

    def _travelling(self, role: actors.Role, slowest_px: float) -> actors.Role:
        if not self.creeps:
            # In view in the middle of the shot, where a sample's source is, however fast it goes.
            role = super()._travelling(role, slowest_px)
            first, middle = role.feet[[0, self.count // 2]]
            aside = (first * middle[2] / first[2] - middle) * (1, 0, 0)
            return replace(role, feet=role.feet + aside)
        heading = self.rng.normal(0, (1, 0.3, 0))
        step = heading / np.linalg.norm(heading) * log_uniform(self.rng, 0.16, 0.9)
        path = self.ticks * step * role.feet[0, 2] / self.focal_px
        return replace(role, feet=role.feet + path)

    def _camera(self, depth: float, fixed_share: float) -> Camera:
        if not self.orbits:
            return super()._camera(depth, fixed_share)
        rng, subject = self.rng, max(self.roles, key=lambda role: role.height_px)
        pivot = subject.feet[self.count // 2] * (rng.random(), 0, rng.uniform(0.8, 1.3))
        angle = min(log_uniform(rng, 0.003, 0.03) * self.pace, 0.6 / self.count)
        axis = rng.normal((0, float(rng.choice([-1, 1])), 0), (0.3, 0.1, 0.05))
        turns = (self.ticks - self.count // 2) * angle * axis
        positions = np.array([pivot - rotation(-turn) @ pivot for turn in turns])
        positions += self._shake(100) * angle * pivot[2]
        return self._film(positions, turns + self._shake(2))

    def _hang(self, picture: Array, relief: Array | None = None) -> Array:
        relief = sets.landscape(self.rng) if relief is None else relief
        pose = sets.facing_plane(self.size_hw, self.focal_px, 1)
        self.cards.append(sets.photograph(picture, relief, pose, self.count))
        return relief

    def _slab(self, role: actors.Role) -> None:
        rng = self.rng
        if rng.random() < 0.3:
            self.cards += actors.box(rng, self.props, role, rng.uniform(0.6, 1.5), 0.2)
        else:
            face = with_alpha(self.props.surface(rng, 160))
            pose = np.array([[-0.5, -1, 0], [rng.uniform(0.6, 1.5), 0, 0], [0, 1, 0]])
            self.cards.append(Card([face], role.place(pose)))

    def _stand(self, role: actors.Role, vehicle: bool) -> None:
        """With a shadow that falls behind it, as it does when seen from above."""
        first = len(self.cards)
        self._add(role, vehicle=vehicle)
        if self.rng.random() < 0.5:
            body = self.cards[first]
            shade = actors.shadow(self.rng, role, body.texture(0)[..., 3])
            poses = body.poses.copy()
            poses[:, 0] += role.height * np.array([*self.rng.normal(0, 0.15, 2), 0.02])
            self.cards.append(replace(shade, poses=poses, label=Label.STILL_OBJECT))


def bare(rng: Generator, picture: Array, most_contrast: float = 0.25) -> Array:
    """With next to nothing left to follow, as on asphalt or in the sky."""
    tone = rng.uniform(60, 210) + rng.normal(0, 5, 3)
    paint = tone + log_uniform(rng, 0.02, most_contrast) * (picture - picture.mean((0, 1)))
    paint += 8 * smooth_noise(rng, picture.shape[:2], 3)[..., None]
    return paint.clip(0, 255).astype(np.uint8)


class Ripples(Sequence[Array]):
    """A texture for each frame, made when it is asked for: a shore, and water below it."""

    def __init__(self, rng: Generator, shore: Array) -> None:
        size_hw, self.shore = shore.shape[:2], shore
        rows = np.linspace(0, 1, size_hw[0], dtype=np.float32)[:, None, None]
        self.wet = (30 * (rows - rng.uniform(-0.6, 0.5))).clip(0, 1)
        tone = (
            rng.uniform(50, 170) + rng.normal(0, 8, 3) + rng.uniform(0, 20) * np.array([-1, 0, 1])
        )
        self.deep = (tone + rng.uniform(0, 0.5) * (shore[::-1] - tone)).astype(np.float32)
        period, stretch = log_uniform(rng, 2, 12), rng.uniform(2, 7)
        self.waves = [
            (
                _streaks(rng, size_hw, period * k, stretch),
                _streaks(rng, size_hw, period * k, stretch),
            )
            for k in (1, 3)
        ]
        self.rates, self.drifts = rng.uniform(0.03, 0.5, 2), rng.normal(0, (1, 0.4), (2, 2))
        self.strength = log_uniform(rng, 2, 18)

    def __len__(self) -> int:
        return 1000

    def __getitem__(self, frame: Any) -> Any:
        height = np.zeros(self.shore.shape[:2], np.float32)
        for (a, b), rate, drift in zip(self.waves, self.rates, self.drifts, strict=True):
            wave = cv2.addWeighted(a, np.cos(rate * frame), b, np.sin(rate * frame), 0)
            shift = np.column_stack([np.eye(2), frame * drift])
            height += cv2.warpAffine(wave, shift, a.shape[::-1], borderMode=cv2.BORDER_REFLECT)
        water = warp(self.deep, np.dstack([height, 2 * height])) + self.strength * height[..., None]
        return with_alpha(
            (self.shore + self.wet * (water - self.shore)).clip(0, 255).astype(np.uint8)
        )


def _streaks(rng: Generator, size_hw: Size, period: float, stretch: float) -> Array:
    cells = int(size_hw[0] / period) + 2, int(size_hw[1] / period / stretch) + 2
    noise = rng.standard_normal(cells, np.float32)
    return cv2.resize(noise, size_hw[::-1], interpolation=cv2.INTER_CUBIC)

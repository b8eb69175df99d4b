"""Short runs of labelled frames, of each kind that a recipe can mix."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise, starmap

import cv2
import numpy as np
import torch
from numpy.random import Generator

from morse_cli.frames import Array, connected_regions, enlarge, resize
from morse_cli.geometry.camera import camera_of, epipolar_residual
from morse_cli.geometry.flow import FlowPair, View, compose, match, pixel_grid
from morse_cli.geometry.matches import can_propagate
from morse_cli.rendering import raster
from morse_cli.rendering.cards import Label, Scene
from morse_cli.rendering.lens import Lens, expose
from morse_cli.rendering.props import log_uniform, smooth_noise
from morse_cli.rendering.scenes import SceneBuilder
from morse_cli.training.footage import Footage, difference, pick, recolour
from morse_cli.training.recipe import Recipe
from morse_cli.training.vivid import Vivid

Pairs = list[tuple[int, int]]  # the frame numbers of a source and its target


@dataclass
class LabelledClip:
    """A run of frames, with labels and camera poses for the pairs that were asked for."""

    pictures: list[Array]
    labels: list[Array]
    poses: Array | None = None
    subject_only: bool = False  # the labels leave out whatever else moves
    leaps: bool = False  # the frames stand for moments far apart

    def flows(self, pairs: Pairs) -> list[FlowPair]:
        self.steps = list(starmap(match, pairwise(map(View.of, self.pictures))))
        between = cache(lambda first, last: compose(self.steps[first:last]))
        flows = [between(s, t) if s < t else between(t, s).reverse for s, t in pairs]
        self._ignore_bystanders(flows)
        return flows

    def can_propagate(self, to_key: FlowPair) -> bool:
        return not self.leaps and can_propagate(to_key)

    def _ignore_bystanders(self, flows: list[FlowPair]) -> None:
        """Take the label off well-tracked background that leaves its epipolar lines."""
        for labels, pair in zip(self.labels, flows, strict=True) if self.subject_only else ():
            grid = pixel_grid(*pair.fb_error.shape)
            points = torch.from_numpy(np.dstack([grid, grid + pair.forward])).unbind(-1)
            off_line = epipolar_residual(camera_of(pair).fundamental, *points)[0].abs().numpy()
            clear = (off_line > 0.6) & (pair.fb_error < 0.2) & (pair.source.texture > 1)
            moving = enlarge(cv2.blur(clear.astype(np.float32), (7, 7)), labels.shape) > 0.5
            labels[(labels == Label.BACKGROUND) & moving] = Label.UNKNOWN


class ClipSampler:
    def __init__(self, recipe: Recipe, footage: Footage) -> None:
        self.recipe, self.footage = recipe, footage
        self.kinds: dict[str, Callable[[Generator, Pairs], LabelledClip]] = {
            "photo": partial(self._rendered, SceneBuilder.photo_scene),
            "crowd": partial(self._rendered, SceneBuilder.crowd_scene),
            "gesture": partial(self._rendered, SceneBuilder.gesture_scene),
            "sway": self._swaying,
            "lean": self._leaning,
            "wobble": self._wobbling,
            "walk": partial(self._rendered, SceneBuilder.walk_scene),
            "world": partial(self._rendered, SceneBuilder.world_scene),
            "street": partial(self._rendered, SceneBuilder.street_scene),
            "moving": self._moving,
            "watched": self._watched,
            "static": self._static,
            "pasted": self._pasted,
        }

    def choose_kind(self, rng: Generator) -> str:
        shares = np.array(list(self.recipe.mix.values()))
        return str(rng.choice(list(self.recipe.mix), p=shares / shares.sum()))

    def shoot(self, rng: Generator, kind: str, pairs: Pairs) -> LabelledClip:
        """Through a camera with a real one's faults, and then to the recipe's size."""
        clip, size_hw = self.kinds[kind](rng, pairs), self.recipe.size_hw
        lens = Lens(rng, clip.labels[0].shape, _length(pairs), moving=rng.random() < 0.6)
        pictures = [lens.picture(*frame) for frame in enumerate(clip.pictures)]
        pictures = expose(rng, pictures, True, 1 if clip.poses is not None else 0.5)
        nearest = partial(cv2.resize, dsize=size_hw[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        labels = [
            nearest(lens.labels(s, own)) for (s, _), own in zip(pairs, clip.labels, strict=True)
        ]
        return replace(clip, pictures=[resize(p, size_hw) for p in pictures], labels=labels)

    def _rendered(
        self, build: Callable[[SceneBuilder], Scene], rng: Generator, pairs: Pairs
    ) -> LabelledClip:
        liveliness = rng.choice([0, 0.35, 0.7], p=[0.3, 0.3, 0.4])
        leap = log_uniform(rng, 3, 80) if rng.random() < 0.12 else 1
        if self.recipe.vivid and leap == 1 and rng.random() < self.recipe.vivid:
            return self._vivid(build, rng, pairs)
        count, first = self._excerpt(rng, pairs, 0.4 * (leap == 1))
        builder = SceneBuilder(rng, self.footage, self.recipe.size_hw, count, liveliness, leap=leap)
        return replace(_film(build(builder), pairs, first), leaps=leap > 1)

    def _vivid(
        self, build: Callable[[SceneBuilder], Scene], rng: Generator, pairs: Pairs
    ) -> LabelledClip:
        """Drawn large, so that shrinking smooths every edge and slows every motion."""
        height, width = self.recipe.size_hw
        large_hw, liveliness = (height * 3 // 2, width * 3 // 2), 0.7 * (rng.random() < 0.68)
        props = Vivid(self.footage, 0.85 * (rng.random() < self.recipe.prints))
        count, first = self._excerpt(rng, pairs, 0.85)
        source, target = (first + frame for frame in pairs[len(pairs) // 2 - 1])
        for _ in range(4):  # until the movers are in sight, and leave the world in sight too
            scene = build(
                SceneBuilder(rng, props, large_hw, count, liveliness, restlessness=0.07, pace=0.85)
            )
            if not liveliness:
                break
            moving = raster.label(scene, raster.draw(scene, source), target) == Label.MOVING
            if 0.002 < moving.mean() < 0.55:
                break
        return _film(scene, pairs, first)

    def _excerpt(self, rng: Generator, pairs: Pairs, chance: float) -> tuple[int, int]:
        """A shot's length, and where in it the clip begins.

        Only later in a shot do gestures turn back, and things come close or leave the picture.
        """
        spare = self.recipe.longest_shot - _length(pairs)
        spare = int(rng.integers(spare // 2, spare + 1)) if spare > 0 else 0
        if not spare or rng.random() >= chance:
            return _length(pairs), 0
        return _length(pairs) + spare, int(rng.integers(spare + 1))

    def _swaying(self, rng: Generator, pairs: Pairs) -> LabelledClip:
        """Nobody stands perfectly still, and that does not make their whole body a mover."""
        return self._drifting(
            rng, pairs, lambda: rng.normal(0, (1, 0.5, 0)) * log_uniform(rng, 0.06, 0.3)
        )

    def _leaning(self, rng: Generator, pairs: Pairs) -> LabelledClip:
        """Nor does shifting their weight, which is faster, and moves them all of a piece."""
        step_px = np.array([rng.choice([-1, 1]), rng.normal(0, 0.2), 0]) * rng.uniform(0.3, 1.5)
        return self._drifting(rng, pairs, lambda: step_px)

    def _drifting(self, rng: Generator, pairs: Pairs, step_px: Callable[[], Array]) -> LabelledClip:
        builder = SceneBuilder(rng, self.footage, self.recipe.size_hw, _length(pairs), 1)
        scene = builder.gesture_scene()
        ticks, cards = np.arange(_length(pairs))[:, None], []
        for card in scene.cards:
            if card.label != Label.BACKGROUND:
                step = step_px() * (card.poses[0, 0, 2] / scene.camera.focal_px[0])
                lean = np.array([1, 0, -rng.random()])  # the feet move less than the head
                card = replace(card, poses=card.poses + lean[:, None] * (ticks * step)[:, None])
            cards.append(card)
        return _film(scene, pairs, shown=replace(scene, cards=cards))

    def _wobbling(self, rng: Generator, pairs: Pairs) -> LabelledClip:
        """A real picture that breathes, as a standing subject or a codec makes it."""
        size_hw = self.recipe.size_hw
        picture, mask = self.footage.backdrop(rng, size_hw)
        cells = int(rng.integers(2, 9))
        if mask is None:
            mask = (smooth_noise(rng, size_hw, cells + 2) > rng.random()) * np.uint8(255)
        step = np.dstack([smooth_noise(rng, size_hw, cells) for _ in "xy"]) + rng.normal(0, 1, 2)
        step *= log_uniform(rng, 0.07, 0.35) / np.sqrt(np.square(step).sum(-1).mean())
        step *= cv2.blur(mask, (3, 3))[..., None] / 255
        step += rng.normal(0, 1, 2) * (rng.random() < 0.4)
        maps = (pixel_grid(*size_hw) + np.float32(tick * step) for tick in range(_length(pairs)))
        pictures = [
            cv2.remap(picture, where, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
            for where in maps
        ]
        return self._still(pictures, pairs)

    def _still(self, pictures: list[Array], pairs: Pairs) -> LabelledClip:
        return LabelledClip(pictures, [np.zeros(self.recipe.size_hw, np.uint8)] * len(pairs))

    def _moving(self, rng: Generator, pairs: Pairs) -> LabelledClip:
        video = pick(rng, self.footage.moving)
        frames = video.run(rng, _length(pairs), rng.choice([1, 2, 5], p=[0.75, 0.2, 0.05]))
        run = video.crop(rng, frames, self.recipe.size_hw, rng.choice([0, 0, 4]))
        labels = [(run.masks[s] > 127) * np.uint8(Label.MOVING) for s, _ in pairs]
        return LabelledClip(recolour(rng, run.pictures), labels, subject_only=True)

    def _watched(self, rng: Generator, pairs: Pairs) -> LabelledClip:
        video = pick(rng, self.footage.watched)
        frames = video.run(rng, _length(pairs), rng.choice([1, 1, 2, 12]))
        run = video.crop(rng, frames, self.recipe.size_hw)
        labels = [
            _subtracted(run.masks[s], difference(run.pictures[s], run.pictures[t]))
            for s, t in pairs
        ]
        return LabelledClip(
            recolour(rng, run.pictures), labels, leaps=abs(frames[1] - frames[0]) > 2
        )

    def _static(self, rng: Generator, pairs: Pairs) -> LabelledClip:
        video = pick(rng, self.footage.static)
        frames = video.run(rng, _length(pairs), rng.choice([1, 1, 1, 1, 2, 2, 3, 4, 7]))
        run = video.crop(rng, frames, self.recipe.size_hw, rng.choice([0, 0, 4]))
        return self._still(recolour(rng, run.pictures), pairs)

    def _pasted(self, rng: Generator, pairs: Pairs) -> LabelledClip:
        plates = self._static(rng, pairs).pictures
        builder = SceneBuilder(rng, self.footage, self.recipe.size_hw, _length(pairs), liveliness=1)
        clip = _film(builder.over_plates(plates), pairs)
        return LabelledClip(clip.pictures, clip.labels)


def _film(scene: Scene, pairs: Pairs, first: int = 0, shown: Scene | None = None) -> LabelledClip:
    """From frame `first` on. `shown` is drawn in the scene's place, and takes its labels."""
    drawings = [raster.draw(shown or scene, first + frame) for frame in range(_length(pairs))]
    labels = [raster.label(scene, drawings[source], first + target) for source, target in pairs]
    poses = np.array([scene.camera.pose_between(*np.add(first, pair)) for pair in pairs])
    return LabelledClip([drawing.rgb for drawing in drawings], labels, poses)


def _length(pairs: Pairs) -> int:
    return max(map(max, pairs)) + 1


def _subtracted(from_background: Array, change: Array) -> Array:
    """Model labels: a patch moves if it stands out from the background and also changed."""
    standing_out = cv2.morphologyEx(
        (from_background > 32).view(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3))
    )
    patches, area = connected_regions(standing_out)
    changed = np.bincount(patches.ravel(), change.ravel(), len(area)) > 7 * area
    verdicts = np.where(changed & (area > 8), Label.MOVING, Label.UNKNOWN).astype(np.uint8)
    verdicts[0] = Label.BACKGROUND
    labels = verdicts[patches]
    maybe = cv2.morphologyEx(
        (from_background > 22).view(np.uint8), cv2.MORPH_CLOSE, np.ones((9, 9))
    )
    labels[(patches == 0) & (maybe > 0)] = Label.UNKNOWN
    labels[(patches > 0) & (cv2.dilate(change, np.ones((9, 9))) < 14)] = Label.UNKNOWN
    return labels

"""Training samples. Each is three frames, and sample number n is the same on every machine."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import Dataset

from morse_cli.correspondence import CARRY_SHARE, Link, View, chain, fit_camera, match, to_key_frame
from morse_cli.frames import Array, connected_regions, enlarge, resize
from morse_cli.model.network import POSE_NUMBERS
from morse_cli.rendering import raster
from morse_cli.rendering.cards import Label, Scene
from morse_cli.rendering.lens import Lens, expose
from morse_cli.rendering.props import log_uniform
from morse_cli.rendering.scenes import Stage
from morse_cli.scrutiny import scrutinise
from morse_cli.training.footage import Footage, difference, pick, recolour
from morse_cli.training.recipe import Recipe
from morse_cli.training.vivid import Vivid

# The six directed pairs of frames 0, 1 and 2: three pairs, then the same three reversed.
SOURCES = (0, 1, 0, 1, 2, 2)
TARGETS = (1, 2, 2, 0, 1, 0)
PAIRS = list(zip(SOURCES, TARGETS, strict=True))


class Sample(NamedTuple):
    rgb: Tensor  # [3, H, W, 3] uint8
    texture: Tensor  # [3, h, w]
    keys: Tensor  # [3]: whose ViT tokens each frame uses
    to_key: Tensor  # [3, H/16, W/16, 3]
    tokens: Tensor  # [3, C, H/16, W/16]: those tokens, once tuning has filled them in
    flow: Tensor  # [6, h, w, 2]
    camera: Tensor  # [6, 22]
    fine: Tensor  # [6, H/4, W/4, C] float16; empty for a model that does not read it
    labels: Tensor  # [6, H, W] uint8
    poses: Tensor  # [6, 7]; zero where unknown

    def key_rows(self) -> Tensor:
        """For a batch, [N, 3]: each frame's key, as a row of all the batch's frames."""
        return 3 * torch.arange(len(self.keys), device=self.keys.device)[:, None] + self.keys


@dataclass
class Take:
    """A run of frames, of which three are kept. The others only carry the chain of flow."""

    pictures: list[Array]
    labels: list[Array]
    poses: Array | None = None
    subject_only: bool = False  # the labels leave out whatever else moves
    leaps: bool = False  # the frames stand for moments far apart


class Samples(Dataset[Sample]):
    def __init__(self, recipe: Recipe, footage: Footage) -> None:
        self.recipe, self.footage = recipe, footage
        self.kinds: dict[str, Callable[[Generator, list[int]], Take]] = {
            "photo": partial(self._rendered, Stage.photo_scene),
            "crowd": partial(self._rendered, Stage.crowd_scene),
            "gesture": partial(self._rendered, Stage.gesture_scene),
            "sway": self._swaying,
            "walk": partial(self._rendered, Stage.walk_scene),
            "world": partial(self._rendered, Stage.world_scene),
            "street": partial(self._rendered, Stage.street_scene),
            "moving": self._moving,
            "watched": self._watched,
            "static": self._static,
            "pasted": self._pasted,
        }

    def __getitem__(self, number: int) -> Sample:
        rng = np.random.default_rng([self.recipe.seed, number])
        shares = np.array(list(self.recipe.mix.values()))
        kind = str(rng.choice(list(self.recipe.mix), p=shares / shares.sum()))
        kept = [0, 1, 2 if rng.random() < 0.88 else int(rng.integers(3, 8))]
        take = self.kinds[kind](rng, kept)

        lens = Lens(rng, self.recipe.size_hw, kept[-1] + 1, moving=rng.random() < 0.6)
        pictures = [lens.picture(*frame) for frame in enumerate(take.pictures)]
        pictures = expose(rng, pictures, True, 1 if take.poses is not None else 0.5)
        labels = [lens.labels(kept[s], own) for s, own in zip(SOURCES, take.labels, strict=True)]

        views = [View.of(picture) for picture in pictures]
        steps = [match(*pair) for pair in pairwise(views)]
        links = [steps[0], chain(steps[1:])]
        links.append(chain(links))
        cameras = np.stack([fit_camera(link) for link in links], 1).reshape(6, -1)
        links += [link.reverse for link in links]
        if take.subject_only:
            for own, link, camera in zip(labels, links, cameras, strict=True):
                own[(own == Label.BACKGROUND) & _clearly_moving(link, camera)] = Label.UNKNOWN

        key, keys = rng.choice(4, p=[0.38, 0.1, 0.38, 0.14]), [0, 1, 2]
        to_key = [to_key_frame(None, self.recipe.size_hw)] * 3
        for (source, target), link in zip(PAIRS, links, strict=True):
            if target == key and not take.leaps and link.tracked_share > CARRY_SHARE:
                keys[source], to_key[source] = key, to_key_frame(link, self.recipe.size_hw)
        fine = np.empty((6, 0), np.float16)
        if self.recipe.model.scrutiny:
            fine = np.array(list(map(scrutinise, links, cameras)), np.float16)
        arrays = (
            [pictures[frame] for frame in kept],
            [views[frame].texture for frame in kept],
            keys,
            to_key,
            np.empty(0),
            [link.forward for link in links],
            cameras,
            fine,
            labels,
            np.zeros((6, POSE_NUMBERS), np.float32) if take.poses is None else take.poses,
        )
        return Sample(*(torch.from_numpy(np.array(array)) for array in arrays))

    def _rendered(self, build: Callable[[Stage], Scene], rng: Generator, kept: list[int]) -> Take:
        liveliness = rng.choice([0, 0.35, 0.7], p=[0.3, 0.3, 0.4])
        leap = log_uniform(rng, 3, 80) if rng.random() < 0.12 else 1
        if self.recipe.vivid and leap == 1 and rng.random() < self.recipe.vivid:
            return self._vivid(build, rng, kept)
        stage = Stage(rng, self.footage, self.recipe.size_hw, kept[-1] + 1, liveliness, leap=leap)
        return replace(_film(build(stage), kept), leaps=leap > 1)

    def _vivid(self, build: Callable[[Stage], Scene], rng: Generator, kept: list[int]) -> Take:
        """Drawn large and shrunk, which smooths every edge and slows every motion."""
        height, width = size_hw = self.recipe.size_hw
        large_hw, liveliness = (height * 3 // 2, width * 3 // 2), 0.7 * (rng.random() < 0.62)
        props = Vivid(self.footage)
        for _ in range(4):  # until the movers are in sight, and leave the world in sight too
            stage = Stage(
                rng, props, large_hw, kept[-1] + 1, liveliness, restlessness=0.12, pace=0.9
            )
            take = _film(build(stage), kept)
            if not liveliness or 0.003 < (take.labels[2] == Label.MOVING).mean() < 0.55:
                break
        nearest = partial(cv2.resize, dsize=(width, height), interpolation=cv2.INTER_NEAREST_EXACT)
        pictures = [resize(picture, size_hw) for picture in take.pictures]
        return Take(pictures, [nearest(labels) for labels in take.labels], take.poses)

    def _swaying(self, rng: Generator, kept: list[int]) -> Take:
        """Nobody stands perfectly still, and that does not make their whole body a mover."""
        scene = Stage(rng, self.footage, self.recipe.size_hw, kept[-1] + 1, 1).gesture_scene()
        ticks, cards = np.arange(kept[-1] + 1)[:, None], []
        for card in scene.cards:
            if card.label != Label.BACKGROUND:
                pixel = card.poses[0, 0, 2] / scene.camera.focal_px[0]
                step = rng.normal(0, (1, 0.5, 0)) * log_uniform(rng, 0.06, 0.3) * pixel
                lean = np.array([1, 0, -rng.random()])  # the feet move less than the head
                card = replace(card, poses=card.poses + lean[:, None] * (ticks * step)[:, None])
            cards.append(card)
        return _film(scene, kept, shown=replace(scene, cards=cards))

    def _moving(self, rng: Generator, kept: list[int]) -> Take:
        reel = pick(rng, self.footage.moving)
        frames = reel.run(rng, kept[-1] + 1, rng.choice([1, 2, 5], p=[0.75, 0.2, 0.05]))
        run = reel.crop(rng, frames, self.recipe.size_hw, rng.choice([0, 0, 4]))
        labels = [(run.masks[kept[s]] > 127) * np.uint8(Label.MOVING) for s in SOURCES]
        return Take(recolour(rng, run.pictures), labels, subject_only=True)

    def _watched(self, rng: Generator, kept: list[int]) -> Take:
        reel = pick(rng, self.footage.watched)
        frames = reel.run(rng, kept[-1] + 1, rng.choice([1, 1, 2, 12]))
        run = reel.crop(rng, frames, self.recipe.size_hw)
        labels = [
            _subtracted(
                run.masks[kept[s]], difference(run.pictures[kept[s]], run.pictures[kept[t]])
            )
            for s, t in PAIRS
        ]
        return Take(recolour(rng, run.pictures), labels, leaps=abs(frames[1] - frames[0]) > 2)

    def _static(self, rng: Generator, kept: list[int]) -> Take:
        reel = pick(rng, self.footage.static)
        frames = reel.run(rng, kept[-1] + 1, rng.choice([1, 1, 1, 1, 2, 2, 3, 4, 7]))
        run = reel.crop(rng, frames, self.recipe.size_hw, rng.choice([0, 0, 4]))
        return Take(recolour(rng, run.pictures), [np.zeros(self.recipe.size_hw, np.uint8)] * 6)

    def _pasted(self, rng: Generator, kept: list[int]) -> Take:
        plates = self._static(rng, kept).pictures
        stage = Stage(rng, self.footage, self.recipe.size_hw, kept[-1] + 1, liveliness=1)
        take = _film(stage.over_plates(plates), kept)
        return Take(take.pictures, take.labels)


def _film(scene: Scene, kept: list[int], shown: Scene | None = None) -> Take:
    """`shown` is drawn in the scene's place, and takes its labels."""
    drawings = [raster.draw(shown or scene, frame) for frame in range(kept[-1] + 1)]
    pairs = [(kept[source], kept[target]) for source, target in PAIRS]
    labels = [raster.label(scene, drawings[source], target) for source, target in pairs]
    poses = np.array([scene.camera.pose_between(*pair) for pair in pairs])
    return Take([drawing.rgb for drawing in drawings], labels, poses)


def _clearly_moving(link: Link, camera: Array) -> Array:
    """[H, W] bool: well-tracked patches that leave their epipolar lines, such as bystanders."""
    height, width = link.round_trip.shape
    y, x = np.ogrid[:height, :width]
    a, b, c = (row[0] * x + row[1] * y + row[2] for row in camera[9:18].reshape(3, 3))
    off_line = np.abs(a * (x + link.forward[..., 0]) + b * (y + link.forward[..., 1]) + c)
    clear = (off_line > 0.6 * np.hypot(a, b)) & (link.round_trip < 0.2) & (link.source.texture > 1)
    return enlarge(cv2.blur(clear.astype(np.float32), (7, 7)), (2 * height, 2 * width)) > 0.5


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

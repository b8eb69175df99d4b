"""Real footage in memory: runs of frames to train on, and props for the renderer."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from morse_cli.errors import MorseError
from morse_cli.frames import Array, Size, connected_regions, resize
from morse_cli.rendering.props import Props, log_uniform, with_alpha
from morse_cli.training.recipe import Recipe
from morse_cli.video.inputs import IMAGE_SUFFIXES, VIDEO_SUFFIXES, files_in, open_clip
from morse_cli.video.stills import IGNORED, read_mask, read_matte

LONG_SIDE = 854
STILLS_EVERY = 12


@dataclass(frozen=True)
class Video:
    pictures: list[Array]
    masks: list[Array]  # 0, 255 or `IGNORED`; none for unlabelled footage
    name: str = ""

    @classmethod
    def read(cls, path: Path, every: int = 1) -> Video:
        clip = open_clip(path)
        scale = min(1, LONG_SIDE / max(clip.size_hw))
        size_hw = (round(clip.size_hw[0] * scale), round(clip.size_hw[1] * scale))
        pictures = [frame.rgb for frame in islice(clip.frames(size_hw), 0, None, every)]
        folder = path.with_suffix("")
        files = files_in(folder, IMAGE_SUFFIXES) if folder.is_dir() else []
        varied = path.parents[1].name == "varied"
        masks = (read_matte(f) if varied else read_mask(f) * np.uint8(255) for f in files)
        return cls(pictures, [resize(mask, size_hw) for mask in masks], path.stem)

    def against_background(self) -> Video:
        """For a fixed camera: the masks become each pixel's distance from its median colour."""
        background = np.median(self.pictures[:: -(-len(self.pictures) // 21)], 0).astype(np.uint8)
        masks = [difference(picture, background) for picture in self.pictures]
        return Video(self.pictures, masks, self.name)

    def crop(
        self,
        rng: Generator,
        frames: list[int],
        size_hw: Size,
        jitter: float = 0,
        ticks: Sequence[int] = (0,),
    ) -> Video:
        """The same random window of each frame, perhaps mirrored. It drifts by `jitter` a tick."""
        height, width = self.pictures[0].shape[:2]
        aspect = size_hw[1] / size_hw[0] * log_uniform(rng, 0.8, 1.25)
        widest = min(width, height * aspect * (1.6 if rng.random() < 0.3 else 1))
        w = widest * min(1, rng.uniform(0.5, 1.2))
        h = min(height, w / aspect)
        corner = rng.random(2) * (width - w, height - h)
        if self.masks and rng.random() < 0.7:
            x, y, box_w, box_h = cv2.boundingRect(self.masks[frames[ticks.index(0)]])
            corner = np.array([x + box_w / 2, y + box_h / 2]) - rng.uniform(0.2, 0.8, 2) * (w, h)
        corner = corner.clip(0, (width - w, height - h))
        drift, mirror = rng.normal(0, jitter, 2), rng.random() < 0.5
        pictures, masks = list[Array](), list[Array]()
        for step, frame in zip(ticks, frames, strict=True):
            x, y = (corner + step * drift).clip(0, (width - w, height - h)).astype(int)
            for source, cropped in ((self.pictures, pictures), (self.masks, masks)):
                if source:
                    window = resize(source[frame][y : y + int(h), x : x + int(w)], size_hw)
                    cropped.append(cv2.flip(window, 1) if mirror else window.copy())
        return Video(pictures, masks)

    def run(self, rng: Generator, count: int, stride: int) -> list[int]:
        """`count` frame numbers, forward or backward in time."""
        stride = max(1, min(stride, (len(self.pictures) - 1) // max(count - 1, 1)))
        first = rng.integers(max(1, len(self.pictures) - stride * (count - 1)))
        frames = np.minimum(first + stride * np.arange(count), len(self.pictures) - 1).tolist()
        return frames if rng.random() < 0.6 else frames[::-1]


class Footage(Props):
    """`moving` and `varied` with masks, `static`, and unlabelled `wild` and `extra`."""

    def __init__(self, root: Path, recipe: Recipe) -> None:
        def read(folder: str, every: int = 1) -> list[Video]:
            files = files_in(root / folder, VIDEO_SUFFIXES) if (root / folder).is_dir() else []
            files = [file for file in files if file.stem not in recipe.held_out]
            steps = [1 if file.stem in recipe.fixed_cameras else every for file in files]
            with ThreadPoolExecutor() as pool:
                return list(pool.map(Video.read, files, steps))

        self.moving, self.static = read("moving/train"), read("static/train")
        if not self.moving or not self.static:
            raise MorseError(f"{root}: needs videos in moving/train and in static/train")
        self.varied = read("varied/train")
        for video in self.moving + self.varied:
            if len(video.masks) != len(video.pictures):
                raise MorseError(f"{root}: {video.name} needs a mask a frame in {video.name}/")
        self.vehicles = [
            video for video in self.moving + self.varied if video.name in recipe.vehicles
        ]
        self.people = [video for video in self.moving if video.name in recipe.people]
        wild = read("wild", STILLS_EVERY) + read("extra", STILLS_EVERY)
        self.watched = [
            video.against_background() for video in wild if video.name in recipe.fixed_cameras
        ]
        stills = [Video(video.pictures[::STILLS_EVERY], []) for video in self.varied]
        stills += [video for video in wild if video.name not in recipe.fixed_cameras]
        self.scenery = self.moving + self.static + stills
        # Footage that a user lacks is made up for by their own labelled clips.
        self.varied = self.varied or self.moving
        if recipe.mix.get("watched") and not self.watched:
            raise MorseError(f"{root}: has none of the recipe's fixed_cameras in wild")

    def of_people(self) -> Footage:
        """With no other subjects, so that no vehicle is taught to sway."""
        own = copy(self)
        own.moving = own.varied = self.people or self.moving
        own.scenery = [video for video in self.scenery if not video.masks] + own.moving
        return own

    def surface(self, rng: Generator, side: int) -> Array:
        if rng.random() < 0.25:
            return super().surface(rng, side)
        video = pick(rng, self.scenery)
        picture = pick(rng, video.pictures)
        span = min(int(side * log_uniform(rng, 0.7, 3)), *picture.shape[:2])
        y, x = (rng.integers(n - span + 1) for n in picture.shape[:2])
        return recolour(rng, [resize(picture[y : y + span, x : x + span], (side, side))])[0]

    def backdrop(self, rng: Generator, size_hw: Size) -> tuple[Array, Array | None]:
        video = pick(rng, self.scenery)
        still = video.crop(rng, video.run(rng, 1, 1), size_hw)
        mask = (still.masks[0] > 127) * np.uint8(255) if still.masks else None
        return recolour(rng, still.pictures)[0], mask

    def subject(self, rng: Generator, count: int, vehicle: bool = False) -> list[Array] | None:
        others = self.varied if count == 1 and rng.random() < 0.25 else self.moving
        video = pick(rng, self.vehicles if vehicle and self.vehicles else others)
        frames = video.run(rng, count, 1)
        masks = [(video.masks[frame] > IGNORED) * np.uint8(255) for frame in frames]
        if count == 1:  # one car out of a road full
            regions, areas = connected_regions(masks[0] > 0)
            masks[0] *= areas[regions] >= areas[1:].max(initial=1)
        boxes = np.array(list(map(cv2.boundingRect, masks)))
        if boxes[:, 2:].min() < 16:
            return None
        size = boxes[:, 2:].max(0)
        corners = (boxes[:, :2] + (boxes[:, 2:] - size) // 2).clip(
            0, video.masks[0].shape[::-1] - size
        )
        windows = [np.s_[y : y + size[1], x : x + size[0]] for x, y in corners]
        pictures = recolour(
            rng, [video.pictures[f][w] for f, w in zip(frames, windows, strict=True)]
        )
        side = rng.choice([1, -1])
        return [
            np.ascontiguousarray(with_alpha(picture, cv2.blur(mask[window], (2, 2)))[:, ::side])
            for picture, mask, window in zip(pictures, masks, windows, strict=True)
        ]


def pick[T](rng: Generator, items: list[T]) -> T:
    return items[rng.integers(len(items))]


def difference(a: Array, b: Array) -> Array:
    red, green, blue = cv2.split(cv2.absdiff(a, b))
    return np.maximum(np.maximum(red, green), blue)


def recolour(rng: Generator, pictures: list[Array]) -> list[Array]:
    """One change of hue, saturation, contrast and brightness for all the pictures."""
    mix = np.eye(3)[rng.permutation(3)] if rng.random() < 0.25 else np.eye(3)
    saturation = 0 if rng.random() < 0.05 else rng.uniform(0.6, 1.3)
    mix = saturation * mix + (1 - saturation) / 3
    contrast = log_uniform(rng, 0.55, 1.25)
    mix *= contrast * np.exp(rng.normal(0, 0.06, (3, 1)))
    offset = np.full(3, (1 - contrast) * rng.uniform(0, 170))
    return [cv2.transform(picture, np.column_stack([mix, offset])) for picture in pictures]

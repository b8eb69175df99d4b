"""Training samples. Each is three frames, and sample number n is the same on every machine."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from morse_cli.correspondence import CARRY_SHARE, View, chain, match, to_key_frame
from morse_cli.model.network import POSE_NUMBERS
from morse_cli.scrutiny import scrutinise
from morse_cli.training.footage import Footage
from morse_cli.training.recipe import Recipe
from morse_cli.training.takes import Takes, void_bystanders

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

    def of_pairs(self) -> tuple[Tensor, ...]:
        return self.flow, self.camera, self.fine, self.labels, self.poses

    def key_rows(self) -> Tensor:
        """For a batch, [N, 3]: each frame's key, as a row of all the batch's frames."""
        return 3 * torch.arange(len(self.keys), device=self.keys.device)[:, None] + self.keys


class Samples(Dataset[Sample]):
    def __init__(self, recipe: Recipe, footage: Footage) -> None:
        self.recipe, self.takes = recipe, Takes(recipe, footage)

    def __getitem__(self, number: int) -> Sample:
        rng = np.random.default_rng([self.recipe.seed, number])
        kind = self.takes.choose_kind(rng)
        # Frames that are not kept only carry the chain of flow.
        kept = [0, 1, 2 if rng.random() < 0.88 else int(rng.integers(3, 8))]
        take = self.takes.shoot(rng, kind, [(kept[s], kept[t]) for s, t in PAIRS])
        pictures, labels = take.pictures, take.labels

        views = [View.of(picture) for picture in pictures]
        steps = [match(*pair) for pair in pairwise(views)]
        links = [steps[0], chain(steps[1:])]
        links.append(chain(links))
        cameras = np.stack([link.camera for link in links], 1).reshape(6, -1)
        links += [link.reverse for link in links]
        if take.subject_only:
            for own, link, camera in zip(labels, links, cameras, strict=True):
                void_bystanders(own, link, camera)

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

"""Training the consensus, and nothing else: its samples and its loss.

All that comes before it stays as it is, so that is worked out once for a sample.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import Dataset

from morse_cli.correspondence import CARRY_SHARE, View, chain, match, to_key_frame
from morse_cli.model.consensus import Surround, testimony
from morse_cli.model.frame_encoder import Features
from morse_cli.model.network import Morse, as_pictures
from morse_cli.rendering.cards import Label
from morse_cli.surround import survey
from morse_cli.training.footage import Footage
from morse_cli.training.losses import draft_loss, in_cells
from morse_cli.training.recipe import Recipe
from morse_cli.training.takes import Takes, void_bystanders

# Gaps behind and ahead of the source, and how often: a shot's ends have fewer.
REACHES = {(2, 2): 0.84, (1, 2): 0.04, (2, 1): 0.04, (0, 2): 0.06, (1, 1): 0.01, (0, 1): 0.01}
CROP = 0.82  # of each side, in a step
DROPOUT = (0.1, 0.2, 0.3)  # of the channels that tell looks, at strides 4, 8 and 16


class WindowSample(NamedTuple):
    rgb: Tensor  # [2, H, W, 3] uint8: the source, and the frame whose ViT tokens it uses
    to_key: Tensor
    around: Surround
    labels: Tensor  # [H, W] uint8: against any of the targets


class Heard(NamedTuple):
    """A sample as the consensus meets it, in float16 and with channels last."""

    stride4: Tensor
    stride8: Tensor
    stride16: Tensor
    testimony: Tensor
    likeness: Tensor
    labels: Tensor


class WindowSamples(Dataset[WindowSample]):
    def __init__(self, recipe: Recipe, footage: Footage) -> None:
        self.recipe, self.takes = recipe, Takes(recipe, footage)

    def __getitem__(self, number: int) -> WindowSample:
        rng = np.random.default_rng([self.recipe.seed, number])
        source, ahead = rng.choice(list(REACHES), p=list(REACHES.values())).tolist()
        targets = [frame for frame in range(source + ahead + 1) if frame != source]
        take = self.takes.shoot(rng, self.takes.choose_kind(rng), [(source, t) for t in targets])

        steps = [match(*pair) for pair in pairwise(map(View.of, take.pictures))]
        links = [
            chain(steps[target:source]).reverse if target < source else chain(steps[source:target])
            for target in targets
        ]
        if take.subject_only:
            for own, link in zip(take.labels, links, strict=True):
                void_bystanders(own, link, link.camera[0])
        labels = np.zeros_like(take.labels[0])
        for label in (Label.UNKNOWN, Label.MOVING):
            labels[np.equal(take.labels, label).any(0)] = label

        key, way = source, None
        place = int(rng.integers(len(targets) + 1))
        if place < len(targets) and not take.leaps and links[place].tracked_share > CARRY_SHARE:
            key, way = targets[place], links[place]
        return WindowSample(
            torch.from_numpy(np.stack([take.pictures[source], take.pictures[key]])),
            torch.from_numpy(to_key_frame(way, self.recipe.size_hw)),
            Surround(*map(torch.from_numpy, survey(steps[:source], steps[source:]))),
            torch.from_numpy(labels),
        )


def freeze_pairs(model: Morse) -> None:
    assert model.consensus is not None
    model.eval().requires_grad_(False)
    model.consensus.requires_grad_(True)


@torch.no_grad()
def hear(model: Morse, samples: WindowSample) -> Heard:
    device = model.imagenet.device
    sources, keys = map(as_pictures, samples.rgb.to(device).unbind(1))
    features, _ = model.frame_encoder(sources, model.describe(keys), samples.to_key.to(device))
    around = Surround(*(part.to(device) for part in samples.around))
    levels = [features.stride4, features.stride8, features.stride16]
    levels.append(testimony(model.pair_encoder, features.colours, around))
    stride4, stride8, stride16, said = (level.permute(0, 2, 3, 1).half() for level in levels)
    return Heard(stride4, stride8, stride16, said, features.likeness.half(), samples.labels)


def window_losses(model: Morse, batch: Heard, _queries: int) -> dict[str, Tensor]:
    assert model.consensus is not None
    batch = _cropped(batch)
    *levels, said = (level.permute(0, 3, 1, 2).float() for level in batch[:4])
    # Without this and the crop, a replayed scene is soon known by its looks.
    stride4, stride8, stride16 = map(F.dropout2d, levels, DROPOUT)
    unread = torch.empty(0)
    sources = Features(unread, unread, stride4, stride8, stride16, batch.likeness)
    return {"window": 3.0 * draft_loss(model.consensus(sources, said), *in_cells(batch.labels))}


def _cropped(batch: Heard) -> Heard:
    """One random window of whole tokens, for all of the batch."""
    tokens_hw = batch.stride16.shape[1:3]
    height, width = (max(2, round(side * CROP)) for side in tokens_hw)
    top = int(torch.randint(tokens_hw[0] - height + 1, ()))
    left = int(torch.randint(tokens_hw[1] - width + 1, ()))

    def crop(field: Tensor, axis: int = 1) -> Tensor:
        k = field.shape[axis] // tokens_hw[0]
        return field.narrow(axis, k * top, k * height).narrow(axis + 1, k * left, k * width)

    likeness = crop(crop(batch.likeness.view(-1, *tokens_hw, *tokens_hw)), 3)
    likeness = F.normalize(likeness.flatten(3).flatten(1, 2).float(), 1, -1)
    return Heard._make([*map(crop, batch[:4]), likeness, crop(batch.labels)])

"""Training the consensus, and nothing else: its samples and its loss.

All that comes before it stays as it is, so that is worked out once for a sample.
"""

from dataclasses import replace
from itertools import groupby, pairwise
from math import isqrt
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import Dataset, default_collate

from morse_cli.correspondence import CARRY_SHARE, View, chain, match, to_key_frame
from morse_cli.model.consensus import Surround, testimony
from morse_cli.model.frame_encoder import Features
from morse_cli.model.layers import to_tokens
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
    """Samples as the consensus meets them. Levels are float16 and [N, pixels, C], so that
    portrait and landscape ones share a batch."""

    stride4: Tensor
    stride8: Tensor
    stride16: Tensor
    testimony: Tensor
    likeness: Tensor
    labels: Tensor  # [N, H * W]
    rows: Tensor  # [N]: of tokens


class WindowSamples(Dataset[WindowSample]):
    def __init__(self, recipe: Recipe, footage: Footage) -> None:
        self.recipe, self.takes = recipe, Takes(recipe, footage)
        self.upright = Takes(replace(recipe, size_hw=recipe.size_hw[::-1]), footage)

    def __getitem__(self, number: int) -> WindowSample:
        rng = np.random.default_rng([self.recipe.seed, number])
        source, ahead = rng.choice(list(REACHES), p=list(REACHES.values())).tolist()
        targets = [frame for frame in range(source + ahead + 1) if frame != source]
        kind, share = self.takes.choose_kind(rng), self.recipe.upright
        takes = self.upright if share and rng.random() < share else self.takes
        take = takes.shoot(rng, kind, [(source, target) for target in targets])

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
            torch.from_numpy(to_key_frame(way, takes.recipe.size_hw)),
            Surround(*map(torch.from_numpy, survey(steps[:source], steps[source:]))),
            torch.from_numpy(labels),
        )


def freeze_pairs(model: Morse) -> None:
    assert model.consensus is not None
    model.eval().requires_grad_(False)
    model.consensus.requires_grad_(True)


def by_shape(samples: list[WindowSample]) -> list[WindowSample]:
    """A batch for each run of samples of one shape."""
    return [default_collate(list(run)) for _, run in groupby(samples, lambda s: s.labels.shape)]


def hear(model: Morse, batches: list[WindowSample]) -> Heard:
    heard = [_hear(model, batch) for batch in batches]
    with torch.autocast(model.imagenet.device.type, enabled=False):  # bf16's cannot join fp16
        return Heard._make(map(torch.cat, zip(*heard, strict=True)))


@torch.no_grad()
def _hear(model: Morse, samples: WindowSample) -> Heard:
    device = model.imagenet.device
    sources, keys = map(as_pictures, samples.rgb.to(device).unbind(1))
    features, _ = model.frame_encoder(sources, model.describe(keys), samples.to_key.to(device))
    around = Surround(*(part.to(device) for part in samples.around))
    levels = [features.stride4, features.stride8, features.stride16]
    levels.append(testimony(model.pair_encoder, features.colours, around))
    halves = [x.half() for x in (*map(to_tokens, levels), features.likeness)]
    rows = torch.full((len(sources),), features.stride16.shape[2])
    return Heard._make([*halves, samples.labels.flatten(1), rows])


def window_losses(model: Morse, batch: Heard, _queries: int) -> dict[str, Tensor]:
    assert model.consensus is not None
    losses = []
    for rows in batch.rows.unique().tolist():
        chosen = batch.rows == rows
        *levels, said, likeness, labels = _cropped(batch, chosen, rows)
        # Without this and the crop, a replayed scene is soon known by its looks.
        stride4, stride8, stride16 = map(F.dropout2d, levels, DROPOUT)
        unread = torch.empty(0)
        sources = Features(unread, unread, stride4, stride8, stride16, likeness)
        loss = draft_loss(model.consensus(sources, said), *in_cells(labels))
        losses.append(loss * chosen.float().mean())
    return {"window": 3.0 * torch.stack(losses).sum()}


def _cropped(batch: Heard, chosen: Tensor, rows: int) -> list[Tensor]:
    """One random window of whole tokens, for all the chosen samples."""
    tokens = batch.stride16.shape[1]
    tokens_hw = rows, tokens // rows
    height, width = (max(2, round(side * CROP)) for side in tokens_hw)
    top = int(torch.randint(tokens_hw[0] - height + 1, ()))
    left = int(torch.randint(tokens_hw[1] - width + 1, ()))

    def crop(field: Tensor, axis: int = 1) -> Tensor:
        k = isqrt(field.shape[axis] // tokens)
        field = field.unflatten(axis, (k * rows, -1))
        return field.narrow(axis, k * top, k * height).narrow(axis + 1, k * left, k * width)

    levels = [crop(level)[chosen].permute(0, 3, 1, 2).float() for level in batch[:4]]
    likeness = crop(crop(batch.likeness), 3)[chosen].flatten(3).flatten(1, 2)
    return [*levels, F.normalize(likeness.float(), 1, -1), crop(batch.labels)[chosen]]

"""Training the window network, and nothing else: its samples and its loss.

All that comes before it stays as it is, so that is worked out once for a sample.
"""

from dataclasses import replace
from itertools import groupby
from math import isqrt
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import Dataset

from morse_cli.geometry.matches import WindowInputs, key_frame_inputs, window_inputs
from morse_cli.model.frame_encoder import Features
from morse_cli.model.layers import to_tokens
from morse_cli.model.network import Morse
from morse_cli.rendering.cards import Label
from morse_cli.tensors import cat, stack, tree_map
from morse_cli.training.clips import ClipSampler
from morse_cli.training.footage import Footage
from morse_cli.training.losses import Stage, coarse_loss, in_cells
from morse_cli.training.recipe import Recipe

# Gaps behind and ahead of the source, and how often: a shot's ends have fewer.
REACHES = {(2, 2): 0.84, (1, 2): 0.04, (2, 1): 0.04, (0, 2): 0.06, (1, 1): 0.01, (0, 1): 0.01}
CROP = 0.82  # of each side, in a step
DROPOUT = (0.1, 0.2, 0.3)  # of the channels that tell appearance, at strides 4, 8 and 16


class WindowSample(NamedTuple):
    rgb: Tensor  # [2, H, W, 3] uint8: the source, and the frame whose ViT tokens it uses
    to_key: Tensor
    inputs: WindowInputs
    labels: Tensor  # [H, W] uint8: against any of the targets


class Encoded(NamedTuple):
    """Levels are float16 and [N, pixels, C], so that portrait and landscape share a batch."""

    stride4: Tensor
    stride8: Tensor
    stride16: Tensor
    window: Tensor
    affinity: Tensor
    labels: Tensor  # [N, H * W]
    rows: Tensor  # [N]: of tokens


class WindowSamples(Dataset[WindowSample]):
    def __init__(self, recipe: Recipe, footage: Footage) -> None:
        self.recipe, self.clips = recipe, ClipSampler(recipe, footage)
        self.upright = ClipSampler(replace(recipe, size_hw=recipe.size_hw[::-1]), footage)

    def __getitem__(self, number: int) -> WindowSample:
        rng = np.random.default_rng([self.recipe.seed, number])
        source, ahead = rng.choice(list(REACHES), p=list(REACHES.values())).tolist()
        targets = [frame for frame in range(source + ahead + 1) if frame != source]
        kind, share = self.clips.choose_kind(rng), self.recipe.upright
        clips = self.upright if share and rng.random() < share else self.clips
        clip = clips.shoot(rng, kind, pairs := [(source, target) for target in targets])
        flows = clip.flows(pairs)
        labels = np.zeros_like(clip.labels[0])
        for label in (Label.UNKNOWN, Label.MOVING):
            labels[np.equal(clip.labels, label).any(0)] = label

        key, route = source, []
        place = int(rng.integers(len(targets) + 1))
        if place < len(targets) and clip.can_propagate(flows[place]):
            key, route = targets[place], [flows[place]]
        return WindowSample(
            torch.from_numpy(np.stack([clip.pictures[source], clip.pictures[key]])),
            key_frame_inputs(route, clips.recipe.size_hw),
            window_inputs(clip.steps[:source], clip.steps[source:]),
            torch.from_numpy(labels),
        )


def freeze_pairs(model: Morse) -> None:
    assert model.window is not None
    model.eval().requires_grad_(False)
    model.window.requires_grad_(True)


def by_shape(samples: list[WindowSample]) -> list[WindowSample]:
    """A batch for each run of samples of one shape."""
    return [stack(list(run)) for _, run in groupby(samples, lambda s: s.labels.shape)]


def encode(model: Morse, batches: list[WindowSample]) -> Encoded:
    encoded = [_encode(model, batch) for batch in batches]
    with torch.autocast(model.imagenet.device.type, enabled=False):  # bf16's cannot join fp16
        return cat(encoded)


@torch.no_grad()
def _encode(model: Morse, samples: WindowSample) -> Encoded:
    samples = tree_map(lambda leaf: leaf.to(model.imagenet.device), samples)
    sources, keys = samples.rgb.unbind(1)
    features, _ = model.encode_frames(sources, model.encode_keys(keys), samples.to_key)
    levels = [features.stride4, features.stride8, features.stride16]
    levels.append(model.encode_windows(features.colours, samples.inputs))
    halves = [x.half() for x in (*map(to_tokens, levels), features.affinity)]
    rows = torch.full((len(sources),), features.stride16.shape[2])
    return Encoded._make([*halves, samples.labels.flatten(1), rows])


def window_losses(model: Morse, batch: Encoded, queries: int) -> dict[str, Tensor]:
    assert model.window is not None
    losses = []
    for rows in batch.rows.unique().tolist():
        chosen = batch.rows == rows
        *levels, window, affinity, labels = _cropped(batch, chosen, rows)
        # Without this and the crop, a replayed scene is soon known by its appearance.
        stride4, stride8, stride16 = map(F.dropout2d, levels, DROPOUT)
        unread = torch.empty(0)
        sources = Features(unread, unread, stride4, stride8, stride16, affinity)
        loss = coarse_loss(model.window(sources, window), *in_cells(labels))
        losses.append(loss * chosen.float().mean())
    return {"window": 3.0 * torch.stack(losses).sum()}


def _cropped(batch: Encoded, chosen: Tensor, rows: int) -> list[Tensor]:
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
    affinity = crop(crop(batch.affinity), 3)[chosen].flatten(3).flatten(1, 2)
    return [*levels, F.normalize(affinity.float(), 1, -1), crop(batch.labels)[chosen]]


WINDOWS = Stage(WindowSamples, window_losses, freeze_pairs, encode, by_shape)

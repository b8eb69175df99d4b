"""Samples of three frames, for the pairs. Sample number n is the same on every machine."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from morse_cli.geometry.matches import PairInputs, key_frame_inputs, prepare_pair
from morse_cli.model.network import POSE_NUMBERS
from morse_cli.tensors import stack
from morse_cli.training.clips import ClipSampler
from morse_cli.training.footage import Footage
from morse_cli.training.recipe import Recipe

# The six directed pairs of frames 0, 1 and 2: three pairs, then the same three reversed.
SOURCES = (0, 1, 0, 1, 2, 2)
TARGETS = (1, 2, 2, 0, 1, 0)
PAIRS = list(zip(SOURCES, TARGETS, strict=True))


class Pairs(NamedTuple):
    """Each field begins with the six directed pairs."""

    inputs: PairInputs
    labels: Tensor  # [6, H, W] uint8
    poses: Tensor  # [6, 7]; zero where unknown


class Sample(NamedTuple):
    rgb: Tensor  # [3, H, W, 3] uint8
    keys: Tensor  # [3]: whose ViT tokens each frame uses
    to_key: Tensor  # [3, H/16, W/16, 3]
    tokens: Tensor  # [3, C, H/16, W/16]: those tokens, once tuning has filled them in
    pairs: Pairs

    def key_rows(self) -> Tensor:
        """For a batch, [N, 3]: each frame's key, as a row of all the batch's frames."""
        return 3 * torch.arange(len(self.keys), device=self.keys.device)[:, None] + self.keys


class Samples(Dataset[Sample]):
    def __init__(self, recipe: Recipe, footage: Footage) -> None:
        self.recipe, self.clips = recipe, ClipSampler(recipe, footage)

    def __getitem__(self, number: int) -> Sample:
        rng = np.random.default_rng([self.recipe.seed, number])
        kind = self.clips.choose_kind(rng)
        # Frames that are not kept only serve to compose the flow.
        kept = [0, 1, 2 if rng.random() < 0.88 else int(rng.integers(3, 8))]
        clip = self.clips.shoot(rng, kind, pairs := [(kept[s], kept[t]) for s, t in PAIRS])
        flows = clip.flows(pairs)
        prepared = [prepare_pair([flow], self.recipe.model.refinement) for flow in flows[:3]]

        key, keys = rng.choice(4, p=[0.38, 0.1, 0.38, 0.14]), [0, 1, 2]
        to_key = [key_frame_inputs([], self.recipe.size_hw)] * 3
        for (source, target), flow in zip(PAIRS, flows, strict=True):
            if target == key and clip.can_propagate(flow):
                keys[source], to_key[source] = key, key_frame_inputs([flow], self.recipe.size_hw)
        inputs = stack([pair.forward for pair in prepared] + [pair.backward for pair in prepared])
        poses = torch.zeros(6, POSE_NUMBERS) if clip.poses is None else torch.tensor(clip.poses)
        return Sample(
            torch.from_numpy(np.stack([clip.pictures[frame] for frame in kept])),
            torch.tensor(keys),
            torch.stack(to_key),
            torch.empty(0),
            Pairs(inputs, torch.from_numpy(np.stack(clip.labels)), poses),
        )

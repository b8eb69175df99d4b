"""Samples: a source frame and six targets. Sample number n is the same on every machine."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import Dataset

from morse_cli.frames import Array, connected_regions
from morse_cli.geometry.matches import NEAR_GAPS, Inputs, can_propagate, inputs_of, key_frame_inputs
from morse_cli.model.network import POSE_NUMBERS
from morse_cli.rendering.cards import Label
from morse_cli.training.clips import ClipSampler
from morse_cli.training.footage import Footage
from morse_cli.training.recipe import Recipe

TARGETS = 2 * NEAR_GAPS + 2
MOVERS = 12
# What a pixel of each `Label` adds to its cell, without a far frame and with one.
_COUNTS = np.array([[0, 0, 1, -4, -4], [0, 0, 1, -4, 1]], np.int8)


class Answers(NamedTuple):
    """Labels are int8: how many of a cell's four pixels move, or -1 if any has no label.

    Their first dimension is whether the trunk sees a far frame, and so can tell what creeps.
    """

    cells: Tensor  # [2, TARGETS, h, w]
    queried: Tensor  # [2, TARGETS, Q]: likewise, as if each query were a cell
    movers: Tensor  # [h, w] uint8: a number for each of the largest, from 1
    exact: Tensor  # []: False where labels leave out some of what moves
    queries: Tensor  # [Q] pixel numbers
    pose: Tensor  # [7]; zero where unknown

    @property
    def where(self) -> Tensor:
        """The queries as (x, y), from -1 to 1."""
        height, width = (2 * side for side in self.movers.shape[-2:])
        x, y = (self.queries % width + 0.5) / width, (self.queries // width + 0.5) / height
        return 2 * torch.stack([x, y], -1) - 1


class Sample(NamedTuple):
    rgb: Tensor  # [2, H, W, 3] uint8: the source, and the frame whose ViT tokens it uses
    to_key: Tensor
    inputs: Inputs
    answers: Answers


class Samples(Dataset[Sample]):
    """Each run of `recipe.fresh` samples has one size."""

    def __init__(self, recipe: Recipe, footage: Footage) -> None:
        self.recipe, self.footage = recipe, footage

    def __getitem__(self, index: tuple[int, int]) -> Sample:
        """By its number, and that of its size."""
        recipe, (number, size) = self.recipe, index
        rng, size_hw = np.random.default_rng([recipe.seed, number]), recipe.sizes_hw[size]
        shares = np.array(list(recipe.mix.values()))
        kind = str(rng.choice(list(recipe.mix), p=shares / shares.sum()))
        clip = ClipSampler(rng, self.footage, size_hw).shoot(kind)
        targets = clip.targets()
        labels, missing = clip.labels_against(targets), TARGETS - len(targets)

        key, route = 0, []
        place = int(rng.integers(2 * NEAR_GAPS + 2))
        if place < 2 * NEAR_GAPS and can_propagate(targets[place].flow):
            key, route = targets[place].gaps, [targets[place].flow]
        pose = np.zeros(POSE_NUMBERS, np.float32) if clip.pose is None else clip.pose
        queries = sample_queries(rng, labels[1], recipe.queries)
        return Sample(
            torch.from_numpy(np.stack([clip.pictures[clip.ticks.index(t)] for t in (0, key)])),
            key_frame_inputs(route, size_hw),
            inputs_of(targets + targets[-1:] * missing, range(len(targets))),
            answers_of(np.stack(labels + labels[-1:] * missing), not clip.subjects, queries, pose),
        )


def answers_of(labels: Array, exact: bool, queries: Array, pose: Array) -> Answers:
    """From [TARGETS, H, W] `Label`s."""
    counts = _COUNTS.take(labels, 1)
    rows = counts[..., ::2, :] + counts[..., 1::2, :]
    cells = np.maximum(rows[..., ::2] + rows[..., 1::2], -1)
    queried = np.maximum(4 * counts.reshape(2, TARGETS, -1)[..., queries], -1)
    regions, areas = connected_regions(cells[1].max(0) > 0)
    largest, numbers = 1 + np.argsort(-areas[1:])[:MOVERS], np.zeros(len(areas), np.uint8)
    numbers[largest] = 1 + np.arange(len(largest))
    return Answers._make(
        map(torch.tensor, (cells, queried, numbers[regions], exact, queries, pose))
    )


def sample_queries(rng: Generator, labels: Array, count: int) -> Array:
    """Pixel numbers: a sixth on movers and a sixth on still objects, as in the paper, half along
    the movers' outlines, where inference asks, and the rest anywhere."""
    moving = labels == Label.MOVING
    outline = cv2.morphologyEx(moving.view(np.uint8), cv2.MORPH_GRADIENT, np.ones((7, 7))) > 0
    pools = [
        (moving, count // 6),
        (labels == Label.STILL_OBJECT, count // 6),
        (outline, count // 2),
    ]
    picked = [rng.choice(np.flatnonzero(pool), share) for pool, share in pools if pool.any()]
    return np.concatenate([*picked, rng.integers(labels.size, size=count - sum(map(len, picked)))])

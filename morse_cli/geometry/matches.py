"""What the network is told of the flow, gathered on the CPU for training and inference alike."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from morse_cli.frames import Array, Size, resize
from morse_cli.geometry.camera import CameraFit, camera_of
from morse_cli.geometry.flow import FlowPair, View, compose, estimate
from morse_cli.geometry.lucas_kanade import refine
from morse_cli.geometry.planes import aligned
from morse_cli.tensors import stack

NEAR_GAPS, FAR_GAPS = 2, 8  # the trunk sees each gap up to the first, and one up to the second
PROPAGATION_SHARE = 0.5  # of cells that must be tracked for a frame to use a key frame's tokens
FAR_SHARE = 0.6  # and for a far frame to be of use


class Target(NamedTuple):
    flow: FlowPair  # from the source
    gaps: int  # negative behind the source


class DenseMatches(NamedTuple):
    flow: Tensor  # [h, w, 2]
    fb_error: Tensor  # [h, w]
    texture: Tensor  # [h, w]
    camera: CameraFit


class PatchMatches(NamedTuple):
    """One target's. Fields end in [H/4, W/4], unless they say otherwise."""

    points: Tensor  # [4, ...]: x and y, and those of the match
    structure: Tensor  # [3, ...]: xx, xy and yy
    noise: Tensor
    weight: Tensor
    fb_error: Tensor
    inside: Tensor
    correlation: Tensor  # of the two frames' detail, once the world's plane is aligned
    colours: Tensor  # [H/4, W/4, 3] uint8: the target's
    gain: Tensor  # [], as are the next two
    tracked_share: Tensor
    gaps: Tensor
    camera: CameraFit


class Inputs(NamedTuple):
    """One source frame against K others."""

    targets: PatchMatches  # [K, ...]
    context: Tensor  # [3, 2]: see `context_of`
    nearest: DenseMatches  # [S, ...]: the one or two others in the context's first row
    nearest_colours: Tensor  # [S, h, w, 3] uint8


def inputs_of(others: Sequence[Target], context: Sequence[int]) -> Inputs:
    """`context` are the places of those `others` that the trunk is to see."""
    places = context_of([other.gaps for other in others], context)
    nearest = [others[place].flow for place in dict.fromkeys(places[0].tolist())]
    return Inputs(
        stack([_patch_matches(*other) for other in others]),
        places,
        stack([_dense_matches(pair) for pair in nearest]),
        torch.from_numpy(np.stack([pair.target.colours for pair in nearest])),
    )


def lone_inputs(pair: FlowPair) -> Inputs:
    return inputs_of([Target(pair, 1)], [0])


def context_of(gaps: Sequence[int], context: Sequence[int]) -> Tensor:
    """[3, 2] places in `gaps`: behind and ahead, at one gap, at two, and far.

    The other side stands in for a frame that is missing, or else the row above does.
    """
    rows: list[list[int]] = []
    for scale in (1, NEAR_GAPS, NEAR_GAPS + 1):
        seen = [place for place in context if min(abs(gaps[place]), NEAR_GAPS + 1) == scale]
        seen.sort(key=gaps.__getitem__)
        rows.append([seen[0], seen[-1]] if seen else rows[-1])
    return torch.tensor(rows)


def far_pair(source: View, target: View) -> FlowPair | None:
    """A direct match, on which a slow mover's steps add up and the noise does not."""
    forward, backward = estimate(source, target, both_ways=True, coarse=True)
    pair = FlowPair(source, target, forward, backward)
    return pair if pair.tracked_share > FAR_SHARE and not pair.is_cut else None


def _dense_matches(pair: FlowPair) -> DenseMatches:
    fields = map(torch.from_numpy, (pair.forward, pair.fb_error, pair.source.texture))
    return DenseMatches._make([*fields, camera_of(pair)])


def _patch_matches(pair: FlowPair, gaps: int) -> PatchMatches:
    patches = refine(pair)
    fields = [np.stack(patches[:4]), np.stack(patches[4:7]), patches.noise, patches.weight]
    fields += [patches.fb_error, patches.inside.astype(np.float32), _correlation(pair)]
    tensors = map(torch.from_numpy, [*fields, pair.target.patch_colours])
    numbers = torch.tensor([pair.gain, pair.tracked_share, gaps], dtype=torch.float32)
    return PatchMatches._make([*tensors, *numbers, camera_of(pair)])


def _correlation(pair: FlowPair) -> Array:
    own, other = pair.source.detail, aligned(pair.target, camera_of(pair).homography.numpy())
    patches_hw = (len(own) // 2, own.shape[1] // 2)
    shared, energy = (
        cv2.blur(resize(product, patches_hw), (3, 3)) + 2e-5
        for product in (2 * own * other, own * own + other * other)
    )
    return shared / energy


def can_propagate(to_key: FlowPair) -> bool:
    return to_key.tracked_share > PROPAGATION_SHARE


def key_frame_inputs(steps: Sequence[FlowPair], size_hw: Size) -> Tensor:
    """[H/16, W/16, 3]: each token's shift to its key frame, `steps` away, and its uncertainty."""
    tokens_hw = (size_hw[0] // 16, size_hw[1] // 16)
    if not steps:
        return torch.zeros(*tokens_hw, 3)
    pair = compose(steps)
    shift, uncertainty = resize(pair.forward, tokens_hw) / 8, resize(pair.uncertainty, tokens_hw)
    return torch.from_numpy(np.dstack([shift, uncertainty]))

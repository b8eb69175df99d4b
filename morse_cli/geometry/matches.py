"""What the network is told of the flow, gathered on the CPU for training and inference alike."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import cv2
import numpy as np
import torch
from torch import Tensor

from morse_cli.frames import Size, resize
from morse_cli.geometry.camera import CameraFit, camera_of, fit_camera
from morse_cli.geometry.flow import FlowPair, compose
from morse_cli.geometry.lucas_kanade import Patches, across, best_matches, refine
from morse_cli.parallel import once
from morse_cli.tensors import stack

REACH = 2  # gaps to each side of a frame that the window network sees
PROPAGATION_SHARE = 0.5  # of cells that must be tracked for a frame to use a key frame's tokens


class DenseMatches(NamedTuple):
    flow: Tensor  # [h, w, 2]
    fb_error: Tensor  # [h, w]
    texture: Tensor  # [h, w]
    camera: CameraFit


class RefinedMatches(NamedTuple):
    points: Tensor  # [4, H/4, W/4]: x and y, and those of the match
    structure: Tensor  # [3, H/4, W/4]: xx, xy and yy
    noise: Tensor  # [H/4, W/4]
    weight: Tensor  # [H/4, W/4]
    camera: CameraFit


class PairInputs(NamedTuple):
    """One direction of a pair."""

    dense: DenseMatches
    refined: RefinedMatches | tuple[()]  # empty for a model that does not read them


class PreparedPair(NamedTuple):
    flow: FlowPair
    forward: PairInputs
    backward: PairInputs


class WindowInputs(NamedTuple):
    """A frame against the one behind it and the one ahead: its two sides."""

    dense: DenseMatches  # [2, ...]
    refined: RefinedMatches  # [3, ...]: the sides, and the span from `REACH` behind to ahead
    colours: Tensor  # [2, h, w, 3] uint8: each side's
    signs: Tensor  # [2]: -1 where a side runs against the span


def prepare_pair(steps: Sequence[FlowPair], refined: bool = True) -> PreparedPair:
    pair = compose(steps)
    return PreparedPair(pair, _pair_inputs(pair, refined), _pair_inputs(pair.reverse, refined))


def _pair_inputs(pair: FlowPair, refined: bool = True) -> PairInputs:
    camera = camera_of(pair)
    dense = map(torch.from_numpy, (pair.forward, pair.fb_error, pair.source.texture))
    patches = _with_camera(refine(pair), camera) if refined else ()
    return PairInputs(DenseMatches._make([*dense, camera]), patches)


def window_inputs(behind: Sequence[FlowPair], ahead: Sequence[FlowPair]) -> WindowInputs:
    """From the steps up to a frame and those on from it, both forward in time.

    At the end of a shot, the one side that there is stands for both.
    """
    sides = [*(step.reverse for step in behind[-1:]), *ahead[:1]]
    ends = [_span(steps) for steps in (behind, ahead) if steps]
    ends[0] = ends[0].reverse if behind else ends[0]
    span = across(*map(refine, ends)) if len(ends) == 2 else refine(ends[0])
    # Least median of squares has no threshold for a slow mover to hide under.
    span_camera = fit_camera(*best_matches(span), cv2.LMEDS, 120)[0]
    first, last = ([*map(_pair_inputs, sides)] * 2)[:2]
    return WindowInputs(
        stack([first.dense, last.dense]),
        cast(RefinedMatches, stack([first.refined, last.refined, _with_camera(span, span_camera)])),
        torch.from_numpy(np.stack([sides[0].target.colours, sides[-1].target.colours])),
        torch.tensor([-1.0 if len(sides) == 2 else 1.0, 1.0]),
    )


def _span(steps: Sequence[FlowPair]) -> FlowPair:
    """The steps ahead of one frame are those behind a later one, so they are composed once."""
    if len(steps) == 1:
        return steps[0]
    return once(steps[0].cache, (_span, id(steps[-1].target)), lambda: compose(steps))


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


def _with_camera(patches: Patches, camera: CameraFit) -> RefinedMatches:
    parts = np.stack(patches[:4]), np.stack(patches[4:7]), patches.noise, patches.weight
    return RefinedMatches._make([*map(torch.from_numpy, parts), camera])

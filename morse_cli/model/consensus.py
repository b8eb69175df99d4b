"""One verdict on a frame from its nearest targets together, where pairs would each give their own.

Real motion shows on both sides of the frame, and grows with the span. Noise and a poor camera fit
do not, and what is hidden on one side is in view on the other.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from morse_cli.model.config import ModelConfig
from morse_cli.model.evidence import DIRECTED, Matches, evidence_field
from morse_cli.model.frame_encoder import Features
from morse_cli.model.unet import FineBranch, UNet
from morse_cli.scrutiny import FINE_CHANNELS, FINE_DIRECTED


class Surround(NamedTuple):
    """N sources, each against the frame behind it and the one ahead. See `surround.survey`."""

    flow: Tensor  # [N, 2, h, w, 2]
    texture: Tensor  # [N, h, w]
    camera: Tensor  # [N, 2, 22]
    fine: Tensor  # [N, 3, H/4, W/4, C]: the two sides, and the span
    back: Tensor  # [N, 2, h, w, 2]: each side's flow to the source
    colours: Tensor  # [N, 2, h, w, 3] uint8: each side's
    sense: Tensor  # [N, 2]: -1 where a side runs against the span


def testimony(pairs: UNet, colours: Tensor, around: Surround) -> Tensor:
    """[N, C, H/4, W/4]: what the two sides share, what the span shows, and how the sides differ."""
    fine = around.fine.to(torch.float32, copy=True)
    for channel in FINE_DIRECTED:
        fine[:, :2, ..., channel] *= around.sense[..., None, None]
    flow, camera, back, target, sense = (
        part.flatten(0, 1)
        for part in (around.flow, around.camera, around.back, around.colours, around.sense)
    )
    matches = Matches(flow, around.texture.repeat_interleave(2, 0), camera)
    target = target.permute(0, 3, 1, 2).contiguous() / 255
    field = evidence_field(colours.repeat_interleave(2, 0), target, matches, back)
    for channel in DIRECTED:
        field[:, channel] *= sense[:, None, None]
    read = pairs.read(field).permute(0, 2, 3, 1).unflatten(0, (-1, 2))
    sides = [(part[:, 0], part[:, 1]) for part in (read, fine)]
    shared, dissent = [a.lerp(b, 0.5) for a, b in sides], [(a - b).abs_() for a, b in sides]
    return torch.cat([*shared, fine[:, 2], *dissent], -1).permute(0, 3, 1, 2)


class Consensus(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        c4 = config.widths[1]
        self.parts = [c4, FINE_CHANNELS, FINE_CHANNELS, c4 + FINE_CHANNELS]
        self.unet = UNet(replace(config, evidence=False, consensus=False), views=1)
        self.whole = FineBranch(sum(self.parts), 2 * c4, config)
        self.draft = nn.Conv2d(c4, 4, 1)

    def start_from(self, pairs: UNet, draft: nn.Module) -> None:
        """Begin as the network for pairs, shown the mean of the evidence."""
        self.unet.load_state_dict(pairs.state_dict(), strict=False)
        self.draft.load_state_dict(draft.state_dict())

    def forward(self, sources: Features, testimony: Tensor) -> Tensor:
        """[N, 1, h, w] logits."""
        assert self.unet.fine is not None
        evidence, sides, span, _ = testimony.split(self.parts, 1)
        fine = self.unet.fine(torch.lerp(sides, span, 0.5))
        pyramid = self.unet(sources, [evidence], fine, self.whole(testimony))
        return F.pixel_shuffle(self.draft(pyramid.levels[0]), 2).float()

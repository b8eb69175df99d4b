"""Two frames' features and their evidence, to a fine-to-coarse pyramid for each view."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from morse_cli.model.config import ModelConfig
from morse_cli.model.evidence import CHANNELS
from morse_cli.model.frame_encoder import Features
from morse_cli.model.layers import Block, Conv, Position, centres, resample, to_level, to_tokens
from morse_cli.scrutiny import FINE_CHANNELS


class Pyramid(NamedTuple):
    levels: list[Tensor]  # strides 4, 8 and 16
    coarsest: Tensor
    camera_token: Tensor  # [2N, C]


class FineBranch(nn.Module):
    """The second look, as terms to add at strides 4, 8 and 16.

    They start at zero, so that adding the branch to trained weights changes nothing at first.
    """

    def __init__(self, c4: int, c8: int, c16: int) -> None:
        super().__init__()
        self.read = nn.Conv2d(FINE_CHANNELS, c4, 1)
        self.to8, self.to16 = nn.Conv2d(c4, c8, 2, 2), nn.Conv2d(c8, c16, 2, 2)
        self.terms = nn.ModuleList(nn.Conv2d(c, c, 1, bias=False) for c in (c4, c8, c16))
        for weight in self.terms.parameters():
            nn.init.zeros_(weight)

    def forward(self, fine: Tensor) -> list[Tensor]:
        x4 = self.read(fine).relu_()
        x8 = self.to8(x4).relu_()
        levels = x4, x8, self.to16(x8).relu_()
        return [term(level) for term, level in zip(self.terms, levels, strict=True)]


class PairEncoder(nn.Module):
    """A U-Net over evidence and looks, with blocks at its foot that see both views."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        _, c4, c8, c16 = config.widths
        joint = config.joint_width
        self.evidence = Conv(CHANNELS, c4, 2, 2) if config.evidence else None
        self.fine = FineBranch(c4, c8, c16) if config.scrutiny else None
        self.down4 = Conv(c4, c4)
        self.to8, self.down8 = Conv(c4, c8, 3, 2), Conv(c8, c8)
        self.to16, self.mix16, self.down16 = (
            Conv(c8, c16, 3, 2),
            Conv(3 * c16, c16, 1),
            Conv(c16, c16),
        )

        self.to_joint = Conv(c16, joint, 3, config.joint_pool)
        self.position = Position(joint)
        self.camera_token = nn.Parameter(torch.zeros(1, 1, joint))
        self.view_bias = nn.Linear(joint, joint)
        self.joint = nn.ModuleList(Block(joint, 32, 4) for _ in range(config.joint_depth))
        self.from_joint = Conv(joint, c16, 1)

        self.up16, self.spread16 = Conv(c16, c16), Conv(2 * c16, c16, 1)
        self.from16, self.up8 = Conv(c16, c8, 1), Conv(c8, c8)
        self.from8, self.up4 = Conv(c8, c4, 1), Conv(c4, c4)

    def forward(self, views: Features, evidence: Tensor | None, fine: Tensor | None) -> Pyramid:
        def among_alike(level: Tensor) -> Tensor:
            return to_level(views.likeness @ to_tokens(level), level.shape[-2:])

        x4 = views.stride4
        if self.evidence is not None and evidence is not None:
            # This only moves the channels last, which BLAS does three times as fast as a copy.
            turned = evidence.flatten(2).mT @ torch.eye(CHANNELS, device=evidence.device)
            x4 = x4 + self.evidence(to_level(turned, evidence.shape[-2:]))
        fine4, fine8, fine16 = self.fine(fine) if self.fine else (0, 0, 0)
        x4 = self.down4(x4 + fine4)
        x8 = self.down8(self.to8(x4) + views.stride8 + fine8)
        x16 = self.to16(x8) + fine16
        x16 = self.mix16(torch.cat([x16, among_alike(x16), views.stride16], 1))
        x16 = x16 + self.down16(x16)

        coarsest, camera_token = self._attend(self.to_joint(x16))

        x16 = x16 + self.up16(x16 + resample(self.from_joint(coarsest), x16.shape[-2:]))
        x16 = self.spread16(torch.cat([x16, among_alike(x16)], 1))
        x8 = self.up8(x8 + resample(self.from16(x16), x8.shape[-2:]))
        x4 = self.up4(x4 + resample(self.from8(x8), x4.shape[-2:]))
        return Pyramid([x4, x8, x16], coarsest, camera_token)

    def _attend(self, level: Tensor) -> tuple[Tensor, Tensor]:
        """Blocks alternate between attention within each view and across both."""
        size_hw = level.shape[-2:]
        tokens = to_tokens(level) + self.position(centres(size_hw, level.device).flatten(0, 1))
        camera = self.camera_token + self.view_bias(tokens.mean(1, keepdim=True))
        x = torch.cat([camera, tokens], 1)
        for index, block in enumerate(self.joint):
            views = 1 + index % 2
            x = torch.cat(block(torch.cat(x.chunk(views), 1)).chunk(views, 1))
        return to_level(x[:, 1:], size_hw), x[:, 0]

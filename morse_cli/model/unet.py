"""The U-Net that joins residuals and appearance, for a pair or for a whole window."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from morse_cli.geometry.residuals import DENSE_CHANNELS, REFINED_CHANNELS
from morse_cli.model.config import ModelConfig
from morse_cli.model.frame_encoder import Features
from morse_cli.model.layers import Block, Conv, Position, centres, resample, to_level, to_tokens


class Pyramid(NamedTuple):
    levels: list[Tensor]  # strides 4, 8 and 16
    coarsest: Tensor
    camera_token: Tensor  # [N, C]


class SideBranch(nn.Module):
    """Channels at stride 4, as terms to add at strides 4, 8 and 16.

    They start at zero, so that adding the branch to trained weights changes nothing at first.
    """

    def __init__(self, inputs: int, hidden: int, config: ModelConfig) -> None:
        super().__init__()
        _, c4, c8, c16 = config.widths
        self.read = nn.Conv2d(inputs, hidden, 1)
        self.to8, self.to16 = nn.Conv2d(hidden, c8, 2, 2), nn.Conv2d(c8, c16, 2, 2)
        self.terms = nn.ModuleList(
            nn.Conv2d(a, b, 1, bias=False) for a, b in ((hidden, c4), (c8, c8), (c16, c16))
        )
        for weight in self.terms.parameters():
            nn.init.zeros_(weight)

    def forward(self, channels: Tensor) -> list[Tensor]:
        x4 = self.read(channels).relu_()
        x8 = self.to8(x4).relu_()
        levels = x4, x8, self.to16(x8).relu_()
        return [term(level) for term, level in zip(self.terms, levels, strict=True)]


class UNet(nn.Module):
    """With transformer blocks at its foot, of which every second one sees `views` views."""

    def __init__(self, config: ModelConfig, views: int) -> None:
        super().__init__()
        _, c4, c8, c16 = config.widths
        self.views, joint = views, config.joint_width
        self.evidence = Conv(DENSE_CHANNELS, c4, 2, 2) if config.evidence else None
        self.refined = SideBranch(REFINED_CHANNELS, c4, config) if config.refinement else None
        self.down4 = Conv(c4, c4)
        self.to8, self.down8 = Conv(c4, c8, 3, 2), Conv(c8, c8)
        self.to16, self.mix16 = Conv(c8, c16, 3, 2), Conv(3 * c16, c16, 1)
        self.down16 = Conv(c16, c16)

        self.to_joint = Conv(c16, joint, 3, config.joint_pool)
        self.position = Position(joint)
        self.camera_token = nn.Parameter(torch.zeros(1, 1, joint))
        self.view_bias = nn.Linear(joint, joint)
        self.joint = nn.ModuleList(Block(joint, 32, 4) for _ in range(config.joint_depth))
        self.from_joint = Conv(joint, c16, 1)

        self.up16, self.spread16 = Conv(c16, c16), Conv(2 * c16, c16, 1)
        self.from16, self.up8 = Conv(c16, c8, 1), Conv(c8, c8)
        self.from8, self.up4 = Conv(c8, c4, 1), Conv(c4, c4)

    def read(self, evidence: Tensor) -> Tensor:
        """The dense residuals, to features at stride 4."""
        assert self.evidence is not None
        # This only moves the channels last, which BLAS does three times as fast as a copy.
        turned = evidence.flatten(2).mT @ torch.eye(DENSE_CHANNELS, device=evidence.device)
        return self.evidence(to_level(turned, evidence.shape[-2:]))

    def forward(self, views: Features, *branches: Sequence[Tensor]) -> Pyramid:
        """Each branch has a term to add at stride 4, and perhaps at 8 and 16."""

        def added(level: Tensor, depth: int) -> Tensor:
            return sum((terms[depth] for terms in branches if depth < len(terms)), level)

        def pooled(level: Tensor) -> Tensor:
            return to_level(views.affinity @ to_tokens(level), level.shape[-2:])

        x4 = self.down4(added(views.stride4, 0))
        x8 = self.down8(added(self.to8(x4) + views.stride8, 1))
        x16 = added(self.to16(x8), 2)
        x16 = self.mix16(torch.cat([x16, pooled(x16), views.stride16], 1))
        x16 = x16 + self.down16(x16)

        coarsest, camera_token = self._attend(self.to_joint(x16))

        x16 = x16 + self.up16(x16 + resample(self.from_joint(coarsest), x16.shape[-2:]))
        x16 = self.spread16(torch.cat([x16, pooled(x16)], 1))
        x8 = self.up8(x8 + resample(self.from16(x16), x8.shape[-2:]))
        x4 = self.up4(x4 + resample(self.from8(x8), x4.shape[-2:]))
        return Pyramid([x4, x8, x16], coarsest, camera_token)

    def _attend(self, level: Tensor) -> tuple[Tensor, Tensor]:
        size_hw = level.shape[-2:]
        tokens = to_tokens(level) + self.position(centres(size_hw, level.device).flatten(0, 1))
        camera = self.camera_token + self.view_bias(tokens.mean(1, keepdim=True))
        x = torch.cat([camera, tokens], 1)
        for index, block in enumerate(self.joint):
            views = self.views if index % 2 else 1
            x = torch.cat(block(torch.cat(x.chunk(views), 1)).chunk(views, 1))
        # On MPS a convolution misreads a view with gaps (pytorch#180984).
        return to_level(x[:, 1:].contiguous(), size_hw), x[:, 0]

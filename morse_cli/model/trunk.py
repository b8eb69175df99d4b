"""The trunk: a U-Net that reads one frame together with the evidence of those around it.

Real motion shows on both sides of the frame, and grows with the time between. Noise and a poor
camera fit do not, and what is hidden on one side is in view on the other.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from morse_cli.geometry.residuals import REFINED_CHANNELS, TARGET_CHANNELS, TARGET_NUMBERS
from morse_cli.model.config import ModelConfig
from morse_cli.model.frame_encoder import Features
from morse_cli.model.layers import (
    Block,
    Conv,
    Position,
    centres,
    pointwise,
    resample,
    to_level,
    to_tokens,
    zeroed,
)


class Evidence(NamedTuple):
    """At stride 4. Channels with a direction point forward in time."""

    nearest: Tensor  # [N, 2, C, H/4, W/4]: the dense residuals one gap behind and ahead, as read
    targets: Tensor  # [N, K, TARGET_CHANNELS, H/4, W/4]
    numbers: Tensor  # [N, K, TARGET_NUMBERS]
    context: Tensor  # [N, 3, 2]: which of those the trunk sees


class Pyramid(NamedTuple):
    levels: list[Tensor]  # strides 4, 8 and 16
    coarsest: Tensor
    camera_token: Tensor  # [N, C]
    logits: Tensor  # [N, 1, h, w]: that a cell moves against any frame up to two gaps away
    margins: Tensor  # [N, 1, h, w]: how far a logit must pass zero here to vouch for its region


class SideBranch(nn.Module):
    """Channels at stride 4, as terms to add at strides 4, 8 and 16."""

    def __init__(self, inputs: int, hidden: int, config: ModelConfig) -> None:
        super().__init__()
        _, c4, c8, c16 = config.widths
        self.read = nn.Conv2d(inputs, hidden, 1)
        self.to8, self.to16 = nn.Conv2d(hidden, c8, 2, 2), nn.Conv2d(c8, c16, 2, 2)
        self.terms = nn.ModuleList(
            nn.Conv2d(a, b, 1, bias=False) for a, b in ((hidden, c4), (c8, c8), (c16, c16))
        )
        zeroed(self.terms)

    def forward(self, channels: Tensor, shift: Tensor | int = 0) -> list[Tensor]:
        assert self.read.bias is not None
        x4 = pointwise(self.read, channels).add_((self.read.bias + shift)[..., None, :]).relu_()
        x4 = to_level(x4, channels.shape[-2:])
        x8 = self.to8(x4).relu_()
        levels = x4, x8, self.to16(x8).relu_()
        return [term(level) for term, level in zip(self.terms, levels, strict=True)]


class MarginHead(nn.Module):
    """How much doubt is due at each place: more under parallax and failed flow than on a tripod."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        _, c4, c8, c16 = config.widths
        self.read = nn.Conv2d(c4 + c16, c8, 1)
        self.whole = nn.Linear(config.joint_width, c8, bias=False)
        self.out = zeroed(nn.Conv2d(c8, 1, 3, padding=1, padding_mode="replicate"))

    def forward(self, x4: Tensor, x16: Tensor, camera_token: Tensor) -> Tensor:
        whole = self.whole(F.layer_norm(camera_token, camera_token.shape[1:]))[..., None, None]
        return self.out((self.read(torch.cat([F.max_pool2d(x4, 4), x16], 1)) + whole).relu())


class Trunk(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        _, c4, c8, c16 = config.widths
        joint = config.joint_width
        self.refined = SideBranch(REFINED_CHANNELS, c4, config)
        self.context = SideBranch(2 * c4 + 5 * TARGET_CHANNELS, 8 * c4 // 3, config)
        self.numbers = zeroed(nn.Linear(6 * TARGET_NUMBERS, 8 * c4 // 3))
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
        self.coarse = nn.Conv2d(c4, 4, 1)
        self.coarse.get_parameter("bias").data -= 3
        self.margins = MarginHead(config)

    def forward(self, frames: Features, evidence: Evidence, views: int = 1) -> Pyramid:
        """Every second transformer block sees `views` frames at once, each N / `views` apart."""
        refined, context, numbers = _pooled(evidence)
        first, second = self.refined(refined), self.context(context, self.numbers(numbers))
        nearest = evidence.nearest[:, 0].lerp(evidence.nearest[:, 1], 0.5)
        terms = [a.add_(b) for a, b in zip(first, second, strict=True)]

        def pooled(level: Tensor) -> Tensor:
            return to_level(frames.affinity @ to_tokens(level), level.shape[-2:])

        x4 = self.down4((frames.stride4 + terms[0]).add_(nearest))
        x8 = self.down8(self.to8(x4) + frames.stride8 + terms[1])
        x16 = self.to16(x8) + terms[2]
        x16 = self.mix16(torch.cat([x16, pooled(x16), frames.stride16], 1))
        x16 = x16 + self.down16(x16)

        coarsest, camera_token = self._attend(self.to_joint(x16), views)

        x16 = x16 + self.up16(x16 + resample(self.from_joint(coarsest), x16.shape[-2:]))
        x16 = self.spread16(torch.cat([x16, pooled(x16)], 1))
        x8 = self.up8(x8 + resample(self.from16(x16), x8.shape[-2:]))
        x4 = self.up4(x4 + resample(self.from8(x8), x4.shape[-2:]))
        logits = F.pixel_shuffle(self.coarse(x4), 2).float()
        margins = resample(self.margins(x4, x16, camera_token).float(), logits.shape[-2:])
        return Pyramid([x4, x8, x16], coarsest, camera_token, logits, margins)

    def _attend(self, level: Tensor, views: int) -> tuple[Tensor, Tensor]:
        size_hw = level.shape[-2:]
        tokens = to_tokens(level) + self.position(centres(size_hw, level.device).flatten(0, 1))
        camera = self.camera_token + self.view_bias(tokens.mean(1, keepdim=True))
        x = torch.cat([camera, tokens], 1)
        for index, block in enumerate(self.joint):
            together = views if index % 2 else 1
            x = torch.cat(block(torch.cat(x.chunk(together), 1)).chunk(together, 1))
        # On MPS a convolution misreads a view with gaps (pytorch#180984).
        return to_level(x[:, 1:].contiguous(), size_hw), x[:, 0]


def _pooled(evidence: Evidence) -> tuple[Tensor, Tensor, Tensor]:
    """At each time scale, the mean of the two sides and their difference.

    Gives the mean of the near refined residuals, all the channels together, and the numbers.
    """
    count, others = evidence.targets.shape[:2]
    first_rows = others * torch.arange(count, device=evidence.context.device)
    behind, ahead = (first_rows[:, None, None] + evidence.context).flatten(0, 1).T

    def of_sides(one: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
        return one.lerp(other, 0.5), (one - other).abs_()

    def of_context(each: Tensor) -> list[Tensor]:
        sides = (each.flatten(0, 1).index_select(0, rows) for rows in (behind, ahead))
        return [part.unflatten(0, (count, -1)) for part in of_sides(*sides)]

    means, differences = of_context(evidence.targets)
    numbers = torch.cat(of_context(evidence.numbers), 1)
    nearest, apart = of_sides(*evidence.nearest.unbind(1))
    # The channels that checkpoints of format 3 have come first.
    near = means[:, 0], means[:, 1], differences[:, 0]
    one, two, unlike = (part[:, :REFINED_CHANNELS] for part in near)
    rest = [*(part[:, REFINED_CHANNELS:] for part in near), means[:, 2], differences[:, 2]]
    context = torch.cat([nearest, one, two, apart, unlike, *rest], 1)
    return one.lerp(two, 0.5), context, numbers.flatten(1)

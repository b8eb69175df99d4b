"""What one target adds to the trunk's verdict: whether the motion shows against that frame."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from morse_cli.geometry.residuals import TARGET_CHANNELS, TARGET_NUMBERS
from morse_cli.model.config import ModelConfig
from morse_cli.model.layers import pointwise, resample, to_level, to_tokens, zeroed
from morse_cli.model.trunk import Pyramid


class TargetHead(nn.Module):
    """A U-Net of two levels, which starts by adding nothing."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        fine, c4, wide, c16 = config.widths
        self.pool = config.joint_pool
        self.read = nn.Conv2d(TARGET_CHANNELS, fine, 1, bias=False)
        self.numbers = nn.Linear(TARGET_NUMBERS, fine)
        self.from4, self.from16 = nn.Conv2d(c4, fine, 1), nn.Conv2d(c16, wide, 1)
        self.down = nn.Conv2d(fine, wide, 4, 4)
        self.spread = nn.Conv2d(2 * wide, wide, 1)
        self.up = nn.Conv2d(wide, fine, 3, padding=1)
        self.logits = zeroed(nn.Conv2d(fine, 4, 3, padding=1))
        self.memory = zeroed(nn.Conv2d(wide, config.joint_width, 1))

    def forward(
        self, trunk: Pyramid, affinity: Tensor, evidence: Tensor, numbers: Tensor
    ) -> tuple[Tensor, Tensor]:
        """For A targets' evidence: [N, A, h, w] logits, and each pair's coarsest level, [N * A]."""
        rows = evidence.shape[:2]

        def plus(own: Tensor, shared: Tensor) -> Tensor:
            tokens = own.unflatten(0, rows) + to_tokens(shared)[:, None]
            return to_level(tokens.flatten(0, 1), shared.shape[-2:])

        x4 = pointwise(self.read, evidence.flatten(0, 1))
        x4 = x4.add_(self.numbers(numbers.flatten(0, 1))[:, None])
        x4 = plus(x4, self.from4(trunk.levels[0])).relu()
        x16 = plus(to_tokens(self.down(x4)), self.from16(trunk.levels[2])).relu()
        alike = (affinity[:, None] @ to_tokens(x16).unflatten(0, rows)).flatten(0, 1)
        x16 = self.spread(torch.cat([x16, to_level(alike, x16.shape[-2:])], 1)).relu_()
        x4 = (x4 + resample(self.up(x16), x4.shape[-2:])).relu_()
        logits = F.pixel_shuffle(self.logits(x4), 2).float()[:, 0].unflatten(0, rows)
        coarsest = plus(to_tokens(self.memory(F.avg_pool2d(x16, self.pool))), trunk.coarsest)
        return trunk.logits + logits, coarsest

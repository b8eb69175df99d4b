"""The query decoder: one source coordinate in, one logit out. Queries never see each other."""

import torch
from torch import Tensor, nn

from morse_cli.geometry.residuals import DENSE_CHANNELS
from morse_cli.model.config import ModelConfig
from morse_cli.model.layers import Block, Position, centres, mlp, to_tokens, zeroed
from morse_cli.model.trunk import Pyramid
from morse_cli.tensors import sample


class GatedFusion(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = nn.Linear(2 * width, width)
        self.norm = nn.LayerNorm(width)
        self.update = mlp(width, 2 * width, width)

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        gate = self.gate(torch.cat([fine, coarse], -1)).sigmoid()
        x = self.norm(coarse + gate * (fine - coarse))
        return x + self.update(x)


class QueryDecoder(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width, (c2, c4, *coarser) = config.query_width, config.widths
        self.finest = mlp(c2 + DENSE_CHANNELS, width, width)
        self.project = nn.ModuleList(nn.Conv2d(c, width, 1) for c in (c4, *coarser))
        self.fuse = nn.ModuleList(GatedFusion(width) for _ in self.project)
        self.remember = nn.Sequential(
            nn.LayerNorm(config.joint_width), nn.Linear(config.joint_width, width), nn.GELU()
        )
        self.position = Position(width)
        self.blocks = nn.ModuleList(Block(width, 32, 2) for _ in range(config.cross_blocks))
        self.head = nn.Sequential(nn.LayerNorm(width), mlp(width, width, 1))
        zeroed(self.last)

    @property
    def last(self) -> nn.Module:
        return self.head.get_submodule("1.2")

    def forward(self, where: Tensor, finest: Tensor, trunk: Pyramid, coarsest: Tensor) -> Tensor:
        """[N, A, Q] corrections to the logits of A targets, at [N, Q, 2] coordinates.

        `finest` is stride 2, read at those already. `coarsest` is each pair's, and is its memory.
        """
        x = self.finest(finest)
        for fuse, project, level in zip(self.fuse, self.project, trunk.levels, strict=True):
            # Projecting the few samples costs far less than projecting the level.
            x = fuse(x, project(read(level, where).mT[..., None])[..., 0].mT)
        x = (x + self.position(where))[:, None].expand(-1, len(coarsest) // len(x), -1, -1)
        places = centres(coarsest.shape[-2:], x.device).flatten(0, 1)
        memory = self.remember(to_tokens(coarsest)) + self.position(places)
        rows, x = x.shape[:2], x.flatten(0, 1)
        for block in self.blocks:
            x = block(x, memory)
        return self.head(x)[..., 0].unflatten(0, rows).float()


def read(level: Tensor, where: Tensor) -> Tensor:
    """[N, Q, C], at [N, Q, 2] coordinates from -1 to 1, as (x, y)."""
    return sample(level, *where[:, None].unbind(-1))[:, :, 0].mT

"""The query decoder: one source coordinate in, one logit out. Queries never see each other."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from morse_cli.geometry.residuals import DENSE_CHANNELS
from morse_cli.model.config import ModelConfig
from morse_cli.model.layers import Block, Position, centres, mlp, opposite, to_tokens
from morse_cli.model.unet import Pyramid
from morse_cli.tensors import sample

UNSURE = 0.5  # a coarse logit nearer to zero than this is worth a query
QUERIED_SHARE = 1 / 8  # of the cells, at most


class PairEncoding(NamedTuple):
    """All that the queries of 2N directed pairs read."""

    coarse: Tensor  # [2N, 1, h, w]: dense logits, which the queries correct
    finest: list[Tensor]  # at stride 2: too large to project before sampling
    levels: list[Tensor]  # projected, fine to coarse
    memory: Tensor  # [2N, T, C]: the target's coarsest level
    camera_token: Tensor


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
        self.coarse = nn.Conv2d(c4, 4, 1)
        self.coarse.get_parameter("bias").data -= 3
        self.finest = mlp(c2 + DENSE_CHANNELS * config.evidence, width, width)
        self.project = nn.ModuleList(nn.Conv2d(c, width, 1) for c in (c4, *coarser))
        self.fuse = nn.ModuleList(GatedFusion(width) for _ in self.project)
        self.remember = nn.Sequential(
            nn.LayerNorm(config.joint_width), nn.Linear(config.joint_width, width), nn.GELU()
        )
        self.position = Position(width)
        self.blocks = nn.ModuleList(Block(width, 32, 2) for _ in range(config.cross_blocks))
        self.head = nn.Sequential(nn.LayerNorm(width), mlp(width, width, 1))

    def prepare(self, finest: list[Tensor], pyramid: Pyramid) -> PairEncoding:
        coarse = F.pixel_shuffle(self.coarse(pyramid.levels[0]), 2).float()
        levels = [project(x) for project, x in zip(self.project, pyramid.levels, strict=True)]
        where = centres(pyramid.coarsest.shape[-2:], coarse.device).flatten(0, 1)
        memory = self.remember(to_tokens(opposite(pyramid.coarsest))) + self.position(where)
        return PairEncoding(coarse, finest, levels, memory, pyramid.camera_token)

    def forward(self, encoding: PairEncoding, where: Tensor) -> Tensor:
        """[2N, Q, 2] coordinates from -1 to 1, as (x, y), to [2N, Q] logits."""

        def read(level: Tensor) -> Tensor:
            return sample(level, *where[:, None].unbind(-1))[:, :, 0].mT

        x = self.finest(torch.cat([read(level) for level in encoding.finest], -1))
        for fuse, level in zip(self.fuse, encoding.levels, strict=True):
            x = fuse(x, read(level))
        x = x + self.position(where)
        for block in self.blocks:
            x = block(x, encoding.memory)
        return (read(encoding.coarse) + self.head(x))[..., 0]

    def dense(self, encoding: PairEncoding, unsure: float) -> Tensor:
        """[2N, h, w]: the coarse logits, queried where they are unsure: mostly along outlines."""
        logits, size_hw = encoding.coarse.flatten(1), encoding.coarse.shape[-2:]
        count = int(QUERIED_SHARE * logits.shape[1]) if unsure else 0
        if logits.is_cpu:  # asking a GPU for this number would make it wait
            count = min(count, int((logits.abs() < unsure).sum(1).max()))
        if count:
            margins, cells = logits.abs().topk(count, largest=False, sorted=False)
            queried = self(encoding, centres(size_hw, logits.device).flatten(0, 1)[cells]).float()
            queried = queried.where(margins < unsure, logits.gather(1, cells))
            logits = logits.scatter(1, cells, queried)
        return logits.unflatten(1, size_hw)

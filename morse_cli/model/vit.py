"""The per-frame vision transformer, and DINOv2's weights for it."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from morse_cli.model.config import PATCH
from morse_cli.model.layers import Block, to_level, to_tokens

POSITION_GRID = 37


class ViT(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, PATCH, PATCH)
        self.class_token = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(torch.zeros(1, 1 + POSITION_GRID**2, width))
        self.blocks = nn.ModuleList(Block(width, 64, 4) for _ in range(depth))
        self.resized = torch.empty(0, 0)  # frozen positions, kept at the last size used

    def forward(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """Normalised [N, 3, H, W] to patch features half-way up and at the top."""
        patches = self.patches(pictures)
        size_hw = patches.shape[-2:]
        resized = self.resized  # another thread may be at another size
        if self.positions.requires_grad or resized.shape[-2:] != size_hw:
            grid = to_level(self.positions[:, 1:], (POSITION_GRID, POSITION_GRID))
            self.resized = resized = F.interpolate(grid, size_hw, mode="bicubic")
        tokens = to_tokens(patches + resized)
        first = (self.class_token + self.positions[:, :1]).expand(len(tokens), -1, -1)
        x = middle = torch.cat([first, tokens], 1)
        for done, block in enumerate(self.blocks, 1):
            x = block(x)
            if done == len(self.blocks) // 2:
                middle = x
        middle, x = (F.layer_norm(tokens[:, 1:], x.shape[-1:]) for tokens in (middle, x))
        return to_level(middle, size_hw), to_level(x, size_hw)

    def load_dinov2(self, published: dict[str, Tensor]) -> None:
        """Take weights named as `transformers` saves them. Layer scales fold into their layers."""
        state = {
            "class_token": published["embeddings.cls_token"],
            "positions": published["embeddings.position_embeddings"],
        }
        for kind in ("weight", "bias"):
            state[f"patches.{kind}"] = published[f"embeddings.patch_embeddings.projection.{kind}"]
            for index in range(len(self.blocks)):
                layer = f"encoder.layer.{index}"
                for ours, (theirs, scale) in _BLOCK_NAMES.items():
                    value = published[f"{layer}.{theirs}.{kind}"].float()
                    if scale:
                        factor = published[f"{layer}.{scale}.lambda1"]
                        value = value * (factor[:, None] if kind == "weight" else factor)
                    state[f"blocks.{index}.{ours}.{kind}"] = value
        self.load_state_dict({name: value.float() for name, value in state.items()}, assign=True)
        self.requires_grad_(False)


_BLOCK_NAMES = {
    "norm1": ("norm1", ""),
    "norm2": ("norm2", ""),
    "query": ("attention.attention.query", ""),
    "key": ("attention.attention.key", ""),
    "value": ("attention.attention.value", ""),
    "out": ("attention.output.dense", "layer_scale1"),
    "mlp.0": ("mlp.fc1", ""),
    "mlp.2": ("mlp.fc2", "layer_scale2"),
}

"""Small building blocks that the ViT, the encoder and the decoder share."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval


class Conv(nn.Module):
    """Convolution, batch norm and ReLU."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x)).relu_()

    def fold(self) -> None:
        if isinstance(self.norm, nn.BatchNorm2d):
            self.conv, self.norm = fuse_conv_bn_eval(self.conv, self.norm), nn.Identity()


def zeroed[Layer: nn.Module](layer: Layer) -> Layer:
    """For a term that is to change nothing when it is first added to trained weights."""
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    return layer


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))


class Block(nn.Module):
    """Pre-norm attention and feed-forward. Given a memory, it attends to that and not to itself."""

    def __init__(self, width: int, head_width: int, expansion: int) -> None:
        super().__init__()
        self.heads = max(1, width // head_width)
        self.norm1, self.norm2 = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width, 1e-6)
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.mlp = mlp(width, expansion * width, width)

    def forward(self, x: Tensor, memory: Tensor | None = None) -> Tensor:
        asking = self.norm1(x)
        read = asking if memory is None else memory
        q, k, v = (
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for part in (self.query(asking), self.key(read), self.value(read))
        )
        x = x + self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return x + self.mlp(self.norm2(x))


def narrow_weights(frozen: nn.Module, precision: torch.dtype) -> None:
    """Cast once the weights that autocast would otherwise cast on every call."""
    for module in frozen.modules():
        if isinstance(module, nn.Linear | nn.Conv2d):
            module.to(precision)


def pointwise(conv: nn.Conv2d, planar: Tensor) -> Tensor:
    """A 1x1 convolution from channels first to [N, h * w, C], at no cost for the turn."""
    weight = conv.weight.flatten(1).T.expand(len(planar), -1, -1)
    return torch.bmm(planar.flatten(2).mT, weight)


def to_tokens(level: Tensor) -> Tensor:
    """[N, C, h, w] to [N, h * w, C]."""
    return level.permute(0, 2, 3, 1).flatten(1, 2)


def to_level(tokens: Tensor, size_hw: tuple[int, ...]) -> Tensor:
    return tokens.unflatten(1, size_hw).permute(0, 3, 1, 2)


def resample(level: Tensor, size_hw: tuple[int, ...]) -> Tensor:
    if level.shape[-2:] == size_hw:
        return level
    # Autocast would widen the largest tensors of the network to float32 here.
    with torch.autocast(level.device.type, enabled=False):
        return F.interpolate(level, size_hw, mode="bilinear")


def centres(size_hw: tuple[int, ...], device: torch.device) -> Tensor:
    """[h, w, 2]: each cell's centre as (x, y), with the picture's edges at -1 and 1."""
    y, x = ((torch.arange(n, device=device) + 0.5) * (2 / n) - 1 for n in size_hw)
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)


class Position(nn.Module):
    """Embeds (x, y) coordinates."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(12, width)

    def forward(self, where: Tensor) -> Tensor:
        angles = torch.cat([where * 1.5, where * 3, where * 6], -1)
        return self.project(torch.cat([angles.sin(), angles.cos()], -1))

"""Eight-bit matrix products, which are twice as fast on x86 processors that lack bf16."""

import torch
from torch import Tensor, nn

from morse_cli.model.vit import ViT

# AVX2 adds two products in 16 bits, so larger weights would overflow.
LARGEST_WEIGHT = 63


class Int8Linear(nn.Module):
    """Each token has a scale of its own, so no result depends on the rest of its batch."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight, self.bias = linear.weight.detach(), linear.bias.detach()
        self.steps = weight.abs().amax(1).clamp_min(1e-9) / LARGEST_WEIGHT
        self.zeros = torch.zeros(len(weight), dtype=torch.int64)
        whole = (weight / self.steps[:, None]).round().to(torch.int8)
        self.packed = torch.ops.onednn.qlinear_prepack(whole, None)

    def forward(self, x: Tensor) -> Tensor:
        step = torch.maximum(x.amax(-1, True), -x.amin(-1, True)).clamp_min(1e-9) / 127
        whole = (x / step).add_(128.5).to(torch.uint8)
        weights = self.packed, self.steps, self.zeros
        product = torch.ops.onednn.qlinear_pointwise(
            whole, 1.0, 128, *weights, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(self.bias, product, step, out=product)


def to_int8(vit: ViT) -> None:
    """All but the first block, whose few huge activations would leave no bits for the rest."""
    for module in list(vit.blocks[1:].modules()):
        for name, child in module.named_children():
            if isinstance(child, nn.Linear):
                setattr(module, name, Int8Linear(child))

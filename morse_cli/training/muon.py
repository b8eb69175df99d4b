"""Muon (Jordan et al., 2024), which learns faster than AdamW in short runs.

PyTorch's takes no kernels, and always works in bf16, which on most processors halves our speed.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.95
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


class Muon(torch.optim.Optimizer):
    def __init__(self, weights: Iterable[Tensor], weight_decay: float, precision: torch.dtype):
        super().__init__(weights, {"lr": 0.0, "weight_decay": weight_decay})
        self.precision = precision

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        rate, by_shape = group["lr"], defaultdict(list)
        weights = [weight for weight in group["params"] if weight.grad is not None]
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        slopes, momenta = [w.grad for w in weights], [self.state[w]["momentum"] for w in weights]
        torch._foreach_lerp_(momenta, slopes, 1 - MOMENTUM)
        torch._foreach_mul_(weights, 1 - rate * group["weight_decay"])
        # Like shapes go together, since a GPU takes longer to start these products than to do them.
        for pair in zip(weights, torch._foreach_lerp(slopes, momenta, MOMENTUM), strict=True):
            by_shape[pair[0].shape].append(pair)
        for pairs in by_shape.values():
            alike, steps = zip(*pairs, strict=True)
            stacked = torch.stack(steps)
            matrices = orthogonalised(stacked.flatten(2).to(self.precision))
            # Scaled to the size of AdamW's update, so that one learning rate serves both.
            size = rate * 0.2 * max(matrices.shape[1:]) ** 0.5
            for weight, step in zip(alike, matrices.reshape(stacked.shape), strict=True):
                weight.sub_(step, alpha=size)


def orthogonalised(matrices: Tensor) -> Tensor:
    """[N, a, b], with every singular value brought near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    norms = torch.linalg.matrix_norm(matrices, keepdim=True).clamp_min(1e-7)
    (a, b, c), x = NEWTON_SCHULZ, matrices / norms
    for _ in range(5):
        gram = torch.bmm(x, x.mT)
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x

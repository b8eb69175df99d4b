"""Named tuples of tensors, nested to any depth, as batches; and reading a tensor between cells."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves, tree_map

__all__ = ["cat", "merged", "rows_of", "sample", "stack", "tree_leaves", "tree_map"]


def stack[Nested](items: Sequence[Nested]) -> Nested:
    return tree_map(lambda *leaves: torch.stack(leaves), *items)


def cat[Nested](batches: Sequence[Nested]) -> Nested:
    return tree_map(lambda *leaves: torch.cat(leaves), *batches) if batches[1:] else batches[0]


def rows_of[Nested](batch: Nested, rows: Any) -> Nested:
    return tree_map(lambda leaf: leaf[rows], batch)


def merged[Nested](batch: Nested) -> Nested:
    """[A, B, ...] to [A * B, ...]."""
    return tree_map(lambda leaf: leaf.flatten(0, 1), batch)


def sample(level: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Read [N, C, h, w] at [N, a, b] coordinates, in float32: bf16 cannot address a cell."""
    last_y, last_x = (1 - 1 / side for side in level.shape[-2:])
    # Clamping is border padding, which MPS lacks. A complex tensor interleaves faster than a stack.
    where = torch.complex(x.clamp(-last_x, last_x), y.clamp(-last_y, last_y))
    return F.grid_sample(level.float(), torch.view_as_real(where), align_corners=False)

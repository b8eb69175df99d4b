"""A batch goes to the device as one block of memory, and its results come back as another."""

from collections.abc import Sequence
from functools import cache, partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from morse_cli.errors import MorseError
from morse_cli.frames import Array
from morse_cli.model.device import exclusive
from morse_cli.profiling import timed
from morse_cli.tensors import tree_map

_ALIGNMENT = 256


@cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@torch.inference_mode()
def upload(device: torch.device, *groups: Sequence[Any]) -> list[Any]:
    """Each group of like nested tensors, stacked on the device. An empty one stays empty."""
    columns: list[tuple[Tensor, ...]] = []

    def numbered(*leaves: Tensor) -> int:
        columns.append(leaves)
        return len(columns) - 1

    def place(block: Tensor, number: int) -> Tensor:
        leaves, start = columns[number], starts[number]
        own = block[start : start + len(leaves) * leaves[0].nbytes].view(leaves[0].dtype)
        return own.view(len(leaves), *leaves[0].shape)

    layouts = [tree_map(numbered, *group) if group else () for group in groups]
    sizes = (-(-len(c) * c[0].nbytes // _ALIGNMENT) * _ALIGNMENT for c in columns)
    starts, on_cuda = list(accumulate(sizes, initial=0)), device.type == "cuda"
    with timed("transfer"):
        block = torch.empty(starts[-1], dtype=torch.uint8, pin_memory=on_cuda)
        for number, leaves in enumerate(columns):
            torch.stack(leaves, out=place(block, number))
    with exclusive(device):
        if on_cuda:  # on a stream of its own, while the batch before is still being computed
            computing = torch.cuda.current_stream(device)
            with torch.cuda.stream(_copy_stream(device)), timed("transfer", device):
                block = block.to(device, non_blocking=True)
            computing.wait_stream(_copy_stream(device))
            block.record_stream(computing)
        return tree_map(partial(place, block.to(device)), layouts)


class Download:
    """Begun at once, and waited for only when it is read, so the next batch can follow."""

    @torch.inference_mode()
    def __init__(self, results: Sequence[Tensor]) -> None:
        self.shapes, self.device = [result.shape for result in results], results[0].device
        self.done = torch.cuda.Event(blocking=True) if self.device.type == "cuda" else None
        with exclusive(self.device), timed("transfer", self.device):
            block = torch.cat([result.flatten().float() for result in results])
            self.block = block.to("cpu", non_blocking=self.done is not None)
            if self.done:
                self.done.record()

    def __getitem__(self, index: int) -> Array:
        if self.done:
            self.done.synchronize()
        start = sum(shape.numel() for shape in self.shapes[:index])
        values = self.block.numpy()[start : start + self.shapes[index].numel()]
        if not np.isfinite(values).all():  # which would pass for "nothing moved"
            remedy = "check --weights" if self.device.type == "cpu" else "use --device cpu"
            raise MorseError(f"the network's result is not a number (NaN); {remedy}")
        return values.reshape(self.shapes[index])

"""Tensors that claim to be on CUDA and compute on the CPU.

CUDA's autocast rules then apply, and an operation that mixes devices or overflows float16 raises.
No CUDA kernel runs, so this says nothing of speed, streams or memory. It needs PyTorch's CUDA
build, and changes PyTorch for the rest of the process.
"""

from contextlib import nullcontext
from unittest.mock import MagicMock

import torch
from torch.utils._pytree import tree_leaves, tree_map

MAY_MIX = ("aten.copy_", "aten.index.", "aten.index_put", "aten._has_compat")
SLOW_IN_16_BITS = ("aten.conv", "aten.linear", "aten.matmul", "aten.scaled_dot")


class Cuda(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, real):
        layout = {"strides": real.stride(), "storage_offset": real.storage_offset()}
        self = torch.Tensor._make_wrapper_subclass(
            cls, real.shape, dtype=real.dtype, device=torch.device("cuda", 0), **layout
        )
        self.on_cpu = real
        return self

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return run(op, args, kwargs or {})


def pretend():
    """Then send every thread's operations through `run`."""
    torch.cuda._lazy_init = lambda: None
    torch.cuda.is_available = lambda: True
    torch._C._ensureCUDADeviceGuardSet()
    torch.cuda.Stream = torch.cuda.current_stream = lambda *_: MagicMock()
    torch.cuda.Event = lambda **_: MagicMock(elapsed_time=lambda _: 1.0)
    torch.cuda.stream = nullcontext
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.Tensor.record_stream = lambda *_: None
    move, tensor = torch.nn.Module.to, torch.tensor

    @torch.inference_mode()
    def to_cuda(model, *where, **more):
        if where != (torch.device("cuda"),):
            return move(model, *where, **more)
        for module in model.modules():
            for store in (module._parameters, module._buffers):
                store.update(
                    {k: Cuda(v.detach().clone()) for k, v in store.items() if v is not None}
                )
        return model

    def from_list(data, device=None, **more):
        on_cuda = str(device).startswith("cuda")
        return tensor(data, **more).to(device) if on_cuda else tensor(data, device=device, **more)

    torch.nn.Module.to, torch.tensor = to_cuda, from_list


def run(op, args, kwargs):
    name, leaves = str(op), tree_leaves((args, kwargs))
    on = [x for x in leaves if isinstance(x, Cuda)]
    off = [x for x in leaves if isinstance(x, torch.Tensor) and not isinstance(x, Cuda) and x.dim()]
    devices = [x for x in leaves if isinstance(x, torch.device)]
    if on and off and not name.startswith(MAY_MIX):
        raise RuntimeError(f"{op} mixes devices")
    narrow = on[0].dtype if on and name.startswith(SLOW_IN_16_BITS) else None

    def unwrap(x):
        if isinstance(x, Cuda):
            return x.on_cpu.float() if narrow and x.dtype == narrow else x.on_cpu
        return torch.device("cpu") if isinstance(x, torch.device) and x.type == "cuda" else x

    def wrap(x):
        if not isinstance(x, torch.Tensor):
            return x
        if x.dtype == torch.float16 and "empty" not in name and not x.isfinite().all():
            raise RuntimeError(f"{op} overflows float16")
        return Cuda(x)

    kwargs = kwargs | {"pin_memory": False} if kwargs.get("pin_memory") else kwargs
    with torch.autocast("cpu", enabled=False):
        out = op(*tree_map(unwrap, args), **tree_map(unwrap, kwargs))
    out = out.to(narrow) if narrow else out
    if not (devices[0].type == "cuda" if devices else on):
        return out
    given = [x for x in on if out is x.on_cpu]
    return given[0] if given else tree_map(wrap, out)

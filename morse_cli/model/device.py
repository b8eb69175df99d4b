"""Which processor runs the network, at what precision, and one thread at a time if it is a GPU."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from threading import RLock

import torch

from morse_cli.errors import MorseError, MorseWarning
from morse_cli.profiling import timed

# For the whole process: it bounds a GPU's memory, and two threads on MPS crash PyTorch.
GPU_LOCK = RLock()


class OutOfMemoryError(MorseError):
    def __str__(self) -> str:
        return "out of GPU memory; lower --size or use --device cpu"


def choose_device(name: str) -> torch.device:
    # cuDNN's attention plans anew for every shape, and the number of queries always differs.
    torch.backends.cuda.enable_cudnn_sdp(False)
    if name == "cpu":
        return torch.device(name)
    with warnings.catch_warnings(action="ignore"):  # PyTorch takes a page to say what we do below
        present = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available()}
        gpu = next((kind for kind in present if present[kind] and name in (kind, "auto")), "")
        fault = _fault_of(torch.device(gpu)) if gpu else "PyTorch finds no such device here"
    if not fault:
        return torch.device(gpu)
    if name != "auto":
        raise MorseError(f"--device {name}: {fault}; use --device cpu")
    if gpu:
        warnings.warn(f"{fault}; using the CPU", MorseWarning, stacklevel=2)
    return torch.device("cpu")


def _fault_of(device: torch.device) -> str | None:
    """PyTorch lists a card even if it was built with no kernels for it."""
    try:
        with GPU_LOCK:
            ones = torch.ones(1, 1, 2, 2, device=device)
            torch.conv2d(ones, ones).item()
    except Exception as error:  # drivers fail in many ways
        return f"this PyTorch cannot use the GPU ({next(iter(str(error).splitlines()), '')})"
    return None


def fastest_precision(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32


def favours_int8(device: torch.device) -> bool:
    x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return device.type == "cpu" and x86 and fastest_precision(device) == torch.float32


def autocast(device: torch.device, precision: torch.dtype) -> torch.autocast:
    reduced = precision != torch.float32
    return torch.autocast(device.type, precision if reduced else None, enabled=reduced)


@contextmanager
def exclusive(device: torch.device) -> Iterator[None]:
    """Around all that touches the device. Cores work side by side."""
    try:
        with nullcontext() if device.type == "cpu" else GPU_LOCK:
            yield
    except RuntimeError as error:  # MPS has no class for it
        if isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error):
            raise OutOfMemoryError from error
        raise


class OnDevice:
    """What runs a network for inference."""

    def __init__(self, device: torch.device, largest_batch: int) -> None:
        self.device, self.largest_batch = device, largest_batch
        self.precision = fastest_precision(device)

    def in_chunks[Out](
        self, stage: str, run: Callable[[slice], Sequence[Out]], count: int
    ) -> list[Out]:
        """`run` on `count` rows, as many at a time as the device's memory has been seen to hold."""
        results, done, device = list[Out](), 0, self.device
        while size := min(self.largest_batch, count - done):
            narrow = autocast(device, self.precision)
            try:
                with exclusive(device), timed(stage, device), torch.inference_mode(), narrow:
                    results += run(slice(done, done + size))
                done += size
            except OutOfMemoryError:
                if size == 1:
                    raise
                self.largest_batch = size // 2
        return results

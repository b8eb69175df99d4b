"""The training loop: seeded, resumable, on one device or under `torchrun`."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from time import monotonic
from typing import Any

import cv2
import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils.data import DataLoader

from morse_cli.errors import OutputError
from morse_cli.model.device import choose_device
from morse_cli.storage.staging import Staging, check_writable
from morse_cli.tensors import merged, rows_of, stack, tree_leaves, tree_map
from morse_cli.training.footage import Footage
from morse_cli.training.mirror import mirrored
from morse_cli.training.recipe import Recipe
from morse_cli.training.samples import Sample, Samples
from morse_cli.training.trainer import Batch, Trainer, another_recipe

SAVE_SECONDS = 60
CALIBRATION_CHUNKS = 300
FORKS = sys.platform == "linux"  # forked loaders share the footage, and others each get a copy


@dataclass(frozen=True)
class Step:
    number: int
    losses: dict[str, Tensor]  # still on the device: reading one makes the loop wait for it


class Replay:
    """The latest samples of one size, on the device. Making one costs more than using it."""

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        self.recipe, self.device = recipe, device
        self.chunks = max(1, recipe.replay // recipe.fresh // len(recipe.sizes_hw))
        self.store: Any = ()

    def put(self, chunk: int, samples: Batch) -> None:
        if not self.store:
            self.store = tree_map(partial(_room_for, self.chunks, self.device), samples)
        for kept, new in zip(tree_leaves(self.store), tree_leaves(samples), strict=True):
            kept[chunk % self.chunks].copy_(new, non_blocking=True)

    def draw(self, latest_chunk: int) -> Batch:
        held = min(latest_chunk + 1, self.chunks) * self.recipe.fresh
        rows = torch.randint(held, (self.recipe.batch,), device=self.device)
        batch = rows_of(merged(self.store), rows)
        return mirrored(batch) if isinstance(batch, Sample) and torch.rand(()) < 0.5 else batch


def _room_for(count: int, device: torch.device, like: Tensor) -> Tensor:
    """For `count` of these, laid out in memory as it is."""
    last = like.ndim == 4 and like.is_contiguous(memory_format=torch.channels_last)
    layout = torch.channels_last if last else torch.contiguous_format
    shape = count * len(like), *like.shape[1:]
    room = torch.empty(shape, dtype=like.dtype, device=device, memory_format=layout)
    return room.unflatten(0, (count, len(like)))


def fresh_samples(
    trainer: Trainer, footage: Footage, workers: int, chunks: range
) -> Iterator[Batch]:
    """Each chunk is one step's new samples, all of one size."""
    recipe = trainer.recipe
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    numbers = [
        [
            ((c * recipe.fresh + i) * ranks + rank, c % len(recipe.sizes_hw))
            for i in range(recipe.fresh)
        ]
        for c in chunks
    ]
    # On a CPU the loaders encode too, and leave the loop's core to the steps.
    forks = trainer.device.type == "cpu" and FORKS
    loader = DataLoader(
        Samples(recipe, footage),
        batch_sampler=numbers,
        num_workers=workers,
        collate_fn=(lambda samples: trainer.prepare(stack(samples))) if forks else stack,
        pin_memory=trainer.device.type == "cuda",
        worker_init_fn=_yield_to_the_loop,
        multiprocessing_context="fork" if workers and FORKS else None,
        prefetch_factor=8 if workers else None,
    )
    return iter(loader) if forks else map(trainer.prepare, loader)


def batches(trainer: Trainer, footage: Footage, workers: int) -> Iterator[Batch]:
    """The batch of each step that is left, whether or not this process ran the earlier ones."""
    recipe, sizes = trainer.recipe, len(trainer.recipe.sizes_hw)
    replays = [Replay(recipe, trainer.device) for _ in range(sizes)]
    kept = replays[0].chunks * sizes
    lead = min(kept - sizes, _lead(recipe))
    chunks = range(max(0, trainer.step + lead + 1 - kept), recipe.steps + lead)
    for chunk, samples in zip(
        chunks, fresh_samples(trainer, footage, workers, chunks), strict=True
    ):
        replay = replays[chunk % sizes]
        replay.put(chunk // sizes, samples)
        if chunk >= trainer.step + lead:
            torch.manual_seed(
                hash((recipe.seed, dist.get_rank() if dist.is_initialized() else 0, chunk))
            )
            yield replay.draw(chunk // sizes)


def _lead(recipe: Recipe) -> int:
    """Chunks that are made before the first step: two batches of each size."""
    return 2 * recipe.batch // recipe.fresh * len(recipe.sizes_hw)


def train(
    cycles: list[Recipe],
    data: Path,
    out: Path,
    device_name: str,
    workers: int | None,
    backbone: Path | None,
) -> Iterator[Step]:
    """Train into `out`, going on from any state there. Before a finish, that is `out/main`."""
    device = choose_device(device_name)
    if dist.is_torchelastic_launched():
        if device.type == "cuda":
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    cv2.setNumThreads(0)  # OpenCV's pool does not survive the loader's fork

    check_writable(out)
    if workers is None:
        workers = max(0, cv2.getNumberOfCPUs() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 1)
    if device.type == "cpu":  # the loaders have the other cores
        torch.set_num_threads(max(1, torch.get_num_threads() - workers))
    with Staging(out).held() if _leads() else nullcontext():
        if (out / "morse.safetensors").exists() and not (out / "state.pt").exists():
            raise OutputError(f"{out}: already holds weights; choose another --out")
        main, recipe, done = cycles[0], cycles[-1], 0
        footage = cache(partial(Footage, data, recipe))  # only once nothing else can be wrong
        if len(cycles) > 1:
            weights = out / "main" / "morse.safetensors"
            if not (out / "state.pt").exists():
                yield from _cycle(Trainer(main, device, backbone), footage, weights.parent, workers)
            elif not weights.exists():
                raise another_recipe(out)
            if dist.is_initialized():
                dist.barrier()
            frozen = recipe.freeze_encoders if main.start else False
            recipe, done = replace(recipe, start=str(weights), freeze_encoders=frozen), main.steps
        trainer = Trainer(recipe, device, backbone)
        yield from _cycle(trainer, footage, out, workers, done)
        if _leads():
            first = recipe.steps + _lead(recipe)
            unseen = range(first, first + min(CALIBRATION_CHUNKS, recipe.steps))
            trainer.calibrate(fresh_samples(trainer, footage(), workers, unseen))
            trainer.save_weights(out)
    if dist.is_initialized():
        dist.destroy_process_group()


def _cycle(
    trainer: Trainer, footage: Callable[[], Footage], out: Path, workers: int, done: int = 0
) -> Iterator[Step]:
    if (out / "state.pt").exists():
        trainer.resume(out / "state.pt")
    if trainer.step < trainer.recipe.steps:
        saved = monotonic()
        for batch in batches(trainer, footage(), workers):
            losses = trainer.learn(batch)
            if _leads() and monotonic() - saved > SAVE_SECONDS:
                trainer.save(out)
                saved = monotonic()
            if _leads():
                yield Step(done + trainer.step, losses)
    if _leads():
        trainer.save(out)


def _leads() -> bool:
    return not dist.is_initialized() or dist.get_rank() == 0


def _yield_to_the_loop(_: int) -> None:
    if hasattr(os, "nice"):
        os.nice(1)

"""The training loop: seeded, resumable, on one device or under `torchrun`."""

import math
import os
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

import cv2
import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils.data import DataLoader

from morse_cli.errors import OutputError
from morse_cli.model.device import choose_device
from morse_cli.storage.staging import Staging, check_writable
from morse_cli.tensors import merged, rows_of, tree_leaves, tree_map
from morse_cli.training.footage import Footage
from morse_cli.training.recipe import Recipe
from morse_cli.training.trainer import Batch, Trainer

SAVE_SECONDS = 60


@dataclass(frozen=True)
class Step:
    number: int
    losses: dict[str, Tensor]  # still on the device: reading one makes the loop wait for it


class Replay:
    """The latest samples, on the device. Making one costs far more than training on it."""

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        self.recipe, self.device, self.size = recipe, device, recipe.fresh or 1
        self.chunks = max(1, recipe.replay // self.size)
        self.store: Batch = ()

    def put(self, chunk: int, samples: Batch) -> None:
        if not self.store:
            self.store = tree_map(
                lambda x: x.new_empty(self.chunks, *x.shape, device=self.device), samples
            )
        for kept, new in zip(tree_leaves(self.store), tree_leaves(samples), strict=True):
            kept[chunk % self.chunks].copy_(new, non_blocking=True)

    def draw(self, latest_chunk: int) -> Batch:
        held = min(latest_chunk + 1, self.chunks) * self.size
        rows = torch.randint(held, (self.recipe.batch,), device=self.device)
        return rows_of(merged(self.store), rows)


def batches(trainer: Trainer, footage: Footage, workers: int) -> Iterator[Batch]:
    """The batch of each step that is left, whether or not this process ran the earlier ones."""
    recipe, device, first_step = trainer.recipe, trainer.device, trainer.step
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    replay = Replay(recipe, device)
    lead, chunks = replay.chunks - 1, range(replay.chunks)  # one fixed set, made before any step
    if recipe.fresh:
        lead = min(lead, math.ceil(4 * recipe.batch / recipe.fresh) - 1)
        chunks = range(max(0, first_step + lead + 1 - replay.chunks), recipe.steps + lead)
    numbers = [[(c * replay.size + i) * ranks + rank for i in range(replay.size)] for c in chunks]
    loader = DataLoader(
        trainer.stage.samples(recipe, footage),
        batch_sampler=numbers,
        num_workers=workers,
        collate_fn=trainer.stage.collate,
        pin_memory=device.type == "cuda",
        worker_init_fn=_yield_to_the_loop,
    )
    made, latest = zip(chunks, loader, strict=True), -1
    for due in range(first_step + lead, recipe.steps + lead):
        while latest < min(due, chunks[-1]):
            latest, samples = next(made)
            replay.put(latest, trainer.prepare(samples))
        torch.manual_seed(hash((recipe.seed, rank, due)))
        yield replay.draw(due)


def train(
    recipe: Recipe,
    data: Path,
    out: Path,
    device_name: str,
    workers: int | None,
    backbone: Path | None,
) -> Iterator[Step]:
    """Train into `out`, going on from the state there if it has one."""
    device = choose_device(device_name)
    if dist.is_torchelastic_launched():
        if device.type == "cuda":
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    leads = not dist.is_initialized() or dist.get_rank() == 0
    cv2.setNumThreads(0)  # OpenCV's pool does not survive the loader's fork
    torch.backends.cudnn.benchmark = True

    check_writable(out)
    if workers is None:
        workers = max(0, cv2.getNumberOfCPUs() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 1)
    with Staging(out).held() if leads else nullcontext():
        trainer = Trainer(recipe, device, backbone)
        if (out / "state.pt").exists():
            trainer.resume(out / "state.pt")
        elif (out / "morse.safetensors").exists():
            raise OutputError(f"{out}: already holds weights; choose another --out")
        footage, saved = Footage(data, recipe), monotonic()
        if trainer.step < recipe.steps:
            for batch in batches(trainer, footage, workers):
                losses = trainer.learn(batch)
                if leads and monotonic() - saved > SAVE_SECONDS:
                    trainer.save(out)
                    saved = monotonic()
                if leads:
                    yield Step(trainer.step, losses)
        if leads:
            trainer.save(out)
    if dist.is_initialized():
        dist.destroy_process_group()


def _yield_to_the_loop(_: int) -> None:
    if hasattr(os, "nice"):
        os.nice(5)

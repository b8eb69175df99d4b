"""One step of learning, and the state that a run resumes from."""

import io
import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from morse_cli.errors import MorseError, OptionError, OutputError
from morse_cli.model import checkpoint
from morse_cli.model.config import ModelConfig
from morse_cli.model.device import autocast, fastest_precision
from morse_cli.model.layers import narrow_weights
from morse_cli.model.network import Morse
from morse_cli.storage.ownership import Destination, write_whole
from morse_cli.training.losses import Stage, batch_losses
from morse_cli.training.recipe import Recipe
from morse_cli.training.samples import Samples
from morse_cli.training.tuning import TUNING
from morse_cli.training.windows import WINDOWS

Batch = tuple[Any, ...]  # a named tuple, of the kind that the stage works on


class _Losses(nn.Module):
    """A module, so that `DistributedDataParallel` can average its gradients."""

    def __init__(self, model: Morse, losses: Callable[..., Any], queries: int) -> None:
        super().__init__()
        self.model, self.forward = model, partial(losses, model, queries=queries)


class Trainer:
    """A model, its optimiser, and the running average of its weights, which is what ships."""

    def __init__(self, recipe: Recipe, device: torch.device, backbone: Path | None) -> None:
        torch.manual_seed(recipe.seed)
        self.recipe, self.device, self.step = recipe, device, 0
        if recipe.model.window and not recipe.start:
            raise OptionError("the window network needs trained weights; give them with --start")
        later = WINDOWS if recipe.model.window else TUNING
        self.stage = later if recipe.start else Stage(Samples, batch_losses)
        self.model = checkpoint.build(recipe.model, backbone).to(device)
        if recipe.start:
            checkpoint.adopt(self.model, Path(recipe.start), backbone)
        self.stage.freeze(self.model)
        cast(Any, self.model).to(memory_format=torch.channels_last)
        self.average = deepcopy(self.model)
        self.trained = [p for p in self.model.parameters() if p.requires_grad]
        # Muon, which learns faster in short runs, takes matrices: kernels are viewed as such.
        self.matrices = [
            (p, _as_matrix(p.data))
            for name, p in self.model.named_parameters()
            if p.requires_grad
            and p.ndim in (2, 4)
            and min(p.shape[:2]) >= 16
            and not name.startswith("decoder.")
        ]
        others = [p for p in self.trained if not any(p is kernel for kernel, _ in self.matrices)]
        views, decay = [view for _, view in self.matrices], recipe.weight_decay
        self.optimisers = [
            torch.optim.Muon(views, weight_decay=decay, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0, fused=True),
        ]
        # Without loss scaling, fp16 gradients would vanish.
        bf16 = fastest_precision(device) == torch.bfloat16
        self.precision = torch.bfloat16 if bf16 else torch.float32
        if self.model.vit is not None and recipe.model.vit_pretrained:
            narrow_weights(self.model.vit, self.precision)
        self.averaged, self.current = (_changing(model) for model in (self.average, self.model))
        self.first = [tensor.clone() for tensor in self.current] if recipe.keep else []
        self.losses: nn.Module = _Losses(self.model, self.stage.losses, recipe.queries)
        if dist.is_initialized():
            self.losses = DistributedDataParallel(
                self.losses, broadcast_buffers=False, find_unused_parameters=True
            )

    def prepare(self, samples: Batch) -> Batch:
        with autocast(self.device, self.precision):
            return self.stage.prepare(self.model, samples)

    def learn(self, batch: Batch) -> dict[str, Tensor]:
        done = self.step / self.recipe.steps
        warm_up = min(1, (self.step + 1) / (0.03 * self.recipe.steps))
        rate = warm_up * (1 + math.cos(math.pi * done)) / 2
        with autocast(self.device, self.precision):
            losses = self.losses(batch)
        self.model.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        torch.nn.utils.clip_grad_norm_(self.trained, 1.0)
        for kernel, view in self.matrices:
            view.grad = None if kernel.grad is None else _as_matrix(kernel.grad)
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = self.recipe.learning_rate * rate
            optimiser.step()
        self.step += 1
        with torch.no_grad():
            torch._foreach_lerp_(self.averaged, self.current, min(1, 20 / self.step))
        return {name: loss.detach() for name, loss in losses.items()}

    def save(self, folder: Path) -> None:
        state = io.BytesIO()
        parts = (self.step, self.current, self.averaged, [o.state_dict() for o in self.optimisers])
        torch.save((asdict(self.recipe), *parts), state)
        write_whole(Destination(folder / "state.pt", overwrite=True), state.getvalue())
        shipped = deepcopy(self.average)
        if self.first:
            torch._foreach_lerp_(_changing(shipped), self.first, self.recipe.keep)
        (shipped.window or shipped.decoder).coarse.get_parameter("bias").data += self.recipe.bias
        weights = checkpoint.serialise(shipped, self.step)
        write_whole(Destination(folder / "morse.safetensors", overwrite=True), weights)

    def resume(self, path: Path) -> None:
        try:
            recipe, self.step, current, averaged, states = torch.load(path, self.device)
        except Exception as error:  # unpickling can fail in any way
            raise MorseError(f"{path}: damaged, or not a training state") from error
        # Keys that the state does not know of were at their defaults.
        saved = Recipe(**recipe | {"model": ModelConfig(**checkpoint.upgraded(recipe["model"]))})
        if replace(saved, keep=self.recipe.keep, bias=self.recipe.bias) != self.recipe:
            raise OutputError(f"{path.parent}: holds a run of another recipe; choose another --out")
        with torch.no_grad():
            torch._foreach_copy_(self.current + self.averaged, current + averaged)
        for optimiser, state in zip(self.optimisers, states, strict=True):
            optimiser.load_state_dict(state)


def _as_matrix(weight: Tensor) -> Tensor:
    """Kernels are stored channels last, so this shares their memory."""
    return weight.movedim(1, -1).view(len(weight), -1)


def _changing(model: Morse) -> list[Tensor]:
    statistics = [buffer for name, buffer in model.named_buffers() if "running" in name]
    return [p.data for p in model.parameters() if p.requires_grad] + statistics

"""One step of learning, and the state that a run resumes from."""

import io
import math
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import asdict, replace
from hashlib import sha256
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from morse_cli.errors import MorseError, OutputError
from morse_cli.model import checkpoint
from morse_cli.model.device import autocast, fastest_precision, favours_int8
from morse_cli.model.int8 import to_int8
from morse_cli.model.layers import narrow_weights
from morse_cli.model.network import Morse
from morse_cli.storage.ownership import Destination, write_whole
from morse_cli.tensors import tree_map
from morse_cli.training.encoding import Encoded, encode, freeze_encoders
from morse_cli.training.losses import batch_losses, calibration
from morse_cli.training.muon import Muon
from morse_cli.training.recipe import Recipe
from morse_cli.training.samples import Sample

Batch = Sample | Encoded


class _Losses(nn.Module):
    """A module, so that `DistributedDataParallel` can average its gradients."""

    def __init__(self, model: Morse) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        if isinstance(batch, Encoded):
            return batch_losses(self.model, _cast(batch, torch.float32))
        encoded, losses = encode(self.model, batch, learns=True)
        return batch_losses(self.model, encoded) | losses


class Trainer:
    """A model, its optimiser, and the running average of its weights, which is what ships."""

    def __init__(self, recipe: Recipe, device: torch.device, backbone: Path | None) -> None:
        torch.manual_seed(recipe.seed)
        frozen = device.type == "cpu" if recipe.freeze_encoders is None else recipe.freeze_encoders
        recipe = replace(recipe, freeze_encoders=frozen and bool(recipe.start))
        self.recipe, self.device, self.step = recipe, device, 0
        self.model = checkpoint.build(recipe.model, backbone).to(device)
        self.parent = None
        if recipe.start:
            checkpoint.adopt(self.model, Path(recipe.start), backbone)
            self.parent = sha256(Path(recipe.start).read_bytes()).hexdigest()
        if recipe.freeze_encoders:
            freeze_encoders(self.model)
        self.model.in_fastest_layout()
        self.average = deepcopy(self.model)
        self.trained = [p for p in self.model.parameters() if p.requires_grad]
        # Without loss scaling, fp16 gradients would vanish.
        bf16 = fastest_precision(device) == torch.bfloat16
        self.precision = torch.bfloat16 if bf16 else torch.float32
        queries = set(self.model.decoder.parameters())
        matrices = [p for p in self.trained if p.ndim > 1 and min(p.shape[:2]) >= 16]
        matrices = [p for p in matrices if p not in queries]
        others = [p for p in self.trained if p not in set(matrices)]
        self.optimisers = [
            Muon(matrices, recipe.weight_decay, self.precision),
            torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0, fused=True),
        ]
        if self.model.vit is not None and recipe.model.vit_pretrained:
            narrow_weights(self.model.vit, self.precision)
            if favours_int8(device):
                to_int8(self.model.vit)
        self.averaged, self.current = (_changing(model) for model in (self.average, self.model))
        self.losses: nn.Module = _Losses(self.model)
        if dist.is_initialized():
            self.losses = DistributedDataParallel(
                self.losses, broadcast_buffers=False, find_unused_parameters=True
            )

    def prepare(self, samples: Sample) -> Batch:
        """What is kept for replay: as far on as no step will change it."""
        if self.recipe.freeze_encoders:
            return _cast(self._encoded(self.model, samples), torch.half)
        return samples

    @torch.no_grad()
    def _encoded(self, model: Morse, samples: Sample) -> Encoded:
        samples = tree_map(lambda leaf: leaf.to(self.device, non_blocking=True), samples)
        with autocast(self.device, self.precision):
            return encode(model, samples, learns=False)[0]

    def calibrate(self, unseen: Iterable[Batch]) -> None:
        model = self.average.eval()
        batches = (b if isinstance(b, Encoded) else self._encoded(model, b) for b in unseen)
        factor, addition = calibration(model, (_cast(b, torch.float32) for b in batches))
        model.calibration[0] = factor
        model.get_parameter("trunk.margins.out.bias").data += addition

    def learn(self, batch: Batch) -> dict[str, Tensor]:
        done = self.step / self.recipe.steps
        warm_up = min(1, (self.step + 1) / (0.03 * self.recipe.steps))
        rate = warm_up * (1 + math.cos(math.pi * done)) / 2
        with autocast(self.device, self.precision):
            losses = self.losses(batch)
        self.model.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        torch.nn.utils.clip_grad_norm_(self.trained, 1.0)
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = self.recipe.learning_rate * rate
            optimiser.step()
        self.step += 1
        with torch.no_grad():
            torch._foreach_lerp_(self.averaged, self.current, min(1, 20 / self.step))
        return {name: loss.detach() for name, loss in losses.items()}

    @property
    def _identity(self) -> dict[str, object]:
        """A run is the same one wherever its parent now lies."""
        return asdict(self.recipe) | {"start": self.parent}

    def save(self, folder: Path) -> None:
        state = io.BytesIO()
        parts = (self.step, self.current, self.averaged, [o.state_dict() for o in self.optimisers])
        torch.save((self._identity, *parts), state)
        write_whole(Destination(folder / "state.pt", overwrite=True), state.getvalue())
        self.save_weights(folder)

    def save_weights(self, folder: Path) -> None:
        recipe = {key: value for key, value in asdict(self.recipe).items() if key != "start"}
        weights = checkpoint.serialise(self.average, self.step, recipe=recipe, parent=self.parent)
        write_whole(Destination(folder / "morse.safetensors", overwrite=True), weights)

    def resume(self, path: Path) -> None:
        try:
            recipe, self.step, current, averaged, states = torch.load(path, self.device)
        except Exception as error:  # unpickling can fail in any way
            raise MorseError(f"{path}: damaged, or not a training state") from error
        if recipe != self._identity:
            raise another_recipe(path.parent)
        with torch.no_grad():
            torch._foreach_copy_(self.current + self.averaged, current + averaged)
        for optimiser, state in zip(self.optimisers, states, strict=True):
            optimiser.load_state_dict(state)


def another_recipe(folder: Path) -> OutputError:
    return OutputError(
        f"{folder}: holds a run of another recipe; choose another --out, "
        f"and to go on from its weights add --start {folder / 'morse.safetensors'}"
    )


def _cast(batch: Encoded, precision: torch.dtype) -> Encoded:
    return tree_map(lambda x: x.to(precision) if x.is_floating_point() else x, batch)


def _changing(model: Morse) -> list[Tensor]:
    statistics = [buffer for name, buffer in model.named_buffers() if "running" in name]
    return [p.data for p in model.parameters() if p.requires_grad] + statistics

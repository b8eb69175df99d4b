"""The three kinds of run: from nothing, tuning the pairs, and the window network."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor
from torch.utils.data import Dataset

from morse_cli.errors import OptionError
from morse_cli.model.network import Morse
from morse_cli.tensors import stack
from morse_cli.training import tuning, windows
from morse_cli.training.footage import Footage
from morse_cli.training.losses import batch_losses
from morse_cli.training.recipe import Recipe
from morse_cli.training.samples import Samples


class Stage(NamedTuple):
    samples: Callable[[Recipe, Footage], Dataset[Any]]
    losses: Callable[[Morse, Any, int], dict[str, Tensor]]
    freeze: Callable[[Morse], None] = lambda model: None
    # Works out, once for each sample, what no step will change.
    prepare: Callable[[Morse, Any], Any] = lambda model, samples: samples
    collate: Callable[[list[Any]], Any] = stack


def stage_of(recipe: Recipe) -> Stage:
    if recipe.model.window:
        if not recipe.start:
            raise OptionError(
                "the window network builds on trained weights; give them with --start"
            )
        return Stage(
            windows.WindowSamples,
            windows.window_losses,
            windows.freeze_pairs,
            windows.encode,
            windows.by_shape,
        )
    if recipe.start:
        return Stage(Samples, tuning.tuning_losses, tuning.freeze_frames, tuning.with_tokens)
    return Stage(Samples, batch_losses)

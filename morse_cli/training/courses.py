"""The three kinds of run: from nothing, tuning the pairs, and the consensus."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor
from torch.utils.data import Dataset, default_collate

from morse_cli.errors import OptionError
from morse_cli.model.network import Morse
from morse_cli.training import tuning, windows
from morse_cli.training.footage import Footage
from morse_cli.training.losses import batch_losses
from morse_cli.training.recipe import Recipe
from morse_cli.training.samples import Samples


class Course(NamedTuple):
    samples: Callable[[Recipe, Footage], Dataset[Any]]
    losses: Callable[[Morse, Any, int], dict[str, Tensor]]
    freeze: Callable[[Morse], None] = lambda model: None
    # Works out, once for each sample, what no step will change.
    prepare: Callable[[Morse, Any], Any] = lambda model, samples: samples
    collate: Callable[[list[Any]], Any] = default_collate


def course_of(recipe: Recipe) -> Course:
    if recipe.model.consensus:
        if not recipe.start:
            raise OptionError("a consensus builds on trained weights; give them with --start")
        return Course(
            windows.WindowSamples,
            windows.window_losses,
            windows.freeze_pairs,
            windows.hear,
            windows.by_shape,
        )
    if recipe.start:
        return Course(Samples, tuning.tuning_losses, tuning.freeze_frames, tuning.with_tokens)
    return Course(Samples, batch_losses)

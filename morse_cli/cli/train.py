"""`morse train`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from morse_cli.cli import params as p
from morse_cli.cli.terminal import bar, say
from morse_cli.weights import shipped


@p.shared("device backbone")
def train(
    data: Annotated[Path, Argument(help="A folder with moving/train, static/train and wild.")],
    out: Annotated[
        Path, Option("--out", "-o", help="The run's folder. A run that is there goes on.")
    ],
    recipe: Annotated[
        Path | None, Option(help="A TOML recipe.", show_default="the shipped weights'")
    ] = None,
    start: Annotated[
        Path | None, Option(help="Weights to tune, in place of starting from nothing.")
    ] = None,
    steps: Annotated[int | None, Option(help="In place of the recipe's.", min=1)] = None,
    seed: Annotated[int | None, Option(help="In place of the recipe's.", min=0)] = None,
    loaders: Annotated[
        int | None, Option(help="Processes that make samples.", min=0, show_default="cores - 1")
    ] = None,
    **options: Any,
) -> None:
    """Train weights from a recipe: seeded, resumable, and under torchrun too."""
    from morse_cli.training.recipe import adjusted, read_cycles

    cycles = adjusted(read_cycles(recipe or shipped("recipe.toml")), start, steps, seed)
    total = sum(cycle.steps for cycle in cycles)

    from morse_cli.training import loop

    with bar("training", total, "step") as progress:
        for step in loop.train(cycles, data, out, options["device"], loaders, options["backbone"]):
            progress.update(step.number - progress.n)
            if step.number % 100 == 0 or step.number == total:
                losses = ", ".join(f"{name} {loss:.3f}" for name, loss in step.losses.items())
                say(f"step {step.number}: {losses}")
    say(f"{total} steps -> {out / 'morse.safetensors'}")

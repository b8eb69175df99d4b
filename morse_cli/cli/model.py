"""The commands that measure and train the model."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from morse_cli.cli import params as p
from morse_cli.cli.terminal import bar, say, table
from morse_cli.errors import OptionError
from morse_cli.outputs.options import MASK_FORMATS, Format, choose_format
from morse_cli.settings import SAM, Device, Granularity, Settings
from morse_cli.weights import shipped

if TYPE_CHECKING:
    from morse_cli.evaluation.datasets import Case
    from morse_cli.storage.ownership import Claim

Report = Annotated[
    Path | None,
    Option(
        "--out", "--json", "-o", help="Write the figures to this JSON file.", callback=p.json_file
    ),
]


def _report_to(
    context: Context, out: Path | None, overwrite: bool, *inputs: Path | None
) -> "Claim | None":
    """Held until the command ends."""
    from morse_cli.storage.ownership import Claim, Destination, Inputs

    if out is None:
        return None
    claim = context.with_resource(
        Claim(Destination(out, overwrite, Inputs(tuple(filter(None, inputs)))))
    )
    claim.check()
    return claim


def evaluate(
    context: Context,
    data: Annotated[
        Path | None, Argument(help="Labelled or static clips. Without it: the synthetic benchmark.")
    ] = None,
    masks: Annotated[
        Path | None, Option(help="Score any tool's masks, in DIR/CLIP/.", metavar="DIR")
    ] = None,
    frozen: Annotated[bool, Option(help="Also run the frozen test on the labelled clips.")] = True,
    out: Report = None,
    overwrite: p.Overwrite = False,
    granularity: p.Granularity = Granularity.WINDOW,
    targets: p.Targets = Settings.targets,
    gap: p.Gap = None,
    threshold: p.Threshold = Settings.threshold,
    objects: p.Objects = False,
    fast: p.Fast = False,
    size: p.Size = None,
    device: p.Device = Device.AUTO,
    weights: p.Weights = None,
    backbone: p.Backbone = None,
    sam: p.Sam = SAM,
) -> None:
    """Score masks: J, F and J&F on labelled clips, PER and FER on still ones."""
    settings = p.gather(Settings, context)
    claim = _report_to(context, out, overwrite, *settings.files)
    if masks and not data:
        raise OptionError("--masks needs the data folder that they are to be scored against")

    from morse_cli.evaluation import datasets, scoring, synthetic

    cases = datasets.find_cases(data, frozen and not masks) if data else synthetic.benchmark_cases()
    if masks:
        predict = scoring.from_folder(masks)
    else:
        from morse_cli.segmenter import Segmenter

        segmenter = Segmenter(settings)
        say(f"device: {segmenter.device}")

        def predict(case: "Case") -> Iterator[object]:  # type: ignore[misc]
            return (mask.moving for mask in segmenter.segment(case.source))

    with bar("scoring", None, "clip", iterable=cases) as progress:
        report = scoring.evaluate(progress, predict)
    for group, scores in report.items():
        rows = [*scores["clips"].items(), ("overall", scores["overall"])]
        cells = (
            [name, *(f"{v:.4f}" if k == "PER" else f"{v:.2f}" for k, v in row.items())]
            for name, row in rows
        )
        say("")
        table([group if data else f"{group} (synthetic)", *scores["overall"]], cells)
    if claim:
        claim.write(json.dumps({"synthetic": not data, **report}, indent=2).encode())


def bench(
    context: Context,
    clip: Annotated[Path | None, Argument(help="Without it: a rendered 720p clip.")] = None,
    kind: Annotated[
        Format, Option("--format", help="What morse writes.", metavar="SUFFIX")
    ] = Format.PNG,
    out: Report = None,
    overwrite: p.Overwrite = False,
    targets: p.Targets = Settings.targets,
    end: p.End = None,
    device: p.Device = Device.AUTO,
    weights: p.Weights = None,
    backbone: p.Backbone = None,
) -> None:
    """Time whole runs, beside a classical baseline and, on a GPU, the paper's network."""
    settings = p.gather(Settings, context)
    claim = _report_to(context, out, overwrite, clip, *settings.files)
    choose_format("bench/", kind, MASK_FORMATS, batch=True)

    from morse_cli.evaluation.speed import STAGES, race

    runs = race(clip, settings, kind, end)
    header = (
        "run",
        "device",
        "frames",
        "seconds",
        "fps",
        "x classical",
        "peak MB",
        "GPU MB",
        *STAGES,
    )
    rows = (
        [
            *(run[key] for key in ("name", "device", "frames")),
            *(
                f"{run[key]:.{2 if key == 'speed_up' else 1}f}"
                for key in ("seconds", "fps", "speed_up")
            ),
            *(run[key] for key in ("peak_mb", "gpu_mb")),
            *(f"{run['shares'][stage]:.0%}" for stage in STAGES),
        ]
        for run in runs
    )
    table(header, rows)
    if claim:
        claim.write(json.dumps({"runs": runs}, indent=2).encode())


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
    device: p.Device = Device.AUTO,
    backbone: p.Backbone = None,
) -> None:
    """Train weights from a recipe: seeded, resumable, and under torchrun too."""
    from morse_cli.training.recipe import Recipe

    chosen = Recipe.read(recipe or shipped("tuning.toml" if start else "recipe.toml"))
    chosen = replace(chosen, start=str(start)) if start else chosen
    chosen = replace(
        chosen, steps=steps or chosen.steps, seed=chosen.seed if seed is None else seed
    )

    from morse_cli.training import loop

    with bar("training", chosen.steps, "step") as progress:
        for step in loop.train(chosen, data, out, device, loaders, backbone):
            progress.update(step.number - progress.n)
            if step.number % 100 == 0 or step.number == chosen.steps:
                say(
                    f"step {step.number}: "
                    + ", ".join(f"{k} {v:.3f}" for k, v in step.losses.items())
                )
    say(f"{chosen.steps} steps -> {out / 'morse.safetensors'}")

"""`morse eval`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from morse_cli.cli import params as p
from morse_cli.cli.terminal import bar, say, table
from morse_cli.errors import OptionError
from morse_cli.settings import Settings


@p.shared(p.MOTION, p.MODEL, "report overwrite granularity objects fast sam live")
def evaluate(
    context: Context,
    data: Annotated[
        Path | None, Argument(help="Labelled or static clips. Without it: the synthetic benchmark.")
    ] = None,
    masks: Annotated[
        Path | None, Option(help="Score any tool's masks, in DIR/CLIP/.", metavar="DIR")
    ] = None,
    frozen: Annotated[bool, Option(help="Also run the frozen test on the labelled clips.")] = True,
    sparse: Annotated[
        bool, Option(help="Also score the moving clips from every 5th and 10th frame alone.")
    ] = True,
    **options: Any,
) -> None:
    """Score masks: J&F and blackouts on labelled clips, PER and FER on still ones."""
    settings = p.gather(Settings, options | {"instances": not data})
    claim = p.claim_report(context, options, *settings.files)
    if masks and not data:
        raise OptionError("--masks needs the data folder that they are to be scored against")

    from morse_cli.evaluation import datasets, scoring, synthetic

    extras = frozen and not masks, sparse and not masks
    cases = datasets.find_cases(data, *extras) if data else synthetic.benchmark_cases()
    if masks:
        predict = scoring.from_folder(masks)
    else:
        from morse_cli.segmenter import Segmenter

        segmenter = Segmenter(settings)
        say(f"device: {segmenter.device}")
        predict = scoring.from_model(segmenter)

    with bar("scoring", None, "clip", iterable=cases) as progress:
        report = scoring.evaluate(progress, predict)
    for group, scores in report.items():
        rows = [*scores["clips"].items(), ("overall", scores["overall"])]
        cells = (
            [name, *(f"{v:.{4 if k == 'PER' else 2}f}" for k, v in r.items())] for name, r in rows
        )
        say("")
        table([group if data else f"{group} (synthetic)", *scores["overall"]], cells)
    if claim:
        claim.write(json.dumps({"synthetic": not data, **report}, indent=2).encode())

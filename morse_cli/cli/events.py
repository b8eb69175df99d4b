"""The command that finds when something moved."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from morse_cli.cli import params as p
from morse_cli.cli.terminal import say, table
from morse_cli.errors import OptionError
from morse_cli.events.rules import Rules
from morse_cli.inputs import Sources
from morse_cli.settings import Device, Settings


def events(
    context: Context,
    inputs: p.Inputs,
    out: Annotated[
        list[Path] | None,
        Option(
            "--out", "-o", help="A .json, .csv or .html report. May be repeated.", metavar="FILE"
        ),
    ] = None,
    clips: Annotated[
        Path | None, Option(help="Cut each event out into this folder.", metavar="DIR")
    ] = None,
    overwrite: p.Overwrite = False,
    min_length: Annotated[
        str, Option(help="Ignore shorter motion.", metavar="SPAN")
    ] = Rules.min_length,
    min_area: Annotated[
        str, Option(help="Ignore smaller motion: pixels, or a share of the frame.", metavar="AREA")
    ] = Rules.min_area,
    before: Annotated[
        str, Option(help="Padding before each event.", metavar="SPAN")
    ] = Rules.before,
    after: Annotated[str, Option(help="Padding after each event.", metavar="SPAN")] = Rules.after,
    roi: Annotated[
        list[str] | None,
        Option(
            help="Look only within x,y,width,height or a polygon x,y,x,y,... May be repeated.",
            metavar="REGION",
        ),
    ] = None,
    targets: p.Targets = Settings.targets,
    gap: p.Gap = None,
    threshold: p.Threshold = Settings.threshold,
    start: p.Start = None,
    end: p.End = None,
    fps: p.Fps = None,
    fast: p.Fast = False,
    size: p.Size = None,
    device: p.Device = Device.AUTO,
    weights: p.Weights = None,
    backbone: p.Backbone = None,
    recursive: p.Recursive = False,
    json: p.Json = None,
    workers: p.Workers = None,
    cluster: p.Cluster = None,
) -> int:
    """List when something moved, under a moving camera too."""
    context.params["roi"] = tuple(roi or ())
    settings, rules, reading = (
        p.gather(Settings, context),
        p.gather(Rules, context),
        p.reading_options(context),
    )
    for path in out or []:
        if path.suffix.lower() not in (".json", ".csv", ".html"):
            raise OptionError(f"--out {path}: end it in .json, .csv or .html")

    from morse_cli.cli.running import Run
    from morse_cli.events.report import clock, events_in, report
    from morse_cli.jobs import EventsJob

    job, reports = EventsJob(rules=rules, cuts=bool(clips), **reading), [*dict.fromkeys(out or [])]
    sources = Sources(inputs, recursive)
    with Run(job, settings, sources, clips, overwrite, json, workers, cluster, reports) as run:
        results = run.perform()
        findings = [{"file": str(t.source), **o.findings} for t, o in results if o.findings]
        errors = [{"file": str(t.source), "message": o.message} for t, o in results if o.exit_code]
        for path in reports:
            run.claims[path].write(report(path.suffix.lower(), findings, errors))
        found = events_in(findings)
        if found and not (out and run.is_batch):
            rows = (
                (
                    e["file"],
                    clock(e["start_seconds"]),
                    clock(e["end_seconds"]),
                    f"{e['peak_area_percent']:.1f}%",
                )
                for e in found
            )
            table(("file", "start", "end", "peak area"), rows)
        code = run.conclude(results)
    say(
        f"{len(found)} event{'s' * (len(found) != 1)}"
        + "".join(f" -> {path}" for path in out or [])
    )
    return code

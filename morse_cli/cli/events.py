"""`morse events`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from morse_cli.cli import params as p
from morse_cli.cli.terminal import say, table
from morse_cli.errors import OptionError
from morse_cli.events.rules import Rules
from morse_cli.settings import Settings
from morse_cli.video.inputs import Sources

_OUT = "A .json, .csv or .html report. May be repeated."
_CLIPS = "Cut each event out into this folder."
_LENGTH, _AREA = "Ignore shorter motion.", "Ignore smaller motion: pixels, or a share of the frame."
_ROI = "Look only within x,y,width,height or a polygon x,y,x,y,... May be repeated."


@p.shared(p.CLIPS, p.MOTION, p.MODEL)
def events(
    inputs: p.Inputs,
    out: Annotated[list[Path] | None, Option("--out", "-o", help=_OUT, metavar="FILE")] = None,
    clips: Annotated[Path | None, Option(help=_CLIPS, metavar="DIR")] = None,
    min_length: Annotated[str, Option(help=_LENGTH, metavar="SPAN")] = Rules.min_length,
    min_area: Annotated[str, Option(help=_AREA, metavar="AREA")] = Rules.min_area,
    before: Annotated[
        str, Option(help="Padding before each event.", metavar="SPAN")
    ] = Rules.before,
    after: Annotated[str, Option(help="Padding after each event.", metavar="SPAN")] = Rules.after,
    roi: Annotated[list[str] | None, Option(help=_ROI, metavar="REGION")] = None,
    **options: Any,
) -> int:
    """List when something moved, under a moving camera too."""
    settings, reading = p.gather(Settings, options), p.reading(options)
    rules = Rules(min_length, min_area, before, after, tuple(roi or ()))
    for path in (reports := [*dict.fromkeys(out or [])]):
        if path.suffix.lower() not in (".json", ".csv", ".html"):
            raise OptionError(f"--out {path}: end it in .json, .csv or .html")

    from morse_cli.batch.jobs import EventsJob
    from morse_cli.cli.running import Run
    from morse_cli.events.report import clock, events_in, report

    job = EventsJob(rules=rules, cuts=bool(clips), **reading)
    with Run(job, settings, Sources(inputs, options["recursive"]), clips, options, reports) as run:
        results = run.perform()
        findings = [{"file": str(t.source), **o.findings} for t, o in results if o.findings]
        errors = [{"file": str(t.source), "message": o.message} for t, o in results if o.exit_code]
        for path in reports:
            run.claims[path].write(report(path.suffix.lower(), findings, errors))
        found, times = events_in(findings), ("start_seconds", "end_seconds")
        rows = [
            [e["file"], *(clock(e[t]) for t in times), f"{e['peak_area_percent']:.1f}%"]
            for e in found
        ]
        if rows and not (reports and run.is_batch):
            table(("file", "start", "end", "peak area"), rows)
        code = run.conclude(results)
    say(f"{len(found)} event{'s' * (len(found) != 1)}" + "".join(f" -> {path}" for path in reports))
    return code

"""`morse events`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from morse_cli.cli import params as p
from morse_cli.cli.terminal import say, table
from morse_cli.errors import OptionError
from morse_cli.settings import Settings
from morse_cli.video.inputs import Sources

_OUT = "A .json, .csv or .html report. May be repeated."


@p.shared(p.CLIPS, p.MOTION, p.MODEL, p.EVENTS)
def events(
    inputs: p.Inputs,
    out: Annotated[list[Path] | None, Option("--out", "-o", help=_OUT, metavar="FILE")] = None,
    **options: Any,
) -> int:
    """List when something moved, under a moving camera too."""
    settings, reading = p.gather(Settings, options), p.reading(options)
    rules, clips = p.rules(options), options["clips"]
    for path in (reports := [*dict.fromkeys(out or [])]):
        if path.suffix.lower() not in (".json", ".csv", ".html"):
            raise OptionError(f"--out {path}: end it in .json, .csv or .html")

    from morse_cli.batch.jobs import EventsJob
    from morse_cli.cli.running import Run
    from morse_cli.events.report import clock, events_in, remarks, report

    job = EventsJob(rules=rules, cuts=bool(clips), **reading)
    with Run(job, settings, Sources(inputs, options["recursive"]), clips, options, reports) as run:
        results = run.perform()
        findings = [
            {"file": str(t.source), "folder": t.output, **o.findings}
            for t, o in results
            if o.findings
        ]
        errors = [{"file": str(t.source), "message": o.message} for t, o in results if o.exit_code]
        for path in reports:
            run.claims[path].write(report(path, findings, errors))
        found, times = events_in(findings), ("start_seconds", "end_seconds")
        rows = [
            [
                e["file"],
                *(clock(e[t]) for t in times),
                f"{e['peak_area_percent']:.1f}%",
                len(e["tracks"]),
            ]
            for e in found
        ]
        if rows and not (reports and run.is_batch):
            table(("file", "start", "end", "peak area", "tracks"), rows)
        code = run.conclude(results)
    for line in remarks(findings):
        say(line)
    say(f"{len(found)} event{'s' * (len(found) != 1)}" + "".join(f" -> {path}" for path in reports))
    return code

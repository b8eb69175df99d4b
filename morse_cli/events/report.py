"""Events as JSON, CSV or one self-contained page. A file's name is only ever text."""

import csv
import io
import json
from dataclasses import fields
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment

from morse_cli.batch.records import RECORDS, OwnFile
from morse_cli.batch.tasks import Results
from morse_cli.events.detect import Event
from morse_cli.inputs import Sources
from morse_cli.text import printable

Findings = dict[str, Any]  # one file's: see EventsJob


class Reports:
    """Checked when made, so that an output in the way is refused before any work."""

    def __init__(self, paths: list[Path], sources: Sources, overwrite: bool) -> None:
        self.records = (
            paths[0].parent / RECORDS / paths[0].stem if paths and sources.is_batch else None
        )
        self.files = {path: OwnFile(path, sources, overwrite, self.records) for path in paths}

    def write(self, results: Results) -> list[dict[str, Any]]:
        findings = [{"file": str(task.source), **o.findings} for task, o in results if o.findings]
        errors = [
            {"file": str(task.source), "message": o.message} for task, o in results if o.exit_code
        ]
        events = [
            {"file": found["file"], **event} for found in findings for event in found["events"]
        ]
        for path, file in self.files.items():
            match path.suffix.lower():
                case ".json":
                    file.write(
                        json.dumps({"events": events, "errors": errors}, indent=2).encode() + b"\n"
                    )
                case ".csv":
                    file.write(_csv(events))
                case _:
                    file.write(_page(findings, errors))
        return events


def _csv(events: list[dict[str, Any]]) -> bytes:
    plain = [field.name for field in fields(Event) if field.name != "bbox"]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["file", *plain, "bbox_x", "bbox_y", "bbox_width", "bbox_height"])
    for event in events:
        name = printable(event["file"])
        # A spreadsheet would run such a cell as a formula. With ./ it is text, and still a path.
        name = f"./{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
        writer.writerow([name, *(event[key] for key in plain), *event["bbox"]])
    return text.getvalue().encode()


def _page(findings: list[Findings], errors: list[dict[str, str]]) -> bytes:
    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"printable": printable, "clock": clock}
    template = files("morse_cli.events").joinpath("report.html").read_text("utf-8")
    return environment.from_string(template).render(findings=findings, errors=errors).encode()


def clock(seconds: float) -> str:
    minutes, tenths = divmod(round(max(seconds, 0) * 10), 600)
    hours, minutes = divmod(minutes, 60)
    return f"{f'{hours}:{minutes:02}' if hours else minutes}:{tenths / 10:04.1f}"

"""Events as JSON, CSV or one self-contained page. A file's name is only ever text."""

import csv
import io
import json
from dataclasses import fields
from importlib.resources import files
from typing import Any

from jinja2 import Environment

from morse_cli.events.detect import Event
from morse_cli.text import printable

Findings = dict[str, Any]  # one file's: see EventsJob


def events_in(findings: list[Findings]) -> list[dict[str, Any]]:
    return [{"file": found["file"], **event} for found in findings for event in found["events"]]


def report(suffix: str, findings: list[Findings], errors: list[dict[str, str]]) -> bytes:
    if suffix == ".json":
        both = {"events": events_in(findings), "errors": errors}
        return json.dumps(both, indent=2).encode() + b"\n"
    return _csv(events_in(findings)) if suffix == ".csv" else _page(findings, errors)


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

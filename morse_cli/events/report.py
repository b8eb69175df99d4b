"""Events as JSON, CSV or one page. A file's name is only ever text."""

import csv
import io
import json
import os
from collections import Counter, defaultdict
from dataclasses import fields
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import Environment

from morse_cli.events.detect import Event
from morse_cli.text import printable

Findings = dict[str, Any]  # one file's: see EventsJob
_LISTS = ("tracks", "crossings")  # which the findings in a record of format 1 lack


def events_in(findings: list[Findings]) -> list[dict[str, Any]]:
    return [
        {"file": found["file"], **event, **{key: event.get(key, []) for key in _LISTS}}
        for found in findings
        for event in found["events"]
    ]


def totals(findings: list[Findings]) -> dict[str, Any]:
    """Each line's crossings, and the tracks that each rule left out."""
    lines = defaultdict[tuple[float, ...], Counter[str]](Counter)
    for event in events_in(findings):
        for counts in event["crossings"]:
            lines[tuple(counts["line"])].update({k: n for k, n in counts.items() if k != "line"})
    return {
        "crossings": [{"line": list(line), **counts} for line, counts in lines.items()],
        "dropped": sum((Counter(found.get("dropped", {})) for found in findings), Counter()),
    }


def remarks(findings: list[Findings]) -> list[str]:
    counts = totals(findings)
    return [*map(_crossed, counts["crossings"]), *left_out(counts["dropped"])]


def left_out(dropped: Counter[str]) -> list[str]:
    reasons = ", ".join(f"{count} {why}" for why, count in dropped.items())
    return [f"movers left out: {reasons}"] if reasons else []


def _crossed(counts: dict[str, Any]) -> str:
    ways = (f"{count} {way}" for way, count in counts.items() if way != "line")
    return f"line {','.join(map(str, counts['line']))}: {', '.join(ways)}"


def report(path: Path, findings: list[Findings], errors: list[dict[str, str]]) -> bytes:
    if path.suffix.lower() == ".json":
        whole = {"events": events_in(findings), "errors": errors, **totals(findings)}
        return json.dumps(whole, indent=2).encode() + b"\n"
    if path.suffix.lower() == ".csv":
        return _csv(events_in(findings))
    return _page(path, findings, errors)


def _csv(events: list[dict[str, Any]]) -> bytes:
    def crossings(event: dict[str, Any]) -> dict[str, int]:
        lines = enumerate(event["crossings"], 1)
        return {
            f"line{n}_{k}": count for n, own in lines for k, count in own.items() if k != "line"
        }

    plain = [field.name for field in fields(Event) if field.name not in ("bbox", *_LISTS)]
    box = ["bbox_x", "bbox_y", "bbox_width", "bbox_height"]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["file", *plain, *box, "tracks", *(crossings(events[0]) if events else ())])
    for event in events:
        name = printable(event["file"])
        # A spreadsheet would run such a cell as a formula. With ./ it is text, and still a path.
        name = f"./{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
        counts = len(event["tracks"]), *crossings(event).values()
        writer.writerow([name, *(event[key] for key in plain), *event["bbox"], *counts])
    return text.getvalue().encode()


def _page(path: Path, findings: list[Findings], errors: list[dict[str, str]]) -> bytes:
    def link(name: str, folder: Path) -> str:
        """Relative, so that the page and its clips can be moved together."""
        clip, here = (folder / name).resolve(), path.resolve().parent
        if clip.anchor != here.anchor:
            return clip.as_uri()
        return quote(os.fsencode(clip.relative_to(here, walk_up=True).as_posix()))

    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {
        "printable": printable,
        "clock": clock,
        "link": link,
        "crossed": _crossed,
    }
    template = files("morse_cli.events").joinpath("report.html").read_text("utf-8")
    given = {"findings": findings, "errors": errors, "remarks": remarks(findings)}
    return environment.from_string(template).render(given).encode()


def clock(seconds: float) -> str:
    minutes, tenths = divmod(round(max(seconds, 0) * 10), 600)
    hours, minutes = divmod(minutes, 60)
    return f"{f'{hours}:{minutes:02}' if hours else minutes}:{tenths / 10:04.1f}"

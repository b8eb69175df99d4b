"""Run records: one small JSON file for each input, in a hidden folder apart from the masks."""

import json
import os
from dataclasses import asdict, dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any

from morse_cli.errors import OutputError
from morse_cli.inputs import IMAGE_SUFFIXES, Sources, files_in
from morse_cli.outputs.staging import Destination, write_whole

FORMAT_VERSION = 1
RECORDS = ".morse"


@dataclass(frozen=True)
class Record:
    source: str  # the input's absolute path
    source_state: str  # a digest of its size and time of change
    recipe: str  # a digest of the settings and the weights
    outcome: dict[str, Any] = field(default_factory=dict)  # empty until the output is whole
    files: int = 0  # how many the output had then

    @classmethod
    def read(cls, path: Path) -> "Record | None":
        """None if there is none to go by."""
        try:
            stored = json.loads(path.read_bytes())
            if (version := stored.pop("format")) != FORMAT_VERSION:
                raise OutputError(f"{path}: run record format {version} is newer than this morse")
            return cls(**stored)
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return None

    def write(self, path: Path) -> None:
        text = json.dumps({"format": FORMAT_VERSION, **asdict(self)})
        write_whole(Destination(path, overwrite=True), text.encode())


def digest(*parts: object) -> str:
    return sha256(ascii(parts).encode()).hexdigest()[:24]


def record_path(folder: Path, name: Path) -> Path:
    return folder / f"{digest(name.as_posix())}.json"


def state_of(path: Path) -> str:
    files = files_in(path, IMAGE_SUFFIXES) if path.is_dir() else [path]
    return digest([(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files if f.exists()])


def count_files(path: Path | None) -> int:
    if path is None or not path.is_dir():
        return int(path is not None and path.exists())
    return sum(not name.startswith(".") for _, _, names in os.walk(path) for name in names)


class OwnFile:
    """A report on a whole run. The same batch, run again, may replace it if it is unchanged."""

    def __init__(self, path: Path, sources: Sources, overwrite: bool, records: Path | None) -> None:
        inputs = [source.resolve() for source in sources.paths]
        self.source = digest(sorted(map(str, inputs)))
        self.record = record_path(records, Path("report", path.name)) if records else None
        own = self.record and Record.read(self.record) == Record(self.source, state_of(path), "")
        self.destination = Destination(path, overwrite or bool(own), frozenset(inputs))
        self.destination.check_file()

    def write(self, data: bytes) -> None:
        write_whole(self.destination, data)
        if self.record:
            Record(self.source, state_of(self.destination.path), "").write(self.record)

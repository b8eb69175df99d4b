"""Run records: what a run made, from what, and which files it wrote."""

import json
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from morse_cli.errors import OutputError
from morse_cli.storage.fingerprints import Fingerprint, Recording

FORMAT_VERSION = 2
RECORDS = ".morse"


@dataclass(frozen=True)
class Record:
    command: str
    source: str  # the input's absolute path; for a report, a digest of all that the run named
    source_state: str = ""  # a digest of its size and time of change
    recording: Recording = field(default_factory=dict)
    settings: str = ""  # a digest of the options, by name, and of the weights
    outcome: dict[str, Any] = field(default_factory=dict)
    files: dict[str, Fingerprint] = field(default_factory=dict)  # by their names in the output

    @classmethod
    def read(cls, path: Path) -> Record | None:
        """None if there is none to go by, which makes every file in the output the user's."""
        try:
            stored = json.loads(path.read_bytes())
            if (version := stored.pop("format")) > FORMAT_VERSION:
                raise OutputError(f"{path}: run record format {version} is newer than this morse")
            files = {inside(name): Fingerprint(*own) for name, own in stored["files"].items()}
            return cls(**stored | {"files": files})
        except OSError, ValueError, KeyError, TypeError, AttributeError:
            return None

    @property
    def text(self) -> str:
        return json.dumps({"format": FORMAT_VERSION, **vars(self)})


def inside(name: str) -> str:
    """Records travel with other people's folders, and must not name a file beyond their own."""
    if PurePath(name).anchor or ".." in PurePath(name).parts:
        raise ValueError(f"{name} lies outside the output")
    return name

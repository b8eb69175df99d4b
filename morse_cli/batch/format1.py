"""Run records of format 1, which list no files, name no command, and digest Python's `repr`s."""

import json
from dataclasses import dataclass, replace
from fractions import Fraction
from hashlib import sha256
from pathlib import Path
from typing import Any

from morse_cli.errors import MorseError
from morse_cli.spans import Span
from morse_cli.storage.fingerprints import Fingerprint, recording_of, state_of
from morse_cli.storage.ownership import Claim, Sequence, is_signed
from morse_cli.storage.records import RECORDS, Record
from morse_cli.video.container import open_input
from morse_cli.video.inputs import HEIF_SUFFIXES, IMAGE_SUFFIXES, Sources, files_in, files_of
from morse_cli.video.stills import open_image

_SETTINGS = (
    "Settings(granularity={granularity}, targets={targets}, gap={gap}, threshold={threshold}, "
    "size={size}, fast={fast}, objects={objects}, device='auto', weights=None, backbone=None, "
    "sam={sam})"
)
_READING = "start={start}, end={end}, fps={fps}, kind={format}"
_MATTE = (
    "matte=Matte(soft={soft}, min_area={min_area}, dilate={dilate}, feather={feather}, "
    "invert={invert}, preset={preset}, every={every}, instances={instances})"
)
_LOOK = "look=Look(style={style}, colour={colour}, opacity={opacity})"
_RULES = (
    "rules=Rules(min_length={min_length}, min_area={min_area}, before={before}, after={after}, "
    "roi={roi})"
)
_JOBS = {
    "segment": f"SegmentJob({_READING}, {_MATTE})",
    "overlay": f"OverlayJob({_READING}, {_LOOK}, {_MATTE}, masks={{masks}})",
    "events": f"EventsJob({_READING}, {_RULES})",
}
_CHOICES = ("granularity", "format", "preset", "style")
_EDITED = Fingerprint(-1, 0, "")  # which no file matches
_SLACK_SECONDS = 5  # between a run's end and its record, on a disk with a coarse clock


def folder(out: Path | None, report: Path | None) -> Path | None:
    """Where a batch with this output folder and first report kept its records."""
    if report is None:
        return out and out / RECORDS
    own = report.parent / RECORDS / report.stem
    return own / _digest(str(out.resolve())) if out else own


@dataclass(frozen=True)
class Earlier:
    """What a format 1 run of one of today's tasks would have left."""

    records: Path
    name: Path
    command: str
    options: dict[str, Any]
    weights: bytes  # their SHA-256

    @property
    def path(self) -> Path:
        return self.records / f"{_digest(self.name.as_posix())}.json"

    def upgrade(
        self, source: Path, output: Path, sequence: Sequence | None, settings: str
    ) -> Record | None:
        """`settings` is today's digest, which the record gets if its own says the same."""
        if (stored := _read(self.path)) is None:
            return None
        outcome, written_at = stored["outcome"], self.path.stat().st_mtime
        if sequence:  # ours are tagged, and were not saved again later
            there = {name: output / name for name in sequence.names_in(output)}
            own, since = {n: file for n, file in there.items() if is_signed(file)}, 0
        else:  # no tag tells it, so it must date from the run
            own = there = {output.name: output} if outcome and output.is_file() else {}
            since = written_at - outcome.get("seconds", 0) - _SLACK_SECONDS
        own = {n: file for n, file in own.items() if since <= file.stat().st_mtime <= written_at}
        files = {name: Fingerprint.of(file) for name, file in own.items()}

        pictures, same_settings = files_of(source), stored["recipe"] == self._recipe()
        same_source = stored["source_state"] == _state(source)
        recording = recording_of(source, pictures) if same_source else {}
        if not (same_settings and same_source and outcome):
            command = self.command if same_settings or not own else _maker(own[min(own)])
            return Record(command, stored["source"], recording=recording, files=files)
        passed_over = any(file.suffix.lower() in HEIF_SUFFIXES for file in pictures)
        outcome = {} if passed_over or len(there) < stored["files"] else outcome
        files = dict.fromkeys(there, _EDITED) | files
        state = state_of(pictures)
        return Record(self.command, stored["source"], state, recording, settings, outcome, files)

    def _recipe(self) -> str:
        options = self.options | {"fps": self.options["fps"] or Fraction(24)}
        words = {name: _spelled(name, value) for name, value in options.items()}
        model = _digest(_Verbatim(_SETTINGS.format(**words)), self.weights)
        saved = _state(masks) if (masks := self.options.get("masks")) else ""
        return _digest(_Verbatim(_JOBS[self.command].format(**words)), model, saved)


def adopt_report(claim: Claim, records: Path | None, sources: Sources) -> None:
    """Let `claim` replace a report that the same batch wrote, if it is unchanged."""
    path = claim.destination.path
    stored = records and _read(records / f"{_digest(f'report/{path.name}')}.json")
    inputs = _digest(sorted(str(source.resolve()) for source in sources.paths))
    if claim.earlier or not claim.run or not stored or not path.is_file():
        return
    if (stored["source"], stored["source_state"]) == (inputs, _state(path)):
        files = {path.name: Fingerprint.of(path)}
        claim.adopt(replace(claim.run, files=files))


def _read(path: Path) -> dict[str, Any] | None:
    try:
        stored = json.loads(path.read_bytes())
        keys = ("source", "source_state", "recipe", "outcome", "files")
        return {key: stored[key] for key in keys} if stored["format"] == 1 else None
    except OSError, ValueError, KeyError, TypeError:
        return None


def _maker(file: Path) -> str:
    """The command that wrote `file`, by how it is encoded."""
    if file.suffix == ".png":
        with open_image(file) as image:
            return "segment" if image.mode in ("L", "P") else "overlay"
    if file.suffix in (".jsonl", ".jpg"):
        return "segment"
    if is_signed(file):
        return "events"
    try:
        with open_input(file) as video:
            codec = video.streams.video[0].codec_context
            if codec.name == "prores":  # a cut-out is black where it is clear
                rgba = next(video.decode(video=0)).to_ndarray(format="rgba")
                is_mask = bool((rgba[rgba[..., 3] == 0, :3] > 16).mean() > 0.2)
            else:
                is_mask = codec.pix_fmt == "gray" or b"rc=cqp" in bytes(next(video.demux(video=0)))
    except MorseError, StopIteration, IndexError:
        return ""
    return "segment" if is_mask else "overlay"


class _Verbatim(str):
    def __repr__(self) -> str:
        return str(self)


def _spelled(name: str, value: Any) -> str:
    if value is not None and name in _CHOICES:
        return f"<{name.title()}.{value.upper().replace('-', '_')}: '{value}'>"
    if isinstance(value, Span):
        return f"Span(frames={value.frames}, seconds={value.seconds!r})"
    return repr(value)


def _digest(*parts: object) -> str:
    return sha256(ascii(parts).encode()).hexdigest()[:24]


def _state(path: Path) -> str:
    files = files_in(path, IMAGE_SUFFIXES - HEIF_SUFFIXES) if path.is_dir() else [path]
    stats = ((file.name, file.stat()) for file in files if file.exists())
    return _digest([(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats])

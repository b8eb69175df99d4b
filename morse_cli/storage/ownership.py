"""The one rule for what morse may replace or delete.

1. Never an input, under any name.
2. With --overwrite, a file that bears one of the output's names, and the rest of the output's
   earlier files, if they are unchanged.
3. Without it, only when a batch resumes, and only a file that the record lists, unchanged, for the
   same command and the same recording.
"""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from morse_cli.errors import OutputError
from morse_cli.storage.fingerprints import Fingerprint, still_holds
from morse_cli.storage.records import Record
from morse_cli.storage.staging import Staging, canonical, check_writable, reporting
from morse_cli.video.inputs import files_of

# Written into each file of a sequence, which can then be told without its record.
SIGNATURE = b"morse sequence"


@dataclass(frozen=True)
class Inputs:
    """The files and folders of pictures that a run reads, known by inode and not by name."""

    paths: tuple[Path, ...] = ()

    @cached_property
    def _inodes(self) -> set[tuple[int, int] | None]:
        return {_inode(file) for path in self.paths for file in {path, *files_of(path)}} - {None}

    def __contains__(self, path: Path) -> bool:
        return path.exists() and _inode(path) in self._inodes


@dataclass(frozen=True)
class Destination:
    path: Path
    overwrite: bool = False
    inputs: Inputs = field(default_factory=Inputs)
    resumes: bool = False  # part of a batch
    share: str = ""  # tells this output from others in the same folder
    among_inputs: bool = False  # within a tree of inputs, so what morse did not write is footage


@dataclass(frozen=True)
class Sequence:
    """The files of an output that is a folder, by their names within it."""

    includes: Callable[[str], object]
    folders: tuple[str, ...] = ("",)
    joins_pictures: bool = False  # it belongs in the input's own folder

    def names_in(self, output: Path) -> set[str]:
        folders = (folder for folder in self.folders if (output / folder).is_dir())
        names = (f"{f}/{name}" if f else name for f in folders for name in os.listdir(output / f))
        return set(filter(self.includes, names))


class Claim(ExitStack):
    """One run's hold on one output: `check`, write to `stage`, and `commit`."""

    def __init__(self, destination: Destination) -> None:
        super().__init__()
        self.destination = destination
        self.sequence: Sequence | None = None
        self.staging = Staging(destination.path, destination.share)
        self.run: Record | None = None
        self.kept: set[str] = set()  # the user's files that stay within the sequence

    def __enter__(self) -> Claim:
        self.enter_context(self.staging.held())
        return self

    @cached_property
    def earlier(self) -> Record | None:
        return Record.read(self.staging.record)

    def describe(self, run: Record) -> None:
        """Say what is about to be made. Only then is a record kept."""
        self.run = run

    def adopt(self, earlier: Record | None) -> None:
        """Go by this record in place of the one on disk."""
        self.earlier = earlier

    @property
    def same_recording(self) -> bool:
        run, earlier = self.run, self.earlier
        if not run or not earlier:
            return False
        if not run.recording:  # a report
            return earlier.source == run.source
        unchanged = earlier.recording == run.recording
        return unchanged or still_holds(Path(run.source), earlier.recording)

    def check(self, sequence: Sequence | None = None) -> None:
        """Refuse now what would otherwise be refused after all the work."""
        self.sequence, path = sequence, self.destination.path
        with reporting(path):
            for folder in (path / name for name in sequence.folders) if sequence else ():
                if sequence and not sequence.joins_pictures and folder in self.destination.inputs:
                    raise OutputError(f"{folder}: holds the input; choose another output")
                check_writable(folder)
                if folder != path:
                    self.enter_context(Staging(folder).held())
            self._displaced(())

    @contextmanager
    def stage(self) -> Iterator[Path]:
        """Where to write the file, or the folder's files."""
        with reporting(self.destination.path):
            self.staged = self.staging.begin()
            if self.sequence:
                for name in self.sequence.folders:
                    (self.staged / name).mkdir(exist_ok=True)
                yield self.staged
            else:
                yield (file := self.staged / self.destination.path.name)
                with file.open("rb+") as written:
                    os.fsync(written.fileno())

    def commit(self, outcome: dict[str, object] | None = None) -> None:
        with reporting(self.destination.path):
            staged = filter(Path.is_file, self.staged.rglob("*"))
            written = {path.relative_to(self.staged).as_posix(): path for path in staged}
            old, record = self._displaced(written), None
            if self.run:
                files = {name: Fingerprint.of(path) for name, path in sorted(written.items())}
                record = replace(self.run, outcome=outcome or {}, files=files).text
            self.staging.swap(bool(self.sequence), written.keys() - self.kept, old, record)

    def write(self, data: bytes) -> None:
        with self.stage() as path:
            path.write_bytes(data)
        self.commit()

    def _displaced(self, written: Collection[str]) -> set[str]:
        """The files that go when the new output comes. Raises if one of them may not."""
        destination, sequence = self.destination, self.sequence
        root = destination.path if sequence else destination.path.parent
        named = sequence.names_in(root) if sequence else {destination.path.name}
        named = {name for name in named | set(written) if os.path.lexists(root / name)}
        listed = self.earlier.files if self.earlier else {}
        displaced, self.kept, objection = set(), set(), self._objection()
        completes = bool(sequence) and not objection and self._repeats()
        for name in sorted(named | listed.keys()):
            path = root / name
            if path in destination.inputs:
                if name in named:
                    raise OutputError(f"{path}: is an input; choose another output")
            elif name in listed and listed[name].matches(path):
                if objection:
                    raise OutputError(
                        f"{destination.path}: {objection}; add --overwrite to replace it"
                    )
                displaced.add(name)
            elif name not in named:
                continue
            elif path.exists() and not path.is_file():
                raise OutputError(f"{path}: exists, and is not a regular file")
            elif name in listed and completes:
                self.kept.add(name)
            elif destination.among_inputs:
                raise OutputError(f"{path}: lies among the inputs; choose another output")
            elif not destination.overwrite:
                fact = "was changed after morse wrote it" if name in listed else "already exists"
                raise OutputError(f"{path}: {fact}; add --overwrite to replace it")
            # A folder that has moved away from its record would otherwise mix two sequences.
            elif name in written or (not self.earlier and is_signed(path)):
                displaced.add(name)
            else:
                self.kept.add(name)
        return displaced

    def _objection(self) -> str | None:
        """Why the earlier output, though unchanged, may not be replaced."""
        if self.destination.overwrite:
            return None
        if not (self.destination.resumes and self.run and self.earlier):
            return "holds earlier output" if self.sequence else "already exists"
        if self.earlier.command != self.run.command:
            return f"is the output of `morse {self.earlier.command}`"
        return None if self.same_recording else "was made from other footage"

    def _repeats(self) -> bool:
        """Whether this run makes just what the earlier one did."""
        run, earlier = self.run, self.earlier
        if self.destination.overwrite or not run or not earlier:
            return False
        return (run.settings, run.source_state) == (earlier.settings, earlier.source_state)


def write_whole(destination: Destination, data: bytes) -> None:
    with Claim(destination) as claim:
        claim.check()
        claim.write(data)


def check_distinct(outputs: Collection[Path]) -> None:
    seen = set()
    for path in outputs:
        # Such names are one file on a disk that ignores case.
        if (key := str(canonical(path)).casefold()) in seen:
            raise OutputError(f"{path}: is named for two outputs; give each its own")
        seen.add(key)


def is_signed(path: Path) -> bool:
    if not path.is_file() or path.is_symlink():
        return False
    with path.open("rb") as file:
        if path.suffix == ".mp4":  # its tags come last
            file.seek(max(0, path.stat().st_size - 256))
        return SIGNATURE in file.read(256)


def _inode(path: Path) -> tuple[int, int] | None:
    if not os.path.exists(path):
        return None
    stat = path.stat()
    return stat.st_dev, stat.st_ino

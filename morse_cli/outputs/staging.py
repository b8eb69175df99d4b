"""Outputs are built under a hidden name and take their own only when they are whole."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path

from morse_cli.errors import OutputError

# Written into each file of a sequence. A list of them in the folder would trip
# the tools that open every entry as a mask.
SIGNATURE = b"morse sequence"


@dataclass(frozen=True)
class Destination:
    path: Path
    overwrite: bool = False
    inputs: frozenset[Path] = frozenset()  # resolved; never replaced, whatever `overwrite` says
    sequence: str = r".*\.(png|jpg)"  # the names that an earlier run would have used

    def is_input(self, path: Path) -> bool:
        # Names alone would miss another spelling on a disk that ignores case.
        name = path.resolve().name.casefold()
        alike = (own for own in self.inputs if own.name.casefold() == name and own.exists())
        return path.exists() and any(map(path.samefile, alike))

    def check_file(self) -> None:
        """Refuse now what would otherwise fail after all the work."""
        with reporting(self.path):
            if self.is_input(self.path):
                raise OutputError(f"{self.path}: is an input; choose another output")
            if self.path.exists() and not self.path.is_file():
                raise OutputError(f"{self.path}: exists, and is not a regular file")
            self.check_free(self.path)
            check_writable(self.path.parent)

    def check_folder(self, parts: Iterable[str]) -> None:
        with reporting(self.path):
            for folder in (self.path / part for part in parts):
                if self.is_input(folder):
                    raise OutputError(f"{folder}: holds the input; choose another output")
                check_writable(folder)
                if not self.overwrite and next(self.earlier_files(folder), None):
                    raise OutputError(
                        f"{folder}: holds earlier output; add --overwrite to replace it"
                    )

    def earlier_files(self, folder: Path) -> Iterator[Path]:
        for path in sorted(folder.iterdir()) if folder.is_dir() else []:
            if (
                re.fullmatch(self.sequence, path.name)
                and is_signed(path)
                and not self.is_input(path)
            ):
                yield path

    def check_free(self, path: Path) -> None:
        if os.path.lexists(path) and not self.overwrite:
            raise OutputError(f"{path}: already exists; add --overwrite to replace it")


@contextmanager
def reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(f"{path}: cannot write: {error.strerror or error}") from error


def check_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise OutputError(f"{nearest}: is not a folder")
    if not os.access(nearest, os.W_OK):
        raise OutputError(f"{nearest}: cannot write: permission denied")


def is_signed(path: Path) -> bool:
    if not path.is_file() or path.is_symlink():
        return False
    with path.open("rb") as file:
        if path.suffix == ".mp4":  # its tags come last
            file.seek(max(0, path.stat().st_size - 256))
        return SIGNATURE in file.read(256)


def _hidden(path: Path) -> Path:
    """The same name each time, so that the next run clears what a killed one left."""
    return path.with_name(f".morse-{sha256(os.fsencode(path.name)).hexdigest()[:12]}.partial")


@contextmanager
def staged_file(destination: Destination) -> Iterator[Path]:
    destination.check_file()
    path, partial = destination.path, _hidden(destination.path)
    with reporting(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.unlink(missing_ok=True)
        partial.touch()
        try:
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            destination.check_free(path)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_whole(destination: Destination, data: bytes) -> None:
    with staged_file(destination) as partial:
        partial.write_bytes(data)


@contextmanager
def staged_folder(
    destination: Destination, parts: Iterable[str]
) -> Iterator[Callable[[str], Path]]:
    """Gives a function from a file's name to where to write it. `parts` are the subfolders."""
    folder, parts = destination.path, list(parts)
    with reporting(folder):
        # A folder that exists may be a mount, or hold the user's files, so it is filled in place.
        partial = _hidden(folder / "_" if folder.exists() else folder)
        shutil.rmtree(partial, ignore_errors=True)
        for part in parts:
            (partial / part).mkdir(parents=True, exist_ok=True)

        def place(name: str) -> Path:
            if (folder / name).exists():
                replace(destination, path=folder / name).check_file()
            return partial / name

        try:
            yield place
            if folder.exists():
                for part in parts:
                    _replace_sequence(partial / part, folder / part, destination)
            else:
                partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def _replace_sequence(new: Path, folder: Path, destination: Destination) -> None:
    """The first frame goes first and comes last, so a kill in between leaves a visible gap."""
    folder.mkdir(exist_ok=True)
    for old in destination.earlier_files(folder) if destination.overwrite else []:
        old.unlink()
    for name in sorted(os.listdir(new), reverse=True):
        (new / name).replace(folder / name)

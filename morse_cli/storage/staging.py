"""An output is locked, built under a hidden name, and swapped in by a journal that outlives a kill.

Nothing here decides what may be replaced: see `ownership`.
"""

import json
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from morse_cli.errors import OutputError
from morse_cli.storage.fingerprints import digest
from morse_cli.storage.records import RECORDS, inside

_JOURNAL, _NEW = "swap.json", "new"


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


def canonical(path: Path) -> Path:
    """One spelling for an output. A link to a folder is followed; one to a file is replaced."""
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def write_atomically(path: Path, text: str) -> None:
    """For morse's own bookkeeping, under an output's lock."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    with partial.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


class Staging:
    """The hidden files of one output. Runs with different `share`s use one folder side by side."""

    def __init__(self, path: Path, share: str = "") -> None:
        self.shown, self.path = path, canonical(path)
        key = digest([self.path.name, share])
        # Beside the output, as some tools open every entry of a folder as a mask.
        shut_out = self.path.is_dir() and not os.access(self.path.parent, os.W_OK)
        home = self.path if shut_out else self.path.parent
        self.lock, self.record = home / f".morse-{key}.lock", home / RECORDS / f"{key}.json"
        self.beside = self.path.parent / f".morse-{key}.partial"
        self.within = self.path / f".morse-{digest(share)}.partial"

    @contextmanager
    def held(self) -> Iterator[None]:
        """Refuses if another run has the output, and first ends what a killed one left."""
        with reporting(self.shown):
            check_writable(self.shown if self.shown.is_dir() else self.shown.parent)
        with ExitStack() as stack:
            with reporting(self.shown):
                for folder in reversed([p for p in self.lock.parents if not p.exists()]):
                    stack.callback(_remove_if_empty, folder)
                self.lock.parent.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(FileLock(self.lock, timeout=0.2))
                except Timeout:
                    raise OutputError(f"{self.shown}: another run is writing this output") from None
            stack.callback(_unlink_held, self.lock)
            stack.callback(self.settle)
            self.settle()
            yield

    @property
    def swap_pending(self) -> bool:
        return any((place / _JOURNAL).exists() for place in (self.beside, self.within))

    def begin(self) -> Path:
        """An empty folder for the new files."""
        # A folder that exists may be a mount, and files can be renamed only within one.
        self.place = self.within if self.path.is_dir() else self.beside
        (self.place / _NEW).mkdir(parents=True)
        return self.place / _NEW

    def swap(
        self, is_folder: bool, new: Collection[str], old: Iterable[str], record: str | None
    ) -> None:
        """Once the journal is written, the new output counts, whoever completes the swap."""
        root = self.path if is_folder else self.path.parent
        seen = {name: _seen(root / name) for name in sorted(old)}
        journal = {"is_folder": is_folder, "new": sorted(new), "old": seen, "record": record}
        write_atomically(self.place / _JOURNAL, json.dumps(journal))
        self.settle()

    def settle(self) -> None:
        """Complete a swap that was begun, and discard files that never got that far."""
        with reporting(self.shown):
            for place in (self.beside, self.within):
                if (place / _JOURNAL).exists():
                    self._complete(place / _NEW, **json.loads((place / _JOURNAL).read_bytes()))
                    (place / _JOURNAL).unlink()
                shutil.rmtree(place, ignore_errors=True)

    def _complete(
        self, staged: Path, is_folder: bool, new: list[str], old: dict[str, object], record: str
    ) -> None:
        """Safe to repeat. A file that was made or changed since the journal was written stays."""
        root = self.path if is_folder else self.path.parent
        waiting = {name for name in map(inside, new) if (staged / name).exists()}
        if waiting and not root.exists():
            staged.rename(root)
            waiting = set()
        # The old sequence goes before the new comes, so a kill leaves a gap and never a mix.
        for name in sorted(old.keys() - (set(new) - waiting)) if is_folder else []:
            if _seen(root / inside(name)) == old[name]:
                (root / name).unlink(missing_ok=True)
        for name in sorted(waiting, reverse=True):
            if _seen(root / name) in (None, old.get(name)):
                (root / name).parent.mkdir(exist_ok=True)
                (staged / name).replace(root / name)
        if record:
            write_atomically(self.record, record)


def _seen(path: Path) -> list[int] | None:
    if not os.path.lexists(path):
        return None
    stat = path.lstat()
    return [stat.st_size, stat.st_mtime_ns]


def _unlink_held(lock: Path) -> None:
    # filelock notices a lock that was unlinked under it. On Windows it removes the file itself.
    with suppress(OSError):
        lock.unlink()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()

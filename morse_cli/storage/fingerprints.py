"""Telling whether a file, a recording or a set of settings has changed."""

import json
from collections.abc import Sequence
from hashlib import file_digest, sha256
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

Recording = dict[str, tuple[int, str]]  # the size and a digest of each of a clip's files

_DIGITS = 24
_BLOCK_BYTES, _BLOCKS = 1 << 18, 64


def digest(value: object) -> str:
    """Of plain data, as JSON, so that no name in our code is part of it."""
    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:_DIGITS]


def content_digest(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()[:_DIGITS]


def state_of(files: Sequence[Path]) -> str:
    """Changes whenever one of the files is written to, and reads none of them."""
    stats = ((file.name, file.stat()) for file in files if file.exists())
    return digest([(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats])


class Fingerprint(NamedTuple):
    size: int
    mtime_ns: int
    content: str

    @classmethod
    def of(cls, path: Path) -> Fingerprint:
        stat = path.stat()
        return cls(stat.st_size, stat.st_mtime_ns, content_digest(path))

    def matches(self, path: Path, trust_time: bool = False) -> bool:
        """An editor can keep a file's time, so nothing is replaced on the strength of that."""
        try:
            stat = path.lstat()
        except FileNotFoundError, NotADirectoryError:
            return False
        if not S_ISREG(stat.st_mode) or stat.st_size != self.size:
            return False
        untouched = trust_time and stat.st_mtime_ns == self.mtime_ns
        return untouched or content_digest(path) == self.content


def recording_of(source: Path, files: Sequence[Path]) -> Recording:
    """Names are relative to `source`, so a recording is the same one on another disk."""
    sizes = {file: file.stat().st_size for file in files if file.is_file()}
    return {
        str(file.relative_to(source)): (size, _sampled(file, size, len(sizes)))
        for file, size in sizes.items()
    }


def still_holds(source: Path, earlier: Recording) -> bool:
    """Whether all of `earlier` is in `source`, which may have grown since."""
    return bool(earlier) and all(
        (source / name).is_file() and _sampled(source / name, size, len(earlier)) == content
        for name, (size, content) in earlier.items()
    )


def _sampled(path: Path, size: int, files: int) -> str:
    """Of the first `size` bytes: all of a short recording, and evenly spread blocks of a long."""
    blocks, hashed = max(2, _BLOCKS // files), sha256()
    starts: Sequence[int] = range(0, size, _BLOCK_BYTES)
    if len(starts) > blocks:
        starts = [(size - _BLOCK_BYTES) * n // (blocks - 1) for n in range(blocks)]
    with path.open("rb") as file:
        for start in starts:
            file.seek(start)
            hashed.update(file.read(min(_BLOCK_BYTES, size - start)))
    return hashed.hexdigest()[:_DIGITS]

"""Printing. Results go to standard output; errors and progress bars go to standard error."""

import errno
import os
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TextIO

from morse_cli.text import printable, without_passwords

if TYPE_CHECKING:
    from tqdm import tqdm


def say(message: object, stream: TextIO | None = None) -> bool:
    """False if nobody was reading."""
    from tqdm import tqdm

    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    try:
        tqdm.write(printable(message).encode(encoding, "backslashreplace").decode(encoding), stream)
        stream.flush()
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows gives the latter
            raise
        # Nobody is reading, as after `| head`, which is no reason to stop the work.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return False
    return True


def complain(message: object) -> None:
    say(f"morse: {without_passwords(str(message))}", sys.stderr)


def bar(name: object, total: int | None, unit: str, **options: Any) -> tqdm[Any]:
    """Shown only on a terminal, and gone when it is done."""
    from tqdm import tqdm

    options = {"leave": False, "disable": None, "dynamic_ncols": True} | options
    return tqdm(desc=printable(name)[-40:], total=total, unit=unit, **options)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Names to the left, figures to the right. Nothing is cut or wrapped, so grep works."""
    from rich.cells import cell_len

    lines = [list(header), *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        say("  ".join([line[0] + gaps[0], *map(str.__add__, gaps[1:], line[1:], strict=False)]))

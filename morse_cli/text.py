"""Users' text, made safe to show."""

import re
import unicodedata
from collections.abc import Sequence

_REORDERING = set("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def printable(text: object) -> str:
    """One line, with control codes and undecodable bytes spelled out instead of acted on."""
    return "".join(
        character.encode("unicode_escape").decode()
        if unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") or character in _REORDERING
        else character
        for character in str(text)
    )


def without_passwords(text: str) -> str:
    """For an address that was given where none belongs. A path has one slash in place of two."""
    return re.sub(
        r"(?i)\b((?:rtsp|http|rtmp)s?):/+\S*(?:@|[?&])\S*?(?=[:'\")]*(?:\s|$))", r"\1://...", text
    )


def some_of(names: Sequence[object], most: int = 20) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more

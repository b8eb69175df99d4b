"""Marks the regions of a video that really move, however the camera moves."""

from importlib import import_module
from typing import TYPE_CHECKING

from morse_cli.errors import DamagedInputError, MorseError, MorseWarning, OptionError, OutputError

if TYPE_CHECKING:
    from morse_cli.frames import Mask
    from morse_cli.segmenter import Segmenter
    from morse_cli.settings import Settings

__version__ = "0.1.0"
__all__ = [
    "DamagedInputError",
    "Mask",
    "MorseError",
    "MorseWarning",
    "OptionError",
    "OutputError",
    "Segmenter",
    "Settings",
]

_HOMES = {"Mask": "frames", "Segmenter": "segmenter", "Settings": "settings"}


def __getattr__(name: str) -> object:
    """PyTorch takes seconds to import, and `morse --help` does not need it."""
    if name not in _HOMES:
        raise AttributeError(f"module 'morse_cli' has no attribute {name!r}")
    return getattr(import_module(f"morse_cli.{_HOMES[name]}"), name)

"""Failures that the user can act on. Each reads as one line and carries an exit code."""


class MorseError(Exception):
    """An input, checkpoint or device that cannot be used."""

    exit_code = 1


class OptionError(MorseError, ValueError):
    """An option, or a combination of options, that makes no sense."""

    exit_code = 2


class OutputError(MorseError):
    """An output that cannot, or may not, be written."""

    exit_code = 3


class DamagedInputError(MorseError):
    """Raised after the readable part of a cut-off or damaged file has been delivered."""

    exit_code = 4


class MorseWarning(UserWarning):
    """Something that was given and not used, or done another way than was asked."""

"""The `morse` command. It parses, calls the package, and prints.

Commands import what they need when they run, so that `--help` and a bad option answer at once.
"""

import signal
import sys
import warnings
from collections.abc import Callable
from typing import Annotated

import typer

from morse_cli import __version__
from morse_cli.cli import bench, evaluate, events, overlay, pair, segment, train, watch
from morse_cli.cli.help import Command, Group, examples
from morse_cli.cli.terminal import complain
from morse_cli.errors import MorseError, OptionError

INTERRUPTED = 130
COMMANDS: dict[str, Callable[..., object]] = {
    "segment": segment.segment,
    "overlay": overlay.overlay,
    "pair": pair.pair,
    "events": events.events,
    "watch": watch.watch,
    "eval": evaluate.evaluate,
    "bench": bench.bench,
    "train": train.train,
}

app = typer.Typer(
    help="Mark the regions of a video that really move, however the camera moves.",
    cls=Group,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for name, command in COMMANDS.items():
    panel = "The model" if name in ("eval", "bench", "train") else "Commands"
    app.command(name, cls=Command, epilog=examples(name), rich_help_panel=panel)(command)


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version or not context.invoked_subcommand:
        typer.echo(f"morse {__version__}" if version else context.get_help())
        raise typer.Exit


def run(arguments: list[str]) -> int:
    """Every warning becomes one line, and every expected failure one line and an exit code."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain(message)
            return app(arguments, prog_name="morse", standalone_mode=False) or 0
    except typer.Abort, KeyboardInterrupt:
        return INTERRUPTED
    except typer.TyperException as error:
        complain(error.format_message())
        return OptionError.exit_code
    except MorseError as error:
        complain(error)
        return error.exit_code
    except (OSError, MemoryError) as error:
        complain(str(error) or "out of memory")
        return MorseError.exit_code


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that partial files are removed
    code = run(sys.argv[1:])
    if code == INTERRUPTED:
        complain("interrupted; no unfinished output was kept")
    sys.exit(code)

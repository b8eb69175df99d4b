"""`morse watch`."""

import json
import signal
import sys
from contextlib import ExitStack
from typing import Annotated, Any

from typer import Argument

from morse_cli.cli import params as p
from morse_cli.cli.terminal import complain, say
from morse_cli.settings import Settings
from morse_cli.spans import parse_rate

_SOURCE = "An rtsp:// or http:// address, a camera's number, or - for standard input."


@p.shared(p.MOTION, p.MODEL, p.EVENTS, "fast fps")
def watch(source: Annotated[str, Argument(help=_SOURCE)], **options: Any) -> None:
    """Print events from a live stream as they happen, as JSON Lines."""
    settings, rules = p.gather(Settings, options | {"live": True}), p.rules(options)

    from morse_cli.batch.plan import lazy_model
    from morse_cli.batch.watcher import Watcher
    from morse_cli.events.report import left_out
    from morse_cli.storage.staging import check_writable
    from morse_cli.video.address import Address

    def emit(line: dict[str, Any]) -> None:
        if not say(json.dumps(line)):  # nobody reads, as after `| head -1`
            watcher.stop.set()

    address, fps = Address.parse(source), parse_rate(options["fps"])
    watcher = Watcher(address, rules, options["clips"], fps, emit, complain)
    if watcher.clips:
        check_writable(watcher.clips)

    def stop(number: int, _: object) -> None:
        """Between two frames, so that the open event and its clip end whole. A second is abrupt."""
        signal.signal(number, signal.default_int_handler)
        watcher.stop.set()

    model = lazy_model(settings)
    if address.kind not in ("pipe", "file"):  # or its first seconds would be dropped
        model()
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, stop))
        watcher.run(model)
    for line in left_out(watcher.left_out):
        say(line, sys.stderr)
    frames = f"{watcher.frames} frames, {watcher.dropped_frames} dropped"
    say(
        f"{address.name}: {frames}, {watcher.events} event{'s' * (watcher.events != 1)}", sys.stderr
    )

"""One clip through the stages, each on its own threads."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from fractions import Fraction
from functools import partial
from threading import RLock

import cv2
import torch

from morse_cli.frames import Frame, Mask
from morse_cli.inference.features import CARRY_SECONDS_A_STEP
from morse_cli.inference.runner import Runner
from morse_cli.inference.steady import settle
from morse_cli.inference.stopwatch import staged
from morse_cli.inference.timeline import DEFAULT_GAP, Timeline, moments
from morse_cli.inference.window import Window
from morse_cli.inference.workers import CORES, pool, read_ahead
from morse_cli.settings import Granularity, Settings

CARRY, FAST_CARRY = 5, 12  # gaps to either side of a key frame
FAST_BATCH = 4  # on small frames, starting an operation costs more than running it
GPU_BATCH, GPU_THREADS = 16, 4


_threads_lock = RLock()  # a dropped generator may be closed on any thread, at any time
_users_threads: list[tuple[int, int]] = []


@contextmanager
def _own_threads() -> Iterator[None]:
    """OpenCV's and PyTorch's thread counts are global. The last run to end restores the user's."""
    with _threads_lock:
        _users_threads.append(
            _users_threads[0] if _users_threads else (cv2.getNumThreads(), torch.get_num_threads())
        )
        cv2.setNumThreads(1)
    try:
        yield
    finally:
        with _threads_lock:
            for_opencv, for_torch = _users_threads.pop()
            if not _users_threads:
                cv2.setNumThreads(for_opencv)
                torch.set_num_threads(for_torch)


def find_regions(
    frames: Iterable[Frame], rate: Fraction, runner: Runner, settings: Settings, prefetch: bool
) -> Iterator[Mask]:
    """`frames` are at the working size. One mask comes out for each, in order.

    With `prefetch` they are read on a thread of their own, which is waited for at the end.
    """
    on_cpu = runner.device.type == "cpu"
    # A spare thread keeps the cores busy while another waits for a key frame.
    threads = min(CORES + 1, 8) if on_cpu else GPU_THREADS
    batch, depth = (1, threads + 3) if on_cpu else (GPU_BATCH, 3)
    if on_cpu and settings.fast:
        batch, depth = FAST_BATCH, threads
    with ExitStack() as stack:
        stack.enter_context(_own_threads())
        matching = stack.enter_context(pool(CORES))
        network = stack.enter_context(
            pool(threads, partial(torch.set_num_threads, max(1, CORES // 8)))
        )

        source = staged("decode", moments(frames, merge_repeats=settings.gap is None))
        if prefetch:
            source = stack.enter_context(closing(read_ahead(source, 2 * batch + 2)))
        timeline = Timeline(source, settings.step, rate, matching)
        window = Window(timeline, runner, network, settings, _carry(settings, rate))
        scored = window.run(batch, depth)
        if settings.granularity != Granularity.PAIR:
            scored = settle(scored)
        if settings.granularity == Granularity.UNION:
            from morse_cli.inference.union import unite

            results = unite(scored, runner, threads, settings.cutoff)
        else:
            results = ((item.moment.stamps, item.logits) for item in scored)
        for stamps, logits in results:
            yield from (Mask(stamp, logits, settings.cutoff) for stamp in stamps)


def _carry(settings: Settings, rate: Fraction) -> int:
    """Long gaps carry less far: the tokens would be stale, and the frames between fill memory."""
    gap_seconds = abs((settings.step or DEFAULT_GAP).in_seconds(rate))
    most = FAST_CARRY if settings.fast else CARRY
    return min(most, int(most * CARRY_SECONDS_A_STEP / gap_seconds))

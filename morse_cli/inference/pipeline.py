"""One clip through the stages, each on its own threads."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from fractions import Fraction
from functools import partial
from operator import call
from threading import RLock

import cv2
import torch

from morse_cli.frames import Array, Frame, Mask, Stamp
from morse_cli.inference.key_frames import SECONDS_A_STEP, KeyFrames
from morse_cli.inference.postprocess import smooth
from morse_cli.inference.predictor import Predictor
from morse_cli.inference.timeline import DEFAULT_GAP, Timeline, unique_frames
from morse_cli.inference.union import unite
from morse_cli.inference.window import Window
from morse_cli.parallel import CORES, ordered_map, pool, read_ahead
from morse_cli.profiling import timed_items
from morse_cli.settings import Granularity, Settings

KEY_REACH, FAST_KEY_REACH = 5, 12  # gaps to either side of a key frame
FAST_BATCH = 4  # on small frames, starting an operation costs more than running it
GPU_BATCH = 16

_threads_lock = RLock()  # a dropped generator may be closed on any thread, at any time
_users_threads: list[tuple[int, int]] = []


@contextmanager
def _own_threads() -> Iterator[None]:
    """OpenCV's and PyTorch's thread counts are global. The last run to end restores the user's."""
    with _threads_lock:
        _users_threads.extend(
            _users_threads[:1] or [(cv2.getNumThreads(), torch.get_num_threads())]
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
    frames: Iterable[Frame],
    rate: Fraction,
    predictor: Predictor,
    settings: Settings,
    prefetch: bool,
) -> Iterator[Mask]:
    """`frames` are at the working size. One mask comes out for each, in order.

    With `prefetch` they are read on a thread of their own, which is waited for at the end.
    """
    # One thread feeds a GPU. On a CPU, a spare one works while another waits for a key frame.
    threads, batch, depth = 1, GPU_BATCH, 3
    if predictor.device.type == "cpu":
        threads = min(CORES + 1, 8)
        batch, depth = (FAST_BATCH, threads) if settings.fast else (1, threads + 3)
    with ExitStack() as stack:
        stack.enter_context(_own_threads())
        limit = partial(torch.set_num_threads, max(1, CORES // 8))
        matching, network = (stack.enter_context(pool(n, limit)) for n in (CORES, threads))
        source = timed_items("decode", unique_frames(frames, merge_repeats=settings.gap is None))
        if prefetch:
            source = stack.enter_context(closing(read_ahead(source, 2 * batch + 2)))
        timeline = Timeline(source, settings.step, rate, matching)
        keys = KeyFrames(timeline, _key_reach(settings, rate))
        pending = Window(timeline, keys, predictor, settings).submit(network, batch, depth)
        stream = ordered_map(call, pending, max(1, min(CORES // 2, 4)), ahead=batch * depth)
        if settings.granularity != Granularity.PAIR:
            stream = smooth(stream, predictor.calibration)
        results: Iterable[tuple[list[Stamp], Array]]
        if settings.granularity == Granularity.UNION:
            results = unite(stream, predictor, network, max(1, batch // 4), settings.cutoff)
        else:
            results = ((item.frame.stamps, item.logits) for item in stream)
        for stamps, logits in results:
            yield from (Mask(stamp, logits, settings.cutoff) for stamp in stamps)


def _key_reach(settings: Settings, rate: Fraction) -> int:
    """Fewer of a long gap: the tokens would be stale, and the frames between fill memory."""
    gap_seconds = abs((settings.step or DEFAULT_GAP).in_seconds(rate))
    most = FAST_KEY_REACH if settings.fast else KEY_REACH
    return min(most, int(most * SECONDS_A_STEP / gap_seconds))

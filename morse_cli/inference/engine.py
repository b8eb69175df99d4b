"""One clip through the stages, each on its own threads."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from fractions import Fraction
from functools import partial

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


def find_regions(
    frames: Iterable[Frame], rate: Fraction, runner: Runner, settings: Settings
) -> Iterator[Mask]:
    """`frames` are at the working size. One mask comes out for each, in order."""
    on_cpu = runner.device.type == "cpu"
    # A spare thread keeps the cores busy while another waits for a key frame.
    threads = min(CORES + 1, 8) if on_cpu else GPU_THREADS
    batch, depth = (1, threads + 3) if on_cpu else (GPU_BATCH, 3)
    if on_cpu and settings.fast:
        batch, depth = FAST_BATCH, threads
    with ExitStack() as stack:
        stack.callback(cv2.setNumThreads, cv2.getNumThreads())
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        cv2.setNumThreads(1)
        matching = stack.enter_context(pool(CORES))
        network = stack.enter_context(
            pool(threads, partial(torch.set_num_threads, max(1, CORES // 8)))
        )

        pictures = staged("decode", moments(frames, merge_repeats=settings.gap is None))
        source = stack.enter_context(closing(read_ahead(pictures, 2 * batch + 2)))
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

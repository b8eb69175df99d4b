"""One clip through the stages, each on its own threads."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from fractions import Fraction
from functools import partial
from math import ceil
from operator import call
from threading import RLock

import cv2
import numpy as np
import torch

from morse_cli.frames import Frame, Mask, Watch
from morse_cli.geometry.matches import NEAR_GAPS
from morse_cli.inference import closer, persistence
from morse_cli.inference.key_frames import SECONDS_A_STEP, KeyFrames
from morse_cli.inference.live import Past, as_they_come
from morse_cli.inference.postprocess import PASSES, FrameLogits, hysteresis, smooth
from morse_cli.inference.predictor import Predictor
from morse_cli.inference.repeats import PADDED_SECONDS, unique_frames
from morse_cli.inference.sampling import CARRY_GAPS, Carrier, Holder, Sampler
from morse_cli.inference.timeline import DEFAULT_GAP, Timeline
from morse_cli.inference.tracking import masks_of
from morse_cli.inference.union import unite
from morse_cli.inference.window import Window
from morse_cli.parallel import CORES, delayed, ordered_map, pool, read_ahead
from morse_cli.profiling import timed_items
from morse_cli.settings import Granularity, Settings
from morse_cli.tracks.tracker import Tracker
from morse_cli.video.clip import Clip

KEY_REACH, FAST_KEY_REACH = 8, 16  # gaps to either side of a key frame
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
    clip: Clip,
    predictor: Predictor,
    settings: Settings,
    tracker: Tracker | None,
    watch: Watch | None,
) -> Iterator[Mask]:
    """`frames` are at the working size. Each that is in the clip's range gets a mask, in order.

    Unless they may block, they are read on a thread of their own, which is waited for at the end.
    """
    # One thread feeds a GPU. On a CPU, a spare one works while another waits for a key frame.
    threads, batch, depth = 1, GPU_BATCH, 3
    if predictor.device.type == "cpu":
        threads = min(CORES + 1, 8)
        batch, depth = (FAST_BATCH, threads) if settings.fast else (1, threads + 3)
    # Freeing one large block makes glibc keep freed memory, which saves a tenth in page faults.
    np.empty(30 << 20, np.uint8)
    with ExitStack() as stack:
        stack.enter_context(_own_threads())
        limit = partial(torch.set_num_threads, max(1, CORES // 8))
        matching, network = (stack.enter_context(pool(n, limit)) for n in (CORES, threads))
        source = timed_items("decode", unique_frames(frames, merge_repeats=settings.gap is None))
        if not clip.may_block:
            source = stack.enter_context(closing(read_ahead(source, 2 * batch + 2)))
        timeline = Timeline(source, settings.step, clip.rate, matching)
        sampler = _sampler(timeline, settings, watch)
        keys = KeyFrames(timeline, _key_reach(settings, clip.rate))
        stride = look_stride(settings, clip.rate, watch)
        smooths = settings.granularity != Granularity.PAIR and not isinstance(sampler, Holder)
        mixed = max(closer.REACH * (stride or 0), persistence.REACH * smooths)
        margin = PASSES + 1 + ceil(mixed / timeline.gap_frames)
        window = Window(timeline, keys, sampler, predictor, settings, clip.side_of, margin)
        pending = window.submit(network, batch, batch * depth)
        stream: Iterator[FrameLogits] = map(call, delayed(pending, batch * depth))
        if smooths:
            stream = persistence.with_shared_doubt(smooth(stream))
        if stride:
            stream = closer.with_specks(stream, stride)
        stream = (item for item in stream if any(map(clip.holds, item.frame.stamps)))
        if isinstance(sampler, Holder):
            stream = (replace(item, logits=sampler.outcome(item.logits)) for item in stream)
        else:
            stream = ordered_map(
                lambda item: replace(item, logits=hysteresis(item.logits)), stream, min(CORES, 4)
            )
        if settings.granularity == Granularity.UNION:
            stream = unite(stream, predictor, network, max(1, batch // 4), settings.cutoff)
        yield from (m for m in masks_of(stream, settings.cutoff, tracker) if clip.holds(m.stamp))


def find_live(
    frames: Iterable[Frame],
    clip: Clip,
    predictor: Predictor,
    settings: Settings,
    tracker: Tracker | None,
) -> Iterator[Mask]:
    """Likewise from past frames alone: each mask comes before the next frame is read."""
    with _own_threads(), pool(CORES) as matching:
        torch.set_num_threads(min(CORES, 8))
        timeline = Past(iter(()), settings.step, clip.rate, matching)
        keys = KeyFrames(timeline, _key_reach(settings, clip.rate))
        window = Window(timeline, keys, Carrier(timeline, 1, 1), predictor, settings, clip.side_of)
        stream = as_they_come(frames, timeline, window)
        yield from (m for m in masks_of(stream, settings.cutoff, tracker) if clip.holds(m.stamp))


def _sampler(timeline: Timeline, settings: Settings, watch: Watch | None) -> Sampler:
    if watch and settings.granularity != Granularity.UNION and not settings.objects:
        holder = Holder(timeline, watch, settings.cutoff)
        if holder.widest > timeline.gap_frames:
            return holder
    widest = 1 if settings.granularity == Granularity.PAIR else CARRY_GAPS
    return Carrier(timeline, widest, timeline.gap_frames)


def look_stride(settings: Settings, rate: Fraction, watch: Watch | None) -> int | None:
    """The frames between two searches for specks, where there are any."""
    plain = settings.fast or settings.live or settings.granularity == Granularity.PAIR
    return None if plain or watch else closer.stride_of(rate)


def surroundings(settings: Settings, rate: Fraction) -> Fraction:
    """The seconds to either side of a frame that have a say in its mask."""
    gap = abs((settings.step or DEFAULT_GAP).in_seconds(rate)) + 1 / rate
    gaps = max(settings.target_count, NEAR_GAPS) + PASSES + 1 + CARRY_GAPS
    return gaps * gap + persistence.REACH / rate + 2 * PADDED_SECONDS


def _key_reach(settings: Settings, rate: Fraction) -> int:
    """Fewer of a long gap: the tokens would be stale, and the frames between fill memory."""
    gap_seconds = abs((settings.step or DEFAULT_GAP).in_seconds(rate))
    most = FAST_KEY_REACH if settings.fast else KEY_REACH
    return min(most, int(most * SECONDS_A_STEP / gap_seconds))

"""The union: targets that span the shot, so that what moves at any time is always marked.

Anchors, a quarter of a second apart, are each paired with a few far ones, and hand on their marks
along the flow. The frames between take what the anchors on both sides agree on. A shot waits on
disk until its end is known.
"""

import pickle
import zlib
from array import array
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import lru_cache, partial, reduce
from itertools import batched, pairwise
from operator import call
from tempfile import TemporaryFile, gettempdir
from threading import Lock
from typing import IO

import cv2
import numpy as np

from morse_cli.errors import OutputError
from morse_cli.frames import Array, Stamp, connected_regions
from morse_cli.geometry.flow import FlowPair, View, best_of, estimate, match
from morse_cli.geometry.matches import Inputs, lone_inputs
from morse_cli.geometry.warping import warp
from morse_cli.inference.postprocess import FrameLogits, by_shot, hysteresis
from morse_cli.inference.predictor import Batch, Logits, Predictor, Source
from morse_cli.inference.repeats import UniqueFrame
from morse_cli.model.config import MAX_LOGIT
from morse_cli.parallel import CORES, ordered_map
from morse_cli.profiling import timed

ANCHOR_SECONDS = Fraction(1, 4)
LEVELS = 3  # far targets on each side, at distances that grow by a constant factor
MOST_COMPOSED = 16  # anchors
FAINT = -2.0  # far logits below this, and below the cutoff, are not worth warping
FADE = 0.1  # logits an anchor, so that neither drift nor a false alarm lasts for a whole shot
TRACKED = 0.6  # the share of a region that must be, for it to be followed
SHARED_VIEW = 0.5  # the share of cells that must be tracked for a far pair to count
THREADS = min(CORES, 8)


class Shot:
    def __init__(self, frames: Iterable[FrameLogits], file: IO[bytes]) -> None:
        self.file, self.lock = file, Lock()
        self.offsets, self.anchors, activity = array("q"), array("q"), array("d")
        due = None
        for number, item in enumerate(frames):
            if due is None or item.frame.time >= due:
                self.anchors.append(number)
                activity.append(float((item.logits > 0).mean()))
                due = item.frame.time + ANCHOR_SECONDS
            self.offsets.append(file.tell())
            picture = cv2.imencode(".jpg", item.frame.rgb, [cv2.IMWRITE_JPEG_QUALITY, 95])[1]
            logits = _packed(item.logits)
            with _spooling():
                file.write(pickle.dumps((item.frame.stamps, picture, logits, item.judged)))
                file.flush()
        if self.anchors[-1] != len(self.offsets) - 1:
            self.anchors.append(len(self.offsets) - 1)
        self.first = item.position - number
        self.busiest, self.cells_hw = int(np.argmax(activity)), item.logits.shape
        # Far targets change slowly from one anchor to the next, so small caches serve most of them.
        self.view = lru_cache(64)(lambda anchor: View.of(self.load(self.anchors[anchor])[1]))
        self.step = lru_cache(4 * MOST_COMPOSED)(lambda n: match(self.view(n), self.view(n + 1)))

    def load(self, number: int) -> tuple[list[Stamp], Array, Array, bool]:
        with self.lock:
            self.file.seek(self.offsets[number])
            stamps, picture, logits, judged = pickle.load(self.file)
        rgb = cv2.imdecode(picture, cv2.IMREAD_COLOR)
        assert rgb is not None
        return stamps, rgb, _unpacked(logits, self.cells_hw), judged

    def far_targets(self, anchor: int) -> list[int]:
        last = len(self.anchors) - 1
        factor = max(3, round(last ** (1 / LEVELS)))
        targets = {0, last, self.busiest}
        for stride in (factor**level for level in range(LEVELS)):
            targets |= {(anchor // stride - 1) * stride, (-(-anchor // stride) + 1) * stride}
        return sorted(target for target in targets if 0 <= target <= last and target != anchor)

    def flow(self, source: int, target: int) -> FlowPair:
        direct = match(self.view(source), self.view(target))
        if not 1 < abs(target - source) <= MOST_COMPOSED:
            return direct
        if source < target:
            return best_of(direct, map(self.step, range(source, target)))
        return best_of(direct, (self.step(n).reverse for n in range(source - 1, target - 1, -1)))

    @timed("flow")
    def far_pairs(self, anchor: int) -> tuple[int, dict[int, Inputs]]:
        pairs = {}
        for target in self.far_targets(anchor):
            if not self.view(anchor).same_as(self.view(target)):
                pair = self.flow(anchor, target)
                if not pair.is_cut and pair.tracked_share >= SHARED_VIEW:
                    pairs[target] = lone_inputs(pair)
        return anchor, pairs

    def tracked(self, anchors: range) -> Iterator[Array]:
        """What the anchors so far have marked, followed to each in turn.

        Under parallax, two distant views alone may not show that a thing has moved.
        """
        marks = blank = np.full(self.cells_hw, -MAX_LOGIT, np.float32)
        for anchor in anchors:
            if marks.max() > FAINT:
                step = self.step(anchor - 1).reverse if anchors.step > 0 else self.step(anchor)
                marks = blank if step.is_cut else _followed(marks, step)
            marks = np.maximum(marks, self.load(self.anchors[anchor])[2])
            yield marks

    def submit(self, predictor: Predictor, network: Executor, size: int) -> Iterator[Logits]:
        """Start batches of `size` anchors. A function for each waits for its far logits."""
        anchors = range(len(self.anchors))
        # Without what is faint, a whole shot's marks take next to no memory.
        later = [_packed(np.where(m > FAINT, m, -MAX_LOGIT)) for m in self.tracked(anchors[::-1])]
        earlier = self.tracked(anchors)

        def maximum(each: list[Logits], marks: Array) -> Array:
            return reduce(np.maximum, (hysteresis(logits()) for logits in each), marks)

        for group in batched(ordered_map(self.far_pairs, anchors, THREADS), size, strict=False):
            batch, asked = Batch(predictor), []
            for anchor, pairs in group:
                source = Source.alone(self.load(self.anchors[anchor])[1])
                asked.append([batch.add(source, partial(pairs.pop, target)) for target in pairs])
            batch.start(network)
            for each in asked:
                marks = np.maximum(next(earlier), _unpacked(later.pop(), self.cells_hw))
                yield partial(maximum, each, marks)

    @timed("flow")
    def finish(self, item: tuple[int, dict[int, Array]], cutoff: float) -> FrameLogits:
        """A frame's own logits, and those that both of its anchors have from far targets."""
        number, far = item
        stamps, rgb, logits, judged = self.load(number)
        view = View.of(rgb)
        if min(own.max() for own in far.values()) > min(FAINT, cutoff):
            warped = [warp(own, *estimate(view, self.view(anchor))) for anchor, own in far.items()]
            logits = np.maximum(logits, np.min(warped, 0))
        return FrameLogits(self.first + number, UniqueFrame(rgb, view, stamps), logits, {}, judged)

    def between_anchors(self, far: Iterator[Array]) -> Iterator[tuple[int, dict[int, Array]]]:
        around = {0: next(far)}
        for anchor, (first, following) in enumerate(pairwise(self.anchors)):
            around = {anchor: around[anchor], anchor + 1: next(far)}
            yield from ((number, around) for number in range(first, following))
        yield self.anchors[-1], around


def unite(
    stream: Iterable[FrameLogits],
    predictor: Predictor,
    network: Executor,
    batch: int,
    cutoff: float,
) -> Iterator[FrameLogits]:
    for frames in by_shot(stream):
        with _spooling():
            file = TemporaryFile(prefix="morse-")  # noqa: SIM115
        try:
            shot = Shot(frames, file)
            far = ordered_map(call, shot.submit(predictor, network, batch), 1, THREADS * batch)
            finish = partial(shot.finish, cutoff=cutoff)
            yield from _linked(ordered_map(finish, shot.between_anchors(far), THREADS))
        finally:
            with suppress(OSError):  # it would try again to write what did not fit
                file.close()


def _linked(shot: Iterator[FrameLogits]) -> Iterator[FrameLogits]:
    """Each with its flow to the frame before, should tracks ask for it."""
    yield (before := next(shot))
    for item in shot:
        item.neighbours[before.position] = partial(match, item.frame.view, before.frame.view)
        item.gap_seconds = float(item.frame.time - before.frame.time)
        yield (before := item)


def _followed(marks: Array, pair: FlowPair) -> Array:
    """The target's marks, at the source. A region that tracks poorly would leave specks."""
    regions, areas = connected_regions(marks > 0)
    tracked = np.bincount(regions.ravel(), pair.reverse.uncertainty.ravel() < 1) > TRACKED * areas
    lost = (regions > 0) & ~tracked[regions]
    followed = warp(np.where(lost, np.float32(-MAX_LOGIT), marks), pair.forward) - FADE
    return np.where(cv2.blur(pair.uncertainty, (3, 3)) < 2.5, followed, np.float32(-MAX_LOGIT))


def _packed(logits: Array) -> bytes:
    """Rounded up, so that the union holds all of the window's mask."""
    return zlib.compress(np.ceil(logits * 12).astype(np.int8).tobytes(), 1)


def _unpacked(packed: bytes, size_hw: tuple[int, ...]) -> Array:
    return np.frombuffer(zlib.decompress(packed), np.int8).reshape(size_hw) / np.float32(12)


@contextmanager
def _spooling() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(
            f"the temporary folder {gettempdir()} cannot hold the union's shot: "
            f"{error.strerror}; set TMPDIR to another"
        ) from error

"""The union: targets that span the shot, so that what moves at any time is always marked.

Anchors, a quarter of a second apart, are each paired with a few far ones. The frames between take
what the anchors on both sides agree on. A shot waits on disk until its end is known.
"""

import pickle
import zlib
from array import array
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import lru_cache, partial, reduce
from itertools import groupby, pairwise
from operator import call
from tempfile import TemporaryFile, gettempdir
from threading import Lock
from typing import IO, Any

import cv2
import numpy as np

from morse_cli.errors import OutputError
from morse_cli.frames import Array, Stamp
from morse_cli.geometry.flow import FlowPair, View, best_of, estimate, match, warp
from morse_cli.geometry.matches import PreparedPair, prepare_pair
from morse_cli.inference.postprocess import FrameLogits, pair_logits
from morse_cli.inference.predictor import Batch, Predictor, Source
from morse_cli.inference.window import Logits
from morse_cli.model.calibration import MAX_LOGIT
from morse_cli.parallel import CORES, batched, ordered_map
from morse_cli.profiling import timed

ANCHOR_SECONDS = Fraction(1, 4)
LEVELS = 3  # far targets on each side, at distances that grow by a constant factor
MOST_COMPOSED = 16  # anchors
FAINT = -2.0  # far logits below this, and below the cutoff, are not worth warping
SHARED_VIEW = 0.5  # the share of cells that must be tracked for a far pair to count
THREADS = min(CORES, 8)

Result = tuple[list[Stamp], Array]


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
            # Rounded up, so that the union holds all of the window's mask.
            logits = zlib.compress(np.ceil(item.logits * 12).astype(np.int8).tobytes(), 1)
            with _spooling():
                file.write(pickle.dumps((item.frame.stamps, picture, logits)))
                file.flush()
        if self.anchors[-1] != len(self.offsets) - 1:
            self.anchors.append(len(self.offsets) - 1)
        self.busiest, self.cells_hw = int(np.argmax(activity)), item.logits.shape
        # Far targets change slowly from one anchor to the next, so small caches serve most of them.
        self.view = lru_cache(64)(lambda anchor: View.of(self.load(self.anchors[anchor])[1]))
        self.step = lru_cache(4 * MOST_COMPOSED)(lambda n: match(self.view(n), self.view(n + 1)))

    def load(self, number: int) -> tuple[list[Stamp], Array, Array]:
        with self.lock:
            self.file.seek(self.offsets[number])
            stamps, picture, logits = pickle.load(self.file)
        rgb = cv2.imdecode(picture, cv2.IMREAD_COLOR)
        assert rgb is not None
        levels = np.frombuffer(zlib.decompress(logits), np.int8).reshape(self.cells_hw)
        return stamps, rgb, levels / np.float32(12)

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
    def far_pairs(self, anchor: int) -> tuple[int, dict[int, PreparedPair]]:
        pairs = {}
        for target in self.far_targets(anchor):
            if not self.view(anchor).same_as(self.view(target)):
                pair = self.flow(anchor, target)
                if not pair.is_cut and pair.tracked_share >= SHARED_VIEW:
                    pairs[target] = prepare_pair([pair])
        return anchor, pairs

    def submit(self, predictor: Predictor, network: Executor, size: int) -> Iterator[Logits]:
        """Start batches of `size` anchors. A function for each waits for its far logits."""
        source = lru_cache(20)(lambda anchor: Source.alone(self.load(self.anchors[anchor])[1]))
        calibration = predictor.calibration

        @timed("post-process")
        def maximum(pairs: list[tuple[Logits, FlowPair]]) -> Array:
            margin, blank = calibration.far_margin, np.full(self.cells_hw, -MAX_LOGIT, np.float32)
            each = (pair_logits(both()[0], flow, calibration, margin) for both, flow in pairs)
            return reduce(np.maximum, each, blank)

        for group in batched(ordered_map(self.far_pairs, range(len(self.anchors)), THREADS), size):
            batch, asked = Batch(predictor), {anchor: list[Any]() for anchor, _ in group}
            for anchor, pairs in group:
                for target, pair in pairs.items():
                    both = batch.add_pair(
                        source(anchor), source(target), partial(pairs.pop, target)
                    )
                    asked[anchor].append((both, pair.flow))
            batch.start(network)
            yield from (partial(maximum, pairs) for pairs in asked.values())

    @timed("flow")
    def finish(self, item: tuple[int, dict[int, Array]], cutoff: float) -> Result:
        """A frame's own logits, and those that both of its anchors have from far targets."""
        number, far = item
        stamps, rgb, logits = self.load(number)
        if min(own.max() for own in far.values()) > min(FAINT, cutoff):
            view = View.of(rgb)
            warped = [warp(own, *estimate(view, self.view(anchor))) for anchor, own in far.items()]
            logits = np.maximum(logits, np.min(warped, 0))
        return stamps, logits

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
) -> Iterator[Result]:
    shots, reach = 0, -1

    def shot_of(item: FrameLogits) -> int:
        """A shot ends where no flow reaches from any frame of it to a later one."""
        nonlocal shots, reach
        shots += item.position > reach
        reach = max(reach, item.position, *item.neighbours)
        return shots

    for _, frames in groupby(stream, shot_of):
        with _spooling():
            file = TemporaryFile(prefix="morse-")  # noqa: SIM115
        try:
            shot = Shot(frames, file)
            far = ordered_map(call, shot.submit(predictor, network, batch), 1, THREADS * batch)
            finish = partial(shot.finish, cutoff=cutoff)
            yield from ordered_map(finish, shot.between_anchors(far), THREADS)
        finally:
            with suppress(OSError):  # it would try again to write what did not fit
                file.close()


@contextmanager
def _spooling() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(
            f"the temporary folder {gettempdir()} cannot hold the union's shot: "
            f"{error.strerror}; set TMPDIR to another"
        ) from error

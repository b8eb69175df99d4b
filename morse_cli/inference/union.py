"""The union: targets that span the shot, so that what moves at any time is always marked.

Key frames, a quarter of a second apart, are judged against a few far ones. The frames between
take what the keys on both sides agree on. A shot waits on disk until its end is known.
"""

import pickle
import zlib
from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import lru_cache, partial
from itertools import groupby, pairwise
from tempfile import TemporaryFile, gettempdir
from threading import Lock
from typing import IO

import cv2
import numpy as np

from morse_cli.correspondence import Link, View, bridge, match, pull
from morse_cli.errors import OutputError
from morse_cli.frames import Array, Stamp
from morse_cli.inference.caution import CERTAIN
from morse_cli.inference.runner import Geometry, Runner
from morse_cli.inference.window import Scored
from morse_cli.inference.workers import ordered_map
from morse_cli.model.frame_encoder import Features

KEY_SECONDS = Fraction(1, 4)
LEVELS = 3  # far targets on each side, at distances that grow by a constant factor
LONGEST_CHAIN = 16  # keys
FAR_BONUS = 1.0  # on the logits, as two keys must agree and that already quiets them
FAINT = -2.0  # far logits below this, and below the cutoff, are not worth carrying
SHARED_VIEW = 0.5  # the share of cells that must be tracked for a far pair to count


class Shot:
    def __init__(self, frames: Iterable[Scored], file: IO[bytes], runner: Runner) -> None:
        self.file, self.runner, self.lock = file, runner, Lock()
        self.offsets, self.keys, self.activity = array("q"), array("q"), array("d")
        due = None
        for number, scored in enumerate(frames):
            if due is None or scored.moment.time >= due:
                self.keys.append(number)
                self.activity.append(float((scored.logits > 0).mean()))
                due = scored.moment.time + KEY_SECONDS
            self.offsets.append(file.tell())
            picture = cv2.imencode(".jpg", scored.moment.rgb, [cv2.IMWRITE_JPEG_QUALITY, 95])[1]
            # Rounded up, so that the union holds all of the window's mask.
            logits = zlib.compress(np.ceil(scored.logits * 12).astype(np.int8).tobytes(), 1)
            with _spooling():
                file.write(pickle.dumps((scored.moment.stamps, picture, logits)))
                file.flush()
        if self.keys[-1] != len(self.offsets) - 1:
            self.keys.append(len(self.offsets) - 1)
            self.activity.append(0)
        self.busiest = int(np.argmax(self.activity))
        # Far targets change slowly from one key to the next, so small caches serve most of them.
        self.view = lru_cache(64)(self._view)
        self.features = lru_cache(20)(self._features)
        self.step = lru_cache(4 * LONGEST_CHAIN)(self._step)

    def load(self, number: int) -> tuple[list[Stamp], Array, Array]:
        with self.lock:
            self.file.seek(self.offsets[number])
            stamps, picture, logits = pickle.load(self.file)
        rgb = cv2.imdecode(picture, cv2.IMREAD_COLOR)
        assert rgb is not None
        levels = np.frombuffer(zlib.decompress(logits), np.int8).reshape(len(rgb) // 2, -1)
        return stamps, rgb, levels / np.float32(12)

    def _view(self, key: int) -> View:
        return View.of(self.load(self.keys[key])[1])

    def _features(self, key: int) -> Features:
        return self.runner.encode_alone(self.load(self.keys[key])[1])

    def _step(self, key: int) -> Link:
        return match(self.view(key), self.view(key + 1))

    def far_targets(self, key: int) -> list[int]:
        last = len(self.keys) - 1
        factor = max(3, round(last ** (1 / LEVELS)))
        targets = {0, last, self.busiest}
        for stride in (factor**level for level in range(LEVELS)):
            targets |= {(key // stride - 1) * stride, (-(-key // stride) + 1) * stride}
        return sorted(target for target in targets if 0 <= target <= last and target != key)

    def link(self, source: int, target: int) -> Link:
        direct = match(self.view(source), self.view(target))
        if not 1 < abs(target - source) <= LONGEST_CHAIN:
            return direct
        if source < target:
            return bridge(direct, map(self.step, range(source, target)))
        return bridge(direct, (self.step(key).reverse for key in range(source - 1, target - 1, -1)))

    def judge(self, key: int) -> Array:
        logits = np.full(self.view(key).grey.shape, -CERTAIN, np.float32)
        for target in self.far_targets(key):
            if self.view(key).same_as(self.view(target)):
                continue
            link = self.link(key, target)
            if not link.broken and link.tracked_share >= SHARED_VIEW:
                pair = self.features(key), self.features(target), Geometry.of(link, -FAR_BONUS)
                logits = np.maximum(logits, self.runner.score([pair])[0][0])
        return logits

    def finish(
        self, item: tuple[int, dict[int, Array]], cutoff: float
    ) -> tuple[list[Stamp], Array]:
        number, verdicts = item
        stamps, rgb, logits = self.load(number)
        if min(verdict.max() for verdict in verdicts.values()) > min(FAINT, cutoff):
            view = View.of(rgb)
            carried = [
                pull(far, match(view, self.view(key)).forward) for key, far in verdicts.items()
            ]
            logits = np.maximum(logits, np.min(carried, 0))
        return stamps, logits

    def results(self, threads: int, cutoff: float) -> Iterator[tuple[list[Stamp], Array]]:
        def items() -> Iterator[tuple[int, dict[int, Array]]]:
            judged = ordered_map(self.judge, range(len(self.keys)), threads)
            verdicts = {0: next(judged)}
            for key, (first, following) in enumerate(pairwise(self.keys)):
                verdicts = {key: verdicts[key], key + 1: next(judged)}
                yield from ((number, verdicts) for number in range(first, following))
            yield self.keys[-1], verdicts

        return ordered_map(partial(self.finish, cutoff=cutoff), items(), threads)


def unite(
    stream: Iterable[Scored], runner: Runner, threads: int, cutoff: float
) -> Iterator[tuple[list[Stamp], Array]]:
    shot, reach = 0, -1

    def shot_of(scored: Scored) -> int:
        """A shot ends where no link reaches from any frame of it to a later one."""
        nonlocal shot, reach
        shot += scored.position > reach
        reach = max(reach, scored.position, *scored.neighbours)
        return shot

    for _, frames in groupby(stream, shot_of):
        with _spooling():
            file = TemporaryFile(prefix="morse-")  # noqa: SIM115
        try:
            yield from Shot(frames, file, runner).results(threads, cutoff)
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

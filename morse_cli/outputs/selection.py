"""Keeping only the movers that were pointed at. The masks wait on disk until those are known."""

import pickle
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from tempfile import TemporaryFile

import cv2
import numpy as np

from morse_cli.errors import OptionError
from morse_cli.frames import Mask, dilated
from morse_cli.model.config import MAX_LOGIT
from morse_cli.spans import Pick
from morse_cli.video.clip import Clip

NEAR_CELLS = 2.5  # a click this close to a mover is on it


@dataclass(frozen=True)
class Nearest:
    number: int
    cells: float  # away from the point
    where: str  # as `--select` would take it


@dataclass
class Search:
    """For one pick: the nearest mover in its frame, and in the last and next that have any."""

    pick: Pick
    reached: bool = False
    before: Nearest | None = None
    at: Nearest | None = None
    after: Nearest | None = None

    def see(self, mask: Mask, clip: Clip) -> None:
        if self.after and self.after.cells <= NEAR_CELLS:
            return
        seconds, time = mask.stamp.time - clip.origin, self.pick.time
        due = time.reached(mask.stamp.index, seconds + 1 / clip.rate - Fraction(1, 500), clip.rate)
        nearest = _nearest(mask, self.pick, seconds)
        hit = nearest and nearest.cells <= NEAR_CELLS
        if not due:
            self.before = _better(nearest, self.before)
        elif not self.reached:
            self.reached, self.at = True, nearest
        elif hit or not self.after:
            self.after = nearest

    def track(self, clip: Clip) -> int:
        if not self.reached:
            raise OptionError(f"--select {self.pick}: {clip.path} ends before that")
        if self.at and self.at.cells <= NEAR_CELLS:
            return self.at.number
        # It rests there just now, if it was the last thing there before and the first after.
        around = [each for each in (self.before, self.after) if each and each.cells <= NEAR_CELLS]
        if len(around) == 2 and around[0].number == around[1].number:
            return around[0].number
        nearest = self.at or self.after or self.before
        hint = f"the nearest mover is at {nearest.where}" if nearest else "nor does anything else"
        raise OptionError(f"--select {self.pick}: nothing moves there; {hint}")


def _better(new: Nearest | None, old: Nearest | None) -> Nearest | None:
    """The newer, unless only the older is on the point."""
    return old if not new or (old and old.cells <= NEAR_CELLS < new.cells) else new


def _nearest(mask: Mask, pick: Pick, seconds: Fraction) -> Nearest | None:
    if mask.identities is None or not (marked := mask.logits > mask.cutoff).any():
        return None
    scale, (y, x) = np.divide(mask.stamp.size_hw, marked.shape), np.nonzero(marked)
    away = np.hypot(y + 0.5 - pick.y / scale[0], x + 0.5 - pick.x / scale[1])
    number = int(mask.identities[y[away.argmin()], x[away.argmin()]])
    own = np.pad(marked & (mask.identities == number), 1).view(np.uint8)
    deepest = cv2.minMaxLoc(cv2.distanceTransform(own, cv2.DIST_L1, 3))[3]
    left, top = (np.subtract(deepest, 0.5) * scale[::-1]).astype(int)
    return Nearest(number, away.min(), f"{left},{top}@{float(seconds):.3f}s")


def selected(masks: Iterable[Mask], picks: Sequence[Pick], clip: Clip) -> Iterator[Mask]:
    height, width = clip.size_hw
    first = clip.start.in_seconds(clip.rate) if clip.start else 0
    for pick in picks:
        if pick.x >= width or pick.y >= height:
            raise OptionError(f"--select {pick}: lies outside the {width}x{height} frames")
        seconds = pick.time.in_seconds(clip.rate)
        if seconds < first or (clip.end and seconds >= clip.end.in_seconds(clip.rate)):
            raise OptionError(f"--select {pick}: is not between --start and --end")
    searches, stream, count = list(map(Search, picks)), iter(masks), 0
    with TemporaryFile(prefix="morse-") as spool:
        for mask in stream:
            count += 1
            pickle.dump(zlib.compress(pickle.dumps(_only(None, mask)), 1), spool)
            for search in searches:
                search.see(mask, clip)
            if all(search.at and search.at.cells <= NEAR_CELLS for search in searches):
                break
        numbers = [search.track(clip) for search in searches]
        spool.seek(0)
        for _ in range(count):
            yield _only(numbers, pickle.loads(zlib.decompress(pickle.load(spool))))
    yield from (_only(numbers, mask) for mask in stream)


def _only(numbers: list[int] | None, mask: Mask) -> Mask:
    """With the slope of each outline, but nothing else. None keeps every track."""
    assert mask.identities is not None
    kept = mask.identities > 0 if numbers is None else np.isin(mask.identities, numbers)
    near = dilated(kept, 5)
    kept |= near & (mask.logits <= mask.cutoff)
    logits = np.where(kept, mask.logits, np.float32(min(-MAX_LOGIT, mask.cutoff)))
    return replace(mask, logits=logits, identities=mask.identities * kept)

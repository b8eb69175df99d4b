"""Keeping each object's number from frame to frame."""

from dataclasses import dataclass
from fractions import Fraction
from itertools import cycle

import numpy as np

from morse_cli.frames import Array, Frame, resize
from morse_cli.geometry.flow import View, match
from morse_cli.geometry.warping import warp
from morse_cli.objects.sam import MASK_SIDE

PATIENCE_SECONDS = 30  # how long an object may rest and still be known
LEAST_OVERLAP = 0.1


@dataclass
class Track:
    cover: Array  # where it is expected: [side, side] float32 from 0 to 1
    seen: Fraction


class Identities:
    """Numbers run from 1 to 254, since DAVIS reserves 255, and then start again."""

    def __init__(self) -> None:
        self.tracks: dict[int, Track] = {}
        self.numbers = cycle(range(1, 255))
        self.previous: View | None = None

    def follow(self, frame: Frame) -> list[Array]:
        """Move on to the next frame, and tell where the known objects should be in it."""
        time = frame.stamp.time
        view = View.of(resize(frame.rgb, (2 * MASK_SIDE, 2 * MASK_SIDE)))
        self.tracks = {n: t for n, t in self.tracks.items() if time - t.seen < PATIENCE_SECONDS}
        if self.tracks and self.previous:
            pair = match(view, self.previous)
            self.tracks = {} if pair.is_cut else self.tracks
            for track in self.tracks.values():
                track.cover = warp(track.cover, pair.forward)
        self.previous = view
        return [track.cover > 0.5 for track in self.tracks.values()]

    def assign(self, time: Fraction, objects: list[Array]) -> list[int]:
        overlaps = [
            (shared / (track.cover.sum() + own.sum() - shared + 1), place, number)
            for place, own in enumerate(objects)
            for number, track in self.tracks.items()
            for shared in [track.cover[own].sum()]
        ]
        found: dict[int, int] = {}
        for overlap, place, number in sorted(overlaps, reverse=True):
            if overlap >= LEAST_OVERLAP and place not in found and number not in found.values():
                found[place] = number
        numbers = [found.get(place) or self._unused() for place in range(len(objects))]
        for number, own in zip(numbers, objects, strict=True):
            # A track that another object now covers would otherwise compete for it later.
            for track in self.tracks.values():
                track.cover[own] = 0
            self.tracks[number] = Track(own.astype(np.float32), time)
        self.tracks = {n: track for n, track in self.tracks.items() if track.cover.max() > 0.3}
        return numbers

    def _unused(self) -> int:
        return next(n for n in self.numbers if n not in self.tracks or len(self.tracks) == 254)

"""Gives each marked cell to a track, from past frames alone."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count
from math import sqrt

import cv2
import numpy as np

from morse_cli.frames import Array
from morse_cli.tracks.pieces import Piece, Sight, likeness, pieces_of, within

PATIENCE_SECONDS = 30  # how long a mover may rest and still be known
PATIENCE_FACTOR = 30  # but no longer than this many times as long as it was seen
COAST_SECONDS = 1.5  # how long one that is hidden is taken to go on
LEAST_OVERLAP = 0.2  # of the smaller of a piece and a track
LEAST_LIKENESS = 0.5  # of colours, to know a track again
KIN_SECONDS = 0.5  # for so long, a part that came away may yet prove to be a limb
PARTING_SECONDS = 0.4  # a limb or a tail swings back sooner
LIMB = 0.15  # of the whole
MOST_RESTING = 64


@dataclass(eq=False)
class Track:
    number: int
    born: float
    seen: float
    points: Array  # [N, 2]: its cells and those that others hide, carried along with the ground
    centre: Array  # of the cells that were seen, likewise
    histogram: Array
    ground: Array  # velocities are in cells a second
    velocity: Array  # against the ground
    area: float  # lately, at its largest
    travel: Array = field(default_factory=lambda: np.zeros(2))  # against the ground, in all
    touching: bool = False  # when last seen
    kin: Track | None = None  # that which it came away from
    parting: tuple[float, Array] | None = None  # since when its halves move apart, and which way

    def lead(self, seconds: float) -> Array:
        return self.velocity * min(seconds - self.seen, COAST_SECONDS)

    def flow_in(self, sight: Sight) -> Array:
        return (self.velocity + self.ground) * sight.gap_seconds


class Tracker:
    def __init__(self) -> None:
        self.numbers, self.tracks, self.latest = count(1), list[Track](), 0.0

    def aside(self) -> Tracker:
        """For frames out of order. It shares neither tracks nor numbers with this one."""
        other = Tracker()
        other.numbers = self.numbers
        return other

    def cut(self) -> None:
        self.tracks = []

    def follow(self, sight: Sight) -> tuple[Array, dict[int, Array]]:
        """Each cell's track, or 0, and how far each of those tracks has travelled, in cells."""
        self._advance(sight)
        numbers, pieces = pieces_of(sight)
        found, spare, touching = self._continued(sight, numbers, pieces)
        self._rejoin(found)
        for piece in sorted(spare, key=len, reverse=True):
            track = self._known_again(piece, found) or _joined(piece, found) or self._new(piece)
            found[track] = found[track] + piece if track in found else piece
        for track, piece in list(found.items()):
            if track not in touching and (halves := _parted(track, piece)):
                found[track], other = sorted(halves, key=len, reverse=True)
                found[part := self._new(other)] = other
                part.kin = track
                touching |= {track, part}
        identities = np.zeros(numbers.shape, np.int32)
        for track, piece in found.items():
            identities[piece.points[:, 1], piece.points[:, 0]] = track.number
        for track, piece in found.items():
            _update(track, piece, identities, track in touching)
        self.latest = sight.seconds
        return spread(identities), {track.number: track.travel for track in found}

    def _advance(self, sight: Sight) -> None:
        def remembered(track: Track) -> bool:
            patience = min(PATIENCE_SECONDS, 0.3 + PATIENCE_FACTOR * (track.seen - track.born))
            return track.seen == self.latest or sight.seconds - track.seen < patience

        kept = sorted(filter(remembered, self.tracks), key=lambda track: -track.seen)
        self.tracks = kept[: MOST_RESTING + sum(track.seen == self.latest for track in kept)]
        elapsed = sight.seconds - self.latest
        # The flow tells the last gap. Of any time before that, the frame before knows as much.
        weight = 0.5 + 0.5 * sight.gap_seconds / max(elapsed, sight.gap_seconds)
        for track in self.tracks:
            ground = sight.ground_at(track.points)
            shift = np.float32((weight * ground + (1 - weight) * track.ground) * elapsed)
            track.points, track.centre = track.points + shift, track.centre + shift
            track.ground = ground

    def _continued(
        self, sight: Sight, numbers: Array, pieces: list[Piece]
    ) -> tuple[dict[Track, Piece], list[Piece], set[Track]]:
        """What each track has where it was expected, what is left, and the tracks that touch."""
        claims = defaultdict[int, dict[Track, Array]](dict)
        areas = np.array([len(piece) for piece in pieces])
        for track in self.tracks if pieces else []:
            hidden = track.touching and sight.seconds - track.seen < COAST_SECONDS
            if hidden or track.seen == self.latest:
                expected = track.points + track.lead(sight.seconds)
                x, y = within(expected, numbers.shape).T
                shared = np.bincount(numbers[y, x], minlength=len(pieces) + 1)[1:]
                enough = shared > LEAST_OVERLAP * np.minimum(areas, len(expected))
                for place in np.flatnonzero(enough).tolist():
                    claims[place][track] = expected
        parts, touching = defaultdict[Track, list[Piece]](list), set[Track]()
        for place, claimants in claims.items():
            touching.update(claimants if len(claimants) > 1 else ())
            for track, part in _divided(pieces[place], claimants).items():
                parts[track].append(part)
        found, spare = {}, [piece for place, piece in enumerate(pieces) if place not in claims]
        for track, own in parts.items():
            found[track], *others = sorted(own, key=len, reverse=True)
            for other in others:
                if _belongs(other, found[track], reach=1.6):
                    found[track] += other
                else:
                    spare.append(other)
        return found, spare, touching

    def _rejoin(self, found: dict[Track, Piece]) -> None:
        """A young track that now goes along with an older one was a part of it."""
        for track, piece in list(found.items()):
            young = piece.sight.seconds - track.born < KIN_SECONDS
            if not young and not (track.kin and np.hypot(*track.travel) < 3 * sqrt(len(piece))):
                continue
            for older, whole in found.items():
                related = older is track.kin or (
                    young and (older.born, -len(whole)) < (track.born, -len(piece))
                )
                if related and _belongs(piece, whole, reach=0):
                    found[older] += found.pop(track)
                    self.tracks.remove(track)
                    break

    def _known_again(self, piece: Piece, found: dict[Track, Piece]) -> Track | None:
        """A lost track that looks like this, and rested here or was on its way here."""
        best, least, now = None, 1.0, piece.sight.seconds
        for track in self.tracks:
            if track in found or not 0.03 < len(piece) / track.area < 10:
                continue
            lead, offset = track.lead(now), piece.centre - track.centre
            along = min(max(offset @ lead / (lead @ lead + 1e-6), 0), 1.2)
            allowed = 2 + 0.8 * sqrt(max(len(piece), track.area)) + 0.2 * np.hypot(*lead)
            if track.seen == track.born == self.latest:  # its speed is not yet known
                allowed += 1.5 * sqrt(len(piece))
            if (off := np.hypot(*(offset - along * lead)) / allowed) < least:
                alike = likeness(track.histogram, piece.histogram)
                if alike > LEAST_LIKENESS and off + (1 - alike) / 2 < least:
                    best, least = track, off + (1 - alike) / 2
        return best

    def _new(self, piece: Piece) -> Track:
        sight, points = piece.sight, piece.points.astype(np.float32)
        ground, now = sight.ground_at(points), sight.seconds
        velocity = piece.flow / sight.gap_seconds - ground
        own = points, piece.centre, piece.histogram, ground, velocity, len(piece)
        self.tracks.append(Track(next(self.numbers), now, now, *own))
        return self.tracks[-1]


def _divided(piece: Piece, claimants: dict[Track, Array]) -> dict[Track, Piece]:
    """Each cell goes to the track that best explains its place, its motion and its colour."""
    if len(claimants) == 1:
        return dict.fromkeys(claimants, piece)
    costs = []
    for track, expected in claimants.items():
        unlike = np.hypot(*(piece.flows - track.flow_in(piece.sight)).T)
        cost = piece.distances_to(expected) + np.minimum(1.5 * unlike, 2)
        costs.append(piece.smoothed(cost - 0.4 * np.log(track.histogram[piece.bins] + 2e-3)))
    owners = np.argmin(costs, 0)
    parts = {track: piece.part(owners == place) for place, track in enumerate(claimants)}
    return {track: part for track, part in parts.items() if len(part)}


def _parted(track: Track, piece: Piece) -> tuple[Piece, Piece] | None:
    """Two things that touch: they move apart, and look different or keep at it."""
    before, track.parting, now = track.parting, None, piece.sight.seconds
    if not (halves := piece.halves()):
        return None
    one, other = halves
    way = np.outer(one.flow - other.flow, one.centre - other.centre)  # the same in either order
    since = before[0] if before and (way * before[1]).sum() > 0 else now
    track.parting = since, way
    unlike = likeness(one.histogram, other.histogram) < LEAST_LIKENESS
    return halves if unlike or now - since >= PARTING_SECONDS else None


def _belongs(part: Piece, whole: Piece, reach: float) -> bool:
    """Whether they move alike, with no more between them than a pole or a flaw in the mask."""
    most = 1.5 + reach * min(0.12 * sqrt(len(whole)), 3)
    (a, a_size), (b, b_size) = part.box, whole.box
    if np.maximum(a - b - b_size, b - a - a_size).max() > most:
        return False
    ground = whole.sight.ground_at(whole.points) * whole.sight.gap_seconds
    alike = np.hypot(*(part.flow - whole.flow)) < 0.35 * (1 + np.hypot(*(whole.flow - ground)))
    if not alike and len(part) < LIMB * len(whole):  # its colours are then among the whole's
        alike = whole.histogram[part.bins].astype(bool).mean() > 0.7
    return bool(alike and part.distances_to(whole.points, int(most) + 2).min() <= most)


def _joined(piece: Piece, found: dict[Track, Piece]) -> Track | None:
    return next((track for track, own in found.items() if _belongs(piece, own, reach=1)), None)


def _update(track: Track, piece: Piece, identities: Array, touching: bool) -> None:
    sight, points = piece.sight, piece.points.astype(np.float32)
    if elapsed := sight.seconds - track.seen:
        step = piece.centre - track.centre
        velocity = piece.flow / sight.gap_seconds - track.ground
        if not touching and elapsed < COAST_SECONDS:  # flow falls short on a thing of a few cells
            velocity += (step / elapsed - velocity) / (1 + (track.area / 80) ** 2)
        if touching:
            expected = track.points + track.lead(sight.seconds)
            height, width = identities.shape
            x, y = np.rint(expected).astype(int).clip(0, (width - 1, height - 1)).T
            covered = (identities[y, x] > 0) & (identities[y, x] != track.number)
            points = np.concatenate([points, expected[covered]], dtype=np.float32)
            points = points[np.unique(np.rint(points) @ (1, 4096), return_index=True)[1]]
        # What little shows of a hidden thing takes on the flow of that which hides it.
        trust = (len(piece) / len(points)) ** 2 * min(1, 2 * len(piece) / track.area)
        track.velocity = track.velocity + 0.6 * trust * (velocity - track.velocity)
        track.histogram = track.histogram + 0.2 * trust * (piece.histogram - track.histogram)
        track.travel = track.travel + step
        track.area = max(len(piece), track.area * 0.5 ** min(elapsed / 0.5, 1))
    track.points, track.centre = points, piece.centre
    track.seen, track.touching = sight.seconds, touching


def spread(identities: Array) -> Array:
    """By a cell, as far as a mask reaches once it is enlarged."""
    if not identities.any():
        return identities
    near = cv2.dilate(identities.astype(np.float32), np.ones((3, 3), np.uint8))
    return np.where(identities > 0, identities, near.astype(np.int32))

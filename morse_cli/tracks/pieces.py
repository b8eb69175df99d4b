"""Sets of marked cells: what they look like, how they move, and how they divide."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from morse_cli.frames import Array, dilated

COLOUR_BINS = 512
LEAST_PART = 0.2  # of a piece, to be told from the rest by its motion
LEAST_PART_CELLS = 30
LEAST_PARTING = 0.5  # cells a gap between two parts' velocities
CLEARLY = 7  # times the spread within them; a swinging limb spreads its velocities evenly


@dataclass(frozen=True)
class Sight:
    """One frame, as the tracker sees it."""

    seconds: float
    marked: Array  # [h, w] bool
    colours: Array  # [h, w, 3] uint8
    flow: Array  # [h, w, 2]: cells a gap, forward in time
    gap_seconds: float

    def ground_at(self, points: Array) -> Array:
        """The velocity of what is not marked around these points, in cells a second."""
        overall, even = self._ground
        if even:
            return overall
        x, y, width, height = cv2.boundingRect(points)
        margin, step = 6 + max(width, height) // 4, 2 + max(width, height) // 12
        top, left = (
            min(max(0, first - margin), side - 1)
            for first, side in zip((y, x), self.marked.shape, strict=True)
        )
        near = np.s_[
            top : max(top + 1, y + height + margin) : step,
            left : max(left + 1, x + width + margin) : step,
        ]
        flows = self.flow[near][self._clear[near]]
        return middle(flows) / self.gap_seconds if len(flows) >= 8 else overall

    @cached_property
    def _ground(self) -> tuple[Array, bool]:
        """Its velocity overall, and whether that holds nearly everywhere."""
        flows = self.flow[::8, ::8][self._clear[::8, ::8]]
        if not len(flows):
            return np.zeros(2, np.float32), True
        flow = middle(flows)
        return flow / self.gap_seconds, bool((np.abs(flows - flow) < 0.2).mean() > 0.9)

    @cached_property
    def _clear(self) -> Array:
        return ~dilated(self.marked, 5)


@dataclass(frozen=True)
class Piece:
    sight: Sight
    points: Array  # [N, 2] int32, as (x, y)

    def of(self, field: Array) -> Array:
        return field[self.points[:, 1], self.points[:, 0]]

    def part(self, chosen: Array) -> Piece:
        return Piece(self.sight, self.points[chosen])

    def __add__(self, other: Piece) -> Piece:
        return Piece(self.sight, np.concatenate([self.points, other.points]))

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def centre(self) -> Array:
        return self.points.mean(0, dtype=np.float32)

    @cached_property
    def flows(self) -> Array:
        return self.of(self.sight.flow)

    @cached_property
    def flow(self) -> Array:
        return middle(self.flows)

    @cached_property
    def bins(self) -> Array:
        return (self.of(self.sight.colours) >> 5) @ np.array([64, 8, 1])

    @cached_property
    def histogram(self) -> Array:
        return np.bincount(self.bins, minlength=COLOUR_BINS) / len(self)

    @cached_property
    def box(self) -> tuple[Array, Array]:
        """Its corner and its size, as (x, y)."""
        box = np.array(cv2.boundingRect(self.points))
        return box[:2], box[2:]

    def distances_to(self, points: Array, most: int = 12) -> Array:
        """From each of its cells to the nearest of `points`."""
        corner, size = self.box[0] - most, self.box[1] + 2 * most
        away = np.ones(size[::-1], np.uint8)
        x, y = within(points - corner, away.shape).T
        away[y, x] = 0
        x, y = (self.points - corner).T
        return np.minimum(cv2.distanceTransform(away, cv2.DIST_L2, 3)[y, x], most)

    def smoothed(self, values: Array) -> Array:
        """A value for each cell, summed with its neighbours'."""
        (x, y), field = (self.points - self.box[0]).T, np.zeros(self.box[1][::-1], np.float32)
        field[y, x] = values
        return cv2.blur(field, (5, 5))[y, x]

    def halves(self) -> tuple[Piece, Piece] | None:
        """Two parts, if each moves as one and they move apart."""
        if len(self) < 2 * LEAST_PART_CELLS:
            return None
        flows = self.flows[:: 1 + len(self) // 400]
        if flows.std(0).max() < LEAST_PARTING / 3:
            return None
        axis = np.linalg.eigh(np.cov(flows.T))[1][:, 1]
        along = flows @ axis
        sides = along > np.mean(np.quantile(along, [0.1, 0.9]))
        if min(sides.mean(), 1 - sides.mean()) < max(LEAST_PART, LEAST_PART_CELLS / len(self)):
            return None
        one, other = middle(flows[sides]), middle(flows[~sides])
        spread = np.median(np.hypot(*(flows - np.where(sides[:, None], one, other)).T))
        if np.hypot(*(one - other)) < max(LEAST_PARTING, CLEARLY * spread):
            return None
        sides = self.smoothed(np.sign((self.flows - (one + other) / 2) @ (one - other))) > 0
        return (self.part(sides), self.part(~sides)) if 0 < sides.mean() < 1 else None


def pieces_of(sight: Sight) -> tuple[Array, list[Piece]]:
    """Each cell's connected piece, from 1, and the pieces."""
    count, numbers = cv2.connectedComponents(sight.marked.view(np.uint8))
    cells = np.flatnonzero(sight.marked)
    owners: Array = numbers.ravel()[cells]
    y, x = np.divmod(cells[owners.argsort(stable=True)], numbers.shape[1])
    each = np.split(np.int32(np.column_stack([x, y])), np.bincount(owners).cumsum()[1:-1])
    return numbers, [Piece(sight, points) for points in each[: count - 1]]


def likeness(one: Array, other: Array) -> float:
    """Of two histograms, from 0 to 1."""
    return float(np.sqrt(one * other).sum())


def within(points: Array, size_hw: tuple[int, ...]) -> Array:
    """Those that lie in a picture, as whole cells."""
    cells = np.rint(points).astype(np.int32)
    x, y = cells.T
    return cells[(x >= 0) & (y >= 0) & (x < size_hw[1]) & (y < size_hw[0])]


def middle(vectors: Array) -> Array:
    """The median of [N, 2], from a few hundred of them."""
    some = np.sort(vectors[:: 1 + len(vectors) // 300], 0)
    return some[len(some) // 2]

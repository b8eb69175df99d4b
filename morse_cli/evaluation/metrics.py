"""DAVIS's J and F, CDnet's F-measure, blackouts and false alarms, all as percentages."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import ceil, hypot
from statistics import fmean

import cv2
import networkx
import numpy as np

from morse_cli.frames import Array

ALARM_PIXELS = 20
UNDECIDED = -1  # in a label: any answer is right


def region_similarity(found: Array, truth: Array) -> float:
    union = np.count_nonzero(found | truth)
    return np.count_nonzero(found & truth) / union if union else 1.0


def boundary_accuracy(found: Array, truth: Array) -> float:
    edges = _outline(found), _outline(truth)
    if not edges[0].any() or not edges[1].any():
        return float(edges[0].any() == edges[1].any())
    radius = ceil(0.008 * hypot(*truth.shape))
    y, x = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    disk = (x * x + y * y <= radius * radius).astype(np.uint8)
    precision, recall = (
        float(cv2.dilate(other.view(np.uint8), disk)[own].mean())
        for own, other in (edges, edges[::-1])
    )
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def _outline(mask: Array) -> Array:
    """Pixels that differ from the one to the right, below, or diagonally between."""
    padded = np.pad(mask, ((0, 1), (0, 1)), mode="edge")
    return (mask != padded[:-1, 1:]) | (mask != padded[1:, :-1]) | (mask != padded[1:, 1:])


@dataclass(frozen=True)
class Things:
    """One frame's movers and tracks, but for those of `ALARM_PIXELS` or fewer."""

    movers: int
    tracks: int
    touched: int  # movers of which at least a tenth is marked
    matches: list[tuple[int, int]]  # a mover and a track that share over half of their union

    @classmethod
    def of(cls, found: Array, labels: Array) -> Things:
        counted = (labels != UNDECIDED) & ((found > 0) | (labels > 0))
        (movers, rows), (tracks, columns) = (
            np.unique(np.pad(numbers[counted], (0, 1)), return_inverse=True)
            for numbers in (labels, found)
        )
        shared = np.zeros((len(movers), len(tracks)), int)
        np.add.at(shared, (rows, columns), 1)
        true, marked, shared = shared.sum(1)[1:], shared.sum(0)[1:], shared[1:, 1:]
        plain = true > ALARM_PIXELS, marked > ALARM_PIXELS
        same = (3 * shared > true[:, None] + marked) & np.outer(*plain)
        matches = [(int(movers[a + 1]), int(tracks[b + 1])) for a, b in np.argwhere(same)]
        touched = plain[0] & (10 * shared.sum(1) >= true)
        return cls(int(plain[0].sum()), int(plain[1].sum()), int(touched.sum()), matches)


def identity(frames: Sequence[Things]) -> dict[str, float]:
    """IDF1 gives each mover one track for the whole clip. Detection F1 would allow any."""
    matches = Counter(match for frame in frames for match in frame.matches)
    movers = sum(frame.movers for frame in frames)
    total = max(1, movers + sum(frame.tracks for frame in frames))
    return {
        "found": 100 * sum(frame.touched for frame in frames) / max(1, movers),
        "detection F1": 200 * matches.total() / total,
        "IDF1": 200 * _best_pairing(matches) / total,
    }


def _best_pairing(matches: Counter[tuple[int, int]]) -> int:
    graph: networkx.Graph[int] = networkx.Graph()
    graph.add_weighted_edges_from((mover, -track, n) for (mover, track), n in matches.items())
    return sum(graph.edges[edge]["weight"] for edge in networkx.max_weight_matching(graph))


@dataclass(frozen=True)
class FrameScore:
    j: float
    f: float
    marked: int
    correct: int
    true: int
    pixels: int
    things: Things | None = None

    @classmethod
    def of(cls, found: Array, labels: Array, numbered: bool = False) -> FrameScore:
        """If `numbered`, both have a number for each mover."""
        things, found = Things.of(found, labels) if numbered else None, found > 0
        undecided, truth = labels == UNDECIDED, labels > 0
        counted = found & ~undecided, found & truth, truth
        marked, correct, true = (int(np.count_nonzero(mask)) for mask in counted)
        truth |= found & undecided
        j, f = region_similarity(found, truth), boundary_accuracy(found, truth)
        return cls(j, f, marked, correct, true, truth.size, things)


def accuracy(frames: Sequence[FrameScore]) -> dict[str, float]:
    """The first five leave out the first and the last frame, as DAVIS does."""
    inner = frames[1:-1] or frames
    j, f = 100 * fmean(frame.j for frame in inner), 100 * fmean(frame.f for frame in inner)
    correct = 100 * sum(frame.correct for frame in inner)
    sizes = sum(frame.marked + frame.true for frame in frames)
    plain = [frame for frame in frames if frame.true > ALARM_PIXELS]
    return {
        "J": j,
        "F": f,
        "J&F": (j + f) / 2,
        "precision": correct / max(1, sum(frame.marked for frame in inner)),
        "recall": correct / max(1, sum(frame.true for frame in inner)),
        "F-measure": 200 * sum(frame.correct for frame in frames) / max(1, sizes),
        "blackouts": 100 * fmean([10 * frame.correct < frame.true for frame in plain] or [0]),
    } | (identity(things) if (things := [f.things for f in frames if f.things]) else {})


def false_alarms(frames: Sequence[FrameScore]) -> dict[str, float]:
    """For frames in which nothing moves."""
    return {
        "PER": 100 * sum(frame.marked for frame in frames) / sum(frame.pixels for frame in frames),
        "FER": 100 * fmean(frame.marked > ALARM_PIXELS for frame in frames),
    }


def mean_of(scores: Iterable[dict[str, float]]) -> dict[str, float]:
    rows = list(scores)
    return {name: fmean(row[name] for row in rows) for name in rows[0]} if rows else {}

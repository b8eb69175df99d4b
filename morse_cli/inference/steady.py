"""Steadying: a point keeps its state from one frame to the next, and a false alarm rarely does."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from morse_cli.correspondence import pull
from morse_cli.frames import Array
from morse_cli.inference.caution import CERTAIN, steadied_peak, tempered
from morse_cli.inference.stopwatch import stage
from morse_cli.inference.window import Scored
from morse_cli.inference.workers import CORES, ordered_map

NEIGHBOUR_WEIGHT = 1.2


def settle(stream: Iterable[Scored]) -> Iterator[Scored]:
    """Steady twice, which reaches two gaps to each side, and only then ask what is sure."""
    threads = min(CORES, 4)
    once = ordered_map(_steady, _with_neighbours(stream), threads)
    return ordered_map(lambda item: _temper(_steady(item)), _with_neighbours(once), threads)


def _with_neighbours(stream: Iterable[Scored]) -> Iterator[tuple[Scored, dict[int, Array]]]:
    """Each frame, held back until the logits of its neighbours are known too."""
    logits: dict[int, Array] = {}
    waiting: deque[Scored] = deque()
    for scored in stream:
        logits[scored.position] = scored.logits
        waiting.append(scored)
        while waiting and max(waiting[0].neighbours, default=0) <= scored.position:
            ready = waiting.popleft()
            yield ready, {p: logits[p] for p in ready.neighbours if p in logits}
            oldest = min(ready.neighbours, default=ready.position)
            if oldest < ready.position or not ready.neighbours:
                logits = {p: values for p, values in logits.items() if p >= oldest}


@stage("write")
def _steady(item: tuple[Scored, dict[int, Array]]) -> Scored:
    """A weighted mean along each cell's track. It never falls as any frame's logits rise."""
    scored, others = item
    if scored.logits.max() <= -CERTAIN:
        return scored
    total, weights = scored.logits.copy(), np.ones_like(scored.logits)
    for position, logits in others.items():
        link = scored.neighbours[position]
        weight = NEIGHBOUR_WEIGHT / (1 + link.doubt**2)
        total += weight * pull(logits, link.forward)
        weights += weight
    return replace(scored, logits=total / weights)


@stage("write")
def _temper(scored: Scored) -> Scored:
    if scored.logits.max() <= -CERTAIN or not scored.neighbours:
        return scored
    peak = steadied_peak(scored.neighbours.values(), scored.steps)
    return replace(scored, logits=tempered(scored.logits, peak))

"""The last step of the pipeline: frames' logits to masks, with their tracks if asked."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from morse_cli.frames import Mask
from morse_cli.inference.postprocess import FrameLogits, by_shot
from morse_cli.model.config import MAX_LOGIT
from morse_cli.profiling import timed
from morse_cli.tracks.pieces import Sight
from morse_cli.tracks.tracker import Tracker


def masks_of(
    stream: Iterable[FrameLogits], cutoff: float, tracker: Tracker | None
) -> Iterator[Mask]:
    """One for each stamp."""
    mask = None
    for shot in by_shot(stream):
        if tracker:
            tracker.cut()
        for item in shot:
            if mask is None or mask.logits is not item.logits:  # held frames share theirs
                mask = Mask(item.frame.stamps[0], item.logits, cutoff)
                mask = _tracked(mask, item, tracker) if tracker else mask
            for stamp in item.frame.stamps:
                yield replace(mask, stamp=stamp, judged=item.judged)


@timed("tracks")
def _tracked(mask: Mask, item: FrameLogits, tracker: Tracker) -> Mask:
    marked = mask.logits > mask.cutoff
    flow = np.zeros((*marked.shape, 2), np.float32)
    # In a frame that has not changed, the flow was never worked out.
    if item.neighbours and (marked.any() or (tracker.tracks and mask.logits.max() > -MAX_LOGIT)):
        other = min(item.neighbours)
        flow = item.neighbours[other]().forward * (1 if other > item.position else -1)
    sight = Sight(float(mask.stamp.time), marked, item.frame.view.colours, flow, item.gap_seconds)
    identities, travel = tracker.follow(sight)
    to_pixels = np.divide(mask.stamp.size_hw, marked.shape)[::-1]
    return replace(
        mask, identities=identities, travel={n: t * to_pixels for n, t in travel.items()}
    )

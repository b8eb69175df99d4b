"""Choosing, among SAM's candidates, the object that a moving region belongs to."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import cv2
import numpy as np

from morse_cli.frames import Array, Frame, Mask, enlarge
from morse_cli.inference.runner import CERTAIN
from morse_cli.objects.identities import Identities
from morse_cli.objects.sam import MASK_SIDE, Sam

SQUARE = (MASK_SIDE, MASK_SIDE)
MOST_REGIONS = 12  # the largest in a frame; the rest stay as they are
SMALLEST_REGION = 12  # cells
LEAST_MOVING_SHARE = 0.1  # of an object, so that a speck does not grow into a wall
LEAST_RATING = 0.6


def grow(masks: Iterable[Mask], frames: Iterable[Frame], sam: Sam) -> Iterator[Mask]:
    identities = Identities()
    for mask, frame in zip(masks, frames, strict=False):
        objects = find_objects(mask, frame.rgb, sam)
        owners = identities.assign(frame, [logits > 0 for logits in objects])
        if not objects:
            yield replace(mask, identities=np.zeros(SQUARE, np.uint8))
        else:
            stack = np.stack(objects).clip(-CERTAIN, CERTAIN)
            yield Mask(mask.stamp, stack.max(0), 0.0, np.array(owners, np.uint8)[stack.argmax(0)])


def find_objects(mask: Mask, rgb: Array, sam: Sam) -> list[Array]:
    """Each object's [side, side] logits. A region that SAM makes nothing of is kept as it is."""
    if mask.logits.max() <= mask.cutoff:
        return []
    logits = enlarge(mask.logits, SQUARE) - np.float32(mask.cutoff)
    moving = logits > 0
    _, pieces, stats, _ = cv2.connectedComponentsWithStats(moving.view(np.uint8))
    by_size = sorted(range(1, len(stats)), key=lambda piece: -stats[piece, cv2.CC_STAT_AREA])
    objects: list[Array] = []
    taken, embedding = np.zeros(SQUARE, bool), None
    for rank, piece in enumerate(by_size):
        region = pieces == piece
        if (region & taken).sum() > 0.5 * region.sum():
            continue
        found = None
        if rank < MOST_REGIONS and stats[piece, cv2.CC_STAT_AREA] >= SMALLEST_REGION:
            embedding = embedding or sam.embed(rgb)
            found = _best(*_candidates(sam, embedding, region), region, moving)
        if found is None:
            near = cv2.dilate(region.view(np.uint8), np.ones((3, 3), np.uint8))
            found = np.where(near, logits, np.float32(-CERTAIN))
        objects.append(found)
        taken |= found > 0
    return objects

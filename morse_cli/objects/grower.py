"""Choosing, among SAM's candidates, the object that a moving region belongs to."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from morse_cli.frames import Array, Frame, Mask, connected_regions, enlarge, regions_touching
from morse_cli.inference.caution import CERTAIN
from morse_cli.objects.identities import Identities
from morse_cli.objects.sam import MASK_SIDE, Sam

Propose = Callable[[Array, Array | None], tuple[Array, Array]]

SQUARE = (MASK_SIDE, MASK_SIDE)
MOST_REGIONS = 8  # the largest in a frame; the rest stay as they are
SMALLEST_REGION = 12  # cells
LEAST_MOVING_SHARE = 0.03  # of an object, so that a speck does not grow into a wall
LEAST_COVERED = 0.5  # of a region, by the object that it grows into
LEAST_RATING = 0.5  # SAM's own estimate, which runs low for whole objects
POINTS = 4
LEAST_PEAK = 1.5  # a region that is barely over the threshold starts no object


def grow(masks: Iterable[Mask], frames: Iterable[Frame], sam: Sam) -> Iterator[Mask]:
    identities = Identities()
    for mask, frame in zip(masks, frames, strict=False):
        objects = find_objects(mask, frame.rgb, sam, identities.follow(frame))
        owners = identities.assign(frame.stamp.time, [logits > 0 for logits in objects])
        if not objects:
            yield replace(mask, identities=np.zeros(SQUARE, np.uint8))
        else:
            stack = np.stack(objects).clip(-CERTAIN, CERTAIN)
            yield Mask(mask.stamp, stack.max(0), 0.0, np.array(owners, np.uint8)[stack.argmax(0)])


def find_objects(mask: Mask, rgb: Array, sam: Sam, known: Sequence[Array] = ()) -> list[Array]:
    """Each object's [side, side] logits. A region that SAM makes nothing of is kept as it is."""
    logits = enlarge(mask.logits, SQUARE) - np.float32(mask.cutoff)
    moving = logits > 0
    pieces, areas = connected_regions(moving)
    objects: list[Array] = []
    taken, embedding = np.zeros(SQUARE, bool), None
    for rank, piece in enumerate(np.argsort(-areas[1:]) + 1):
        region = pieces == piece
        if taken[region].mean() > 0.5 or logits[region].max() < LEAST_PEAK:
            continue
        found = np.where(regions_touching(moving, region), logits, np.float32(-CERTAIN))
        if rank < MOST_REGIONS and areas[piece] >= SMALLEST_REGION:
            embedding = embedding or sam.embed(rgb)
            propose = partial(sam.propose, embedding)
            # A hand that belonged to a person a frame ago still does, though SAM may not say so.
            around = (c for c in known if c[region].mean() > 0.7 and c.sum() > 3 * areas[piece])
            whole = next(around, None)
            again = None if whole is None else _found_again(whole, moving, propose)
            found = _grown(found, moving, propose) if again is None else again
        objects.append(found)
        taken |= found > 0
    return objects


def _grown(own: Array, moving: Array, propose: Propose) -> Array:
    region = own > 0
    points, box = _prompts(region)
    # Within the region's box SAM sharpens its outline; from a lone point it may find much more.
    boxed, boxed_ratings = propose(points, box)
    free, free_ratings = propose(points[0, :2, None], None)
    candidates, ratings = (
        np.concatenate([boxed, free]),
        np.concatenate([boxed_ratings, free_ratings]),
    )
    inside = candidates > 0
    area = inside.sum((1, 2)) + 1
    covered = inside[:, region].mean(1)
    moves = (inside & moving).sum((1, 2)) / area
    usable = (ratings > LEAST_RATING) & (covered > LEAST_COVERED) & (moves > LEAST_MOVING_SHARE)
    if not usable.any():
        return own
    best = np.argmax(usable * covered * moves * ratings)
    # A thin part's region spills over its outline, so no candidate covers all of it.
    whole = usable & (covered > 0.85 * covered[best]) & (area > 2 * area[best])
    # Walls and floors run along the picture's edges.
    whole &= inside[:, [0, -1]].mean((1, 2)) + inside[:, :, [0, -1]].mean((1, 2)) < 0.25
    if whole.any():
        return candidates[np.argmax(whole * area)]
    # Where SAM is unsure, as at a thin limb, the region tips the balance.
    return candidates[best].clip(-CERTAIN, CERTAIN) + own.clip(-1, CERTAIN) / 2


def _found_again(expected: Array, moving: Array, propose: Propose) -> Array | None:
    candidates = propose(*_prompts(expected))[0]
    inside = candidates > 0
    fits = (inside & expected).sum((1, 2)) / (inside | expected).sum((1, 2))
    best = fits.argmax()
    return (
        candidates[best]
        if fits[best] > 0.75 and moving[inside[best]].mean() > LEAST_MOVING_SHARE / 3
        else None
    )


def _prompts(region: Array) -> tuple[Array, Array]:
    """Points deep inside the region and far from each other, and its box."""
    x, y, width, height = cv2.boundingRect(region.view(np.uint8))
    depth = cv2.distanceTransform(np.pad(region, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    inner = np.argwhere(depth >= 0.4 * depth.max())
    points = [np.unravel_index(depth.argmax(), depth.shape)]
    while len(points) < POINTS:
        apart = np.linalg.norm(inner[:, None] - np.array(points), axis=-1).min(1)
        points.append(inner[(apart * depth[tuple(inner.T)] ** 0.5).argmax()])
    return np.array(points)[None, :, ::-1], np.array([[x, y, x + width, y + height]])

"""Choosing, among SAM's candidates, the object that a moving region belongs to."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from morse_cli.frames import Array, Mask, dilated, enlarge
from morse_cli.model.config import MAX_LOGIT
from morse_cli.objects.sam import MASK_SIDE, Candidates, Prompt

Propose = Callable[[list[Prompt]], list[Candidates]]
Objects = dict[int, Array]  # [side, side] logits, by the track that each grew from

SQUARE = (MASK_SIDE, MASK_SIDE)
MOST_REGIONS = 8  # the largest in a frame; the rest stay as they are
SMALLEST_REGION = 12  # cells
LEAST_MOVING_SHARE = 0.03  # of an object, so that a speck does not grow into a wall
LEAST_COVERED = 0.5  # of a region, by the object that it grows into
LEAST_RATING = 0.5  # SAM's own estimate, which runs low for whole objects
POINTS = 4


class Region(NamedTuple):
    inside: Array  # [side, side] bool
    logits: Array  # its own, and none of other regions
    grows: bool
    track: int


def regions_of(mask: Mask) -> tuple[list[Region], Array]:
    """Each track's moving region, largest first, and all that moves."""
    assert mask.identities is not None
    logits = enlarge(mask.logits, SQUARE) - np.float32(mask.cutoff)
    owners = cv2.resize(mask.identities, SQUARE, interpolation=cv2.INTER_NEAREST_EXACT)
    moving, regions = logits > 0, []
    numbers, areas = np.unique(owners[moving & (owners > 0)], return_counts=True)
    for rank, place in enumerate(np.argsort(-areas)):
        inside = moving & (owners == numbers[place])
        grows = rank < MOST_REGIONS and areas[place] >= SMALLEST_REGION
        near = dilated(inside, 5)
        own = np.where(inside | (near & ~moving), logits, np.float32(-MAX_LOGIT))
        regions.append(Region(inside, own, bool(grows), int(numbers[place])))
    return regions, moving


def find_objects(
    regions: list[Region], moving: Array, known: Sequence[Array], propose: Propose, at_once: int
) -> Objects:
    """A region that SAM makes nothing of is kept as it is.

    An answer can make later prompts needless, so `at_once` is how many to send on the chance.
    """
    areas: dict[tuple[int, bool], Array] = {}  # of a region's earlier whole, and then its own
    for number, (inside, logits, grows, _) in enumerate(regions):
        # A hand that belonged to a person a frame ago still does, though SAM may not say so.
        wholes = (c for c in known if c[inside].mean() > 0.7 and c.sum() > 3 * inside.sum())
        if grows and (whole := next(wholes, None)) is not None:
            areas[number, False] = whole
        if grows:
            areas[number, True] = logits > 0
    answers: dict[tuple[int, bool], Candidates] = {}

    def answer(*key: Any) -> Candidates:
        if key not in answers:
            asked = [other for other in areas if other >= key][:at_once]
            prompts = [Prompt(*_prompt(areas[other]), beyond=other[1]) for other in asked]
            answers.update(zip(asked, propose(prompts), strict=True))
        return answers[key]

    objects, taken = {}, np.zeros(SQUARE, bool)
    for number, (inside, logits, grows, track) in enumerate(regions):
        if taken[inside].mean() > 0.5:
            continue
        found = None
        if (number, False) in areas:
            found = _found_again(areas[number, False], moving, answer(number, False)[0])
        if found is None:
            found = _grown(logits, moving, *answer(number, True)) if grows else logits
        objects[track] = found.clip(-MAX_LOGIT, MAX_LOGIT)
        taken |= found > 0
    return objects


def _grown(own: Array, moving: Array, candidates: Array, ratings: Array) -> Array:
    region = own > 0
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
    return candidates[best].clip(-MAX_LOGIT, MAX_LOGIT) + own.clip(-1, MAX_LOGIT) / 2


def _found_again(expected: Array, moving: Array, candidates: Array) -> Array | None:
    inside = candidates > 0
    fits = (inside & expected).sum((1, 2)) / (inside | expected).sum((1, 2))
    best = fits.argmax()
    still_moves = fits[best] > 0.75 and moving[inside[best]].mean() > LEAST_MOVING_SHARE / 3
    return candidates[best] if still_moves else None


def _prompt(region: Array) -> tuple[Array, Array]:
    """Points deep inside the region and far from each other, and its box."""
    x, y, width, height = cv2.boundingRect(region.view(np.uint8))
    depth = cv2.distanceTransform(np.pad(region, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    inner = np.argwhere(depth >= 0.4 * depth.max())
    points = [np.unravel_index(depth.argmax(), depth.shape)]
    while len(points) < POINTS:
        apart = np.linalg.norm(inner[:, None] - np.array(points), axis=-1).min(1)
        points.append(inner[(apart * depth[tuple(inner.T)] ** 0.5).argmax()])
    return np.array(points)[:, [1, 0]], np.array([x, y, x + width, y + height])

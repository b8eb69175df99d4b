"""Whole objects in every frame: SAM grows them now and then, and flow carries them between."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any

import cv2
import numpy as np

from morse_cli.frames import Array, Frame, Mask, dilated, resize
from morse_cli.geometry.flow import FlowPair, View, match
from morse_cli.geometry.warping import warp
from morse_cli.model.config import MAX_LOGIT
from morse_cli.objects.grower import SQUARE, Objects, find_objects, regions_of
from morse_cli.objects.sam import MASK_SIDE, Sam

GROW_SECONDS = Fraction(1, 4)
LEAST_TRACKED = 0.6  # of the cells of a step, for anything to be carried over it
OWN_WEIGHT = 0.15  # of a frame's own regions, against a well-tracked neighbour's 1


@dataclass
class Stop:
    mask: Mask
    frame: Frame
    view: View
    back: FlowPair | None  # to the frame before, if that can be followed
    objects: Objects | None = None


def grow(masks: Iterable[Mask], frames: Iterable[Frame], sam: Sam) -> Iterator[Mask]:
    """The masks must have tracks, and the frames be as SAM takes them."""
    run: list[Stop] = []
    for mask, frame in zip(masks, frames, strict=False):
        view = View.of(resize(frame.rgb, (2 * MASK_SIDE, 2 * MASK_SIDE)))
        back = match(view, run[-1].view) if run else None
        if back and (back.is_cut or back.tracked_share < LEAST_TRACKED):
            yield from _completed(run, sam)
            run, back = [], None
        run.append(Stop(mask, frame, view, back))
        if not back or mask.stamp.time - run[0].mask.stamp.time >= GROW_SECONDS:
            yield from _completed(run, sam)
            run = run[-1:]
    yield from _completed(run, sam)


def _completed(run: list[Stop], sam: Sam) -> Iterator[Mask]:
    """Grows its last frame. The first was grown, and given, with the run before."""
    if not run or run[-1].objects is not None:
        return
    first, last = run[0], run[-1]
    steps = [stop.back for stop in run[1:] if stop.back]
    onward = list(_carried(first.objects or {}, steps))
    regions, moving = regions_of(last.mask)
    embeddings = sam.embed([last.frame.rgb] * any(region.grows for region in regions))
    known = [logits > 0 for logits in onward[-1][0].values()] if onward else []
    propose = partial(sam.propose, embeddings[0] if embeddings else [])
    last.objects = find_objects(regions, moving, known, propose, sam.largest_batch)
    backward = list(_carried(last.objects, [step.reverse for step in steps[:0:-1]]))
    for stop, *sides in zip(run[1:-1], onward, backward[::-1], strict=False):
        yield _as_mask(stop.mask, _between(stop.mask, *sides))
    yield _as_mask(last.mask, last.objects)


def _carried(objects: Objects, steps: list[FlowPair]) -> Iterator[tuple[Objects, Array]]:
    """To the source of each step in turn, with how far each cell can be trusted."""
    doubt, flow = np.zeros(SQUARE, np.float32), np.zeros((*SQUARE, 2), np.float32)
    for step in steps:
        flow = step.forward + warp(flow, step.forward)
        doubt = warp(doubt, step.forward) + step.fb_error + 0.3
        unlike = cv2.absdiff(warp(steps[0].target.colours, flow), step.source.colours)
        errors = cv2.blur(doubt, (3, 3)) / 2, unlike.mean(-1, dtype=np.float32) / 5
        trust = 1 / (1 + errors[0] ** 2 + errors[1] ** 2)
        yield {track: warp(logits, flow) for track, logits in objects.items()}, trust


def _between(mask: Mask, *sides: tuple[Objects, Array]) -> Objects:
    """Where the flow fails on both sides, the frame's own region decides."""
    own = {region.track: region.logits for region in regions_of(mask)[0]}
    (behind, _), (ahead, _) = sides
    objects: dict[int, Any] = {}
    for track in [*filter(ahead.__contains__, behind), *own]:
        known = [(each[track], weight) for each, weight in sides if track in each]
        covered = any(
            (other[own[track] > 0] > 0).mean() > 0.5 for other in objects.values() if not known
        )
        if track not in objects and not covered:
            known += [(own[track], np.full(1, OWN_WEIGHT, np.float32))] if track in own else []
            objects[track] = sum(x * w for x, w in known) / sum(w for _, w in known)
    return objects


def _as_mask(mask: Mask, objects: Objects) -> Mask:
    each = np.stack([*objects.values()] or [np.full(SQUARE, -MAX_LOGIT, np.float32)])
    logits, owners = each.max(0), np.array([*objects] or [0], np.int32)[each.argmax(0)]
    near = dilated(logits > 0, 3).view(np.uint8)
    return replace(mask, logits=logits, cutoff=0.0, identities=owners * near)

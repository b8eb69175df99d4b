"""Movers too small for the network's cells, found in three larger pictures.

Flow between such frames is too coarse to follow them, so it aligns the ground beneath them. A
speck differs from that ground on both sides in time, and is found again at equal steps each way.
"""

from typing import NamedTuple

import cv2
import numpy as np
import torch

from morse_cli.frames import Array, dilated, enlarge
from morse_cli.geometry.camera import camera_of, epipolar_residual
from morse_cli.geometry.flow import FlowPair
from morse_cli.geometry.warping import warp

# Lengths are in pixels of the larger pictures.
LEAST_CONTRAST, OVER_NOISE = 10, 2.7  # grey levels, and times the mean change
LARGEST, PATCH, SEARCH = 12, 3, 24  # a speck's side; and radii
LEAST_STEP = 1.5
MOST_UNEVEN = 0.2  # cells
LEAST_PLAIN = 0.4  # of the frame; less is a close scene, full of parallax
MOST_TRIED = 150
PARALLAX_CELLS = 0.3  # past this, what keeps to its epipolar line may be standing


class Speck(NamedTuple):
    """In cells."""

    place: Array
    steps: Array  # [2, 2]: to where it is in the frame behind, and in the one ahead
    radius: float


def find_specks(
    own: Array, others: list[Array], pairs: list[FlowPair], marked: Array
) -> list[Speck]:
    """`own` and `others` are grey. `pairs` lead to the others, and `marked` cells are left out."""
    usable = ~_near(marked) & _plain(pairs[0]) & _plain(pairs[1])
    if usable.mean() < LEAST_PLAIN:
        return []
    scale = np.divide(own.shape, marked.shape)[::-1].astype(np.float32)
    aligned = [
        cv2.convertScaleAbs(warp(grey, enlarge(pair.forward * scale, own.shape)), alpha=pair.gain)
        for grey, pair in zip(others, pairs, strict=True)
    ]
    change = cv2.min(_beyond(own, aligned[0]), _beyond(own, aligned[1]))
    least = max(LEAST_CONTRAST, OVER_NOISE * cv2.mean(cv2.absdiff(own, aligned[0]))[0])
    if change.max() <= least:
        return []
    _, _, boxes, centres = cv2.connectedComponentsWithStats(
        dilated(change > least, 3).view(np.uint8)
    )
    cells = (centres[1:] / scale).astype(int)
    inner = (
        (centres[1:] > PATCH + 1) & (centres[1:] < np.subtract(own.shape[::-1], PATCH + 2))
    ).all(1)
    worth = inner & (boxes[1:, 2:4].max(1) <= LARGEST) & usable[cells[:, 1], cells[:, 0]]
    specks = []
    for row in sorted(np.flatnonzero(worth), key=lambda row: -boxes[row + 1, 4])[:MOST_TRIED]:
        centre, (x, y) = centres[row + 1].round().astype(int), cells[row]
        if (step := _step(own, aligned, centre)) is not None:
            steps = np.array(
                [
                    p.forward[y, x] + way * step / scale
                    for way, p in zip((-1, 1), pairs, strict=True)
                ]
            )
            radius = np.sqrt(boxes[row + 1, 4] / scale.prod()) / 2
            specks.append(Speck((centre + 0.5) / scale - 0.5, steps, radius))
    return [speck for speck in specks if not _may_stand(speck, pairs[1], LEAST_STEP / scale[0])]


def continues(earlier: list[Speck], later: list[Speck]) -> list[tuple[Speck, Speck]]:
    """The pairs, from two frames in a row, of which each is where the other says."""
    if not earlier or not later:
        return []
    (here, steps), (there, next_steps) = (
        (np.array([s.place for s in own]), np.array([s.steps for s in own]))
        for own in (earlier, later)
    )
    between = there - here[:, None]
    gaps = np.stack([steps[:, None, 1] - between, next_steps[:, 0] + between])
    agree = (np.abs(gaps).max((0, 3)) < 0.8) & (np.abs(gaps.sum(0)).max(-1) < 0.5)
    return [(earlier[a], later[b]) for a, b in np.argwhere(agree)]


def _beyond(own: Array, other: Array) -> Array:
    """How far each pixel lies outside the levels that the other has within half a pixel of it."""
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    high, low = (
        cv2.addWeighted(other, 0.5, extreme(other, cross), 0.5, 0)
        for extreme in (cv2.dilate, cv2.erode)
    )
    return cv2.max(cv2.subtract(own, high), cv2.subtract(low, own))


def _plain(pair: FlowPair) -> Array:
    """Where the flow is sure and even all around, and so not at an edge in depth."""
    bends = np.abs((pair.forward - cv2.blur(pair.forward, (15, 15))).view(np.complex64)[..., 0])
    return cv2.blur(bends + pair.fb_error, (15, 15)) < MOST_UNEVEN


def _near(marked: Array) -> Array:
    """Around what is larger than a speck. The network doubts most of the specks that it sees."""
    large = cv2.erode(marked.view(np.uint8), np.ones((4, 4), np.uint8))
    return dilated(large, 11)


def _step(own: Array, aligned: list[Array], centre: Array) -> Array | None:
    """The step forward in time that, with its opposite, explains a patch far better than none."""
    point, reach = centre.tolist(), 2 * (PATCH + SEARCH) + 1
    patch = cv2.getRectSubPix(own, (2 * PATCH + 1,) * 2, point)
    windows = [cv2.getRectSubPix(grey, (reach, reach), point) for grey in aligned]
    behind, ahead = (cv2.matchTemplate(window, patch, cv2.TM_SQDIFF) for window in windows)
    # Half a step either way is allowed for, as nothing keeps its pace to the pixel.
    both = cv2.erode(behind[::-1, ::-1], np.ones((3, 3), np.uint8)) + ahead
    error, _, place, _ = cv2.minMaxLoc(both)
    step = np.subtract(place, SEARCH)
    standing = sum(
        each[SEARCH - 1 : SEARCH + 2, SEARCH - 1 : SEARCH + 2].min() for each in (behind, ahead)
    )
    contrast = 2 * patch.size * patch.var()
    # An edge or a pattern that the flow misplaced matches in many places.
    rival = cv2.circle(both, place, 3, (np.inf,), -1).min()
    fits = error < 0.4 * min(standing, contrast) and error < 0.6 * rival
    return step if fits and np.hypot(*step) >= LEAST_STEP else None


def _may_stand(speck: Speck, pair: FlowPair, least_cells: float) -> bool:
    camera = camera_of(pair)
    if camera.homography_p90 < PARALLAX_CELLS:
        return False
    ends = torch.tensor([*speck.place, *(speck.place + speck.steps[1])], dtype=torch.float32)
    return bool(epipolar_residual(camera.fundamental, *ends[:, None, None])[0].abs() < least_cells)

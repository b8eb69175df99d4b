"""One source frame among its neighbours, with a label against each of them."""

from dataclasses import dataclass
from itertools import pairwise, starmap

import cv2
import numpy as np
import torch

from morse_cli.frames import Array, connected_regions, enlarge
from morse_cli.geometry.camera import camera_of, epipolar_residual
from morse_cli.geometry.flow import View, compose, match
from morse_cli.geometry.matches import NEAR_GAPS, Target, far_pair
from morse_cli.geometry.warping import pixel_grid, warp
from morse_cli.rendering.cards import Label

NEAR = tuple(range(-NEAR_GAPS, NEAR_GAPS + 1))

Ticks = tuple[int, ...]  # in gaps from the source: `NEAR`, perhaps between two far ones


@dataclass
class LabelledClip:
    ticks: Ticks
    pictures: list[Array]  # one for each tick
    labels: dict[int, Array]  # the source's, against each tick but 0
    pose: Array | None = None  # of the camera at tick 1
    subjects: bool = False  # the labels outline subjects whole, and leave out whatever else moves

    def targets(self) -> list[Target]:
        """Matched as inference would match them: the near ones first. A far one may fail."""
        views = dict(zip(self.ticks, map(View.of, self.pictures), strict=True))
        steps = list(starmap(match, pairwise(views[tick] for tick in NEAR)))
        behind, ahead = steps[:NEAR_GAPS], steps[NEAR_GAPS:]
        found = []
        for gaps in range(1, NEAR_GAPS + 1):
            found += [
                Target(compose(behind[-gaps:]).reverse, -gaps),
                Target(compose(ahead[:gaps]), gaps),
            ]
        for tick in self.ticks:
            if tick not in NEAR and (pair := far_pair(views[0], views[tick])):
                found.append(Target(pair, tick))
        return found

    def labels_against(self, targets: list[Target]) -> list[Array]:
        labels = [self.labels[target.gaps] for target in targets]
        if self.subjects:
            return [_where_motion_agrees(labels[0], targets)] * len(labels)
        far = [own == Label.MOVING for own in labels[2 * NEAR_GAPS :]]
        if far:  # too slow to tell from the next frame, but plainly on its way
            creeps = np.all(far, 0)
            near = (
                np.where(creeps & (own == Label.UNKNOWN), Label.CREEPING, own) for own in labels
            )
            labels = [own.astype(np.uint8) for own in near]
        return labels


def _where_motion_agrees(labels: Array, targets: list[Target]) -> Array:
    """Take the label off a subject where it rests, and off background that clearly moves."""
    changes, bystanders = [], []
    for pair, gaps in targets:
        camera, grid = camera_of(pair), pixel_grid(*pair.fb_error.shape)
        plane = cv2.perspectiveTransform(grid, camera.homography.numpy()) - grid
        changes.append(cv2.absdiff(warp(pair.target.grey, plane), pair.source.grey))
        if abs(gaps) == 1:
            points = torch.from_numpy(np.dstack([grid, grid + pair.forward])).unbind(-1)
            off_line = epipolar_residual(camera.fundamental, *points)[0].abs().numpy()
            bystanders.append((off_line > 0.6) & (pair.fb_error < 0.2) & (pair.source.texture > 1))
    change = cv2.dilate(cv2.blur(np.max(changes, 0), (5, 5)), np.ones((15, 15)))
    clear = cv2.blur(np.mean(bystanders, 0, np.float32), (7, 7))
    resting = (labels == Label.MOVING) & (enlarge(change, labels.shape) < 9)
    passing = (labels == Label.BACKGROUND) & (enlarge(clear, labels.shape) > 0.45)
    return np.where(resting | passing, np.uint8(Label.UNKNOWN), labels)


def subtracted(from_background: Array, change: Array) -> Array:
    """Model labels: a patch moves if it stands out from the background and also changed."""
    standing_out = cv2.morphologyEx(
        (from_background > 32).view(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3))
    )
    patches, area = connected_regions(standing_out)
    changed = np.bincount(patches.ravel(), change.ravel(), len(area)) > 7 * area
    verdicts = np.where(changed & (area > 8), Label.MOVING, Label.UNKNOWN).astype(np.uint8)
    verdicts[0] = Label.BACKGROUND
    labels = verdicts[patches]
    maybe = cv2.morphologyEx(
        (from_background > 22).view(np.uint8), cv2.MORPH_CLOSE, np.ones((9, 9))
    )
    labels[(patches == 0) & (maybe > 0)] = Label.UNKNOWN
    labels[(patches > 0) & (cv2.dilate(change, np.ones((9, 9))) < 14)] = Label.UNKNOWN
    return labels

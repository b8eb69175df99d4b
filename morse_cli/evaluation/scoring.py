"""Scoring cases, with masks from the model or from any tool's folder."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from morse_cli.errors import MorseError
from morse_cli.evaluation.datasets import Case, read_masks
from morse_cli.evaluation.metrics import FrameScore, accuracy, false_alarms, mean_of
from morse_cli.frames import Array, Mask
from morse_cli.video.inputs import open_clip

MaskSource = Callable[[Case], Iterable[Array]]


def from_model(segmenter: Any) -> MaskSource:
    return lambda case: map(_numbered, segmenter.segment(case.source))


def _numbered(mask: Mask) -> Array:
    if mask.identities is None:
        return mask.moving
    size_wh = mask.stamp.size_hw[::-1]
    return mask.moving * cv2.resize(mask.identities, size_wh, None, 0, 0, cv2.INTER_NEAREST_EXACT)


def from_folder(root: Path) -> MaskSource:
    """Another tool's masks, in `root/NAME/`."""

    def predict(case: Case) -> list[Array]:
        masks = list(read_masks(root / case.name))
        if case.truth is None and isinstance(case.source, Path):
            frames = sum(1 for _ in open_clip(case.source).frames((8, 8)))
            if frames != len(masks):
                raise MorseError(f"{root / case.name}: {len(masks)} masks for {frames} frames")
        return masks

    return predict


def evaluate(cases: Iterable[Case], predict: MaskSource) -> dict[str, Any]:
    """For each group of cases, each clip's figures and the overall ones.

    Accuracy is averaged over frames and then clips. False alarms are pooled over frames.
    """
    groups: dict[str, dict[str, list[FrameScore]]] = defaultdict(lambda: defaultdict(list))
    labelled = set()
    for case in cases:
        groups[case.group][case.name] += _score(case, predict(case))
        if case.truth is not None:
            labelled.add(case.group)
    report = {}
    for group, clips in groups.items():
        measure = accuracy if group in labelled else false_alarms
        each = {name: measure(frames) for name, frames in clips.items()}
        pooled = [frame for frames in clips.values() for frame in frames]
        overall = mean_of(each.values()) if group in labelled else measure(pooled)
        report[group] = {"overall": overall, "clips": each}
    return report


def _score(case: Case, masks: Iterable[Array]) -> Iterator[FrameScore]:
    if case.truth is None:
        yield from (FrameScore.of(mask, np.zeros_like(mask)) for mask in masks)
        return
    scored = 0
    for mask, truth in zip_longest(masks, case.truth()):
        if mask is None or truth is None:
            raise MorseError(f"{case.name}: the masks and the labels differ in number")
        if mask.shape != truth.shape:
            raise MorseError(
                f"{case.name}: a mask is {mask.shape[::-1]}, its label {truth.shape[::-1]}"
            )
        scored += 1
        yield FrameScore.of(mask, truth, case.numbered)
    if not scored:
        raise MorseError(f"{case.name}: has no labels")

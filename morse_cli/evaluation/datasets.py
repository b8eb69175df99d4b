"""Clips with known answers, from folders on disk."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path

import cv2
import numpy as np

from morse_cli.errors import MorseError
from morse_cli.evaluation.metrics import UNDECIDED
from morse_cli.frames import Array
from morse_cli.rendering.cards import rotation
from morse_cli.video.inputs import IMAGE_SUFFIXES, VIDEO_SUFFIXES, files_in, open_clip
from morse_cli.video.stills import IGNORED, read_mask, read_matte

FROZEN_STILLS, FROZEN_FRAMES = 3, 7
SPARSE = (5, 10)  # moving clips are also scored when only every so many frames are given
SPLITS = ("moving", "varied", "static")


@dataclass(frozen=True)
class Case:
    group: str
    name: str
    source: Path | Iterable[Array]
    truth: Callable[[], Iterable[Array]] | None  # None where nothing moves
    numbered: bool = False  # its labels tell the movers apart


def find_cases(root: Path, frozen: bool = False, sparse: bool = False) -> Iterable[Case]:
    """A DAVIS release, a data folder with a `dev` in each of `SPLITS`, or one folder of clips."""
    cases = _davis(root) if (root / "JPEGImages").is_dir() else _videos(root)
    moving = [case for case in cases if case.group == "moving"]
    thinned = (_thinned(case, every) for every in SPARSE if sparse for case in moving)
    stills = (still for case in moving if frozen for still in frozen_cases(case))
    return chain(cases, filter(None, thinned), stills)


def _videos(root: Path) -> list[Case]:
    splits = [root / kind / "dev" for kind in SPLITS if (root / kind / "dev").is_dir()]
    cases = []
    for folder in splits or [root]:
        videos = files_in(folder, VIDEO_SUFFIXES)
        varied = folder.resolve().parent.name == "varied"
        group, read = ("varied", _read_labels) if varied else ("moving", read_masks)
        labelled = any(video.with_suffix("").is_dir() for video in videos)
        for video in videos:
            truth = partial(read, video.with_suffix("")) if labelled else None
            cases.append(Case(group if labelled else "static", video.stem, video, truth))
    if not cases:
        raise MorseError(f"{root}: holds no videos, no moving/dev or static/dev, and no JPEGImages")
    return cases


def _davis(root: Path) -> list[Case]:
    pictures, masks = (
        root / part / "480p" if (root / part / "480p").is_dir() else root / part
        for part in ("JPEGImages", "Annotations")
    )
    lists = [root / "ImageSets" / year / "val.txt" for year in ("2016", "480p", "2017")]
    names = sorted(folder.name for folder in pictures.iterdir() if folder.is_dir())
    if chosen := next((path for path in lists if path.is_file()), None):
        # The 2016 release lists every frame's path, and the later ones each clip's name.
        listed = set(chosen.read_text("utf-8-sig").replace("/", " ").split())
        names = [name for name in names if name in listed]
    if not names:
        raise MorseError(f"{root}: holds none of the validation clips")
    return [Case("moving", n, pictures / n, partial(read_masks, masks / n)) for n in names]


def read_masks(folder: Path) -> Iterator[Array]:
    return map(read_mask, files_in(folder, IMAGE_SUFFIXES))


def _read_labels(folder: Path) -> Iterator[Array]:
    for levels in map(read_matte, files_in(folder, IMAGE_SUFFIXES)):
        yield np.where(levels == IGNORED, np.int8(UNDECIDED), levels > IGNORED)


def _thinned(case: Case, every: int) -> Case | None:
    """As a set of photographs or a time-lapse would show it. None if too little would be left."""
    assert isinstance(case.source, Path) and case.truth
    clip, truth = open_clip(case.source), case.truth
    if (clip.length or 0) <= 2 * every:
        return None
    pictures = (frame.rgb for frame in islice(clip.frames(), 0, None, every))
    group = f"every {every}th frame"
    return Case(group, case.name, pictures, lambda: islice(truth(), 0, None, every))


def frozen_cases(case: Case) -> Iterator[Case]:
    """Frames of a clip, each filmed again by a camera that turns and zooms.

    The subject still looks as if it were moving, so this catches a model that goes by looks.
    """
    if not isinstance(case.source, Path):
        return
    clip = open_clip(case.source)
    length = clip.length or FROZEN_STILLS
    chosen = {length * (2 * n + 1) // (2 * FROZEN_STILLS) for n in range(FROZEN_STILLS)}
    for frame in clip.frames():
        if frame.stamp.index in chosen:
            seed = [frame.stamp.index, *case.name.encode(errors="replace")]
            yield Case("frozen", case.name, _refilmed(frame.rgb, seed), None)


def _refilmed(picture: Array, seed: list[int]) -> Iterator[Array]:
    rng = np.random.default_rng(seed)
    height, width = picture.shape[:2]
    lens = np.array([[width, 0, width / 2], [0, width, height / 2], [0, 0, 1]])
    turn, zoom = rng.uniform(-1, 1, 3) * (0.005, 0.012, 0.004), rng.uniform(-0.008, 0.008)
    for tick in np.arange(FROZEN_FRAMES) - FROZEN_FRAMES // 2:
        closer = np.diag([1, 1, np.exp(-0.12 - zoom * tick)])
        warp = lens @ closer @ rotation(turn * tick + rng.normal(0, 0.001, 3)) @ np.linalg.inv(lens)
        yield cv2.warpPerspective(picture, warp, (width, height), borderMode=cv2.BORDER_REFLECT)

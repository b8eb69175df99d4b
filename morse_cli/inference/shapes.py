"""Photographs of more than one shape, such as a portrait among landscapes.

Each run of one shape is a clip of its own. A lone picture of another shape is left out of the run,
and judged against its neighbours once they are aligned to it.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice

import cv2
import numpy as np

from morse_cli.frames import Array, Frame, Mask
from morse_cli.geometry.keypoints import Keypoints, align

NEIGHBOURS = 2  # to each side

Lone = tuple[Frame, list[Frame]]
Segment = Callable[[Iterable[Frame]], Iterator[Mask]]


def by_shape(frames: Iterable[Frame], segment: Segment, segment_aside: Segment) -> Iterator[Mask]:
    """Each function takes frames of one shape. One mask comes out for each frame, in order."""
    lone: deque[Lone] = deque()

    def lone_masks(before: float) -> Iterator[Mask]:
        while lone and lone[0][0].stamp.index < before:
            frame, around = lone.popleft()
            others = ((other.stamp, aligned(other.rgb, frame.rgb)) for other in around)
            clip = [frame, *(Frame(stamp, rgb) for stamp, rgb in others if rgb is not None)]
            clip.sort(key=lambda each: each.stamp.index)
            yield from [mask for mask in segment_aside(clip) if mask.stamp == frame.stamp]

    for _, run in groupby(_in_runs(iter(frames), lone), lambda frame: frame.rgb.shape):
        for mask in segment(run):
            yield from lone_masks(mask.stamp.index)
            yield mask
    yield from lone_masks(np.inf)


def _in_runs(frames: Iterator[Frame], lone: deque[Lone]) -> Iterator[Frame]:
    """The frames that belong to a run. The others go to `lone`, with their neighbours."""
    behind: deque[Frame] = deque(maxlen=NEIGHBOURS)
    ahead: deque[Frame] = deque()
    shape = None
    while frame := ahead.popleft() if ahead else next(frames, None):
        if frame.rgb.shape != shape:
            ahead.extend(islice(frames, NEIGHBOURS - len(ahead)))
            # The first run may begin with a lone picture in second place.
            if frame.rgb.shape in [other.rgb.shape for other in ahead][: 1 if shape else None]:
                shape = frame.rgb.shape
        if frame.rgb.shape == shape:
            yield frame
        else:
            lone.append((frame, [*behind, *ahead]))
        behind.append(frame)


def aligned(picture: Array, reference: Array) -> Array | None:
    """`picture` as `reference`'s camera would frame it, or None if the two share no view.

    What it does not show is filled from `reference`, and so counts as still.
    """
    greys = (cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) for rgb in (picture, reference))
    if (alignment := align(*map(Keypoints.of, greys))) is None:
        return None
    homography, size_wh = alignment.homography, reference.shape[1::-1]
    warped = cv2.warpPerspective(
        picture, homography, size_wh, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    shown = cv2.warpPerspective(np.ones(picture.shape[:2], np.uint8), homography, size_wh) > 0
    if not shown.any():
        return None
    gain = warped[shown].mean() / max(1, reference[shown].mean())  # or the seam would show
    return np.where(shown[..., None], warped, cv2.convertScaleAbs(reference, alpha=gain))

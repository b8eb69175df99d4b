"""The classical baseline: dense flow to each target, minus a homography, thresholded."""

from collections import deque
from collections.abc import Iterator

import cv2
import numpy as np

from morse_cli.frames import Array, Mask, Stamp
from morse_cli.geometry.warping import pixel_grid
from morse_cli.parallel import CORES, ordered_map
from morse_cli.profiling import timed, timed_items
from morse_cli.video.clip import Clip

WIDTH, THRESHOLD_PX = 854, 2.0


class Classical:
    device = "cpu"

    def __init__(self, targets: int) -> None:
        self.targets = targets
        cv2.setNumThreads(1)  # a frame to each core is faster than OpenCV's own threads

    def masks(self, clip: Clip, _seen: object = None) -> Iterator[Mask]:
        return ordered_map(_mask, self._windows(clip), CORES)

    def _windows(self, clip: Clip) -> Iterator[tuple[Stamp, Array, list[Array]]]:
        size_hw = (max(16, round(clip.size_hw[0] * WIDTH / clip.size_hw[1])), WIDTH)
        held: deque[tuple[Stamp, Array]] = deque(maxlen=self.targets + 1)

        def window(place: int) -> tuple[Stamp, Array, list[Array]]:
            return *held[place], [grey for other, (_, grey) in enumerate(held) if other != place]

        waiting = 0
        for frame in timed_items("decode", clip.frames(size_hw)):
            held.append((frame.stamp, cv2.cvtColor(frame.rgb, cv2.COLOR_RGB2GRAY)))
            waiting += 1
            while len(held) > self.targets and waiting > (self.targets + 1) // 2:
                yield window(len(held) - waiting)
                waiting -= 1
        yield from map(window, range(len(held) - waiting, len(held)))


@timed("flow")
def _mask(window: tuple[Stamp, Array, list[Array]]) -> Mask:
    stamp, source, targets = window
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    grid = pixel_grid(*source.shape)
    worst = np.zeros(source.shape, np.float32)
    for target in targets:
        matches = grid + dis.calc(source, target, None)  # type: ignore[call-overload]
        sparse = (points[8::16, 8::16].reshape(-1, 2) for points in (grid, matches))
        homography = cv2.findHomography(next(sparse), next(sparse), cv2.RANSAC, 1.0)[0]
        if homography is not None:
            residual = matches - cv2.perspectiveTransform(grid, homography)
            worst = np.maximum(worst, np.abs(residual.view(np.complex64)[..., 0]))
    return Mask(stamp, worst, THRESHOLD_PX)

"""A decoded frame to the RGB picture that a player shows: turned, stretched, tone-mapped."""

from fractions import Fraction

import av
import cv2
from av.video.reformatter import VideoReformatter

from morse_cli.frames import Array, Size
from morse_cli.video import colour
from morse_cli.video.orientation import Orientation

_THREADS = max(1, min(4, cv2.getNumberOfCPUs() // 4))


def shown_size(frame: av.VideoFrame, pixel_aspect: Fraction | None) -> Size:
    width = max(1, round(frame.width * (pixel_aspect or 1)))
    return Orientation.of(frame).turned((frame.height, width))


class FrameConverter:
    """Converts one clip's frames to one size. Scaling comes first, as it is the cheaper order."""

    def __init__(self, orientation: Orientation, size_hw: Size, peak: float) -> None:
        self.orientation, self.peak = orientation, peak
        self.height, self.width = orientation.turned(size_hw)
        self.reformatter, self.to_grey = VideoReformatter(), VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> Array:
        frame.colorspace, mapped = colour.matrix_of(frame), colour.needs_mapping(frame)
        layout = "rgb48le" if mapped else "rgb24"
        rgb = self.reformatter.reformat(
            frame, self.width, self.height, layout, interpolation="AREA", threads=_THREADS
        ).to_ndarray()
        if mapped:
            rgb = colour.to_bt709(rgb, frame.color_trc, frame.color_primaries, self.peak)
        return self.orientation.apply(rgb)

    def grey(self, frame: av.VideoFrame, size_hw: Size) -> Array:
        """Its luma alone, which costs far less."""
        height, width = self.orientation.turned(size_hw)
        grey = self.to_grey.reformat(frame, width, height, "gray", interpolation="AREA", threads=1)
        return self.orientation.apply(grey.to_ndarray())

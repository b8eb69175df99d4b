"""A decoded frame to the RGB picture that a player shows: turned, stretched, tone-mapped."""

from dataclasses import dataclass
from fractions import Fraction

import av
import av.filter
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from morse_cli.frames import Array, Size

_HDR_TRANSFERS = (16, 18)  # PQ and HLG
_UNSPECIFIED = 2
_THREADS = max(1, min(4, cv2.getNumberOfCPUs() // 4))


@dataclass(frozen=True)
class Orientation:
    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Orientation":
        side_data = frame.side_data.get("DISPLAYMATRIX")
        if side_data is None:
            return cls()
        # A stored (x, y) is shown at (a x + c y, b x + d y).
        a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist()
        return cls(True, c < 0, b < 0) if abs(b) > abs(a) else cls(False, a < 0, d < 0)

    def turned(self, size_hw: Size) -> Size:
        return (size_hw[1], size_hw[0]) if self.transpose else size_hw

    def apply(self, picture: Array) -> Array:
        if self.transpose:
            picture = cv2.transpose(picture)
        if self.flip_x:
            picture = cv2.flip(picture, 1)
        return cv2.flip(picture, 0) if self.flip_y else np.ascontiguousarray(picture)


def shown_size(frame: av.VideoFrame, pixel_aspect: Fraction | None) -> Size:
    width = max(1, round(frame.width * (pixel_aspect or 1)))
    return Orientation.of(frame).turned((frame.height, width))


class Developer:
    """Converts one clip's frames to one size. Scaling comes first, as it is the cheaper order."""

    def __init__(self, orientation: Orientation, size_hw: Size) -> None:
        self.orientation = orientation
        self.height, self.width = orientation.turned(size_hw)
        self.reformatter = VideoReformatter()
        self.tone_mapper: av.filter.Graph | None = None

    def __call__(self, frame: av.VideoFrame) -> Array:
        if frame.colorspace == _UNSPECIFIED and (frame.width >= 1280 or frame.height > 576):
            frame.colorspace = 1  # players take untagged HD for BT.709
        if frame.color_trc in _HDR_TRANSFERS:
            frame = self._tone_map(frame)
        else:
            frame = self.reformatter.reformat(
                frame, self.width, self.height, "rgb24", interpolation="AREA", threads=_THREADS
            )
        return self.orientation.apply(frame.to_ndarray())

    def _tone_map(self, frame: av.VideoFrame) -> av.VideoFrame:
        if self.tone_mapper is None:
            graph = self.tone_mapper = av.filter.Graph()
            scale = f"{self.width}:{self.height}:flags=area:intent=perceptual"
            graph.link_nodes(
                graph.add_buffer(
                    width=frame.width,
                    height=frame.height,
                    format=frame.format,
                    time_base=Fraction(1, 1000),
                ),
                graph.add("scale", f"{scale}:out_transfer=bt709:out_primaries=bt709"),
                graph.add("format", "rgb24"),
                graph.add("buffersink"),
            ).configure()
        self.tone_mapper.vpush(frame)
        return self.tone_mapper.vpull()

"""The turn or mirror between a picture as it is stored and as it is shown."""

from dataclasses import dataclass

import av
import cv2
import numpy as np

from morse_cli.frames import Array, Size


@dataclass(frozen=True)
class Orientation:
    """Applied in this order."""

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False

    @classmethod
    def of(cls, frame: av.VideoFrame) -> Orientation:
        side_data = frame.side_data.get("DISPLAYMATRIX")
        if side_data is None:
            return cls()
        # A stored (x, y) is shown at (a x + c y, b x + d y).
        a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist()
        return cls(True, c < 0, b < 0) if abs(b) > abs(a) else cls(False, a < 0, d < 0)

    @classmethod
    def from_exif(cls, tag: object) -> Orientation:
        return cls(tag in (5, 6, 7, 8), tag in (2, 3, 6, 7), tag in (3, 4, 7, 8))

    @property
    def inverse(self) -> Orientation:
        return Orientation(True, self.flip_y, self.flip_x) if self.transpose else self

    def turned(self, size_hw: Size) -> Size:
        return (size_hw[1], size_hw[0]) if self.transpose else size_hw

    def apply(self, picture: Array) -> Array:
        if self.transpose:
            picture = cv2.transpose(picture)
        if self.flip_x:
            picture = cv2.flip(picture, 1)
        return cv2.flip(picture, 0) if self.flip_y else np.ascontiguousarray(picture)

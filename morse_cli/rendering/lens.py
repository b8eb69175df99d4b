"""What a real camera adds to a picture. None of it is motion."""

from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

from morse_cli.frames import Array, Size
from morse_cli.geometry.warping import pixel_grid
from morse_cli.rendering.props import log_uniform, smooth_noise
from morse_cli.video.compress import recompress


class Lens:
    """One camera's geometry and overlays, which labels have to follow too."""

    def __init__(self, rng: Generator, size_hw: Size, count: int, moving: bool) -> None:
        height, width = size_hw
        self.maps: list[Array] = []
        if rng.random() < 0.3:
            centre = np.array([width, height], np.float32) / 2
            offset = pixel_grid(height, width) - centre
            reach = (offset[..., :1] ** 2 + offset[..., 1:] ** 2) / float(centre @ centre)
            barrel = rng.uniform(-0.03, 0.12)
            bent = centre + offset * ((1 + barrel * reach) / (1 + max(barrel, 0)))
            # A rolling shutter shears each frame by how fast the camera was turning.
            row = offset[:, :1, 1:] / height
            for shear in rng.normal(0, 0.8 * moving, (count, 2, 2)).astype(np.float32):
                self.maps.append(bent + (row * shear[0] + row**2 * shear[1]))
        self.cover = np.zeros(size_hw, np.uint8)
        self.ink = np.zeros((*size_hw, 3), np.uint8)
        if rng.random() < 0.07:
            bars = self.cover if rng.random() < 0.6 else self.cover.T
            bar = int(len(bars) * rng.uniform(0.04, 0.25))
            bars[:bar] = bars[-bar:] = 255
        if rng.random() < 0.08:
            text = "".join(map(chr, rng.integers(48, 91, rng.integers(3, 18))))
            corner = (
                int(rng.uniform(0, 0.8) * width),
                int(rng.choice([0.08, 0.85, 0.96]) * height),
            )
            scale, shade = rng.uniform(0.3, 0.8), int(rng.integers(180, 256))
            for canvas, colour in ((self.cover, 255), (self.ink, shade)):
                cv2.putText(canvas, text, corner, cv2.FONT_HERSHEY_SIMPLEX, scale, (colour,) * 3)

    def picture(self, frame: int, rgb: Array) -> Array:
        return cv2.copyTo(self.ink, self.cover, self._bend(frame, rgb, cv2.INTER_LINEAR))

    def labels(self, frame: int, labels: Array) -> Array:
        return self._bend(frame, labels, cv2.INTER_NEAREST) * (self.cover == 0)

    def _bend(self, frame: int, picture: Array, interpolation: int) -> Array:
        if not self.maps:
            return picture.copy()
        return cv2.remap(
            picture, self.maps[frame], None, interpolation, borderMode=cv2.BORDER_REPLICATE
        )


class Mount:
    """A camera that pans, zooms or is jolted where it stands, so that it sees no parallax."""

    def __init__(self, rng: Generator, size_hw: Size, ticks: Sequence[int]) -> None:
        sides, time = np.array(size_hw[::-1], float), np.array(ticks, float)[:, None]
        jolt = log_uniform(rng, 0.002, 0.035) * (rng.random() < 0.7)
        pan = rng.normal(0, (1, 0.3)) * log_uniform(rng, 0.001, 0.02) * (rng.random() < 0.6)
        shifts = (time * pan + rng.normal(0, jolt, (len(ticks), 2))).clip(-0.12, 0.12)
        rolls = rng.normal(0, 0.2 * jolt, len(ticks))
        zooms = np.exp(time[:, 0] * rng.normal(0, 0.008) * (rng.random() < 0.15))
        # Close enough in that no frame shows past the picture's edge.
        spans = zooms / zooms.max() * (1 - 2 * np.abs(shifts).max() - 2 * np.abs(rolls).max())
        self.views = []
        for shift, roll, span in zip(shifts, rolls, spans, strict=True):
            view = cv2.getRotationMatrix2D((sides / 2).tolist(), np.degrees(roll), span)
            view[:, 2] += shift * sides
            self.views.append(view)
        speeds = (pan + rng.normal(0, jolt, (len(ticks), 2))) * sides
        self.smears = speeds * rng.uniform(0, 0.4) * (rng.random() < 0.6)

    def picture(self, frame: int, rgb: Array) -> Array:
        return smeared(self._view(frame, rgb, cv2.INTER_LINEAR), self.smears[frame])

    def labels(self, frame: int, labels: Array) -> Array:
        return self._view(frame, labels, cv2.INTER_NEAREST)

    def _view(self, frame: int, picture: Array, interpolation: int) -> Array:
        flags, size_wh = interpolation | cv2.WARP_INVERSE_MAP, picture.shape[1::-1]
        return cv2.warpAffine(
            picture, self.views[frame], size_wh, flags=flags, borderMode=cv2.BORDER_REPLICATE
        )


def expose(rng: Generator, pictures: list[Array], moving: bool, wear: float = 1.0) -> list[Array]:
    """Blur, flicker, glare, noise and compression. `wear` scales how likely each is."""

    def chance(share: float) -> bool:
        return rng.random() < share * wear

    size_hw = pictures[0].shape[:2]
    softness = rng.uniform(0.4, 1.3) if chance(0.35) else 0
    flicker = log_uniform(rng, 0.004, 0.12) if chance(0.45) else 0
    noise = log_uniform(rng, 0.5, 6) if chance(0.7) else 0
    smears, glares = moving and chance(0.25), chance(0.15)
    exposed = []
    for picture in pictures:
        if softness:
            picture = cv2.GaussianBlur(picture, (0, 0), softness * rng.uniform(0.9, 1.1))
        if smears:
            picture = smeared(picture, rng.normal(0, (1.5, 0.8)).clip(-3, 3))
        if flicker:
            gains = np.exp(rng.normal(0, flicker) + rng.normal(0, flicker / 5, 3))
            picture = cv2.transform(
                picture, np.column_stack([np.diag(gains), np.full(3, rng.normal(0, 30 * flicker))])
            )
        if glares:
            glare = smooth_noise(rng, size_hw, int(rng.integers(2, 9))) * 4
            picture = cv2.add(picture, cv2.merge([glare] * 3), dtype=cv2.CV_8U)
        if noise:
            grain = _grain(size_hw)[rng.integers(64) :, rng.integers(64) :]
            grain = grain[: size_hw[0], : size_hw[1]]
            picture = cv2.addWeighted(picture, 1, grain, noise / 32, -4 * noise)
        exposed.append(picture)
    if chance(0.35):
        return recompress(exposed, int(rng.integers(15, 30)), int(rng.choice([2, 250, 250])))
    return exposed


def smeared(picture: Array, reach_xy: Array) -> Array:
    """Motion blur, that many pixels to either side."""
    x, y = reach_xy.round().clip(-8, 8).astype(int).tolist()
    kernel = np.zeros((2 * abs(y) + 1, 2 * abs(x) + 1), np.uint8)
    cv2.line(kernel, (abs(x) - x, abs(y) - y), (abs(x) + x, abs(y) + y), (1,))
    return cv2.filter2D(picture, -1, kernel.astype(np.float32) / kernel.sum())


@cache
def _grain(size_hw: Size) -> Array:
    noise = np.random.default_rng(0).normal(128, 32, (size_hw[0] + 64, size_hw[1] + 64, 3))
    return noise.clip(0, 255).round().astype(np.uint8)

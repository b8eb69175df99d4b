"""Dense matches between two frames, and the camera motion that explains most of them.

Everything here works on cells: pictures at half the working size.
"""

import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property

import cv2
import numpy as np

from morse_cli.frames import Array, Size, resize

ROUND_TRIP_CELLS = 0.35
HOMOGRAPHY_CELLS = 0.35
EPIPOLAR_CELLS = 0.18
FIT_POINTS = 700
CARRY_SHARE = 0.5  # of cells that must be tracked for a frame to borrow another's ViT tokens

_per_thread = threading.local()


@dataclass(frozen=True)
class View:
    colours: Array  # [h, w, 3] uint8
    grey: Array  # [h, w] uint8
    texture: Array  # [h, w] float32: gradient strength in the weakest direction, in grey levels
    sharp: Array  # [H, W] uint8: grey, at the full working size

    @classmethod
    def of(cls, rgb: Array) -> "View":
        colours = resize(rgb, (rgb.shape[0] // 2, rgb.shape[1] // 2))
        grey = cv2.cvtColor(colours, cv2.COLOR_RGB2GRAY)
        texture = 255 * np.sqrt(np.maximum(cv2.cornerMinEigenVal(grey, 3), 0))
        return cls(colours, grey, texture, cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))

    @cached_property
    def slopes(self) -> list[Array]:
        """[H, W] gradients a cell, x and y. Then their products xx, xy and yy, [H/4, W/4]."""
        x, y = (cv2.Sobel(self.sharp, cv2.CV_32F, *order, ksize=1) for order in ((1, 0), (0, 1)))
        patches_hw = (x.shape[0] // 4, x.shape[1] // 4)
        return [x, y, *(resize(product, patches_hw) for product in (x * x, x * y, y * y))]

    def gain_over(self, other: "View") -> float:
        """How much brighter this view is exposed, within a factor of two."""
        gain = np.median((self.grey[::4, ::4] + 1.0) / (other.grey[::4, ::4] + 1.0))
        return float(np.clip(gain, 0.5, 2))

    def same_as(self, other: "View") -> bool:
        """True if no cell differs by more than compression does."""
        return cv2.norm(self.colours, other.colours, cv2.NORM_INF) <= 6


@dataclass(frozen=True)
class Link:
    """Flow from `source` to `target` and back, each [h, w, 2] float32 as (x, y) in cells."""

    source: View
    target: View
    forward: Array
    backward: Array

    @cached_property
    def reverse(self) -> "Link":
        return Link(self.target, self.source, self.backward, self.forward)

    @cached_property
    def camera(self) -> Array:
        """[2, 22], forward then backward: see `fit_matches`."""
        return fit_matches(*_trusted_matches(self))

    @cached_property
    def gain(self) -> float:
        return self.source.gain_over(self.target)

    @cached_property
    def round_trip(self) -> Array:
        """[h, w]: how far from home a cell lands after going there and back."""
        error = self.forward + pull(self.backward, self.forward)
        return np.abs(error.view(np.complex64)[..., 0])

    @cached_property
    def doubt(self) -> Array:
        """[h, w]: the round trip and the change in brightness together. Past 1 is suspect."""
        mismatch = cv2.absdiff(pull(self.target.grey, self.forward), self.source.grey)
        return np.sqrt(self.round_trip**2 + (mismatch * np.float32(1 / 12)) ** 2)

    @cached_property
    def tracked_share(self) -> float:
        return float((self.round_trip < 1.5).mean())

    @cached_property
    def changed_share(self) -> float:
        return float((cv2.absdiff(self.source.grey, self.target.grey) > 8).mean())

    @cached_property
    def broken(self) -> bool:
        """True at a cut or a whip pan: the picture changed and next to nothing can be followed."""
        source, target = self.source.grey, self.target.grey
        if self.changed_share < 0.15:
            return False
        detail, matched = _detail(source), _detail(pull(target, self.forward))
        # Across a cut the two correlate at 0.2 or so, and in the wildest shots at over 0.4.
        spread = np.sqrt(np.square(detail).sum() * np.square(matched).sum())
        return bool((detail * matched).sum() <= 0.38 * spread)


def _detail(grey: Array) -> Array:
    return (grey.astype(np.float32) - cv2.blur(grey, (7, 7))).clip(-6, 6)


@cache
def cell_grid(height: int, width: int) -> Array:
    return np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)


def pull(field: Array, flow: Array) -> Array:
    """Read `field` where `flow` points."""
    where = cell_grid(*flow.shape[:2]) + flow
    return cv2.remap(field, where, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def match(source: View, target: View) -> Link:
    if cv2.norm(source.grey, target.grey, cv2.NORM_INF) <= 1:
        none = np.zeros((*source.grey.shape, 2), np.float32)
        return Link(source, target, none, none)
    if not hasattr(_per_thread, "dis"):
        _per_thread.dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        _per_thread.dis.setFinestScale(0)
    # The flow's refinement step would read a change of exposure as motion.
    a, b = source.grey, cv2.convertScaleAbs(target.grey, alpha=source.gain_over(target))
    dis = _per_thread.dis
    return Link(source, target, dis.calc(a, b, None), dis.calc(b, a, None))


def chain(links: Sequence[Link]) -> Link:
    """Join links end to end: this follows far more motion than one direct match, for less."""
    joined = links[0]
    for link in links[1:]:
        forward = joined.forward + pull(link.forward, joined.forward)
        backward = link.backward + pull(joined.backward, link.backward)
        joined = Link(joined.source, link.target, forward, backward)
    return joined


def bridge(direct: Link, steps: Iterable[Link]) -> Link:
    """The better of a direct match and the chain of `steps`, which are read only if need be."""
    if direct.tracked_share > 0.8 and not direct.broken:
        return direct
    walked = []
    for step in steps:
        if step.broken:
            return step
        walked.append(step)
    return max(direct, chain(walked), key=lambda link: (not link.broken, link.tracked_share))


def to_key_frame(link: Link | None, size_hw: Size) -> Array:
    """[H/16, W/16, 3]: each token's shift to the frame whose ViT run it shares, and the doubt."""
    tokens_hw = (size_hw[0] // 16, size_hw[1] // 16)
    if link is None:
        return np.zeros((*tokens_hw, 3), np.float32)
    return np.dstack([resize(link.forward, tokens_hw) / 8, resize(link.doubt, tokens_hw)])


def fit_matches(p: Array, q: Array, method: int = cv2.USAC_FAST, tries: int = 200) -> Array:
    """[2, 22] float32: from the points `p` to the points `q`, and then back.

    A homography (9), a fundamental matrix (9), the homography's median and 90th-percentile
    residual and its share of inliers, and the median epipolar residual. `method` and `tries`
    are for the fundamental matrix.
    """
    homography: Array = np.eye(3)
    fundamental = None
    if len(p) >= 16:
        with suppress(cv2.error):  # USAC asserts on some degenerate point sets
            found, _ = cv2.findHomography(p, q, cv2.USAC_FAST, HOMOGRAPHY_CELLS, maxIters=300)
            if found is not None and abs(np.linalg.det(found)) > 1e-3:
                homography = found
            fundamental, _ = cv2.findFundamentalMat(p, q, method, EPIPOLAR_CELLS, 0.99, tries)
    if fundamental is None or fundamental.shape != (3, 3):
        # With no parallax any epipole will do; this one makes the lines horizontal.
        fundamental = np.array([[0, 0, 0], [0, 0, -1], [0, 1, 0]]) @ homography

    p, q = (np.column_stack([points, np.ones(len(points))]) for points in (p, q))
    planar, lines = p @ homography.T, p @ fundamental.T
    off_plane = np.hypot(*(planar[:, :2] / planar[:, 2:] - q[:, :2]).T)
    off_line = np.abs((lines * q).sum(1)) / (np.hypot(lines[:, 0], lines[:, 1]) + 1e-12)
    quality = [5.0, 5.0, 0.0, 5.0]
    if len(p) >= 16:
        spread = np.sort(off_plane)[[len(p) // 2, len(p) * 9 // 10]]
        quality = [*spread, (off_plane < HOMOGRAPHY_CELLS).mean(), np.median(off_line)]
    rows = [
        [*homography.flat, *_oriented(fundamental, p, q).flat, *quality],
        [*np.linalg.inv(homography).flat, *_oriented(fundamental.T, q, p).flat, *quality],
    ]
    return np.nan_to_num(np.array(rows, np.float32))


def _oriented(fundamental: Array, p: Array, q: Array) -> Array:
    """Scale to unit norm, with the sign at which the flow mostly runs forward along the lines."""
    lines, flow = p @ fundamental.T, q - p
    along = (lines[:, 1] * flow[:, 0] - lines[:, 0] * flow[:, 1]).sum()
    return fundamental / np.copysign(np.linalg.norm(fundamental) + 1e-12, along)


def _trusted_matches(link: Link) -> tuple[Array, Array]:
    """Textured grid points that survive the round trip, and where they go."""
    height, width = link.source.grey.shape
    step = max(2, round((height * width / FIT_POINTS) ** 0.5))
    on_grid = np.s_[step // 2 :: step, step // 2 :: step]
    p = cell_grid(height, width)[on_grid]
    q = p + link.forward[on_grid]
    texture = link.source.texture[on_grid]
    keep = (link.round_trip[on_grid] < ROUND_TRIP_CELLS) & (texture > 0.4)
    keep &= ((q >= 0) & (q <= (width - 1, height - 1))).all(-1)
    return p[keep], q[keep]

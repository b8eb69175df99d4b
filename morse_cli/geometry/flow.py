"""Dense optical flow between two frames, in cells: pixels at half the working size."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import Any

import cv2
import numpy as np

from morse_cli.frames import Array, resize
from morse_cli.geometry.dis import dis, guided
from morse_cli.geometry.keypoints import Keypoints, align
from morse_cli.geometry.warping import lands_inside, warp
from morse_cli.parallel import once

CODEC_LEVELS = 6
CUT_SHARE = 0.15  # of cells; a cut changes more
WELL_TRACKED = 0.8  # the share of cells below which keypoints are asked for help


@dataclass(frozen=True)
class View:
    """One frame, prepared for matching."""

    colours: Array  # [h, w, 3] uint8
    grey: Array  # [h, w] uint8
    full_grey: Array  # [H, W] uint8
    cache: dict[Any, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, rgb: Array) -> View:
        colours = resize(rgb, (rgb.shape[0] // 2, rgb.shape[1] // 2))
        grey = cv2.cvtColor(colours, cv2.COLOR_RGB2GRAY)
        return cls(colours, grey, cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))

    @property
    def texture(self) -> Array:
        """[h, w] float32: gradient strength in the weakest direction, in grey levels."""
        weakest = partial(cv2.cornerMinEigenVal, self.grey, 3)
        return once(self.cache, "texture", lambda: 255 * np.sqrt(np.maximum(weakest(), 0)))

    @property
    def keypoints(self) -> Keypoints:
        return once(self.cache, Keypoints, lambda: Keypoints.of(self.grey))

    @property
    def detail(self) -> Array:
        """[h, w] float32: contrast to the surroundings, which light and shade leave alone."""

        def compute() -> Array:
            light = cv2.GaussianBlur(cv2.log(self.grey + np.float32(16)), (3, 3), 0.7)
            return light - cv2.blur(light, (5, 5))

        return once(self.cache, "detail", compute)

    @property
    def patch_colours(self) -> Array:
        """[H/4, W/4, 3] uint8."""
        patches_hw = (len(self.grey) // 2, self.grey.shape[1] // 2)
        return once(self.cache, "patch_colours", lambda: resize(self.colours, patches_hw))

    def gain_over(self, other: View) -> float:
        """How much brighter this view is exposed, within a factor of two."""
        gain = np.median((self.grey[::4, ::4] + 1.0) / (other.grey[::4, ::4] + 1.0))
        return float(np.clip(gain, 0.5, 2))

    def changed_share(self, other: View) -> float:
        return np.count_nonzero(cv2.absdiff(self.grey, other.grey) > 8) / self.grey.size

    def same_as(self, other: View, levels: int = CODEC_LEVELS) -> bool:
        """True if no cell differs by more than compression does."""
        return cv2.norm(self.colours, other.colours, cv2.NORM_INF) <= levels


def cached[Value](compute: Callable[[FlowPair], Value]) -> Callable[[FlowPair], Value]:
    """Keeps a function's result with the pair, for each of its two directions."""

    @wraps(compute)
    def get(pair: FlowPair) -> Value:
        return once(pair.cache, (compute, pair.flipped), lambda: compute(pair))

    return get


@dataclass(frozen=True)
class FlowPair:
    """Flow from `source` to `target` and back, each [h, w, 2] float32 as (x, y)."""

    source: View
    target: View
    forward: Array
    backward: Array
    flipped: bool = False  # this is the reverse of the pair that was made
    cache: dict[Any, Any] = field(default_factory=dict, repr=False)  # shared with the reverse

    @property
    def reverse(self) -> FlowPair:
        ends = self.target, self.source, self.backward, self.forward
        return FlowPair(*ends, not self.flipped, self.cache)

    @property
    @cached
    def gain(self) -> float:
        return self.source.gain_over(self.target)

    @property
    @cached
    def fb_error(self) -> Array:
        """[h, w]: the forward-backward error."""
        error = self.forward + warp(self.backward, self.forward)
        return np.abs(error.view(np.complex64)[..., 0])

    @property
    @cached
    def mismatch(self) -> Array:
        """[h, w] uint8: the photometric error."""
        return cv2.absdiff(warp(self.target.grey, self.forward), self.source.grey)

    @property
    @cached
    def uncertainty(self) -> Array:
        """[h, w]: the forward-backward and photometric errors together. Past 1 is suspect."""
        return np.sqrt(self.fb_error**2 + (self.mismatch * np.float32(1 / 12)) ** 2)

    @property
    @cached
    def doubtful_share(self) -> float:
        return np.count_nonzero(self.uncertainty > 1) / self.uncertainty.size

    @property
    @cached
    def tracked_share(self) -> float:
        return float((self.fb_error < 1.5).mean())

    @property
    @cached
    def is_cut(self) -> bool:
        """True at a cut or a whip pan: the picture changed and next to nothing can be tracked."""
        if self.source.changed_share(self.target) < CUT_SHARE:
            return False
        shared = lands_inside(self.forward)
        if shared.mean() < 0.25:
            return True
        greys = self.source.grey, warp(self.target.grey, self.forward)
        detail, matched = (_high_pass(grey) * shared for grey in greys)
        # Across a cut the two correlate at 0.2 or so, and in the wildest shots at over 0.4.
        spread = np.sqrt(np.square(detail).sum() * np.square(matched).sum())
        return bool((detail * matched).sum() <= 0.38 * spread)


def _high_pass(grey: Array) -> Array:
    return (grey.astype(np.float32) - cv2.blur(grey, (7, 7))).clip(-6, 6)


def _greys(source: View, target: View) -> tuple[Array, Array]:
    """Exposed alike: the flow's refinement step would read a change of exposure as motion."""
    return source.grey, cv2.convertScaleAbs(target.grey, alpha=source.gain_over(target))


def estimate(
    source: View, target: View, both_ways: bool = False, coarse: bool = False
) -> list[Array]:
    """DIS flow from `source` to `target`, and perhaps back. `coarse` costs a quarter as much."""
    if cv2.norm(source.grey, target.grey, cv2.NORM_INF) <= 1:
        return [np.zeros((*source.grey.shape, 2), np.float32)] * (1 + both_ways)
    a, b = _greys(source, target)
    return [dis(*ends, None, int(coarse)) for ends in [(a, b), (b, a)][: 1 + both_ways]]


def match(source: View, target: View) -> FlowPair:
    """Where much of the flow fails, it is found again from where keypoints say to look."""
    forward, backward = estimate(source, target, both_ways=True)
    direct = FlowPair(source, target, forward, backward)
    if direct.tracked_share > WELL_TRACKED:
        return direct
    alignment = align(source.keypoints, target.keypoints)
    if alignment is None:
        return direct
    a, b = _greys(source, target)
    forward = guided(a, b, forward, alignment)
    backward = guided(b, a, backward, alignment.reverse)
    return FlowPair(source, target, forward, backward)


def compose(steps: Sequence[FlowPair]) -> FlowPair:
    """Join pairs end to end: this follows far more motion than one direct match, for less."""
    joined = steps[0]
    for step in steps[1:]:
        forward = joined.forward + warp(step.forward, joined.forward)
        backward = step.backward + warp(joined.backward, step.backward)
        joined = FlowPair(joined.source, step.target, forward, backward)
    return joined


def best_of(direct: FlowPair, steps: Iterable[FlowPair]) -> FlowPair:
    """The direct match, or the composed `steps` if they track more. Those are read lazily."""
    if direct.tracked_share > WELL_TRACKED and not direct.is_cut:
        return direct
    walked = []
    for step in steps:
        if step.is_cut:
            return step
        walked.append(step)
    return max(direct, compose(walked), key=lambda pair: (not pair.is_cut, pair.tracked_share))

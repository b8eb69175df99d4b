"""Moving light, night, fog, a bonnet and the like, laid over finished pictures."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from morse_cli.frames import Array, enlarge, resize
from morse_cli.rendering.lens import smeared
from morse_cli.rendering.props import Props, log_uniform, smooth_noise


def moving_light(rng: Generator, pictures: list[Array], ticks: Sequence[int]) -> list[Array]:
    """The shade of leaves or of a cloud, or a beam, that sweeps or sways over part of the scene."""
    size_hw = pictures[0].shape[:2]
    blots = smooth_noise(rng, size_hw, int(log_uniform(rng, 7, 70))) - rng.uniform(-0.3, 0.7)
    blots = (0.5 + blots * log_uniform(rng, 0.7, 6)).clip(0, 1)
    rows = np.linspace(-1, 1, size_hw[0], dtype=np.float32)[:, None]
    area = smooth_noise(rng, size_hw, 3) + rng.uniform(0, 2.5) * rows + rng.normal(0, 0.4)
    if rng.random() < 0.5:  # through a window, or past a wall
        columns = np.linspace(-1, 1, size_hw[1], dtype=np.float32) * rng.choice([-1, 1])
        walls = (
            rows - rng.uniform(-0.3, 0.6),
            columns + rng.normal(0, 0.3) * rows + rng.uniform(0, 1),
        )
        area = (4 * np.minimum(*walls)).astype(np.float32)
    area *= log_uniform(rng, 2, 30)
    blots = np.maximum(blots, np.float32(rng.uniform(-0.6, 0.4)))
    depth = -rng.uniform(0.2, 0.65) if rng.random() < 0.75 else rng.uniform(0.2, 1.2)
    tint = (depth * np.exp(rng.normal(0, 0.05, 3))).astype(np.float32)
    step, rate = rng.normal(0, (1, 0.5)) * log_uniform(rng, 0.4, 7), log_uniform(rng, 0.03, 0.6)
    bounded, lit = rng.random() < 0.5, []
    for picture, tick in zip(pictures, ticks, strict=True):
        shift = np.column_stack([np.eye(2), step * np.sin(rate * tick) / rate])
        light = blots * area.clip(0, 1) if bounded else blots
        light = cv2.warpAffine(light, shift, size_hw[::-1], borderMode=cv2.BORDER_REFLECT)
        light = light if bounded else light * area.clip(0, 1)
        lit.append(cv2.multiply(picture, 1 + light[..., None] * tint, dtype=cv2.CV_8U))
    return lit


def snowfall(rng: Generator, pictures: list[Array], ticks: Sequence[int]) -> list[Array]:
    """Faint flakes or streaks all over the picture, which draw the flow away from the scene."""
    size_hw, count = pictures[0].shape[:2], int(log_uniform(rng, 200, 4000))
    wind = rng.normal((0, 0.7), (0.8, 0.3)) * log_uniform(rng, 1, 12)
    steps = wind * rng.uniform(0.4, 1.6, (count, 1)) + rng.normal(0, 0.2, (count, 2)) * wind.std()
    places, glints = rng.random((count, 2)) * size_hw[::-1], rng.exponential(1, count)
    blur, shutter, strength = rng.uniform(0.6, 1.6), rng.uniform(0, 0.5), rng.uniform(0.1, 0.5)
    snowed = []
    for picture, tick in zip(pictures, ticks, strict=True):
        x, y = (np.floor(places + tick * steps).astype(int) % size_hw[::-1]).T
        veil = np.zeros(size_hw, np.float32)
        veil[y, x] = glints * strength * 5 * blur**2
        veil = smeared(cv2.GaussianBlur(veil, (0, 0), blur), shutter * wind).clip(0, 0.7)
        snowed.append(cv2.blendLinear(picture, np.full_like(picture, 235), 1 - veil, veil))
    return snowed


def bonnet(rng: Generator, props: Props, pictures: list[Array]) -> tuple[list[Array], Array]:
    """A dashboard or a bonnet that rides with the camera, and the [H, W] mask of what it hides."""
    height, width = size_hw = pictures[0].shape[:2]
    y, x = np.linspace(0, 1, height)[:, None], np.linspace(-1, 1, width)
    edge = rng.uniform(0.65, 0.93) + rng.normal(0.04, 0.05) * x * x + rng.normal(0, 0.03) * x
    hidden = y > edge
    if rng.random() < 0.25:  # a pillar
        hidden |= x * rng.choice([-1, 1]) > rng.uniform(0.5, 0.9) + 0.3 * y
    paint = cv2.convertScaleAbs(
        enlarge(props.surface(rng, 200), size_hw), alpha=log_uniform(rng, 0.15, 1), beta=10
    )
    ghost = enlarge(props.surface(rng, 96), size_hw)  # in the windscreen
    glass, gloss = rng.uniform(0, 0.4) * (rng.random() < 0.6), rng.uniform(0, 0.45)
    mirror = np.array([[1, 0, 0], [0, -0.6, height * (edge.mean() + 0.35)]])
    covered = []
    for picture in pictures:
        shine = cv2.warpAffine(picture, mirror, (width, height), borderMode=cv2.BORDER_REFLECT)
        shine = cv2.addWeighted(paint, 1 - gloss, cv2.blur(shine, (5, 3)), gloss, 0)
        seen = cv2.addWeighted(picture, 1 - glass, ghost, glass, 0)
        covered.append(cv2.copyTo(shine, hidden.view(np.uint8), seen))
    return covered, hidden


def logo(rng: Generator, props: Props, pictures: list[Array]) -> tuple[list[Array], Array]:
    """A broadcaster's mark near a corner, and its [H, W] mask."""
    size_hw = pictures[0].shape[:2]
    sides = (rng.uniform(0.04, 0.14, 2) * max(size_hw) * (0.6, 1)).astype(int) + 2
    top, left = ((size_hw - sides) * np.abs(rng.integers(2, size=2) - 0.1 * rng.random(2))).astype(
        int
    )
    hidden, paint = np.zeros(size_hw, np.uint8), enlarge(props.surface(rng, 200), size_hw)
    hidden[top : top + sides[0], left : left + sides[1]] = (
        enlarge(props.silhouette(rng), tuple(sides)) > 127
    )
    paint = cv2.add(paint // 2, (*rng.uniform(0, 160, 3), 0))
    return [cv2.copyTo(paint, hidden, picture.copy()) for picture in pictures], hidden > 0


def upset(rng: Generator, pictures: list[Array]) -> tuple[list[Array], list[Array]]:
    """A flash, a cast of colour or a filter's blade in a few frames, and what each has hidden."""
    height, width = pictures[0].shape[:2]
    pictures, hidden = list(pictures), [np.zeros((height, width), bool) for _ in pictures]
    first = int(rng.integers(-2, 2)) + len(pictures) // 2
    for frame in range(first, min(first + int(rng.integers(1, 4)), len(pictures))):
        if rng.random() < 0.4:
            along = (
                np.linspace(0, 1, width)
                if rng.random() < 0.6
                else np.linspace(0, 1, height)[:, None]
            )
            hidden[frame] |= np.abs(along - rng.integers(2)) < rng.uniform(0.1, 0.7)
            pictures[frame] = np.where(
                hidden[frame][..., None], np.uint8(rng.integers(12)), pictures[frame]
            )
        else:
            gains = log_uniform(rng, 0.5, 4) * np.exp(rng.normal(0, 0.3 * rng.random(), 3))
            pictures[frame] = cv2.transform(pictures[frame], np.diag(gains))
    return pictures, hidden


def poor_sight(rng: Generator, pictures: list[Array]) -> list[Array]:
    """Grey, fog, night, a small sensor, and a change of exposure or to infrared."""
    size_hw, levels = pictures[0].shape[:2], np.linspace(0, 1, 256)
    grey, curve = rng.random() < 0.13, levels
    if (kind := rng.random()) < 0.07:
        contrast = rng.uniform(0.2, 0.55)
        curve = contrast * levels + (1 - contrast) * rng.uniform(0.3, 0.9)
    elif kind < 0.13:
        curve = rng.uniform(0.3, 0.9) * levels ** rng.uniform(1.3, 2.4)
    looks = [(grey, curve)] * len(pictures)
    if rng.random() < 0.06:
        after = (log_uniform(rng, 0.45, 2.4) * curve ** log_uniform(rng, 0.6, 1.5)).clip(0, 1)
        switch, other = rng.integers(1, len(pictures)), (grey or rng.random() < 0.5, after)
        looks = (looks[:switch] + [other] * (len(pictures) - switch))[:: rng.choice([1, -1])]
    scale = rng.uniform(0.4, 0.8) if rng.random() < 0.15 else 1
    small_hw = round(size_hw[0] * scale), round(size_hw[1] * scale)
    seen = []
    for picture, (is_grey, own) in zip(pictures, looks, strict=True):
        picture = cv2.transform(picture, np.full((3, 3), 1 / 3)) if is_grey else picture
        picture = cv2.LUT(picture, (255 * own).round().astype(np.uint8))
        seen.append(resize(resize(picture, small_hw), size_hw))
    return seen

"""The kinds of clip that a recipe can mix."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator

from morse_cli.frames import Array, Size, resize
from morse_cli.geometry.matches import FAR_GAPS, NEAR_GAPS
from morse_cli.geometry.warping import pixel_grid
from morse_cli.rendering import raster
from morse_cli.rendering.cards import Label, Scene
from morse_cli.rendering.conditions import bonnet, logo, moving_light, poor_sight, snowfall, upset
from morse_cli.rendering.lens import Lens, Mount, expose
from morse_cli.rendering.props import Props, log_uniform, smooth_noise
from morse_cli.rendering.traps import TrapBuilder, bare
from morse_cli.training.flat import Flat
from morse_cli.training.footage import Footage, Video, difference, pick, recolour
from morse_cli.training.labelled import NEAR, LabelledClip, Ticks, subtracted
from morse_cli.training.recipe import SCENES, TRAPS
from morse_cli.training.vivid import Vivid
from morse_cli.video.stills import IGNORED

FAR_PX = 1.2  # less than this against a far frame has no label: those who stand still sway as much
BONNETS = {"street": 0.6, "static": 0.08, "walk": 0.06}
UNSTEADY = {"traffic": 0.6, "varied": 0.3, "watched": 0.5, "big": 0.2, "crowd": 0.2, "light": 0.15}


@dataclass
class ClipSampler:
    rng: Generator
    footage: Footage
    size_hw: Size

    def shoot(self, kind: str) -> LabelledClip:
        """In real conditions, through a camera with a real one's faults, and then to size."""
        rng = self.rng
        clip = self._rendered(kind) if kind in SCENES else getattr(self, f"_{kind}")()
        pictures, hidden = clip.pictures, np.zeros((1, 1), bool)
        source = clip.ticks.index(0)
        if kind == "light" or rng.random() < 0.07:
            pictures = moving_light(rng, pictures, clip.ticks)
        wear = 0 if kind == "flat" and rng.random() < 0.6 else 0.5 if clip.pose is None else 1
        if rng.random() < UNSTEADY.get(kind, 0.06):
            mount = Mount(rng, pictures[0].shape[:2], clip.ticks)
            pictures = [mount.picture(*frame) for frame in enumerate(pictures)]
            labels = {tick: mount.labels(source, own) for tick, own in clip.labels.items()}
            clip = replace(clip, labels=labels, pose=None)
        if rng.random() < (0.08 if kind in ("varied", "moving") else 0.025):
            pictures = snowfall(rng, pictures, clip.ticks)
        if rng.random() < BONNETS.get(kind, 0.01):
            pictures, hidden = bonnet(rng, self.footage, pictures)
        elif rng.random() < 0.04:
            pictures, hidden = logo(rng, self.footage, pictures)
        if rng.random() < (0.25 if kind in ("light", "wobble") else 0.02):
            pictures, blacked = upset(rng, pictures)
            hidden = hidden | blacked[source]
        lens = Lens(rng, pictures[0].shape[:2], len(pictures), moving=rng.random() < 0.6)
        pictures = poor_sight(rng, [lens.picture(*frame) for frame in enumerate(pictures)])
        pictures = expose(rng, pictures, True, wear)
        nearest = partial(
            cv2.resize, dsize=self.size_hw[::-1], interpolation=cv2.INTER_NEAREST_EXACT
        )
        labels = {t: nearest(lens.labels(source, own * ~hidden)) for t, own in clip.labels.items()}
        return replace(clip, pictures=[resize(p, self.size_hw) for p in pictures], labels=labels)

    def _ticks(self, chance: float = 1, most: int = FAR_GAPS) -> Ticks:
        """With this chance of far frames, which are nearer at low frame rates."""
        far = (
            FAR_GAPS if self.rng.random() < 0.7 else int(self.rng.integers(NEAR_GAPS + 1, FAR_GAPS))
        )
        far = min(far, most)
        return (-far, *NEAR, far) if far > NEAR_GAPS and self.rng.random() < chance else NEAR

    def _rendered(self, kind: str) -> LabelledClip:
        """Steps run from a tenth of a pixel, to a fifth of the frame as between photographs."""
        rng, size_hw, ticks, speed = self.rng, self.size_hw, self._ticks(), self.rng.random()
        props: Props = self.footage
        liveliness = float(rng.choice([0, 0.8], p=[0.8, 0.2] if kind in TRAPS else [0.3, 0.7]))
        motion: dict[str, Any] = {"restlessness": 0.06, "freedom": 1.5}
        if kind == "creep":
            motion["creeps"], liveliness = True, 0.8
        elif kind == "traffic":
            liveliness = 0.8
        elif speed < (0.45 if kind in TRAPS else 0.22) and kind != "water":
            ticks, pace = NEAR, log_uniform(rng, 1.5, 7)
            liveliness *= rng.random() < 0.8
            motion |= {"pace": pace, "leap": log_uniform(rng, 0.5, 3), "freedom": pace**0.5}
        elif speed < 0.34:
            ticks, motion["leap"] = self._ticks(0.5), log_uniform(rng, 2, 30)
        elif speed < (0.65 if kind == "big" else 0.42):
            motion["creeps"] = True
        elif speed < 0.58:
            motion["leap"] = log_uniform(rng, 0.2, 0.7)
        if ticks == NEAR:
            motion["tempo"] = np.clip(motion.get("pace", 1) * motion.get("leap", 1), 1, 12)
        if kind == "street":
            motion["freedom"] *= 1.7
        if rng.random() < (0.2 if kind in ("orbit", "rows") else 0.45):
            props = Vivid(self.footage, 0.85 * (rng.random() < 0.4))
        # Shrinking smooths each edge, as a real lens does.
        if kind == "tiny" or (kind != "creep" and speed > 0.65 and rng.random() < 0.5):
            size_hw = (size_hw[0] * 3 // 2, size_hw[1] * 3 // 2)
        for _ in range(4):  # until the movers are in sight, and leave the world in sight too
            builder = TrapBuilder(rng, props, size_hw, 2 * ticks[-1] + 1, liveliness, **motion)
            scene = getattr(builder, f"{kind}_scene")()
            source = raster.draw(scene, ticks[-1])
            moving = raster.label(scene, source, 0) == Label.MOVING
            if not liveliness or kind == "tiny" or 0.002 < moving.mean() < 0.65:
                break
        return _film(scene, ticks, source=source)

    def _light(self) -> LabelledClip:
        """A fixed camera on a real scene, over which `shoot` will sweep some light."""
        rng, ticks = self.rng, self._ticks()
        plate = self.footage.backdrop(rng, self.size_hw)[0]
        if rng.random() < 0.4:  # where the light is all the pattern that there is
            horizon = int(rng.uniform(0.3, 0.7) * len(plate))
            plate[horizon:] = bare(rng, plate[horizon:])
        plates = [plate] * (2 * ticks[-1] + 1)
        if rng.random() < 0.7:
            return _alike(ticks, plates[: len(ticks)], np.zeros(self.size_hw, np.uint8))
        builder = TrapBuilder(rng, self.footage, self.size_hw, len(plates), 1)
        return _film(builder.over_plates(plates), ticks)

    def _flat(self) -> LabelledClip:
        rng, ticks = self.rng, self._ticks()
        ground, paint = pick(
            rng, [(Flat(), Flat())] * 4 + [(Flat(), self.footage), (self.footage, Flat())]
        )
        plates = [ground.backdrop(rng, self.size_hw)[0]] * (2 * ticks[-1] + 1)
        leap = log_uniform(rng, 0.3, 2)
        return _film(
            TrapBuilder(rng, paint, self.size_hw, len(plates), 1, leap=leap).over_plates(plates),
            ticks,
        )

    def _sway(self) -> LabelledClip:
        """Nobody stands perfectly still, and that does not make their whole body a mover."""
        builder, ticks = self._among_people(1)
        return self._drifting(builder.gesture_scene(), ticks, self._swaying(builder, 0.3))

    def _posed(self) -> LabelledClip:
        """Nor while the camera goes round them."""
        builder, ticks = self._among_people(0.8 * (self.rng.random() < 0.2))
        scene = builder.orbit_scene()
        return self._drifting(scene, ticks, self._swaying(builder, 0.6))

    def _lean(self) -> LabelledClip:
        """Nor does shifting their weight while they wave: the arm is what moves."""
        rng, speed_px = self.rng, self.rng.uniform(0.1, 1.1)
        for _ in range(6):  # with no part that plainly moves, the drift would be the motion
            builder, ticks = self._among_people(1)
            scene = builder.waving_scene()
            source = raster.draw(scene, ticks[-1])
            labels = raster.label(scene, source, ticks[-1] + 1, 0.5 + 1.5 * speed_px)
            if 0.004 < (labels == Label.MOVING).mean() < 0.15:
                break
        step_px = np.array([rng.choice([-1, 1]), rng.normal(0, 0.3), 0]) * speed_px
        time = builder.ticks - ticks[-1]
        path_px = (time + rng.normal(0, 0.04) * time**2) * step_px
        return self._drifting(scene, ticks, path_px)

    def _among_people(self, liveliness: float) -> tuple[TrapBuilder, Ticks]:
        ticks, props = self._ticks(), self.footage.of_people()
        return TrapBuilder(
            self.rng, props, self.size_hw, 2 * ticks[-1] + 1, liveliness, 0.06
        ), ticks

    def _swaying(self, builder: TrapBuilder, fastest_px: float) -> Array:
        rng, rate = self.rng, log_uniform(self.rng, 0.1, 0.5)
        reach_px = rng.normal(0, (1, 0.5, 0)) * log_uniform(rng, 0.05, fastest_px) / rate
        return np.sin(builder.ticks * rate + rng.uniform(0, 7)) * reach_px

    def _drifting(self, scene: Scene, ticks: Ticks, path_px: Array) -> LabelledClip:
        lean, cards = np.array([1, 0, -self.rng.random()]), []  # the feet move less than the head
        for card in scene.cards:
            if card.label != Label.BACKGROUND:
                path = path_px * (card.poses[0, 0, 2] / scene.camera.focal_px[0])
                card = replace(card, poses=card.poses + lean[:, None] * path[:, None])
            cards.append(card)
        return _film(scene, ticks, shown=replace(scene, cards=cards))

    def _wobble(self) -> LabelledClip:
        """A real picture that breathes, as a standing subject or a codec makes it."""
        rng, size_hw, ticks = self.rng, self.size_hw, self._ticks()
        picture, mask = self.footage.backdrop(rng, size_hw)
        cells = int(rng.integers(2, 9))
        if mask is None:
            mask = (smooth_noise(rng, size_hw, cells + 2) > rng.random()) * np.uint8(255)
        reach = np.dstack([smooth_noise(rng, size_hw, cells) for _ in "xy"]) + rng.normal(0, 1, 2)
        reach *= log_uniform(rng, 0.1, 0.6) / np.sqrt(np.square(reach).sum(-1).mean())
        reach *= cv2.blur(mask, (3, 3))[..., None] / 255
        pan, rate = rng.normal(0, 1, 2) * (rng.random() < 0.4), rng.uniform(0.15, 0.9)
        shifts = (np.float32(np.sin(rate * tick) * reach + tick * pan) for tick in ticks)
        remap = partial(cv2.remap, interpolation=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
        pictures = [remap(picture, pixel_grid(*size_hw) + shift, None) for shift in shifts]
        return _alike(ticks, pictures, np.zeros(size_hw, np.uint8))

    def _run(self, videos: list[Video], strides: list[int], jitter: float) -> tuple[Ticks, Video]:
        rng, video = self.rng, pick(self.rng, videos)
        last = len(video.pictures) - 1
        stride = max(1, min(pick(rng, strides), last // (2 * NEAR_GAPS)))
        ticks = self._ticks(1 if stride < 4 else 0.4, last // stride // 3 + 1)
        near = NEAR_GAPS * stride
        source = int(rng.integers(min(near, last), max(near, last - near) + 1))
        # As in inference, a far frame is nearer where the clip ends, or is left out.
        behind, ahead = (max(room // stride, NEAR_GAPS) for room in (source, last - source))
        ticks = tuple(sorted({min(max(tick, -behind), ahead) for tick in ticks}))
        frames = (source + stride * np.array(ticks)).clip(0, last).tolist()
        if rng.random() < 0.4:
            ticks, frames = tuple(-tick for tick in reversed(ticks)), frames[::-1]
        run = video.crop(rng, frames, self.size_hw, rng.choice([0, 0, jitter]), ticks)
        return ticks, replace(run, pictures=recolour(rng, run.pictures))

    def _subjects(self, videos: list[Video], strides: list[int]) -> LabelledClip:
        ticks, run = self._run(videos, strides, 4)
        mask = run.masks[ticks.index(0)]
        labels = (mask > IGNORED) * np.uint8(Label.MOVING)
        labels[mask == IGNORED] = Label.UNKNOWN
        return replace(_alike(ticks, run.pictures, labels), subjects=True)

    def _moving(self) -> LabelledClip:
        return self._subjects(self.footage.moving, [1, 1, 1, 1, 1, 2, 3, 5, 6, 8, 10, 12])

    def _varied(self) -> LabelledClip:
        return self._subjects(self.footage.varied, [1, 1, 1, 1, 1, 1, 2, 3, 6, 12])

    def _watched(self) -> LabelledClip:
        ticks, run = self._run(self.footage.watched, [1, 1, 2, 12], 0)
        source, mask = (each[ticks.index(0)] for each in (run.pictures, run.masks))
        others = zip(ticks, run.pictures, strict=True)
        labels = {tick: subtracted(mask, difference(source, rgb)) for tick, rgb in others if tick}
        return LabelledClip(ticks, run.pictures, labels)

    def _static(self) -> LabelledClip:
        ticks, run = self._run(self.footage.static, [1, 1, 1, 1, 2, 2, 3, 4, 7], 4)
        return _alike(ticks, run.pictures, np.zeros(self.size_hw, np.uint8))

    def _pasted(self) -> LabelledClip:
        still = self._static()
        far, leap = max(map(abs, still.ticks)), float(self.rng.choice([1, 1, 3, 8]))
        plates = [still.pictures[0]] * (2 * far + 1)
        for tick, picture in zip(still.ticks, still.pictures, strict=True):
            plates[far + tick] = picture
        for _ in range(4):
            builder = TrapBuilder(self.rng, self.footage, self.size_hw, len(plates), 1, leap=leap)
            scene = builder.over_plates(plates)
            if ((source := raster.draw(scene, far)).owner >= 0).any():
                break
        return replace(_film(scene, still.ticks, source=source), pose=None)


def _alike(ticks: Ticks, pictures: list[Array], labels: Array) -> LabelledClip:
    return LabelledClip(ticks, pictures, {tick: labels for tick in ticks if tick})


def _film(
    scene: Scene, ticks: Ticks, shown: Scene | None = None, source: raster.Drawing | None = None
) -> LabelledClip:
    """Around the middle frame. `shown` is drawn in the scene's place, and takes its labels."""
    middle = len(scene.camera.positions) // 2
    source = source or raster.draw(shown or scene, middle)
    pictures = [(raster.draw(shown or scene, middle + t) if t else source).rgb for t in ticks]
    labels = {
        tick: raster.label(
            scene, source, middle + tick, raster.MOVING_PX if tick in NEAR else FAR_PX
        )
        for tick in ticks
        if tick
    }
    return LabelledClip(ticks, pictures, labels, scene.camera.pose_between(middle, middle + 1))

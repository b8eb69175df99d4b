from fractions import Fraction

import numpy as np
from media import overlap, pictures_in, save_pictures, scenery, slide
from PIL import Image

from morse_cli.frames import Frame, Mask, Stamp, connected_regions
from morse_cli.objects.carrier import grow
from morse_cli.objects.grower import SQUARE, find_objects, regions_of


def patch(x, y, side):
    inside = np.zeros(SQUARE, bool)
    inside[y : y + side, x : x + side] = True
    return inside


def mask_of(region, tick=0):
    logits = np.where(region, 6, -6).astype(np.float32)
    stamp = Stamp(tick, Fraction(tick, 24), "", SQUARE)
    return Mask(stamp, logits, identities=connected_regions(region)[0])


def grown(region, proposal, at_once=1):
    """By a SAM that proposes the same object whatever it is asked."""
    mask = mask_of(region)
    answer = np.where(proposal, 9, -9).astype(np.float32)[None], np.array([0.99])
    found = find_objects(*regions_of(mask), [], lambda prompts: [answer] * len(prompts), at_once)
    return [logits > 0 for logits in found.values()]


def test_two_parts_give_one_object_however_they_are_batched():
    parts, body = patch(55, 55, 20) | patch(90, 90, 15), patch(50, 50, 60)
    assert all(np.array_equal(grown(parts, body, at_once), [body]) for at_once in (1, 16))


def test_the_region_decides_what_moves():
    body, wall = patch(50, 50, 60), patch(20, 20, 200)
    assert grown(patch(0, 0, 0), body) == []
    assert np.array_equal(grown(patch(60, 60, 20), body), [body])
    assert np.array_equal(grown(patch(60, 60, 6), wall), [patch(60, 60, 6)])


class WholeBody:
    """A SAM that finds the box which slides along with the picture, and counts its runs."""

    largest_batch, runs = 1, 0

    def embed(self, pictures):
        self.runs += len(pictures)
        return [int(rgb[0, 0, 0]) for rgb in pictures]

    def propose(self, tick, prompts):
        body = np.where(patch(50 + 2 * tick, 50, 80), 9, -9).astype(np.float32)
        return [(body[None], np.array([0.99]))] * len(prompts)


def test_an_object_is_grown_now_and_then_and_never_blinks():
    world, sam, masks, frames = scenery(0, (512, 512)), WholeBody(), [], []
    for tick in range(13):
        arm = patch(60 + 2 * tick, 60, 30 * (tick != 4))
        masks.append(mask_of(arm, tick))
        frames.append(Frame(masks[-1].stamp, slide(world, 4 * tick)))
        frames[-1].rgb[0, 0] = tick
    for tick, mask in zip(range(13), grow(masks, frames, sam), strict=True):
        assert overlap(mask.moving & (mask.identities == 1), patch(50 + 2 * tick, 50, 80)) > 0.93
    assert sam.runs == 3


def test_sam_grows_an_arm_into_one_figure(morse, tmp_path, staged):
    demo = staged()
    save_pictures(tmp_path / "in", ["0.png", "1.png"], demo.frames([24, 27]))
    assert morse("segment", "in", "--out", "m", "--instances", "--objects").code == 0
    first, second = pictures_in(tmp_path / "m")
    assert Image.open(tmp_path / "m/0.png").mode == "P"
    assert overlap(first == 1, demo.moved(24, 60)) > 0.75
    assert overlap(second == 1, demo.moved(27, 60)) > 0.75

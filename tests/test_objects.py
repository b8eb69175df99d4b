from fractions import Fraction

import numpy as np
from media import overlap, pictures_in, save_pictures, scenery, slide
from PIL import Image

from morse_cli.frames import Frame, Mask, Stamp
from morse_cli.objects.grower import SQUARE, find_objects, regions_of
from morse_cli.objects.identities import Identities


def patch(x, y, side):
    inside = np.zeros(SQUARE, bool)
    inside[y : y + side, x : x + side] = True
    return inside


def grown(region, proposal, at_once=1):
    """By a SAM that proposes the same object whatever it is asked."""
    mask = Mask(Stamp(0, Fraction(0), "", SQUARE), np.where(region, 6, -6).astype(np.float32))
    answer = np.where(proposal, 9, -9).astype(np.float32)[None], np.array([0.99])
    found = find_objects(*regions_of(mask), [], lambda prompts: [answer] * len(prompts), at_once)
    return [logits > 0 for logits in found]


def test_two_parts_give_one_object_however_they_are_batched():
    parts, body = patch(55, 55, 20) | patch(90, 90, 15), patch(50, 50, 60)
    assert all(np.array_equal(grown(parts, body, at_once), [body]) for at_once in (1, 16))


def test_the_region_decides_what_moves():
    body, wall = patch(50, 50, 60), patch(20, 20, 200)
    assert grown(patch(0, 0, 0), body) == []
    assert np.array_equal(grown(patch(60, 60, 20), body), [body])
    assert np.array_equal(grown(patch(60, 60, 6), wall), [patch(60, 60, 6)])


def test_objects_keep_their_numbers_through_a_pan_and_a_rest():
    identities, world, seen = Identities(), scenery(0, (512, 512)), []
    for n in range(6):
        time = Fraction(n, 24)
        identities.follow(Frame(Stamp(n, time, "", (512, 512)), slide(world, 12 * n)))
        first, second = patch(20 + 6 * n, 20, 15), patch(20 + 6 * n, 100, 15)
        objects = [[first, second], [second, first], [second]][n % 3]
        seen.append(identities.assign(time, objects))
    assert seen == [[1, 2], [2, 1], [2]] * 2


def test_sam_grows_an_arm_into_one_figure(morse, tmp_path, staged):
    demo = staged()
    save_pictures(tmp_path / "in", ["0.png", "1.png"], demo.frames([24, 27]))
    assert morse("segment", "in", "--out", "m", "--instances").code == 0
    first, second = pictures_in(tmp_path / "m")
    assert Image.open(tmp_path / "m/0.png").mode == "P"
    assert overlap(first == 1, demo.moved(24, 60)) > 0.75
    assert overlap(second == 1, demo.moved(27, 60)) > 0.75

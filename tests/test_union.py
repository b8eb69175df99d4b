import io
from fractions import Fraction

import numpy as np
import pytest
from media import scenery

from morse_cli.frames import Stamp
from morse_cli.geometry.flow import View
from morse_cli.inference.postprocess import FrameLogits
from morse_cli.inference.repeats import UniqueFrame
from morse_cli.inference.union import Shot


def test_faint_far_motion_is_carried_under_a_low_threshold():
    rgb, nothing = scenery(0, (64, 96)), np.full((32, 48), -10, np.float32)
    stamps = [Stamp(n, Fraction(n, 24), str(n), (64, 96)) for n in range(3)]
    frames = [
        FrameLogits(s.index, UniqueFrame(rgb, View.of(rgb), [s]), nothing, {}) for s in stamps
    ]
    far = {key: np.full_like(nothing, -2.5) for key in (0, 1)}
    logits = Shot(frames, io.BytesIO()).finish((1, far), cutoff=-3).logits
    np.testing.assert_allclose(logits, -2.5, atol=1e-5)


@pytest.mark.parametrize(("step", "followed"), [(3, True), (60, False)])
def test_marks_follow_a_thing_back_to_where_it_rested_only_if_it_can_be_tracked(step, followed):
    frames = []
    for n, left in enumerate([20, 20, 20 + step]):
        rgb, logits = scenery(0, (96, 160)), np.full((48, 80), -10, np.float32)
        rgb[24:72, left : left + 48] = scenery(1, (48, 48))
        logits[12:36, left // 2 : left // 2 + 24] = 6 if n == 2 else -10
        stamp = Stamp(n, Fraction(n, 4), str(n), (96, 160))
        frames.append(FrameLogits(n, UniqueFrame(rgb, View.of(rgb), [stamp]), logits, {}))
    *_, first = Shot(frames, io.BytesIO()).tracked(range(3)[::-1])
    assert (first[12:36, 10:34] > 0).mean() == pytest.approx(int(followed), abs=0.2)
    assert not (first[:, 40:] > 0).any()

import io
from fractions import Fraction

import numpy as np
from media import scenery

from morse_cli.frames import Stamp
from morse_cli.geometry.flow import View
from morse_cli.inference.postprocess import FrameLogits
from morse_cli.inference.timeline import UniqueFrame
from morse_cli.inference.union import Shot


def test_faint_far_motion_is_carried_under_a_low_threshold():
    rgb, nothing = scenery(0, (64, 96)), np.full((32, 48), -10, np.float32)
    stamps = [Stamp(n, Fraction(n, 24), str(n), (64, 96)) for n in range(3)]
    frames = [
        FrameLogits(s.index, UniqueFrame(rgb, View.of(rgb), [s]), nothing, {}) for s in stamps
    ]
    far = {key: np.full_like(nothing, -2.5) for key in (0, 1)}
    _, logits = Shot(frames, io.BytesIO()).finish((1, far), cutoff=-3)
    np.testing.assert_allclose(logits, -2.5, atol=1e-5)

"""The shipped weights' logits, pinned. After a change of model: python tests/test_pinned.py"""

from pathlib import Path

import numpy as np
import pytest
from conftest import Demo

from morse_cli import Segmenter

PINS = Path(__file__).with_name("data") / "logits.npz"
STEPS = 12  # to a logit, as stored
CASES = {
    "pair": {"granularity": "pair"},
    "window": {},
    "two targets": {"targets": 2},
    "six targets": {"targets": 6},
    "union": {"granularity": "union"},
    "query": {},
}


def logits_of(case, demo):
    """In float32, which every processor has."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: False)
        patch.setattr("torch.backends.cpu.get_cpu_capability", lambda: "DEFAULT")
        segmenter = Segmenter(size=256, device="cpu", **CASES[case])
    if case == "query":
        points = np.mgrid[100:260:4, 40:240:4].reshape(2, -1).T
        chance = segmenter.query(*demo.frames([50, 52]), points).clip(5e-5, 1 - 5e-5)
        return np.log(chance / (1 - chance))
    frames = demo.frames(range(32, 56, 2) if case == "union" else range(50, 57))
    return np.array([mask.logits for mask in segmenter.segment(frames, fps=12)])[::3]


@pytest.mark.parametrize("case", CASES)
def test_the_logits_are_as_pinned(case, staged):
    found, pinned = logits_of(case, staged()), np.load(PINS)[case] / STEPS
    assert (pinned > 0).sum() > 200
    # Processors differ by 0.02, and releases of OpenCV by up to 0.25.
    assert np.abs(found - pinned)[np.maximum(found, pinned) > -6].mean() < 0.3
    assert ((found > 0) != (pinned > 0)).sum() < 0.03 * (pinned > 0).sum()


if __name__ == "__main__":
    pins = {case: (logits_of(case, Demo()) * STEPS).round().astype(np.int8) for case in CASES}
    np.savez_compressed(PINS, **pins)

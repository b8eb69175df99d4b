"""Each shortcut against the plain way."""

import numpy as np
import pytest
import torch
from media import overlap

from morse_cli import Segmenter
from morse_cli.inference import pipeline


def masks(segmenter, staged):
    return np.array([mask.moving for mask in segmenter.segment(staged().frames(range(50, 58)))])


@pytest.fixture(scope="module")
def plain(staged):
    """The ViT on every frame, every cell queried, in float32."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "KEY_REACH", 0)
        patch.setattr("morse_cli.model.device.fastest_precision", lambda _: torch.float32)
        patch.setattr("morse_cli.inference.predictor.favours_int8", lambda _: False)
        patch.setattr("morse_cli.model.network.UNSURE", np.inf)
        patch.setattr("morse_cli.model.network.QUERIED_SHARE", 1)
        return masks(Segmenter(device="cpu"), staged)


def test_the_default(segmenter, staged, plain):
    assert overlap(masks(segmenter(device="cpu"), staged), plain) > 0.9


def test_fast(segmenter, staged, plain):
    assert overlap(masks(segmenter(fast=True), staged), plain) > 0.75


def test_bfloat16(segmenter, staged, monkeypatch):
    frames = staged().frames([50, 52])
    monkeypatch.setattr("morse_cli.inference.predictor.favours_int8", lambda _: False)
    monkeypatch.setattr("morse_cli.model.device.fastest_precision", lambda _: torch.bfloat16)
    narrow = Segmenter(size=256)
    monkeypatch.setattr("morse_cli.model.device.fastest_precision", lambda _: torch.float32)
    both = narrow, Segmenter(size=256)
    assert overlap(*(each.pair(*frames).moving for each in both)) > 0.97
    assert overlap(*(masks(each, staged) for each in both)) > 0.97


def test_a_batch_that_does_not_fit_shrinks(segmenter, staged, monkeypatch):
    tight = Segmenter(fast=True)
    encode = tight._predictor.model.encode_frames

    def one_frame_only(rgb, *rest):
        if len(rgb) > 1:
            raise torch.OutOfMemoryError
        return encode(rgb, *rest)

    monkeypatch.setattr(tight._predictor.model, "encode_frames", one_frame_only)
    assert overlap(masks(tight, staged), masks(segmenter(fast=True), staged)) > 0.98
    assert tight._predictor.largest_batch == 1

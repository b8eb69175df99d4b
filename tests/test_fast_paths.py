"""Each shortcut against the plain way."""

import numpy as np
import pytest
import torch
from media import overlap

from morse_cli import Segmenter
from morse_cli.inference import caution, engine


def masks(segmenter, staged):
    return np.array([mask.moving for mask in segmenter.segment(staged().frames(range(50, 58)))])


@pytest.fixture(scope="module")
def plain(staged):
    """The ViT on every frame, every cell queried, one pair at a time, in float32."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine, "CARRY", 0)
        patch.setattr("morse_cli.inference.runner.fastest_precision", lambda _: torch.float32)
        patch.setattr("morse_cli.inference.runner.favours_integers", lambda _: False)
        segmenter = Segmenter(device="cpu")
        segmenter._runner.unsure, segmenter._runner.largest_batch = np.inf, 1
        return masks(segmenter, staged)


def test_the_default(segmenter, staged, plain):
    assert overlap(masks(segmenter(device="cpu"), staged), plain) > 0.9


def test_fast(segmenter, staged, plain):
    assert overlap(masks(segmenter(fast=True), staged), plain) > 0.75


def test_bfloat16(segmenter, staged, monkeypatch):
    frames = staged().frames([50, 52])
    monkeypatch.setattr("morse_cli.inference.runner.favours_integers", lambda _: False)
    monkeypatch.setattr("morse_cli.inference.runner.fastest_precision", lambda _: torch.bfloat16)
    narrow = Segmenter(size=256)
    monkeypatch.setattr("morse_cli.inference.runner.fastest_precision", lambda _: torch.float32)
    both = narrow, Segmenter(size=256)
    assert overlap(*(each.pair(*frames).moving for each in both)) > 0.97
    assert overlap(*(masks(each, staged) for each in both)) > 0.97


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
def test_cuda_agrees_with_the_cpu(segmenter, staged, monkeypatch, precision):
    on_cpu = masks(segmenter(device="cpu"), staged)
    monkeypatch.setattr("morse_cli.inference.runner.fastest_precision", lambda _: precision)
    assert overlap(masks(Segmenter(device="cuda"), staged), on_cpu) > 0.98


def test_a_batch_that_does_not_fit_shrinks(segmenter, staged, monkeypatch):
    tight = Segmenter(fast=True)
    relate = tight._runner._relate

    def one_pair_only(pairs):
        if len(pairs) > 1:
            raise torch.OutOfMemoryError
        return relate(pairs)

    monkeypatch.setattr(tight._runner, "_relate", one_pair_only)
    assert overlap(masks(tight, staged), masks(segmenter(fast=True), staged)) > 0.98
    assert tight._runner.largest_batch == 1


def test_only_regions_that_are_sure_somewhere_survive():
    logits = np.full((20, 40), -5, np.float32)
    logits[5:10, 5:10] = logits[5:10, 25:30] = 1
    logits[7, 7] = 4
    assert (caution.tempered(logits, caution.PAIR.peak(0.01)) > 0).sum() == 25
    assert (caution.tempered(logits, caution.PAIR.peak(0.01))[5:10, 5:10] > 0).all()
    assert not (caution.tempered(logits, caution.PAIR.peak(0.2)) > 0).any()

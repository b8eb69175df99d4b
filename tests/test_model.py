from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from media import scenery, slide
from safetensors.torch import load_file, save_file

from morse_cli import MorseError, Segmenter
from morse_cli.geometry.flow import View, match
from morse_cli.geometry.matches import prepare_pair
from morse_cli.model import checkpoint
from morse_cli.model.calibration import Calibration
from morse_cli.model.config import BACKBONE, CONFIGS, ModelConfig
from morse_cli.model.int8 import to_int8
from morse_cli.model.network import Morse
from morse_cli.tensors import stack
from morse_cli.weights import model_folder, shipped

DATA = Path(__file__).with_name("data")


def encoding_of(model):
    pictures = [scenery(0, (96, 128)), slide(scenery(0, (96, 128)), 3)]
    rgb, (_, *both) = (
        torch.tensor(np.array(pictures)),
        prepare_pair([match(*map(View.of, pictures))]),
    )
    views, _ = model.encode_frames(rgb, model.encode_keys(rgb), torch.zeros(2, 6, 8, 3))
    return model.encode_pairs(views, stack(both))


@pytest.fixture(scope="module")
def model():
    return checkpoint.load(shipped()).eval().requires_grad_(False)


def test_a_query_does_not_depend_on_the_others(model):
    torch.manual_seed(0)
    encoding, where = encoding_of(model), torch.rand(2, 200, 2) * 2 - 1
    together, chosen = model.decoder(encoding, where), torch.randperm(200)[:7]
    assert together.std() > 0.01
    torch.testing.assert_close(model.decoder(encoding, where[:, chosen]), together[:, chosen])


def test_folding_the_norms_changes_nothing(model):
    folded = checkpoint.load(shipped()).for_inference()
    torch.testing.assert_close(
        encoding_of(folded).coarse, encoding_of(model).coarse, atol=1e-3, rtol=0
    )


def test_our_vit_agrees_with_transformers(model):
    from transformers import AutoModel

    torch.manual_seed(0)
    pictures = torch.randn(1, 3, 112, 154)
    reference = AutoModel.from_pretrained(model_folder(BACKBONE, "")).requires_grad_(False)
    states = reference(pictures, output_hidden_states=True).hidden_states
    for ours, theirs in zip(model.vit(pictures), (states[4], states[8]), strict=True):
        expected = torch.nn.functional.layer_norm(theirs[:, 1:], [384])
        torch.testing.assert_close(ours.flatten(2).mT, expected, atol=2e-3, rtol=0)


@pytest.mark.skipif("AVX" not in torch.backends.cpu.get_cpu_capability(), reason="for x86")
def test_the_vit_in_integers_agrees_whatever_its_batch(model):
    pictures = torch.tensor(np.array([scenery(n, (128, 192)) for n in range(2)]))
    quick = checkpoint.load(shipped()).for_inference()
    to_int8(quick.vit)
    exact, rounded = model.encode_keys(pictures), quick.encode_keys(pictures)
    assert 0 < (rounded - exact).norm() < 0.12 * exact.norm()
    assert (quick.encode_keys(pictures[:1]) - rounded[:1]).norm() < 0.05 * rounded[:1].norm()


def test_the_paper_config_has_the_size_of_vit_g_and_no_evidence():
    with torch.device("meta"):
        paper = Morse(CONFIGS["paper"])
    assert 1.1e9 < sum(p.numel() for p in paper.parameters()) < 1.3e9
    assert paper.pair_encoder.evidence is None
    assert len(paper.decoder.blocks) == 4


def test_a_checkpoint_carries_its_config(tmp_path):
    config = replace(ModelConfig(), vit_depth=0, cross_blocks=1)
    saved = Morse(config)
    (tmp_path / "own").write_bytes(checkpoint.serialise(saved, steps=3))
    loaded = checkpoint.load(tmp_path / "own")
    assert loaded.config == config
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict())
    assert shipped().stat().st_size < 20e6


@pytest.mark.parametrize("version", [1, 2, 3])
def test_an_earlier_format_opens_whole_and_gives_the_same_logits(version, monkeypatch):
    """Each file is a tiny random model, as the release of that format wrote it."""
    path = DATA / f"format{version}.safetensors"
    loaded = checkpoint.load(path)
    assert (loaded.config.refinement, loaded.config.window) == (version > 1, version > 2)
    assert (len(loaded.state_dict()), loaded.calibration) == (len(load_file(path)), Calibration())
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: False)
    monkeypatch.setattr("morse_cli.model.decoder.QUERIED_SHARE", 1)  # it is unsure everywhere
    frames = [slide(scenery(0, (64, 96)), 2 * step) for step in range(5)]
    logits = list(Segmenter(weights=path, size=96, device="cpu").segment(frames))[2].logits
    released = np.load(DATA / "formats.npz")[str(version)]
    assert np.abs(logits - released).mean() < 0.2 * released.std()


def test_the_calibration_comes_from_the_checkpoint(tmp_path, staged):
    strict = checkpoint.load(shipped())
    strict.calibration = Calibration(pair_least_seed=99, pair_most_seed=99)
    (tmp_path / "strict").write_bytes(checkpoint.serialise(strict, steps=1))
    frames = staged().frames([50, 52])
    for weights, marks in ((shipped(), True), (tmp_path / "strict", False)):
        assert Segmenter(weights=weights, fast=True).pair(*frames).moving.any() == marks


def test_weights_gain_the_refinement_unchanged():
    old = checkpoint.load(path := DATA / "format1.safetensors").eval()
    grown = checkpoint.build(replace(old.config, refinement=True)).eval()
    checkpoint.adopt(grown, path)
    torch.testing.assert_close(
        encoding_of(grown).coarse, encoding_of(old).coarse, atol=1e-4, rtol=0
    )
    with pytest.raises(MorseError, match="another model"):
        checkpoint.adopt(Morse(ModelConfig(vit_depth=0)), path)


def test_bad_checkpoints_are_named(tmp_path, model):
    whole = checkpoint.serialise(model, steps=1)
    save_file(load_file(shipped()), tmp_path / "foreign")
    (tmp_path / "cut").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "newer").write_bytes(whole.replace(b'format\\": 4', b'format\\": 9'))
    (tmp_path / "untrained").write_bytes(checkpoint.serialise(model, steps=0))
    words = {
        "foreign": "not a morse",
        "cut": "damaged",
        "newer": "upgrade",
        "untrained": "untrained",
    }
    for name, expected in words.items():
        with pytest.raises(MorseError, match=expected):
            checkpoint.load(tmp_path / name)
    with pytest.raises(MorseError, match="not the weights of"):
        checkpoint.load(shipped(), backbone=tmp_path)

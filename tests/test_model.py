import json
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from media import scenery, slide
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from morse_cli import MorseError, Segmenter
from morse_cli.geometry.flow import View, match
from morse_cli.geometry.matches import lone_inputs
from morse_cli.model import checkpoint
from morse_cli.model.config import BACKBONE, CONFIGS, GEOMETRY, ModelConfig
from morse_cli.model.int8 import to_int8
from morse_cli.model.network import Morse, read_finest
from morse_cli.model.upgrade import MARGIN, OFFSET
from morse_cli.tensors import stack
from morse_cli.training.recipe import read_cycles
from morse_cli.weights import model_folder, shipped

DATA = Path(__file__).with_name("data")


def decoded(model):
    pictures = [scenery(0, (96, 128)), slide(scenery(0, (96, 128)), 3)]
    rgb, inputs = torch.tensor(pictures[0])[None], lone_inputs(match(*map(View.of, pictures)))
    frames, _ = model.encode_frames(rgb, model.encode_keys(rgb), torch.zeros(1, 6, 8, 3))
    evidence, finest = model.encode_evidence(frames, stack([inputs]))
    return model.decode(frames, evidence, np.s_[:, :1]), finest


@pytest.fixture(scope="module")
def model():
    return checkpoint.load(shipped()).eval().requires_grad_(False)


def test_a_query_does_not_depend_on_the_others(model):
    torch.manual_seed(0)
    (decoding, finest), where = decoded(model), torch.rand(1, 200, 2) * 2 - 1
    chosen = torch.randperm(200)[:7]
    together, few = (
        model.query(decoding, read_finest(finest, at), at) for at in (where, where[:, chosen])
    )
    assert together.std() > 0.01
    torch.testing.assert_close(few, together[..., chosen], atol=1e-4, rtol=0)


def test_folding_the_norms_changes_nothing(model):
    folded = checkpoint.load(shipped()).for_inference()
    torch.testing.assert_close(*(decoded(m)[0].logits for m in (folded, model)), atol=1e-3, rtol=0)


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
    assert paper.config.without == GEOMETRY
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
def test_an_earlier_format_opens_whole_and_gives_like_logits(version, monkeypatch):
    """Each file is a tiny random model, as the release of that format wrote it."""
    path = DATA / f"format{version}.safetensors"
    loaded = checkpoint.load(path)
    assert loaded.config.pair_trunk == (version == 3)
    homes = list(loaded.state_dict().values())
    for stored in load_file(path).values():
        corner = tuple(map(slice, stored.shape))
        homes.pop(
            next(
                n
                for n, own in enumerate(homes)
                if own.ndim == stored.ndim and own[corner].equal(stored)
            )
        )
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: False)
    frames = [slide(scenery(0, (64, 96)), 2 * step) for step in range(5)]
    guarded = Segmenter(weights=path, size=96, fast=True, device="cpu").pair(*frames[:2]).logits
    monkeypatch.setattr("morse_cli.model.upgrade.MARGIN", 0.0)
    segmenter = Segmenter(weights=path, size=96, fast=True, device="cpu")
    found, released = segmenter.pair(*frames[:2]).logits, np.load(DATA / "formats.npz")
    assert guarded.max() == pytest.approx(found.max() - MARGIN, abs=1e-3)
    assert np.abs(found - OFFSET - released[str(version)]).mean() < 0.3 * found.std()
    if version == 3:
        monkeypatch.setattr("morse_cli.inference.pipeline.CARRY_GAPS", 1)
        found = list(segmenter.segment(frames))[2].logits
        assert np.corrcoef(found.ravel(), released["window"].ravel())[0, 1] > 0.9


def test_the_calibration_comes_from_the_checkpoint(tmp_path, staged):
    strict = checkpoint.load(shipped())
    strict.calibration = torch.tensor([1.0, -99])
    (tmp_path / "strict").write_bytes(checkpoint.serialise(strict, steps=1))
    frames = staged().frames([50, 52])
    for weights, marks in ((shipped(), True), (tmp_path / "strict", False)):
        assert Segmenter(weights=weights, fast=True).pair(*frames).moving.any() == marks


@pytest.mark.parametrize("version", [1, 2, 3])
def test_any_earlier_format_is_a_start_for_one_trunk(version):
    old = checkpoint.load(path := DATA / f"format{version}.safetensors").eval()
    grown = checkpoint.build(replace(old.config, pair_trunk=False)).eval()
    checkpoint.adopt(grown, path)
    old.pair_trunk = None
    torch.testing.assert_close(decoded(grown)[0].logits, decoded(old)[0].logits)
    with pytest.raises(MorseError, match="another model"):
        checkpoint.adopt(Morse(ModelConfig(vit_depth=0)), path)


def test_the_shipped_weights_name_their_recipe_and_their_parent():
    with safe_open(shipped(), "pt") as file:
        header = json.loads(file.metadata()["morse"])
    recipe = json.loads(json.dumps(asdict(read_cycles(shipped("recipe.toml"))[-1])))
    assert header["recipe"] | {"start": None, "freeze_encoders": None} == recipe
    assert (header["steps"], len(header["parent"])) == (recipe["steps"], 64)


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

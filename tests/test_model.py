import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from media import overlap, scenery, slide
from safetensors.torch import load_file, save_file

from morse_cli import MorseError, Segmenter
from morse_cli.correspondence import View, match
from morse_cli.inference.runner import Geometry
from morse_cli.model import checkpoint
from morse_cli.model.config import BACKBONE, CONFIGS, ModelConfig
from morse_cli.model.evidence import Matches, evidence_field, opposite
from morse_cli.model.integers import to_integers
from morse_cli.model.network import Morse, as_pictures
from morse_cli.weights import model_folder, shipped


def inputs(first, second):
    link = match(View.of(first), View.of(second))
    geometry = Geometry.of(link)
    arrays = [link.forward, link.backward], [link.source.texture, link.target.texture]
    *matches, fine = (torch.tensor(np.array(a)) for a in (*arrays, link.camera, geometry.fine))
    return as_pictures(torch.tensor(np.array([first, second]))), Matches(*matches), fine


def scene_of(model, seed=0):
    picture = scenery(seed, (96, 128))
    pictures, matches, fine = inputs(picture, slide(picture, 3))
    views, _ = model.frame_encoder(pictures, model.describe(pictures), torch.zeros(2, 6, 8, 3))
    return model.relate(views, matches, fine)


@pytest.fixture(scope="module")
def model():
    return checkpoint.load(shipped()).eval().requires_grad_(False)


def test_a_query_does_not_depend_on_the_others(model):
    torch.manual_seed(0)
    scene, where = scene_of(model), torch.rand(2, 200, 2) * 2 - 1
    together, chosen = model.decoder(scene, where), torch.randperm(200)[:7]
    assert together.std() > 0.01
    torch.testing.assert_close(model.decoder(scene, where[:, chosen]), together[:, chosen])


def test_folding_the_norms_changes_nothing(model):
    folded = checkpoint.load(shipped()).for_inference()
    torch.testing.assert_close(scene_of(folded).draft, scene_of(model).draft, atol=1e-3, rtol=0)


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
    pictures = as_pictures(torch.tensor(np.array([scenery(n, (128, 192)) for n in range(2)])))
    quick = checkpoint.load(shipped()).for_inference()
    to_integers(quick.vit)
    exact, rounded = model.describe(pictures), quick.describe(pictures)
    assert 0 < (rounded - exact).norm() < 0.12 * exact.norm()
    assert (quick.describe(pictures[:1]) - rounded[:1]).norm() < 0.05 * rounded[:1].norm()


def test_the_paper_config_has_the_size_of_vit_g_and_no_evidence():
    with torch.device("meta"):
        paper = Morse(CONFIGS["paper"])
    assert 1.1e9 < sum(p.numel() for p in paper.parameters()) < 1.3e9
    assert paper.pair_encoder.evidence is None
    assert len(paper.decoder.blocks) == 4


def test_evidence_is_the_flow_that_the_camera_does_not_explain():
    world, thing = scenery(1, (256, 448)), scenery(2, (60, 60))
    first, second = world.copy(), slide(world, 6)
    first[100:160, 200:260] = second[104:164, 206:266] = thing
    pictures, matches, _ = inputs(first, second)
    colours = torch.nn.functional.avg_pool2d(pictures, 2)
    field = evidence_field(colours, opposite(colours), matches, opposite(matches.flow))
    down = field[:, 1].abs().expm1().copysign(field[:, 1]) / 6 * 2  # in pixels
    assert down[0, 58:72, 108:122].mean() == pytest.approx(4, abs=0.3)
    assert down[1, 60:74, 111:125].mean() == pytest.approx(-4, abs=0.3)
    assert down[0, 10:40, 10:200].abs().mean() < 0.1


def test_a_checkpoint_carries_its_config(tmp_path):
    config = replace(ModelConfig(), vit_depth=0, cross_blocks=1)
    saved = Morse(config)
    (tmp_path / "own").write_bytes(checkpoint.serialise(saved, steps=3))
    loaded = checkpoint.load(tmp_path / "own")
    assert loaded.config == config
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict())
    assert shipped().stat().st_size < 20e6


def earlier_format(version, path):
    """Write the shipped weights as that format held them, and return the tensors."""
    config = {
        "vit_pretrained": True, "vit_width": 384, "vit_depth": 8, "vit_scale": 0.875,
        "widths": [16, 24, 48, 96], "joint_width": 96, "joint_depth": 2, "joint_pool": 2,
        "query_width": 32, "cross_blocks": 4, "evidence": True, "camera_head": True,
    } | ({"scrutiny": True} if version == 2 else {})  # fmt: skip
    later = ("consensus.",) if version == 2 else ("consensus.", "pair_encoder.fine.")
    tensors = {name: t for name, t in load_file(shipped()).items() if not name.startswith(later)}
    save_file(
        tensors, path, {"morse": json.dumps({"format": version, "config": config, "steps": 9})}
    )
    return tensors


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_format_opens_whole_and_segments(version, tmp_path, staged):
    tensors = earlier_format(version, tmp_path / "old")
    state = checkpoint.load(tmp_path / "old").state_dict()
    torch.testing.assert_close({name: state[name] for name in tensors}, tensors)
    found = list(Segmenter(weights=tmp_path / "old").segment(staged().frames(range(55, 60))))
    assert overlap(found[2].moving, staged().moved(57, 58)) > 0.7


def test_weights_gain_the_second_look_unchanged(tmp_path):
    earlier_format(1, tmp_path / "old")
    old = checkpoint.load(tmp_path / "old").eval()
    grown = checkpoint.build(replace(old.config, scrutiny=True)).eval()
    checkpoint.adopt(grown, tmp_path / "old")
    torch.testing.assert_close(scene_of(grown).draft, scene_of(old).draft, atol=1e-4, rtol=0)
    with pytest.raises(MorseError, match="another model"):
        checkpoint.adopt(Morse(ModelConfig(vit_depth=0)), tmp_path / "old")


def test_bad_checkpoints_are_named(tmp_path, model):
    whole = checkpoint.serialise(model, steps=1)
    save_file(load_file(shipped()), tmp_path / "foreign")
    (tmp_path / "cut").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "newer").write_bytes(whole.replace(b'format\\": 3', b'format\\": 9'))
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

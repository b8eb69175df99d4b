import subprocess
import sys
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from media import encode, redness, save_pictures, scenery, slide
from safetensors.torch import load_file

from morse_cli.model import checkpoint
from morse_cli.model.config import CONFIGS
from morse_cli.rendering.cards import Label
from morse_cli.training import loop, windows
from morse_cli.training.clips import ClipSampler
from morse_cli.training.footage import Footage
from morse_cli.training.losses import sample_queries
from morse_cli.training.patterns import printed
from morse_cli.training.recipe import Recipe
from morse_cli.training.trainer import Trainer
from morse_cli.training.windows import WindowSamples
from morse_cli.weights import shipped

RECIPE = """
seed = 3
size_hw = [64, 96]
steps = 4
batch = 2
fresh = 1
replay = 3
learning_rate = 3e-3
weight_decay = 0.1
queries = 96
mix = { photo = 1, world = 1, moving = 1, static = 1, pasted = 1 }
model = { vit_depth = 1, widths = [8, 16, 16, 16], joint_width = 32 }
"""
VARIED = "upright = 0.5\nvivid = 0.5\nprints = 0.5\nlongest_shot = 12"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    still = [slide(scenery(0, (96, 160)), 2 * n) for n in range(10)]
    moving = [frame.copy() for frame in still]
    for n, frame in enumerate(moving):
        frame[20 + 2 * n : 60 + 2 * n, 50:90] = (255, 0, 0)
    masks = [np.uint8(255) * (redness(frame) > 0) for frame in moving]
    save_pictures(root / "moving/train/a", [f"{n:05}.png" for n in range(10)], masks)
    (root / "static/train").mkdir(parents=True)
    encode(root / "moving/train/a.mp4", moving)
    encode(root / "static/train/b.mp4", still)
    (root / "recipe.toml").write_text(RECIPE)
    return root


@pytest.mark.usefixtures("precision")
def test_a_resumed_run_equals_an_unbroken_one(morse, data, tmp_path, monkeypatch, example):
    command = ["train", data, "--recipe", data / "recipe.toml", "--loaders", "0", "--device", "cpu"]
    assert morse(*command, "--out", "whole").code == 0
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    steps = loop.train(Recipe.read(data / "recipe.toml"), data, tmp_path / "broken", "cpu", 0, None)
    assert [step.number for step in islice(steps, 2)] == [1, 2]
    assert morse(*command, "--out", "broken").refused(3, "another run")
    steps.close()
    assert morse(*command, "--out", "broken").code == 0
    torch.testing.assert_close(
        *(load_file(f"{run}/morse.safetensors") for run in ("whole", "broken"))
    )
    assert morse(*command, "--out", "whole", "--seed", "4").refused(3, "another recipe")
    assert (
        morse(
            "segment", example, "--end", "2", "-o", "m", "--weights", "whole/morse.safetensors"
        ).code
        == 0
    )


def test_a_state_of_an_earlier_release_resumes(data, tmp_path):
    recipe = Recipe.read(data / "recipe.toml")
    trainer = Trainer(recipe, torch.device("cpu"), None)
    trainer.step = 3
    trainer.save(tmp_path)
    saved, *rest = torch.load(tmp_path / "state.pt")
    del saved["start"], saved["vivid"], saved["keep"], saved["upright"]
    del saved["prints"], saved["longest_shot"]
    saved["model"]["scrutiny"] = saved["model"].pop("refinement")
    del saved["model"]["window"]
    torch.save((saved, *rest), tmp_path / "state.pt")
    assert [step.number for step in loop.train(recipe, data, tmp_path, "cpu", 0, None)] == [4]


@pytest.mark.usefixtures("precision")
def test_tuning_resumes_and_changes_only_what_sees_a_pair(morse, data, tmp_path, monkeypatch):
    text = RECIPE.replace("fresh = 1", "fresh = 0\nvivid = 0.7").replace("pasted", "sway")
    (tmp_path / "tuning.toml").write_text(text.replace("vit_depth", "scrutiny = true, vit_depth"))
    command = ["train", data, "--loaders", "0", "--device", "cpu"]
    assert morse(*command, "--recipe", data / "recipe.toml", "-o", "first").code == 0
    start = "first/morse.safetensors"
    assert morse(*command, "--start", start, "-o", "other").refused(1, "another model")

    command += ["--recipe", "tuning.toml", "--start", start]
    assert morse(*command, "-o", "whole").code == 0
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    recipe = replace(Recipe.read(tmp_path / "tuning.toml"), start=start)
    assert len(list(islice(loop.train(recipe, data, tmp_path / "broken", "cpu", 0, None), 2))) == 2
    assert morse(*command, "-o", "broken").code == 0

    first, whole, broken = (
        load_file(f"{r}/morse.safetensors") for r in ("first", "whole", "broken")
    )
    torch.testing.assert_close(whole, broken)
    changed = {name.split(".")[0] for name in first if not first[name].equal(whole[name])}
    assert changed == {"pair_encoder", "decoder", "camera_head"}
    assert whole["pair_encoder.refined.terms.0.weight"].any()

    assert not list(loop.train(replace(recipe, keep=0.5), data, tmp_path / "whole", "cpu", 0, None))
    blended = load_file("whole/morse.safetensors")
    for name in first:
        torch.testing.assert_close(2 * blended[name], first[name] + whole[name])


@pytest.mark.usefixtures("precision")
def test_a_window_network_resumes_and_changes_nothing_else(morse, data, tmp_path, monkeypatch):
    text = RECIPE.replace("fresh = 1", "fresh = 0").replace("pasted", "wobble")
    pairs = text.replace("vit_depth", "scrutiny = true, vit_depth")
    (tmp_path / "pairs.toml").write_text(pairs)
    both = pairs.replace("vit_depth", "consensus = true, vit_depth")
    (tmp_path / "both.toml").write_text(both.replace("fresh = 0", "fresh = 3\n" + VARIED))
    command, start = ["train", data, "--loaders", "0", "--device", "cpu"], "first/morse.safetensors"
    assert morse(*command, "--recipe", "pairs.toml", "-o", "first").code == 0
    command += ["--recipe", "both.toml"]
    assert morse(*command, "-o", "whole").refused(2, "--start")

    assert morse(*command, "--start", start, "-o", "whole").code == 0
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    recipe = replace(Recipe.read(tmp_path / "both.toml"), start=start)
    assert len(list(islice(loop.train(recipe, data, tmp_path / "broken", "cpu", 0, None), 2))) == 2
    assert morse(*command, "--start", start, "-o", "broken").code == 0

    first, whole, broken = (
        load_file(f"{r}/morse.safetensors") for r in ("first", "whole", "broken")
    )
    torch.testing.assert_close(whole, broken)
    assert all(first[name].equal(whole[name]) for name in first)
    assert whole["window.joint.terms.0.weight"].any()


def test_portrait_and_landscape_samples_share_a_batch(data, monkeypatch):
    monkeypatch.setattr(windows, "CROP", 1)
    monkeypatch.setattr(windows, "DROPOUT", (0, 0, 0))
    recipe = replace(Recipe.read(data / "recipe.toml"), upright=0.5, mix={"moving": 1})
    samples = list(map(WindowSamples(recipe, Footage(data, recipe)).__getitem__, range(6)))
    assert {tuple(sample.labels.shape) for sample in samples} == {(64, 96), (96, 64)}
    model = checkpoint.load(shipped()).for_inference()

    def loss(some):
        encoded = windows.encode(model, windows.by_shape(some))
        return float(windows.window_losses(model, encoded, 0)["window"])

    assert loss(samples) == pytest.approx(np.mean([loss([one]) for one in samples]), rel=0.01)


@pytest.mark.parametrize("vivid", [0, 1])
def test_a_clip_from_later_in_a_shot_has_the_labels_of_its_own_frames(data, staged, vivid):
    recipe = replace(Recipe.read(data / "recipe.toml"), vivid=vivid, longest_shot=60)
    demo, takes = staged((96, 160)), ClipSampler(recipe, Footage(data, recipe))
    shot, firsts = demo.frames(range(60)), set()
    for seed in range(8):
        take = takes._rendered(lambda _: demo.scene, np.random.default_rng(seed), [(1, 0), (1, 2)])
        (first,) = (n for n, rgb in enumerate(shot) if np.array_equal(rgb, take.pictures[0]))
        assert np.array_equal(take.labels[1] == Label.MOVING, demo.moved(first + 1, first + 2))
        firsts.add(first)
    assert max(firsts) > 20


def test_prints_fill_any_size_with_something_to_follow():
    rng = np.random.default_rng(0)
    for side in [24, 256, *rng.integers(24, 161, 30).tolist()]:
        paint = printed(rng, side)
        assert (paint.shape, paint.dtype) == ((side, side, 3), np.uint8)
        assert paint.std((0, 1)).max() > 1


def test_a_window_has_its_subject_labelled_and_no_wobble(data):
    recipe = replace(Recipe.read(data / "recipe.toml"), mix={"moving": 1})
    samples = WindowSamples(recipe, Footage(data, recipe))
    still = WindowSamples(replace(recipe, mix={"wobble": 1}), samples.clips.footage)
    for number in range(6):
        assert (samples[number].labels == Label.MOVING).any()
        assert not still[number].labels.any()


@pytest.mark.parametrize("config", ["small", "paper"])
def test_the_loss_falls_and_every_weight_learns(data, config):
    recipe = replace(Recipe.read(data / "recipe.toml"), steps=30, mix={"world": 1, "moving": 1})
    if config == "paper":
        thin = {
            "vit_width": 64,
            "vit_depth": 2,
            "joint_width": 64,
            "joint_depth": 2,
            "query_width": 32,
        }
        recipe = replace(recipe, model=replace(CONFIGS["paper"], widths=(8, 16, 16, 16), **thin))
    trainer = Trainer(recipe, torch.device("cpu"), None)
    batch = next(loop.batches(trainer, Footage(data, recipe), 0))
    losses = [sum(trainer.learn(batch).values()) for _ in range(15)]
    assert losses[-1] < 0.85 * losses[0]
    assert all(parameter.grad is not None for parameter in trainer.trained)


def test_a_sixth_of_the_queries_fall_on_movers():
    torch.manual_seed(0)
    labels = torch.zeros(1, 100, 100, dtype=torch.uint8)
    labels[0, :2], labels[0, 2:4] = Label.MOVING, Label.STILL_OBJECT
    asked = labels.flatten()[sample_queries(labels, torch.zeros(1, 1, 50, 50), 600)]
    assert 100 <= (asked == Label.MOVING).sum() < 125
    assert 100 <= (asked == Label.STILL_OBJECT).sum() < 125


def test_two_processes_under_torchrun(data, tmp_path):
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
    ]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m", "morse_cli"]
    options = ["--recipe", data / "recipe.toml", "--loaders", "0", "--device", "cpu"]
    done = subprocess.run(
        [*launch, "train", data, "--out", tmp_path, *options], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("step 4:") == 1
    assert all(
        tensor.isfinite().all() for tensor in load_file(tmp_path / "morse.safetensors").values()
    )


@pytest.mark.parametrize("name", ["recipe", "tuning", "consensus", "variety"])
def test_the_shipped_recipes_hold_out_the_clips_that_are_judged_by_eye(name):
    recipe = Recipe.read(shipped(f"{name}.toml"))
    assert set(recipe.held_out) == {"hand_sign_yes", "cctv_person_stops", "dashcam_highway"}
    added = {"refinement": name != "recipe", "window": name in ("consensus", "variety")}
    assert recipe.model == replace(CONFIGS["small"], **added)

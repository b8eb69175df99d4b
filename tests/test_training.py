import hashlib
import json
import subprocess
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from media import encode, redness, save_pictures, scenery, slide
from safetensors import safe_open
from safetensors.torch import load_file

from morse_cli.model import checkpoint
from morse_cli.model.config import CONFIGS, INPUTS
from morse_cli.rendering.cards import Label
from morse_cli.tensors import stack
from morse_cli.training import loop
from morse_cli.training.clips import ClipSampler
from morse_cli.training.footage import Footage
from morse_cli.training.labelled import NEAR, LabelledClip
from morse_cli.training.losses import region_loss
from morse_cli.training.mirror import mirrored
from morse_cli.training.muon import Muon
from morse_cli.training.patterns import printed
from morse_cli.training.recipe import FILMED, SCENES, TRAPS, adjusted, read_cycles
from morse_cli.training.samples import TARGETS, Samples, answers_of, sample_queries
from morse_cli.training.trainer import Trainer
from morse_cli.weights import shipped

RECIPE = """
seed = 3
sizes_hw = [[64, 96], [96, 64]]
steps = 4
batch = 2
fresh = 1
replay = 6
learning_rate = 3e-3
weight_decay = 0.1
queries = 96
mix = { photo = 1, world = 1, moving = 1, static = 1, pasted = 1 }
model = { vit_depth = 1, widths = [8, 16, 16, 16], joint_width = 32 }
"""
FINISH = "finish = { steps = 2, mix = { photo = 3 } }"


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
    steps = loop.train(read_cycles(data / "recipe.toml"), data, tmp_path / "broken", "cpu", 0, None)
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


def test_a_finish_goes_on_from_the_main_cycle_and_resumes(morse, data, tmp_path, monkeypatch):
    (recipe := tmp_path / "two.toml").write_text(RECIPE + FINISH)
    command = ["train", data, "--recipe", recipe, "--loaders", "0", "--device", "cpu"]
    assert "6 steps" in morse(*command, "-o", "whole").out
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    steps = loop.train(read_cycles(recipe), data, Path("broken"), "cpu", 0, None)
    assert [step.number for step in islice(steps, 5)] == [1, 2, 3, 4, 5]
    steps.close()
    assert morse(*command, "-o", "broken").code == 0
    torch.testing.assert_close(*(load_file(f"{r}/morse.safetensors") for r in ("whole", "broken")))
    with safe_open("whole/morse.safetensors", "pt") as file:
        header = json.loads(file.metadata()["morse"])
    parent = (tmp_path / "whole/main/morse.safetensors").read_bytes()
    assert header["parent"] == hashlib.sha256(parent).hexdigest()
    assert [header["recipe"]["mix"][kind] for kind in ("photo", "world")] == [3, 1]
    for total, shares in ((30, [20, 10]), (2, [2])):
        assert [c.steps for c in adjusted(read_cycles(recipe), None, total, None)] == shares


def test_a_run_of_an_earlier_release_says_how_to_go_on_from_it(morse, data, tmp_path):
    (tmp_path / "old").mkdir()
    torch.save(({"size_hw": (64, 96), "bias": 0.2}, 3, [], [], []), tmp_path / "old/state.pt")
    ran = morse("train", data, "--recipe", data / "recipe.toml", "-o", "old", "--device", "cpu")
    assert ran.refused(3, "--start old/morse.safetensors")


@pytest.mark.usefixtures("precision")
def test_tuning_resumes_keeps_the_encoders_and_names_its_parent(morse, data, tmp_path, monkeypatch):
    command, start = ["train", data, "--device", "cpu"], "first/morse.safetensors"
    own = [*command, "--recipe", data / "recipe.toml"]
    assert morse(*own, "--loaders", "0", "-o", "first").code == 0
    assert morse(*command, "--start", start, "-o", "other").refused(1, "another model")

    own += ["--loaders", "0", "--start", start]
    assert morse(*own, "-o", "whole").code == 0
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    recipe = replace(read_cycles(data / "recipe.toml")[0], start=start)
    assert (
        len(list(islice(loop.train([recipe], data, tmp_path / "broken", "cpu", 0, None), 2))) == 2
    )
    assert morse(*own, "-o", "broken").code == 0

    first, whole, broken = (
        load_file(f"{r}/morse.safetensors") for r in ("first", "whole", "broken")
    )
    torch.testing.assert_close(whole, broken)
    changed = {name.split(".")[0] for name in first if not first[name].equal(whole[name])}
    assert changed - {"calibration"} == {"trunk", "head", "decoder", "camera_head"}
    with safe_open("whole/morse.safetensors", "pt") as file:
        header = json.loads(file.metadata()["morse"])
    assert header["parent"] == hashlib.sha256((tmp_path / start).read_bytes()).hexdigest()
    assert header["recipe"]["mix"] == recipe.mix


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("sizes_hw = [[64, 96], [96, 64]]", "size_hw = [64, 96]", "lacks 'sizes_hw'"),
        ("[96, 64]", "[90, 64]", "multiples of 32"),
        ("fresh = 1", "fresh = 0", "at least 1"),
        ("photo", "foto", "no kind called foto"),
    ],
)
def test_a_wrong_recipe_is_refused_at_once(morse, data, tmp_path, old, new, words):
    (tmp_path / "wrong.toml").write_text(RECIPE.replace(old, new))
    assert morse("train", data, "--recipe", "wrong.toml", "-o", "run").refused(1, words)


@pytest.mark.parametrize("kind", sorted({*SCENES, *FILMED} - {"watched"}))
def test_each_kind_of_clip_has_a_label_for_each_target(data, kind):
    footage, moves = Footage(data, read_cycles(data / "recipe.toml")[0]), []
    for seed in range(6):
        clip = ClipSampler(np.random.default_rng(seed), footage, (64, 96)).shoot(kind)
        assert set(clip.labels) == set(clip.ticks) - {0} >= {-2, -1, 1, 2}
        assert {rgb.shape[:2] for rgb in [*clip.pictures, *clip.labels.values()]} == {(64, 96)}
        moves.append((clip.labels[2] == Label.MOVING).any())
    if kind not in ("walk", "light", "posed", *TRAPS):  # in which things seldom move
        assert any(moves) == (kind not in ("static", "wobble"))


def test_a_subject_has_no_label_while_it_rests():
    world, labels = scenery(0, (96, 160)), np.zeros((96, 160), np.uint8)
    labels[30:60, 10:40] = labels[30:60, 110:140] = Label.MOVING
    pictures = [world.copy() for _ in NEAR]
    for tick, picture in zip(NEAR, pictures, strict=True):
        picture[30:60, 110 + 3 * tick : 140 + 3 * tick] = scenery(1, (30, 30))
    clip = LabelledClip(NEAR, pictures, dict.fromkeys(NEAR, labels), subjects=True)
    found = clip.labels_against(clip.targets())[0]
    assert (found[30:60, 10:40] == Label.UNKNOWN).all()
    assert (found[30:60, 110:140] == Label.MOVING).all()


def test_a_sample_is_the_same_every_time(data):
    recipe = read_cycles(data / "recipe.toml")[0]
    samples = Samples(recipe, Footage(data, recipe))
    first, other, again = samples[7, 1], samples[8, 1], samples[7, 1]
    assert first.rgb.shape == (2, 96, 64, 3)
    assert not first.rgb.equal(other.rgb)
    torch.testing.assert_close(first, again)


def two_movers():
    """One creeps, and so shows only against a far frame. One pixel has no label."""
    labels = np.zeros((TARGETS, 64, 96), np.uint8)
    labels[:, 8:24, 8:25], labels[:, 40:50, 60:70] = Label.MOVING, Label.CREEPING
    labels[:, 62, 0] = Label.UNKNOWN
    return answers_of(labels, True, np.array([8 * 96 + 8, 40 * 96 + 60, 62 * 96]), np.zeros(7))


@pytest.mark.parametrize("number", range(4))
def test_a_mirrored_sample_gives_mirrored_evidence(data, number):
    recipe = read_cycles(data / "recipe.toml")[0]
    batch = stack([Samples(recipe, Footage(data, recipe))[number, 0]])
    model = checkpoint.build(recipe.model).eval()

    def evidence(batch):
        keys = model.encode_keys(batch.rgb[:, 1])
        frames, _ = model.encode_frames(batch.rgb[:, 0], keys, batch.to_key)
        found, (_, dense) = model.encode_evidence(frames, batch.inputs)
        return found.targets[0], dense

    (targets, dense), (their_targets, their_dense) = evidence(batch), evidence(mirrored(batch))
    targets[:, [9, 10]] *= -1  # across the epipolar line, and sideways
    dense[:, [0, 3]] *= -1
    exact = [channel for channel in range(24) if channel not in (4, 5, 6, 7, 8)]  # not by a median
    assert (their_targets.flip(-1) - targets)[:, exact].abs().mean((0, 2, 3)).max() < 0.01
    assert (their_dense.flip(-1) - dense).abs().mean((0, 2, 3)).max() < 0.01
    ours, theirs = batch.answers, mirrored(batch).answers
    torch.testing.assert_close(theirs.where, ours.where * torch.tensor([-1, 1]))
    assert torch.equal(theirs.cells.flip(-1), ours.cells)


def test_answers_count_the_moving_pixels_of_each_cell():
    answers = two_movers()
    rows, columns = [4, 4, 20, 31, 0], [4, 12, 30, 0, 0]
    assert answers.cells[:, 0, rows, columns].tolist() == [[4, 2, -1, -1, 0], [4, 2, 4, -1, 0]]
    assert answers.queried[:, 0].tolist() == [[4, -1, -1], [4, 4, -1]]
    assert answers.movers[rows, columns].tolist() == [1, 1, 2, 0, 0]


def test_each_mover_needs_a_seed_and_nothing_else_may_have_one():
    answers = stack([two_movers()])
    cells = answers.cells[:, 1, :1]

    def loss(*places):
        seeds = torch.full(cells.shape, -9.0)
        for row, column in places:
            seeds[0, 0, row, column] = 9
        return region_loss(seeds, cells.clamp_min(0) / 4, (cells >= 0).float(), answers)

    large, small, stray = (6, 6), (22, 32), (2, 44)
    assert loss(large, small) < 0.01 < 0.3 < loss(large) < loss(small) < loss()
    assert loss(large, small, stray) > 0.3


def test_our_muon_steps_as_pytorchs_does():
    torch.manual_seed(0)
    start, gradients = torch.randn(20, 48), torch.randn(3, 20, 48)
    ours, theirs = (start.clone().requires_grad_() for _ in range(2))
    optimisers = (
        Muon([ours], 0.1, torch.float32),
        torch.optim.Muon([theirs], weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
    )
    for gradient in gradients:
        for weight, optimiser in zip((ours, theirs), optimisers, strict=True):
            weight.grad, optimiser.param_groups[0]["lr"] = gradient.clone(), 0.01
            optimiser.step()
    assert (ours - theirs).norm() < 0.03 * (theirs - start).norm()


def test_calibration_undoes_a_network_that_is_too_sure(data):
    recipe = replace(
        read_cycles(data / "recipe.toml")[0], model=CONFIGS["small"], start=str(shipped())
    )
    trainer, factors = Trainer(recipe, torch.device("cpu"), None), []
    unseen = list(loop.fresh_samples(trainer, Footage(data, recipe), 0, range(6)))
    for _ in range(2):
        trainer.calibrate(unseen)
        factors.append(float(trainer.average.calibration[0]))
        model = trainer.average
        for layer in (model.trunk.coarse, model.head.logits):
            for weight in layer.parameters():
                weight.data *= 2
    assert factors[1] == pytest.approx(factors[0] / 2, rel=0.1)


def test_calibration_restores_margins_that_are_too_small(data):
    recipe = read_cycles(data / "recipe.toml")[0]
    recipe = replace(recipe, model=CONFIGS["small"], start=str(shipped()))
    trainer = Trainer(recipe, torch.device("cpu"), None)
    unseen = list(loop.fresh_samples(trainer, Footage(data, recipe), 0, range(6)))
    bias = trainer.average.trunk.margins.out.bias
    for _ in range(3):  # each moves it only so far
        trainer.calibrate(unseen)
    fitted = bias.item()
    bias.data -= 1.5
    trainer.calibrate(unseen)
    assert bias.item() == pytest.approx(fitted, abs=0.11)


def test_prints_fill_any_size_with_something_to_follow():
    rng = np.random.default_rng(0)
    for side in [24, 256, *rng.integers(24, 161, 30).tolist()]:
        paint = printed(rng, side)
        assert (paint.shape, paint.dtype) == ((side, side, 3), np.uint8)
        assert paint.std((0, 1)).max() > 1


@pytest.mark.parametrize("config", ["small", "paper", "blind"])
def test_the_loss_falls_and_every_weight_learns(data, config):
    recipe = replace(read_cycles(data / "recipe.toml")[0], steps=30, mix={"world": 1, "moving": 1})
    if config == "paper":
        thin = {
            "vit_width": 64,
            "vit_depth": 2,
            "joint_width": 64,
            "joint_depth": 2,
            "query_width": 32,
        }
        recipe = replace(recipe, model=replace(CONFIGS["paper"], widths=(8, 16, 16, 16), **thin))
    if config == "blind":
        recipe = replace(recipe, model=replace(recipe.model, without=INPUTS[:-1]))
    trainer = Trainer(recipe, torch.device("cpu"), None)
    batch = next(loop.batches(trainer, Footage(data, recipe), 0))
    losses = [sum(trainer.learn(batch).values()) for _ in range(15)]
    assert losses[-1] < 0.85 * losses[0]
    assert all(parameter.grad is not None for parameter in trainer.trained)


def test_a_sixth_of_the_queries_fall_on_still_objects_and_half_along_outlines():
    labels = np.zeros((100, 100), np.uint8)
    labels[:20], labels[98:] = Label.MOVING, Label.STILL_OBJECT
    rows = sample_queries(np.random.default_rng(0), labels, 600) // 100
    assert 100 <= (rows >= 98).sum() < 115
    assert 300 <= (abs(rows - 19.5) < 3).sum() < 340


def test_two_processes_under_torchrun(data, tmp_path):
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
    ]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m", "morse_cli"]
    (tmp_path / "two.toml").write_text(RECIPE + FINISH)
    options = ["--recipe", tmp_path / "two.toml", "--loaders", "0", "--device", "cpu"]
    done = subprocess.run(
        [*launch, "train", data, "--out", tmp_path, *options], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("step 6:") == 1
    assert all(
        tensor.isfinite().all() for tensor in load_file(tmp_path / "morse.safetensors").values()
    )


def test_the_shipped_recipe_holds_out_the_clips_that_are_judged_by_eye():
    recipe = read_cycles(shipped("recipe.toml"))[0]
    by_eye = {"hand_sign_yes", "cctv_person_stops", "dashcam_highway", "dashcam_freeway"}
    assert set(recipe.held_out) >= by_eye | {"overhead_interchange"}
    assert recipe.model == CONFIGS["small"]

"""Devices that fail or are particular, each played by the CPU."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from media import overlap, save_pictures

from morse_cli import MorseError, Segmenter
from morse_cli.model import device, transfer


@pytest.fixture
def two_pictures(tmp_path, staged):
    return sorted(
        save_pictures(tmp_path / "in", ["a.png", "b.png"], staged().frames([50, 52])).iterdir()
    )


def test_a_gpu_without_kernels_gets_one_line_and_the_cpu(morse, monkeypatch, two_pictures):
    ones = torch.ones

    def no_kernels(*shape, device=None, **more):
        if str(device) == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available\nand a page of advice")
        return ones(*shape, device=device, **more)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernels)
    ran = morse("pair", *two_pictures)
    assert ran.refused(0, "no kernel image") and "device: cpu" in ran.out
    assert morse("segment", "in", "--device", "cuda").refused(1, "no kernel image")


@pytest.mark.usefixtures("precision")
def test_inference_in_each_precision(staged):
    segmenter, demo = Segmenter(size=256, device="cpu"), staged()
    frames = demo.frames(range(55, 59))
    assert overlap(list(segmenter.segment(frames))[2].moving, demo.moved(57, 58)) > 0.6
    assert overlap(segmenter.pair(*frames[2:]).moving, demo.moved(57, 58)) > 0.6


def test_nan_is_an_error_and_not_an_empty_mask(staged):
    segmenter, frames = Segmenter(size=96), staged().frames(range(55, 59))
    for weight in segmenter._predictor.model.frame_encoder.parameters():
        weight.data.fill_(torch.nan)
    for ask in (
        lambda: list(segmenter.segment(frames)),
        lambda: segmenter.pair(*frames[:2]),
        lambda: segmenter.query(*frames[:2], [(5, 5)]),
    ):
        with pytest.raises(MorseError, match="NaN"):
            ask()


def test_what_mps_needs(monkeypatch, staged):
    """One thread at a time, and convolutions that get no view with gaps."""
    segmenter, frames, convolved = (
        Segmenter(size=96, objects=True),
        staged().frames(range(55, 58)),
        [],
    )
    exclusive, convolve = device.exclusive, torch.nn.functional.conv2d
    for module in (device, transfer):
        monkeypatch.setattr(module, "exclusive", lambda _: exclusive(torch.device("mps")))

    def checked(x, weight, *more):
        packed = [
            t.is_contiguous() or t.is_contiguous(memory_format=torch.channels_last)
            for t in (x, weight)
        ]
        convolved.append(all(packed) and device.GPU_LOCK._is_owned())
        return convolve(x, weight, *more)

    monkeypatch.setattr(torch.nn.functional, "conv2d", checked)
    segmenter.query(*frames[:2], [(5, 5)])
    assert next(segmenter.segment(frames)).moving.any()
    assert convolved and all(convolved)


def test_mps_runs_out_of_memory_in_one_line(monkeypatch, staged):
    def full(*_):
        raise RuntimeError("MPS backend out of memory (MPS allocated: 8 GB)")

    segmenter = Segmenter(size=96)
    monkeypatch.setattr(segmenter._predictor.model, "decode", full)
    for ask in (segmenter.pair, lambda *pictures: segmenter.query(*pictures, [(5, 5)])):
        with pytest.raises(MorseError, match="out of GPU memory"):
            ask(*staged().frames([50, 52]))


@pytest.mark.parametrize(("threads", "cores"), [("1,2", "1"), ("", ""), ("0", ""), ("auto", "")])
def test_omp_num_threads_takes_any_value(threads, cores):
    script = "from morse_cli.parallel import CORES; print(CORES)"
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | {"OMP_NUM_THREADS": threads},
        capture_output=True,
        text=True,
    )
    assert int(done.stdout) == int(cores) if cores else int(done.stdout) >= 1


def test_nothing_needs_a_module_that_windows_lacks():
    package = Path(device.__file__).parents[1]
    pattern = re.compile(r"^\s*(import|from) (resource|fcntl|pwd|grp|termios)\b", re.MULTILINE)
    assert not [path for path in package.rglob("*.py") if pattern.search(path.read_text("utf-8"))]

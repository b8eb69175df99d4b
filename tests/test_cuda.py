"""Every path on CUDA against the CPU, in bf16 and fp16: on a real card, or else a simulated one.

The simulation changes PyTorch for good, so this file does the work in a process of its own.
"""

import json
import subprocess
import sys
import threading
from collections import Counter

import numpy as np
import pytest
import simulated_cuda
import torch
from conftest import Demo
from media import overlap
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from morse_cli import Segmenter, profiling
from morse_cli.inference import pipeline
from morse_cli.inference.predictor import Batch
from morse_cli.objects.sam import Sam

pytestmark = pytest.mark.skipif(not torch.version.cuda, reason="needs PyTorch's CUDA build")

PRECISIONS = ("bf16", "fp16")
CASES = {
    "pair": ({"granularity": "pair"}, range(50, 56)),
    "window": ({}, range(50, 60)),
    "six targets": ({"targets": 6}, range(50, 57)),
    "union": ({"granularity": "union"}, range(32, 56, 2)),
    "query": ({}, [50, 52]),
    "objects": ({"objects": True, "granularity": "pair"}, [55, 57]),
}
# These make the host wait for a number, or for the size of their result.
WAITS = ("aten._local_scalar", "aten.item", "aten.is_nonzero", "aten.nonzero", "aten.unique")


@pytest.fixture(scope="module")
def report():
    done = subprocess.run([sys.executable, __file__], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("case", CASES)
def test_cuda_agrees_with_the_cpu(report, case, precision):
    assert report[precision][case]["overlap"] > 0.98


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("case", CASES)
def test_a_batch_is_uploaded_once_and_downloaded_once(report, case, precision):
    counts = Counter(report[precision][case]["counts"])
    assert counts["batches"] > 0
    assert counts["uploads"] == counts["batches"] + counts["embed"] + counts["propose"]
    assert counts["downloads"] == counts["batches"] + counts["propose"]
    assert counts["waits"] == 0


def test_frames_and_far_pairs_share_batches(report):
    counts = {case: own["counts"] for case, own in report["bf16"].items()}
    assert counts["window"]["batches"] <= 4  # for its 10 frames: one for each stride, or two
    assert counts["union"]["batches"] <= 4 + 3  # for its 12 frames, and then its 5 anchors
    assert (counts["objects"]["embed"], counts["objects"]["propose"]) == (2, 2)


def test_each_stage_on_the_gpu_is_timed_there(report):
    from morse_cli.evaluation.speed import GPU_STAGES

    assert set(report["stages"]) >= set(GPU_STAGES)


class Transfers(TorchDispatchMode):
    def __init__(self, counts, simulated):
        super().__init__()
        self.counts, self.simulated = counts, simulated

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        out = simulated_cuda.run(op, args, kwargs) if self.simulated else op(*args, **kwargs)
        given = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        from_gpu, from_host = (
            any(x.is_cuda for x in given),
            any(x.is_cpu and x.dim() for x in given),
        )
        if from_gpu and str(op).startswith(WAITS):
            self.counts["waits"] += 1
        elif isinstance(out, torch.Tensor) and (from_host if out.is_cuda else from_gpu):
            self.counts["uploads" if out.is_cuda else "downloads"] += 1
        return out


def check():
    counts, demo, simulated = Counter(), Demo(), not torch.cuda.is_available()

    def masks(case, device):
        options, numbers = CASES[case]
        segmenter, frames = Segmenter(size=256, device=device, **options), demo.frames(numbers)
        counts.clear()  # of loading the model
        if case == "query":
            return segmenter.query(*frames, np.mgrid[100:260:4, 40:240:4].reshape(2, -1).T) > 0.5
        return np.array([mask.moving for mask in segmenter.segment(frames, fps=12)])

    def count(owner, method, name):
        def counted(*arguments, inner=getattr(owner, method)):  # noqa: B008
            counts[name] += 1
            return inner(*arguments)

        setattr(owner, method, counted)

    def run_thread(thread, run=threading.Thread.run):
        with Transfers(counts, simulated):
            run(thread)

    expected = {case: masks(case, "cpu") for case in CASES}
    if simulated:
        simulated_cuda.pretend()
    count(Batch, "_predict", "batches")
    count(Sam, "embed", "embed")
    count(Sam, "propose", "propose")
    threading.Thread.run, pipeline.GPU_BATCH, profiling.gpu_events = run_thread, 8, []
    report = {precision: {} for precision in PRECISIONS}
    for precision, case in ((precision, case) for precision in PRECISIONS for case in CASES):
        torch.cuda.is_bf16_supported = lambda *_, native=precision == "bf16", **__: native
        with Transfers(counts, simulated), torch.inference_mode(simulated):
            agreement = overlap(masks(case, "cuda"), expected[case])
        report[precision][case] = {"overlap": agreement, "counts": dict(counts)}
    return report | {"stages": sorted({stage for stage, *_ in profiling.gpu_events})}


if __name__ == "__main__":
    print(json.dumps(check()))

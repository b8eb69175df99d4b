"""Timing whole runs. Each is a process of its own, so start-up and peak memory are its own too."""

import json
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic, process_time
from typing import Any

import psutil

from morse_cli import profiling
from morse_cli.batch.jobs import Progress, SegmentJob
from morse_cli.errors import MorseError
from morse_cli.outputs.options import Format
from morse_cli.outputs.sinks import save_video
from morse_cli.rendering import demo
from morse_cli.settings import Settings
from morse_cli.spans import parse_range
from morse_cli.video.inputs import open_clip

GPU_STAGES = ("transfer", "backbone", "frames", "targets")
STAGES = ("start-up", "decode", "flow", *GPU_STAGES, "post-process", "specks", "write", "other")


def benchmark(
    clip: Path | None, settings: Settings, kind: Format, end: str | None
) -> list[dict[str, Any]]:
    job = SegmentJob(kind=kind, end=parse_range(None, end)[1])
    with TemporaryDirectory(prefix="morse-") as scratch:
        path = open_clip(clip).path if clip else _rendered(Path(scratch, "clip.mp4"))

        def timed(name: str, job: SegmentJob, settings: Settings) -> dict[str, Any]:
            out = Path(scratch, job.output_name(Path(name)))
            started = monotonic()
            command, given = [sys.executable, "-m", __name__], (name, job, settings, path, out)
            done = subprocess.run(command, input=pickle.dumps(given), capture_output=True)
            seconds = monotonic() - started
            if done.returncode:
                reason = ["it was killed", *done.stderr.decode(errors="replace").splitlines()][-1]
                raise MorseError(reason)
            run = json.loads(done.stdout)
            return {"name": name, "seconds": seconds, "fps": run["frames"] / seconds, **run}

        runs = [timed("default", job, settings), timed("fast", job, replace(settings, fast=True))]
        classical = timed("classical", replace(job, kind=Format.PNG), settings)
        runs.append(classical)
        if runs[0]["device"] == "cuda":
            runs.append(timed("paper", job, settings))
    return [run | {"speed_up": run["fps"] / classical["fps"]} for run in runs]


def _rendered(path: Path) -> Path:
    """Twelve seconds: the example scene, played there and back twice."""
    pictures = demo.pictures((720, 1280))
    save_video(path, (pictures + pictures[::-1]) * 2)
    return path


def _contend(
    name: str, job: SegmentJob, settings: Settings, path: Path, out: Path
) -> dict[str, Any]:
    model: Any
    if name == "classical":
        from morse_cli.evaluation.classical import Classical

        model = Classical(settings.targets)
    elif name == "paper":
        from morse_cli.evaluation.paper import Paper

        model = Paper("cuda")
    else:
        from morse_cli.segmenter import Segmenter

        model = Segmenter(settings)
    process, sizes = psutil.Process(), [0]

    def weigh(_: Progress) -> None:
        sizes[0] = max(sizes[0], process.memory_info().rss)

    progress, seconds = Progress(weigh), {"start-up": process_time()}
    events = profiling.gpu_events = []
    if job.writes_folder:
        out.mkdir()
    job.run(job.open(path), lambda: model, out, progress)
    seconds |= {stage: spent / 1e9 for stage, spent in profiling.nanoseconds.items()}
    total = process_time()
    seconds["other"] = max(0, total - sum(seconds.values()))  # mostly the codecs' own threads
    device, torch = str(model.device), sys.modules.get("torch")
    gpu_ms = dict.fromkeys(GPU_STAGES, 0.0)
    for stage, begun, ended in events:
        ended.synchronize()
        gpu_ms[stage] += begun.elapsed_time(ended) / progress.frames
    return {
        "device": device,
        "gpu_ms": gpu_ms,
        "frames": progress.frames,
        "peak_mb": sizes[0] >> 20,
        "gpu_mb": torch.cuda.max_memory_reserved() >> 20 if torch and device == "cuda" else 0,
        "shares": {stage: seconds.get(stage, 0) / total for stage in STAGES},
    }


if __name__ == "__main__":
    try:
        print(json.dumps(_contend(*pickle.load(sys.stdin.buffer))))
    except MorseError as error:
        sys.exit(str(error))

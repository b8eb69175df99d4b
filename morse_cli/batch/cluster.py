"""Spreading a batch's files over Ray workers, one model to each, on shared storage."""

import logging
import os
import re
import site
import socket
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from morse_cli.batch.plan import lazy_model
from morse_cli.batch.tasks import ModelError, Outcome, Task, failure
from morse_cli.errors import MorseError
from morse_cli.model.config import BACKBONE
from morse_cli.parallel import CORES
from morse_cli.settings import Settings
from morse_cli.weights import model_folder

RETRIES = 2
START_SECONDS = 600  # how long to wait when no worker at all is running


class Worker:
    def __init__(self, settings: Settings, folder: str) -> None:
        os.chdir(folder)  # relative paths then mean what they meant to the user
        self.model = lazy_model(settings)

    def started(self) -> None:
        """Answers once Ray has found room for this worker."""

    def run(self, task: Task) -> Outcome | ModelError:
        try:
            return task.run(self.model)
        except ModelError as error:
            return error


class Share(NamedTuple):
    """What one worker gets of one node."""

    node: str
    cores: float
    gpus: float


def shares_of(
    nodes: list[dict[str, Any]], device: str, workers: int | None, most: int
) -> list[Share]:
    """One for each GPU, or each two cores of a node with none; or `workers` in proportion."""
    live = {}
    for node in nodes:
        cores, gpus = (node["Resources"].get(name, 0) for name in ("CPU", "GPU"))
        gpus = gpus if device in ("auto", "cuda") else 0
        if node["Alive"] and (gpus or (cores and device != "cuda")):
            live[node["NodeID"]] = cores, gpus
    room = {node: gpus or max(1, cores // 2) for node, (cores, gpus) in live.items()}
    counts = Counter[str]()
    for _ in range(min(most, workers or int(sum(room.values()))) if live else 0):
        # Free GPUs first, and then the node that is least full.
        counts[min(live, key=lambda n: (counts[n] >= live[n][1], (counts[n] + 1) / room[n]))] += 1

    def part(whole: float, count: int) -> float:
        return whole // count or whole * 1000 // count / 1000  # Ray takes fractions only below 1

    return [
        Share(node, part(live[node][0], count), min(1, part(live[node][1], count)))
        for node, count in counts.items()
        for _ in range(count)
    ]


def run_on_ray(
    tasks: Sequence[Task],
    settings: Settings,
    workers: int | None,
    address: str | None,
    say: Callable[[str], object],
) -> Iterator[tuple[Task, Outcome]]:
    """Results as they come. Only a running worker gets a file, and one that dies is replaced."""
    if not address and any(task.job.needs_model for task in tasks):
        sam = model_folder(settings.sam, "--sam") if settings.objects else settings.sam
        backbone = Path(settings.backbone) if settings.backbone else BACKBONE
        settings = replace(settings, backbone=model_folder(backbone, "--backbone"), sam=sam)
    with _connected(address, workers) as ray:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        shares = shares_of(ray.nodes(), settings.device, workers, len(tasks))
        if not shares:
            wanted = "a GPU" if settings.device == "cuda" else "cores"
            raise MorseError(f"no live node of the Ray cluster has {wanted}")
        devices = sorted({"cuda" if share.gpus else "cpu" for share in shares})
        say(f"device: {' and '.join(devices)}, on {len(shares)} Ray workers")
        remote, waiting, tries = ray.remote(Worker), deque(tasks), Counter[Path]()
        calls: dict[Any, tuple[Any, Share, Task | None]] = {}  # with no task, it is starting
        idle: deque[tuple[Any, Share]] = deque()

        def start(share: Share) -> None:
            where = NodeAffinitySchedulingStrategy(share.node, soft=True)
            sized = remote.options(
                num_cpus=share.cores, num_gpus=share.gpus, scheduling_strategy=where
            )
            worker = sized.remote(settings, os.getcwd())
            calls[worker.started.remote()] = worker, share, None

        for share in shares:
            start(share)
        left, trouble = len(tasks), "its cores and GPUs are taken"
        while left:
            while waiting and idle:
                (worker, share), due = idle.popleft(), waiting.popleft()
                calls[worker.run.remote(due)] = worker, share, due
            patience = None if len(waiting) < left else START_SECONDS
            answered = ray.wait(list(calls), timeout=patience)[0] if calls else []
            if not answered:
                raise MorseError(f"no worker could start on the Ray cluster: {trouble}")
            worker, share, task = calls.pop(answered[0])
            try:
                outcome = ray.get(answered[0])
                idle.append((worker, share))
            except ray.exceptions.RayError as error:
                if task is None:
                    trouble = str(error).strip().splitlines()[-1]
                    continue
                ray.kill(worker)
                start(share)
                tries[task.source] += 1
                if tries[task.source] <= RETRIES:
                    waiting.appendleft(task)
                    continue
                outcome = failure(task.source, error)
            if isinstance(outcome, ModelError):
                raise outcome
            if task:
                left -= 1
                yield task, outcome


@contextmanager
def private_ray_environment() -> Iterator[dict[str, str]]:
    """Variables under which a Ray cluster stays on loopback and contacts nobody.

    Even with usage reports off, Ray asks cloud metadata servers where it is running, unless it
    finds a cluster config in the home folder. So it gets a home with an empty one.
    """
    with TemporaryDirectory(prefix="morse-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        yield {
            "HOME": home,
            "USERPROFILE": home,
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }


@contextmanager
def _connected(address: str | None, workers: int | None) -> Iterator[Any]:
    with private_ray_environment() as private, ExitStack() as stack:
        if not address:
            stack.callback(os.environ.update, dict(os.environ))
            stack.callback(os.environ.clear)
            os.environ.update(private)
        try:
            import ray
        except ImportError as error:
            raise MorseError(
                "--workers and --cluster need Ray: pip install 'morse-cli[cluster]'"
            ) from error
        if address and (server := re.fullmatch(r"(?:ray://)?\[?(.+?)\]?:(\d{1,5})", address)):
            try:  # Ray itself would keep trying for a quarter of an hour
                socket.create_connection((server[1], int(server[2])), timeout=10).close()
            except (OSError, OverflowError) as error:
                raise MorseError(f"--cluster {address}: no Ray cluster answers there") from error
        own = {} if address else {"num_cpus": max(CORES, workers or 1), "include_dashboard": False}
        try:
            ray.init(address or "local", logging_level=logging.ERROR, log_to_driver=False, **own)
        except (OSError, ValueError, RuntimeError) as error:
            option = f"--cluster {address}" if address else "--workers"
            raise MorseError(f"{option}: {' '.join(str(error).split())}") from error
        try:
            yield ray
        finally:
            ray.shutdown()

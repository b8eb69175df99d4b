"""Spreading a batch's files over Ray workers, one model to each, on shared storage."""

import logging
import os
import re
import site
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from morse_cli.batch.plan import lazy_model
from morse_cli.batch.tasks import ModelError, Outcome, Task, failure
from morse_cli.errors import MorseError
from morse_cli.inference.workers import CORES
from morse_cli.model.config import BACKBONE
from morse_cli.settings import Settings
from morse_cli.weights import model_folder

RETRIES = 2


class Worker:
    def __init__(self, settings: Settings, folder: str) -> None:
        os.chdir(folder)  # relative paths then mean what they meant to the user
        self.model = lazy_model(settings)

    def run(self, task: Task) -> Outcome | ModelError:
        try:
            return task.run(self.model)
        except ModelError as error:
            return error


def run_on_ray(
    tasks: Sequence[Task],
    settings: Settings,
    workers: int | None,
    address: str | None,
    say: Callable[[str], object],
) -> Iterator[tuple[Task, Outcome]]:
    """Results as they come. A worker that dies is started again, and given its file again."""
    if not address and any(task.job.needs_model for task in tasks):
        sam = model_folder(settings.sam, "--sam") if settings.objects else settings.sam
        settings = replace(
            settings, backbone=model_folder(settings.backbone or BACKBONE, "--backbone"), sam=sam
        )
    with _connected(address, workers) as ray:
        have = ray.cluster_resources()
        gpus = have.get("GPU", 0) if settings.device in ("auto", "cuda") else 0
        count = min(len(tasks), workers or int(gpus) or max(1, int(have.get("CPU", 0)) // 2))
        largest = max(node["Resources"].get("CPU", 0) for node in ray.nodes())
        cores = min(largest // -(-count // len(ray.nodes())), have.get("CPU", 0) // count)
        remote = ray.remote(
            num_cpus=cores or have.get("CPU", 0) * 100 // count / 100,
            num_gpus=gpus and 100 // -(-count // gpus) / 100,
            max_restarts=-1,
            max_task_retries=RETRIES,
        )(Worker)
        say(f"device: {'cuda' if gpus else 'cpu'}, on {count} Ray workers")
        idle = [remote.remote(settings, os.getcwd()) for _ in range(count)]
        waiting, running = list(reversed(tasks)), dict[Any, tuple[Any, Task]]()
        while waiting or running:
            while waiting and idle:
                worker, task = idle.pop(), waiting.pop()
                running[worker.run.remote(task)] = worker, task
            (finished,), _ = ray.wait(list(running))
            worker, task = running.pop(finished)
            idle.append(worker)
            try:
                outcome = ray.get(finished)
            except ray.exceptions.RayError as error:
                outcome = failure(task.source, error)
            if isinstance(outcome, ModelError):
                raise outcome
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
    with private_ray_environment() as private, patch.dict(os.environ, {} if address else private):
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
        except (ConnectionError, ValueError) as error:
            raise MorseError(f"--cluster {address}: no Ray cluster answers there") from error
        try:
            yield ray
        finally:
            ray.shutdown()

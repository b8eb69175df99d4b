"""A real Ray cluster on loopback, with its usage reporting off."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from media import encode, pictures_in

from morse_cli.batch.cluster import private_ray_environment
from morse_cli.model.config import BACKBONE
from morse_cli.weights import model_folder

HEAD = """
import sys, ray
cluster = ray.init("local", num_cpus=2, include_dashboard=False)
print(cluster.address_info["gcs_address"], flush=True)
sys.stdin.read()
"""
QUICK = ["--fast", "--device", "cpu"]


@pytest.fixture
def expected(morse, tmp_path, staged):
    (tmp_path / "in").mkdir()
    for n in range(3):
        encode(tmp_path / f"in/{n}.mp4", staged().frames(range(44 + 8 * n, 52 + 8 * n)))
    morse("segment", "in", "--out", "local", *QUICK)
    assert np.any(results(tmp_path / "local"))
    return results(tmp_path / "local")


def results(folder):
    return [pictures_in(folder / str(n)) for n in range(3)]


def test_workers_give_the_same_masks_as_a_local_run(expected, tmp_path):
    command = [sys.executable, "-m", "morse_cli", "segment", "in", "--out", "out", *QUICK]
    done = subprocess.run([*command, "--workers", "2"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert np.array_equal(results(tmp_path / "out"), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="finds the worker through /proc")
def test_a_killed_workers_file_is_retried(expected, tmp_path):
    backbone = model_folder(BACKBONE, "")
    with private_ray_environment() as private:
        pipes = {"env": os.environ | private, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", HEAD], text=True, cwd="/", **pipes) as head:
            address = head.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            command = [sys.executable, "-m", "morse_cli", "segment", "in", "--out", "out", *QUICK]
            command += ["--cluster", address, "--backbone", backbone]
            with subprocess.Popen(command, **pipes) as run:
                while not list(tmp_path.glob("out/*.partial")) and run.poll() is None:
                    time.sleep(0.01)
                (worker,) = workers_in(tmp_path)
                os.kill(worker, signal.SIGKILL)
                assert run.wait(120) == 0
    assert np.array_equal(results(tmp_path / "out"), expected)


def workers_in(folder):
    """Only this test's workers have its folder as their own."""
    found = subprocess.run(["pgrep", "-f", "^ray::Worker"], capture_output=True, text=True).stdout
    return [int(pid) for pid in found.split() if os.readlink(f"/proc/{pid}/cwd") == str(folder)]

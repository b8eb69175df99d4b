"""A real Ray cluster on loopback, with its usage reporting off."""

import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from media import encode, pictures_in

from morse_cli.batch.cluster import private_ray_environment, shares_of
from morse_cli.model.config import BACKBONE
from morse_cli.weights import model_folder

HEAD = """
import sys, ray
cluster = ray.init("local", num_cpus=4, include_dashboard=False)
taken = ray.util.placement_group([{"CPU": 2}])  # so one of our two workers never starts
ray.get(taken.ready())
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
def test_on_a_busy_cluster_a_killed_workers_file_is_retried(expected, tmp_path):
    backbone = model_folder(BACKBONE, "")
    with private_ray_environment() as private:
        pipes = {"env": os.environ | private, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", HEAD], text=True, cwd="/", **pipes) as head:
            address = head.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            command = [sys.executable, "-m", "morse_cli", "segment", "in", "--out", "out", *QUICK]
            command += ["--cluster", address, "--backbone", backbone]
            with subprocess.Popen(command, **pipes) as run:
                while not list(tmp_path.glob("out/.*.partial")) and run.poll() is None:
                    time.sleep(0.01)
                (worker,) = workers_in(tmp_path)
                os.kill(worker, signal.SIGKILL)
                assert run.wait(120) == 0
    assert np.array_equal(results(tmp_path / "out"), expected)


def node(name, cores, gpus=0, alive=True):
    return {"NodeID": name, "Alive": alive, "Resources": {"CPU": cores, "GPU": gpus}}


def test_workers_are_sized_for_each_live_node():
    nodes = [node("big", 16), node("gpu", 8, 1), node("head", 0), node("dead", 64, 8, alive=False)]
    assert shares_of(nodes, "auto", None, 99) == [("gpu", 8, 1), *[("big", 2, 0)] * 8]
    assert shares_of(nodes, "auto", None, 2) == [("gpu", 8, 1), ("big", 16, 0)]
    assert shares_of(nodes, "cuda", 2, 99) == [("gpu", 4, 0.5)] * 2
    assert len(shares_of(nodes, "cpu", None, 99)) == 12


@pytest.mark.parametrize("seed", range(20))
def test_every_worker_fits_its_node(seed):
    rng = np.random.default_rng(seed)
    nodes = [node(n, int(rng.integers(1, 33)), int(rng.integers(3))) for n in range(4)]
    shares = shares_of(nodes, "auto", int(rng.integers(200)) or None, 150)
    for each in nodes:
        own = np.array([(0, 0), *(share[1:] for share in shares if share.node == each["NodeID"])])
        assert (own.sum(0) <= np.add([*each["Resources"].values()], 1e-9)).all()
    assert all(share.cores > 0 for share in shares)


@pytest.mark.parametrize(
    ("scheme", "variables", "words"),
    [("", {"RAY_AUTH_MODE": "token"}, "token"), ("ray://", {}, "ray[client]")],
)
def test_what_is_missing_on_this_side_is_named(clip, tmp_path, scheme, variables, words):
    script = "import sys; sys.modules['grpc'] = None; from morse_cli.cli import main; main()"
    with socket.create_server(("127.0.0.1", 0)) as server, private_ray_environment() as private:
        address = f"{scheme}127.0.0.1:{server.getsockname()[1]}"
        done = subprocess.run(
            [sys.executable, "-c", script, "segment", clip, "--cluster", address],
            env=os.environ | private | variables,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=100,
        )
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert words in done.stderr


def workers_in(folder):
    """Only this test's workers have its folder as their own."""
    found = subprocess.run(["pgrep", "-f", "^ray::Worker"], capture_output=True, text=True).stdout
    return [int(pid) for pid in found.split() if os.readlink(f"/proc/{pid}/cwd") == str(folder)]

"""A real Dask scheduler and two worker processes, all on 127.0.0.1."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest
from distributed import Client
from doubles import QUIET, SMALL_DQN

from rlsandbox import Experiment, InputError
from rlsandbox.agents import DQN, Sarsa
from rlsandbox.runner import cluster

LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


@contextlib.contextmanager
def running_cluster(folder, *worker_prefixes):
    """Gives the scheduler's address. There is a worker for each prefix, which goes before its command."""
    processes = []

    def start(prefix, *arguments):
        command = [*prefix, sys.executable, "-m", "dask", *arguments, *LOOPBACK, "--scheduler-file", "scheduler.json"]
        processes.append(subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL))

    try:
        start([], "scheduler", "--port", "0")
        for prefix in worker_prefixes:
            start(prefix, "worker", "--nthreads", "1", "--no-nanny")
        with Client(scheduler_file=str(folder / "scheduler.json"), timeout=60) as client:
            client.wait_for_workers(len(worker_prefixes), timeout=60)
        yield json.loads((folder / "scheduler.json").read_text())["address"]
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.fixture
def address(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("dask"), [], []) as address:
        yield address


def with_its_own_disk_at(folder):
    """The prefix for a command that finds an empty file system at `folder`, as it would on another machine."""
    mount_then_run = 'mount -t tmpfs tmpfs "$0" && exec "$@"'
    prefix = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", mount_then_run, str(folder)]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("this system gives a process no mounts of its own")
    return prefix


def test_workers_that_cannot_see_the_folder_are_refused_up_front(tmp_path, tmp_path_factory):
    with (
        running_cluster(tmp_path_factory.mktemp("dask"), [], with_its_own_disk_at(tmp_path)) as address,
        Client(address) as client,
    ):
        (blind,) = [worker for worker, is_apart in client.run(os.path.ismount, tmp_path).items() if is_apart]
        with pytest.raises(InputError, match=re.escape(f"workers {blind} cannot see {tmp_path / 'out'}")):
            Experiment("Taxi-v4", "sarsa", steps=10).run(tmp_path / "out", scheduler=client)
    assert not list(tmp_path.iterdir())


def test_a_killed_workers_run_goes_on_elsewhere_and_all_equals_a_local_run(address, tmp_path):
    marker, launcher = str(tmp_path / "killed"), os.getpid()

    class Doomed(Sarsa):
        """On the cluster, the first run to get halfway waits for a checkpoint and then kills its worker."""

        def metrics(self):
            if os.getpid() != launcher and not os.path.exists(marker):  # noqa: PTH110
                if self.progress == 0.25:
                    time.sleep(1.1)
                if self.progress == 0.5:
                    os.mkdir(marker)  # noqa: PTH102
                    os.kill(os.getpid(), signal.SIGKILL)
            return {}

    study = Experiment("Taxi-v4", {"doomed": Doomed()}, steps=20_000, seeds=3)
    study.run(tmp_path / "local", **QUIET)
    results = study.run(tmp_path / "cluster", scheduler=address, report=False)
    assert [run.folder.read_outcome()["resumed"] for run in results.series[0].runs].count(True) == 1
    for name in ("curves.csv", *(f"Taxi-v4/doomed/seed-{seed}/agent.safetensors" for seed in range(3))):
        assert (tmp_path / "cluster" / name).read_bytes() == (tmp_path / "local" / name).read_bytes()
    # A worker's own threads draw from `random` all the while.
    study = Experiment("FrozenLake-v1", DQN(**SMALL_DQN), steps=400, seeds=1, evaluations=100, engine="reference")
    there = study.run(tmp_path / "there", scheduler=address, report=False).curves()
    assert there.regret.notna().all()
    assert there.equals(study.run(tmp_path / "here", **QUIET).curves())


def test_an_unreachable_scheduler_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="no Dask scheduler answers"):
            Experiment("Taxi-v4", "sarsa", steps=10).run(
                tmp_path / "out", scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}"
            )
    assert not list(tmp_path.iterdir())

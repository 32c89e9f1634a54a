"""A real Dask scheduler and two worker processes, all on 127.0.0.1."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import pytest
from distributed import Client
from doubles import QUIET

from rlsandbox import Experiment, InputError
from rlsandbox.agents import Sarsa
from rlsandbox.runner import cluster

LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder, processes = tmp_path_factory.mktemp("dask"), []

    def start(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK, "--scheduler-file", "scheduler.json"]
        processes.append(subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL))

    try:
        start("scheduler", "--port", "0")
        for _ in range(2):
            start("worker", "--nthreads", "1", "--no-nanny")
        with Client(scheduler_file=str(folder / "scheduler.json"), timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
        yield json.loads((folder / "scheduler.json").read_text())["address"]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_workers_that_cannot_see_the_folder_are_refused_up_front(address, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_holds", lambda path, token: False)
    with pytest.raises(InputError, match="cannot see"), Client(address) as client:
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


def test_an_unreachable_scheduler_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="no Dask scheduler answers"):
            Experiment("Taxi-v4", "sarsa", steps=10).run(
                tmp_path / "out", scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}"
            )
    assert not list(tmp_path.iterdir())

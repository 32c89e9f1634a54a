"""Nothing is lost, and nothing old passes for new."""

import errno
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
import torch
from doubles import QUIET, SMALL_DQN, Scripted, scalars
from gymnasium.spaces import Discrete
from torch import nn

from agents.count_bonus import CountBonus
from agents.munchausen import Munchausen
from agents.reinforce import Reinforce
from rlsandbox import Experiment, InputError, TransferStudy, evaluate, load_agent, load_results, train
from rlsandbox.agents import DQN, SB3, QLearning, Sarsa, every
from rlsandbox.envs import GridWorld
from rlsandbox.runner import job
from rlsandbox.studies import recording

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1"


@pytest.fixture
def eager(monkeypatch):
    """Checkpoints every few milliseconds, so that short runs have some and kills can land inside one."""
    monkeypatch.setattr(job, "_CHECKPOINT_SECONDS", 0.0)
    monkeypatch.setattr(job, "_CHECKPOINT_SHARE", 0.3)
    monkeypatch.setattr(recording, "_SLICE_SECONDS", 0.01)


class Dropping(DQN):
    def make_trunk(self, shape):
        return nn.Sequential(super().make_trunk(shape), nn.Dropout(0.2))


def normalised_lander():
    return gymnasium.wrappers.NormalizeObservation(gymnasium.make("LunarLander-v3", max_episode_steps=60))


def experiment(env, agent, steps, **options):
    return lambda: Experiment(env, agent, steps=steps, seeds=1, evaluations=5, eval_episodes=1, **options)


STUDIES = {
    "compiled table": experiment("Taxi-v4", CountBonus(), 6_000_000),
    "reference table": experiment(GridWorld("S.X ..G", slip=0.2, time_limit=9), Sarsa(), 30_000, engine="reference"),
    "compiled dqn on box2d": experiment(normalised_lander, DQN(**SMALL_DQN, prioritized=True, n_steps=3), 2500),
    "pytorch dqn": experiment("CartPole-v1", Dropping(**SMALL_DQN), 1500),
    "plain agent": experiment("CartPole-v1", Reinforce(), 3000),
    "own loss on two tasks": lambda: TransferStudy(
        [normalised_lander, "CartPole-v1"],
        agent=Munchausen(**SMALL_DQN, prioritized=True, n_steps=3),
        arms=["shared"],
        rates=0.01,
        threshold=99,
        steps=300,
        seeds=1,
        evaluations=2,
        eval_episodes=1,
    ),
    "transfer": lambda: TransferStudy("rooms", arms=["frozen"], steps=600, seeds=1, evaluations=4),
}


@pytest.mark.parametrize("name", STUDIES)
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_kills_at_random_moments_change_no_bit(name, eager, tmp_path, request):
    if name == "own loss on two tasks":
        request.getfixturevalue("always_a_loop")
    study, moments = STUDIES[name](), random.Random(name)
    study.run(tmp_path / "whole", **QUIET)
    killed = tmp_path / "killed"

    def newest_checkpoint():
        return max((os.lstat(path).st_mtime_ns for path in killed.rglob("checkpoint.*")), default=0)

    for _ in range(4):
        earlier = newest_checkpoint()
        process = multiprocessing.get_context("fork").Process(target=study.run, args=[killed], kwargs=QUIET)
        process.start()
        while process.is_alive() and _no_later_than(newest_checkpoint, earlier):
            time.sleep(0.002)
        time.sleep(moments.uniform(0, 0.04))
        process.kill()
        process.join()
    results = study.run(killed, **QUIET)
    assert any(run.folder.read_outcome()["resumed"] for series in results.series for run in series.runs)
    for pattern in ("curves.csv", "agent*.safetensors", "episodes.safetensors"):
        for path in (tmp_path / "whole").rglob(pattern):
            assert path.read_bytes() == (killed / path.relative_to(tmp_path / "whole")).read_bytes(), path
    for folder in (tmp_path / "whole").rglob("seed-0"):
        assert scalars(folder) == scalars(killed / folder.relative_to(tmp_path / "whole"))


def _no_later_than(read, earlier):
    try:
        return read() <= earlier
    except FileNotFoundError:  # a run has just finished
        return True


class Troubled(Scripted):
    """Misbehaves at step 60 in the way that the variable TROUBLE names."""

    def __init__(self):
        super().__init__(Discrete(3))

    def step(self, action):
        observation, reward, *rest = super().step(action)
        trouble = os.environ.get("trouble".upper(), "")  # or it would count as an edit
        if len(self.received) == 60 and trouble == "interrupt":
            raise KeyboardInterrupt
        if len(self.received) == 60 and trouble == "nan":
            reward = np.nan
        return observation, reward + (trouble == "other rewards" and len(self.received) == 50), *rest


def interrupted(folder, monkeypatch, agent="sarsa", trouble="interrupt", evaluations=5):
    monkeypatch.setattr(job, "_CHECKPOINT_SECONDS", 0.0)
    monkeypatch.setattr(job, "_CHECKPOINT_SHARE", 1e9)
    study = Experiment(Troubled, {"a": agent}, steps=100, seeds=1, evaluations=evaluations, eval_episodes=1)
    monkeypatch.setenv("TROUBLE", trouble)
    if trouble == "interrupt":
        with pytest.raises(KeyboardInterrupt):
            study.run(folder, **QUIET)
    else:
        study.run(folder, **QUIET)
    monkeypatch.delenv("TROUBLE")
    return study, folder / "Troubled/a/seed-0/checkpoint.safetensors"


def swap_activation(agent):
    agent.network.trunk[1] = agent.target_network.trunk[1] = nn.Tanh()


def swap_head(agent):
    agent.network.heads[0] = nn.Linear(8, agent.n_actions)


def swap_optimizer(agent):
    agent.learner.optimizer = torch.optim.SGD(agent.learner.parameters)


CHANGES = {
    "network.trunk.1": swap_activation,
    "learner": swap_optimizer,
    "learner,": lambda agent: agent.learner.optimizer.param_groups[0].update(betas=(0.5, 0.5)),
    "the gradient hooks of network.trunk.0": lambda agent: agent.network.trunk[0].weight.register_hook(torch.neg),
    "network.trunk,": lambda agent: agent.network.trunk.register_forward_hook(lambda *given: -given[2]),
    "": swap_head,
}


@pytest.mark.parametrize("part", CHANGES)
def test_a_change_that_setup_would_not_build_again_survives_an_interruption(part, tmp_path, monkeypatch):
    class Changing(DQN):
        @every(10)
        def change(self):
            if self.steps == 30:
                CHANGES[part](self)

    study, checkpoint = interrupted(tmp_path / "stopped", monkeypatch, Changing(**SMALL_DQN))
    assert checkpoint.exists()
    outcomes = [study.run(tmp_path / each, **QUIET).series[0].runs[0].folder for each in ("stopped", "whole")]
    assert outcomes[0].model().read_bytes() == outcomes[1].model().read_bytes()
    assert outcomes[0].read_outcome()["resumed"]
    for remarks in (str(each.read_outcome()["remarks"]) for each in outcomes):
        assert f"a hook has changed {part}" in remarks if part else remarks == "[]"


def test_a_saved_agent_with_a_swapped_layer_loads_only_into_a_class_that_builds_it(tmp_path):
    class WithTanh(DQN):
        def setup(self):
            super().setup()
            swap_activation(self)

    swap_activation(agent := train(DQN(**SMALL_DQN), "CartPole-v1", 5))
    agent.save(tmp_path / "agent")
    with pytest.raises(InputError, match=r"saved with Tanh\(\) as its network.trunk.1, where setup builds ReLU"):
        load_agent(tmp_path / "agent")
    states = np.ones((1, 4), np.float32)
    assert np.array_equal(load_agent(tmp_path / "agent", WithTanh).values(states), agent.values(states))


def test_a_partial_folder_is_read_and_reported(tmp_path, monkeypatch):
    interrupted(tmp_path, monkeypatch)
    results = load_results(tmp_path)
    assert results.curves().step.tolist() == [0, 20, 40]
    assert results.summary().loc[0, ["seeds", "unfinished"]].tolist() == [0, 1]
    assert "1 of 1 runs have not finished" in results.report().read_text()


def test_an_env_that_gives_other_rewards_after_its_opening_restarts_the_run(tmp_path, monkeypatch, caplog):
    study, _ = interrupted(tmp_path, monkeypatch, evaluations=20)
    monkeypatch.setenv("TROUBLE", "other rewards")
    assert study.run(tmp_path, **QUIET).episodes()["return"].max() == 6
    assert "other observations or rewards" in caplog.text


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: data[:-1] + bytes([data[-1] ^ 1])])
def test_a_damaged_checkpoint_restarts_the_run(damage, tmp_path, monkeypatch, caplog):
    study, checkpoint = interrupted(tmp_path, monkeypatch)
    checkpoint.write_bytes(damage(checkpoint.read_bytes()))
    assert not study.run(tmp_path, **QUIET).incomplete
    assert "checkpoint.safetensors is damaged" in caplog.text


def test_stable_baselines3_restarts_and_gives_the_same_curve(tmp_path, monkeypatch):
    study, checkpoint = interrupted(tmp_path / "a", monkeypatch, SB3("A2C"))
    assert not checkpoint.exists()
    for folder in ("a", "b"):
        study.run(tmp_path / folder, **QUIET)
    assert scalars(checkpoint.parent) == scalars(tmp_path / "b/Troubled/a/seed-0")


def test_a_nan_fails_the_run_and_keeps_its_last_good_checkpoint(tmp_path, monkeypatch):
    study, checkpoint = interrupted(tmp_path, monkeypatch, trouble="nan")
    (failure,) = load_results(tmp_path).failures
    assert failure.error == "the reward is nan at step 60"
    assert checkpoint.exists()
    assert study.run(tmp_path, **QUIET).series[0].runs[0].folder.read_outcome()["resumed"]


def test_a_full_disk_is_named_and_the_old_checkpoint_survives(tmp_path, monkeypatch):
    study, checkpoint = interrupted(tmp_path, monkeypatch)
    before, replace = checkpoint.read_bytes(), Path.replace

    def no_room(path, target):
        if target == checkpoint:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", no_room)
    assert "the disk is full" in study.run(tmp_path, **QUIET).failures[0].error
    assert checkpoint.read_bytes() == before
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize(("fate", "message"), [("raise", "ZeroDivisionError"), ("die", "worker process died")])
def test_a_run_fails_alone_and_its_survivors_are_not_averaged(fate, message, tmp_path):
    class Unlucky(QLearning):
        def metrics(self):
            if self.progress == 0 and self.rng.random() < 0.5:
                return os.kill(os.getpid(), signal.SIGKILL) if fate == "die" else 1 / 0
            return {}

    study = Experiment("FrozenLake-v1", {"unlucky": Unlucky(), "sarsa": Sarsa()}, steps=100, seeds=3)
    results = study.run(tmp_path, **QUIET | {"workers": 2 if fate == "die" else 1})
    unlucky, sarsa = results.summary().to_dict("records")
    assert 0 < unlucky["failed"] == 3 - unlucky["seeds"] < 3
    assert np.isnan(unlucky["mean"])
    assert (sarsa["seeds"], sarsa["failed"]) == (3, 0)
    assert message in results.verdict()[0]


def lake(agents, seeds=2, env="FrozenLake-v1", steps=100, **options):
    return Experiment({"lake": env}, agents, steps=steps, seeds=seeds, evaluations=1, **options)


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("seed-*/*")}


def test_finished_runs_are_skipped_and_added_ones_run_alone(tmp_path):
    lake(["sarsa"]).run(tmp_path / "a", **QUIET)
    before = stamps(tmp_path / "a")
    for folder in ("a", "b"):
        lake(["sarsa", "q-learning"], seeds=3).run(tmp_path / folder, **QUIET)
    assert before.items() <= stamps(tmp_path / "a").items()
    assert (tmp_path / "a/curves.csv").read_text() == (tmp_path / "b/curves.csv").read_text()


def test_a_folder_with_someone_elses_summary_is_left_alone(tmp_path):
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        lake("sarsa").run(tmp_path, overwrite=True, **QUIET)
    assert [path.name for path in tmp_path.iterdir()] == ["summary.csv"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_busy_folder_is_refused_and_a_stopped_launch_leaves_no_lock_and_no_workers(stop, in_tmp):
    command = "run --env FrozenLake-v1 --agent sarsa --steps 1e11 --seeds 2 --workers 2"
    with subprocess.Popen(
        [sys.executable, "-m", "rlsandbox", *command.split()], stderr=subprocess.PIPE, text=True
    ) as launch:
        try:
            while len(list(in_tmp.rglob("checkpoint.safetensors"))) < 2:
                assert launch.poll() is None
                time.sleep(0.1)
            (folder,) = Path("runs").iterdir()
            assert scalars(folder / "FrozenLake-v1/sarsa/seed-0")["eval/return"]  # live, while the run goes on
            with pytest.raises(InputError, match="another launch"):
                lake("sarsa").run(folder, **QUIET)
            workers = psutil.Process(launch.pid).children(recursive=True)
        finally:
            launch.send_signal(stop)
        _, stderr = launch.communicate(timeout=30)
    if stop == signal.SIGINT:
        assert launch.returncode == 130
        assert stderr.rstrip().endswith(f"rlsandbox {command} --out {folder}")
    _, left = psutil.wait_procs(workers, timeout=0.5)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in left)
    assert lake("sarsa").run(folder, **QUIET).find("lake", "sarsa").scored


def test_a_format_1_folder_opens_whole(tmp_path):
    results = load_results(shutil.copytree(FORMAT_1, tmp_path / "old"))
    assert results.curves().to_csv(index=False) == (FORMAT_1 / "curves.csv").read_text()
    assert len(results.episodes()) == results.curves().groupby(["agent", "seed"]).episode.max().sum()
    for row in results.curves().query("step == 400").itertuples():
        assert evaluate(results.agent(row.env, row.agent, row.seed), row.env).mean == row.eval_return
    assert "sarsa" in results.report().read_text()


def test_a_newer_format_is_refused(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "new")
    manifest, agent = folder / "manifest.json", folder / "FrozenLake-v1/sarsa/seed-0/agent.safetensors"
    manifest.write_text(manifest.read_text().replace('"format_version": 1', '"format_version": 9'))
    agent.write_bytes(agent.read_bytes().replace(b'"rlsandbox":"1 ', b'"rlsandbox":"9 '))
    for attempt in (lambda: load_results(folder), lambda: lake("sarsa").run(folder), lambda: load_agent(agent)):
        with pytest.raises(InputError, match=r"format version 9.*Upgrade rlsandbox"):
            attempt()

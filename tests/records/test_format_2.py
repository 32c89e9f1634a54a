"""Agents and folders that a release wrote in format 2. Beside each, a JSON file holds what that release said of it."""

import json
import math
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from doubles import QUIET, sampled
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation
from minigrid.wrappers import ImgObsWrapper, RGBImgPartialObsWrapper
from torch import nn

from agents.bootstrapped_dqn import BootstrappedDQN
from agents.noisy_dqn import NoisyDQN
from agents.reinforce import Reinforce
from rlsandbox import Experiment, evaluate, load_agent, load_results, train
from rlsandbox.agents import DQN, SB3, QLearning, TileSarsa
from rlsandbox.envs import EnvSource

AGENTS = Path(__file__).parents[1] / "fixtures/format-2-agents"
STUDIES = AGENTS.with_name("format-2-studies")
POLE = "CartPole-v1"


class ExtendedTrunk(DQN):
    def make_trunk(self, shape):
        return nn.Sequential(super().make_trunk(shape), nn.Tanh())


class OwnTrunk(DQN):
    def make_trunk(self, shape):
        return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), self.hidden[0]), nn.Tanh())


def room():
    return gymnasium.make("MiniGrid-Empty-Random-5x5-v0", agent_view_size=3)


def pictured_room():
    return RGBImgPartialObsWrapper(room(), tile_size=2)


def lone_grid():
    return ImgObsWrapper(room())


def in_odd_units():
    """Numbers between 0 and 1, narrow, wide and without bounds."""
    space = Box(np.float32([0, -0.1, -5_000, -np.inf]), np.float32([1, 0.3, 5_000, np.inf]))
    units = np.float32([1, 1, 1_000, 1_000])
    return TransformObservation(gymnasium.make(POLE), lambda observation: observation * units, space)


def on_twelve_cells():
    space = Box(0, 11, (1,), np.int64)
    return TransformObservation(gymnasium.make("Taxi-v4"), lambda observation: np.array([observation % 12]), space)


DQNS = {  # the class that must be passed, and the envs
    "plain": (None, POLE),
    "prioritized": (None, [POLE, "MountainCar-v0"]),
    "plus": (None, in_odd_units),
    "masked": (None, "Taxi-v4"),
    "balanced": (None, [POLE, POLE]),
    "bootstrapped": (BootstrappedDQN, POLE),
    "noisy": (NoisyDQN, POLE),
    "extended-trunk": (ExtendedTrunk, pictured_room),
    "own-trunk": (OwnTrunk, pictured_room),
    "extended-trunk-lone-grid": (ExtendedTrunk, lone_grid),
    "own-trunk-lone-grid": (OwnTrunk, lone_grid),
}
CASES = DQNS | {"reinforce": (Reinforce, POLE), "table": (None, "Taxi-v4"), "tiles": (None, POLE), "sb3": (None, POLE)}
CASES["cells"] = None, on_twelve_cells


def opened(name):
    return load_agent(AGENTS / f"{name}.safetensors", CASES[name][0]), json.loads((AGENTS / f"{name}.json").read_text())


def checksum(array):
    """A sum in which each place has another weight, so that it also tells the order."""
    flat = np.asarray(array, float).ravel()
    return float(flat @ np.sqrt(np.arange(1, flat.size + 1)))


def as_observation(stored):
    if isinstance(stored, dict):
        return stored | {"image": as_observation(stored["image"])}
    return np.array(stored, np.uint8 if np.ndim(stored) == 3 else np.float32) if isinstance(stored, list) else stored


@torch.no_grad()
def values(agent, observation):
    state = agent.encoders[agent.task](observation)
    match agent:
        case DQN():
            return agent.values(state[None])[0]
        case Reinforce():
            return agent.policy(torch.tensor(state)).numpy()
        case SB3():
            return agent.model.policy.get_distribution(torch.tensor(state[None])).distribution.probs[0].numpy()
        case TileSarsa():
            return agent.values(state)
    return agent.q[state]


def moments(agent):
    """For each parameter: its count of steps, and the checksums of Adam's two moments."""
    owner = agent.learner if isinstance(agent, DQN) else agent.model.policy if isinstance(agent, SB3) else agent
    states = [owner.optimizer.state[each] for group in owner.optimizer.param_groups for each in group["params"]]
    return np.array([[checksum(state[name]) for name in ("step", "exp_avg", "exp_avg_sq")] for state in states])


@pytest.mark.parametrize("name", CASES)
def test_an_agent_values_and_acts_as_it_did(name):
    agent, released = opened(name)
    for probe in released["probes"]:
        observation = as_observation(probe["observation"])
        assert agent.predict(observation, probe["task"], action_mask=probe["mask"]) == probe["action"]
        assert values(agent, observation) == pytest.approx(probe["values"], abs=1e-5)


@pytest.mark.parametrize("name", DQNS)
def test_a_dqn_keeps_its_counters_its_parameters_and_its_target_network(name):
    agent, released = opened(name)
    assert {"steps": agent.steps, "updates": agent.updates} == released["counters"] == {"steps": 40, "updates": 5}
    assert [checksum(each.detach()) for each in agent.learner.parameters] == pytest.approx(released["parameters"])
    for probe in released["probes"]:
        agent.task = probe["task"]
        state = torch.tensor(agent.encoders[agent.task](as_observation(probe["observation"]))).float()
        assert agent.action_values(agent.target(state[None]))[0].tolist() == pytest.approx(probe["target"], abs=1e-5)


@pytest.mark.parametrize("name", DQNS)
def test_a_replay_gives_the_batches_that_it_gave(name):
    agent, released = opened(name)
    for replay, stored in zip(agent.replays, released["replays"], strict=True):
        assert (replay.added, len(replay)) == (stored["added"], stored["rows"])
        rows = np.arange(len(replay))
        fields = sampled(replay, rows, agent.n_steps, agent.gamma) | {"weights": replay.weights(rows, 1.0)}
        assert {field: checksum(fields[field]) for field in stored["fields"]} == pytest.approx(stored["fields"])


@pytest.mark.parametrize("name", [*DQNS, "reinforce", "sb3"])
def test_an_optimizer_keeps_its_moments(name):
    agent, released = opened(name)
    assert moments(agent) == pytest.approx(np.array(released["moments"]))


def test_an_agent_that_is_saved_again_keeps_the_inputs_of_its_release(tmp_path):
    opened("plus")[0].save(tmp_path / "again")
    assert load_agent(tmp_path / "again").encode(np.float32([0, 0.3, 4_000, 900])) == pytest.approx([-1, 1, 4_000, 900])


def test_a_table_keeps_its_values_its_masks_and_its_count():
    agent, released = opened("table")
    assert (checksum(agent.q), agent.backups) == (pytest.approx(released["table"]), released["counters"]["backups"])
    assert "".join(str(agent.predict(state)) for state in range(500)) == released["unmasked actions"]


@pytest.mark.parametrize("name", DQNS)
def test_a_dqn_goes_on_with_its_replay_its_optimizer_and_its_clock(name):
    old, _ = opened(name)
    new = train(old, CASES[name][1], 4, engine="reference")
    assert (new.steps, new.updates, set(moments(new)[:, 0])) == (44, 6, {6})
    for before, after in zip(old.replays, new.replays, strict=True):
        kept = np.arange(44, 40 + len(before)) % len(before)  # the four oldest rows have made way
        assert after.added == 44
        assert np.array_equal(sampled(after, kept, 1, 1.0)["obs"], sampled(before, kept, 1, 1.0)["obs"])
    # One step of Adam moves a weight by about the learning rate at most.
    pairs = zip(old.learner.parameters, new.learner.parameters, strict=True)
    assert 0 < max((after - before).abs().max() for before, after in pairs) < 0.005


@pytest.mark.parametrize(("name", "steps"), [("reinforce", 60), ("sb3", 16)])
def test_a_policy_goes_on_with_its_optimizer(name, steps):
    old, _ = opened(name)
    new = train(old, POLE, steps, engine="reference")
    before, after = moments(old)[0, 0], moments(new)[0, 0]
    assert before < after < 2 * before  # from a new optimizer, so short a run would count fewer steps than `before`


@pytest.mark.parametrize(("name", "learned"), [("table", "q"), ("tiles", "weights")])
def test_a_table_or_tiles_go_on_from_their_values(name, learned):
    old, _ = opened(name)
    new = train(old, CASES[name][1], 1, engine="reference")
    assert new.backups == old.backups + 1
    assert np.count_nonzero(getattr(new, learned) != getattr(old, learned)) == getattr(old, "tilings", 1)


@pytest.fixture(params=["experiment", "transfer", "comparison"])
def old(request, tmp_path):
    return shutil.copytree(STUDIES / request.param, tmp_path / request.param)


def lake():
    return EnvSource("FrozenLake-v1", desc=["SF", "HG"], is_slippery=False)


def test_a_folder_shows_what_the_release_showed(old):
    results = load_results(old)
    tables = [results.main_table(), *results.other_tables()]
    assert not results.incomplete
    assert json.loads((STUDIES / f"{old.name}.json").read_text()) == {
        "title": results.title(),
        "verdict": results.verdict(),
        "tables": [[table.heading, table.caption, table.cells.to_csv(index=False)] for table in tables],
        "charts": [[chart.name, chart.caption] for chart in results.charts()],
    }


def test_a_folder_gives_the_csv_files_that_the_release_wrote(old):
    released = {path.name: path.read_text() for path in old.glob("*.csv")}
    for name in released:
        (old / name).unlink()
    load_results(old).write_csv_files()
    assert {path.name: path.read_text() for path in old.glob("*.csv")} == released


def test_a_folder_reports_and_its_manifest_stays_as_it_was(old):
    results = load_results(old)
    assert results.title() in results.report(for_papers=False).read_text()
    assert (old / "manifest.json").read_bytes() == (STUDIES / old.name / "manifest.json").read_bytes()


@pytest.mark.parametrize("name", ["sarsa", "dqn"])
def test_the_agents_in_a_folder_score_what_its_curves_say(name):
    files = sorted((STUDIES / "experiment/FrozenLake-v1" / name).glob("seed-*/agent.safetensors"))
    scores = [evaluate(load_agent(file), lake(), engine="reference").mean for file in files]
    curves = pd.read_csv(STUDIES / "experiment/curves.csv")
    assert scores == curves.query("agent == @name and step == 60").eval_return.tolist()


def test_a_new_agent_joins_an_old_folder(tmp_path):
    folder = shutil.copytree(STUDIES / "experiment", tmp_path / "old")
    before = load_results(folder).curves().drop(columns="env")
    study = Experiment(lake(), {"q-learning": QLearning()}, steps=60, seeds=2, evaluations=2)
    after = study.run(folder, **QUIET).curves().drop(columns="env")
    assert after.agent.unique().tolist() == ["sarsa", "dqn", "q-learning"]
    pd.testing.assert_frame_equal(after.query("agent != 'q-learning'"), before)

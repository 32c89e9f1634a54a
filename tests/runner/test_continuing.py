"""A folder is continued if its runs repeat, and is refused, whole and untouched, if they do not."""

import os
import time

import gymnasium
import numpy as np
import pandas as pd
import pytest
from doubles import QUIET, SMALL_DQN, contents
from gymnasium.envs.classic_control import CartPoleEnv
from sklearn.linear_model import Ridge

from rlsandbox import Comparison, Experiment, Exploration, InputError, TransferStudy, load_results
from rlsandbox.agents import DQN, SB3, Sarsa, traced
from rlsandbox.envs import EnvSource
from rlsandbox.records.manifest import Manifest
from rlsandbox.runner import changes, fingerprinting, workers
from rlsandbox.studies.exploration import methods


def unseen():
    """No fingerprint follows a name that is put together at run time."""
    return float(os.environ.get("unseen".upper(), 0))


class Unseen(Sarsa):
    def next_value(self, state, action):
        return self.q[state, action] + unseen()


class UnseenLoss(DQN):
    def td_loss(self, values, targets):
        return (values - targets - unseen()).square()


class UnseenRidge(Ridge):
    def predict(self, rows):
        return super().predict(rows) + unseen()


class UnseenReward(gymnasium.RewardWrapper):
    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

    def reward(self, reward):
        return reward + unseen()


def table(rows):
    return pd.DataFrame({"x": [row * 7 % 13 / 3 for row in range(rows)], "y": [row % 17 / 7 for row in range(rows)]})


BRIEF = {"seeds": 1, "evaluations": 1, "eval_episodes": 1}
STUDIES = {
    "table": lambda: Experiment("FrozenLake-v1", Unseen(), steps=200, engine="reference", **BRIEF),
    "network": lambda: Experiment("CartPole-v1", UnseenLoss(**SMALL_DQN), steps=50, **BRIEF),
    "baseline": lambda: Experiment(UnseenReward, SB3("A2C"), steps=50, **BRIEF),
    "evaluation": lambda: Experiment("CartPole-v1", "random", steps=50, eval_env=UnseenReward, **BRIEF),
    "transfer": lambda: TransferStudy(
        [UnseenReward, "CartPole-v1"], agent=DQN(**SMALL_DQN), arms="shared", rates=0.01, threshold=9, steps=50, **BRIEF
    ),
    "few rows": lambda: Comparison(table(40), "y", models=[], estimators=UnseenRidge(), folds=2, repeats=1),
    "many rows": lambda: Comparison(table(900), "y", models=[], estimators=UnseenRidge(), folds=2, repeats=1),
    "exploration": lambda: Exploration(table(12), max_clusters=2),
}


@pytest.mark.parametrize("name", STUDIES)
def test_the_opening_finds_what_no_fingerprint_can_in_every_kind_of_study(name, tmp_path, monkeypatch, repeats):
    for _ in range(2):
        STUDIES[name]().run(tmp_path, **QUIET)
    monkeypatch.setenv("UNSEEN", "1")
    monkeypatch.setattr(methods, "SAMPLE_ROWS", 5)
    with pytest.raises(InputError, match=r": seed 0 now differs in"):
        STUDIES[name]().run(tmp_path, **QUIET)
    assert not any(repeats)


def test_a_change_is_not_taken_for_noise_where_time_is_short(tmp_path, monkeypatch):
    STUDIES["baseline"]().run(tmp_path, **QUIET)
    monkeypatch.setenv("UNSEEN", "1")
    monkeypatch.setattr(changes, "_OPENING_SECONDS", 0.0)
    with pytest.raises(InputError, match="differs in the episodes at step 40"):
        STUDIES["baseline"]().run(tmp_path, **QUIET)


def test_a_patch_on_a_gymnasium_class_reaches_workers_and_is_refused(tmp_path, monkeypatch):
    def run(out, **options):
        return Experiment("CartPole-v1", "random", steps=50, **BRIEF).run(tmp_path / out, **QUIET | options)

    plain, step = run("a").summary()["mean"][0], CartPoleEnv.step
    monkeypatch.setattr(CartPoleEnv, "step", lambda self, action: ((r := step(self, action))[0], 2.0, *r[2:]))
    with pytest.raises(InputError, match="a patched class changed"):
        run("a")
    assert [each.__name__ for each, *_ in workers.find_patches()] == ["CartPoleEnv"]
    assert run("b").summary()["mean"][0] == 2 * plain


def test_a_traced_patch_reaches_workers_and_is_refused(tmp_path, monkeypatch):
    def run(out, workers):
        experiment = Experiment("CartPole-v1", DQN(**SMALL_DQN), steps=200, seeds=2, evaluations=1, engine="reference")
        return experiment.run(tmp_path / out, **QUIET | {"workers": workers})

    def to_zero(self):
        for parameter in self.target_network.parameters():
            parameter.data.zero_()

    run("plain", 1)
    monkeypatch.setattr(DQN, "update_target", traced(to_zero))
    with pytest.raises(InputError, match="a patched class changed"):
        run("plain", 1)
    assert not any(
        each.any() for each in run("patched", 2).agent("CartPole-v1", "dqn", seed=0).target_network.parameters()
    )


def lake(agents="sarsa", seeds=2, env="FrozenLake-v1", steps=100, **options):
    return Experiment({"lake": env}, agents, steps=steps, seeds=seeds, evaluations=1, **options)


def test_an_upgrade_continues_after_one_seed_is_rerun(tmp_path, monkeypatch, repeats, caplog):
    lake().run(tmp_path, **QUIET)
    monkeypatch.setattr(fingerprinting, "versions", lambda old=fingerprinting.versions: old() | {"numpy": "2.4.7"})
    monkeypatch.setattr(fingerprinting, "own_source_digest", lambda: "a comment")
    assert lake(seeds=3).run(tmp_path, **QUIET).summary().seeds[0] == 3
    assert repeats == [False, True]
    assert "rlsandbox's code and the version of numpy" in caplog.text


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"agents": {"sarsa": Sarsa(gamma=0.5)}}, "gamma was 0.99 and is now 0.5"),
        ({"steps": 200}, "budget was 100 steps and is now 200 steps"),
        ({"env": EnvSource("FrozenLake-v1", is_slippery=False)}, "is_slippery was unset and is now False"),
        ({"engine": "reference"}, "engine was compiled and is now reference"),
        ({"keep": "all"}, "keep was unset and is now all"),
        ({"eval_cap": 5}, "cap was 1000 and is now 5"),
    ],
)
def test_other_settings_are_refused_at_once_and_cannot_be_accepted(change, named, tmp_path, repeats):
    lake().run(tmp_path, **QUIET)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=named):
        lake(**change).run(tmp_path, accept_changes=True, **QUIET)
    assert (contents(tmp_path), repeats) == (before, [])


def test_a_new_measure_is_a_change(tmp_path):
    lake().run(tmp_path, **QUIET)
    with pytest.raises(InputError, match="whether it logs eval/one"):
        lake(eval_metrics=lambda episode: {"one": 1}).run(tmp_path, **QUIET)


class Restless(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    pay = 1

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.pay * int.from_bytes(os.urandom(4)), True, False, {}


def test_an_env_that_cannot_repeat_itself_falls_back_on_fingerprints_and_says_so(tmp_path, monkeypatch, caplog):
    lake(env=Restless).run(tmp_path, **QUIET)
    results = lake(env=Restless, seeds=3).run(tmp_path, **QUIET)
    assert results.summary().seeds[0] == 3
    assert all("checked by fingerprints alone" in text for text in (caplog.text, str(load_results(tmp_path))))
    monkeypatch.setattr(Restless, "pay", 2)
    with pytest.raises(InputError, match="the env changed; it never repeats in"):
        lake(env=Restless).run(tmp_path, **QUIET)


class Timed(Sarsa):
    def setup(self):
        super().setup()
        self.stamps = np.array([time.perf_counter()])

    def metrics(self):
        return {"fps": time.perf_counter()}

    def next_value(self, state, action):
        return self.q[state, action] + unseen()


def test_a_clock_in_an_agent_hides_no_change_and_is_none(tmp_path, monkeypatch):
    lake(Timed()).run(tmp_path, **QUIET)
    monkeypatch.setattr(Timed, "unused", 1, raising=False)
    group = lake(Timed()).run(tmp_path, **QUIET).series[0].group
    assert (group.changes[0].kind, group.unrepeatable) == ("harmless", "")
    monkeypatch.setenv("UNSEEN", "1")
    with pytest.raises(InputError, match="now differs"):
        lake(Timed()).run(tmp_path, **QUIET)


def test_an_edit_that_only_costs_the_compiled_engine_continues(tmp_path):
    lake(engine="reference").run(tmp_path, **QUIET)
    assert lake(seeds=3).run(tmp_path, **QUIET).summary().engine[0] == "compiled and reference"


def test_the_seed_that_is_rerun_is_one_that_found_a_reward(tmp_path):
    results = lake("random", seeds=[0, 5, 6, 7], steps=600).run(tmp_path, **QUIET)
    lucky = results.episodes().query("`return` > 0").seed.unique()
    job = lake("random", steps=600)._jobs[0]
    assert changes.Check(job, results.series[0].group, results.series[0].runs).run_to_repeat.seed == 6
    assert lucky.tolist() == [6]


def test_a_measure_is_compared_whatever_it_is_called(tmp_path):
    lake(eval_metrics=lambda episode: {"seconds_upright": 1}).run(tmp_path, **QUIET)
    with pytest.raises(InputError, match="eval/seconds_upright at step 0"):
        lake(eval_metrics=lambda episode: {"seconds_upright": 2}).run(tmp_path, **QUIET)


def test_overwrite_moves_every_seed_of_what_changed_aside_and_nothing_else(tmp_path, caplog):
    old = lake({"a": Sarsa(), "b": Sarsa()}, seeds=3).run(tmp_path, **QUIET).curves().query("agent == 'a'")
    (tmp_path / "lake/a/seed-2/notes.txt").write_text("mine")
    untouched = contents(tmp_path / "lake/b")
    results = lake({"a": Sarsa(gamma=0.5), "b": Sarsa()}, seeds=1).run(tmp_path, overwrite=True, **QUIET)
    assert results.summary().seeds.tolist() == [1, 3]
    assert results.agent("lake", "a").gamma == 0.5
    assert (tmp_path / "lake/a/seed-2/notes.txt").read_text() == "mine"
    assert contents(tmp_path / "lake/b") == untouched
    (aside,) = (tmp_path / "replaced").iterdir()
    assert f"Moved 3 finished runs of a on lake to {aside}" in caplog.text
    assert load_results(aside).curves().equals(old)
    assert load_results(aside).agent("lake", "a", 2).gamma == 0.99
    assert not list(aside.rglob("*tfevents*"))
    lake({"a": Sarsa(gamma=0.6)}, seeds=1).run(tmp_path, overwrite=True, **QUIET)
    assert [len(Manifest.read(each).groups[0].seeds) for each in sorted(aside.parent.iterdir())] == [3, 1]


def test_scores_stay_when_agents_are_deleted(tmp_path):
    before = lake().run(tmp_path, **QUIET).summary()
    for path in tmp_path.rglob("agent.safetensors"):
        path.unlink()
    assert load_results(tmp_path).summary().equals(before)
    with pytest.raises(InputError, match="deleted"):
        lake().run(tmp_path, **QUIET).agent("lake", "sarsa")

"""A trace freezes Python's values and drops its side effects. Neither may ever reach a result."""

import math
import os
import random
import traceback
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from doubles import QUIET, SMALL_DQN, Scripted, weights
from gymnasium.spaces import Box
from torch import nn

from agents.layer_norm_dqn import LayerNormDQN
from agents.munchausen import Munchausen
from agents.noisy_dqn import NoisyDQN
from rlsandbox import Experiment, InputError, Linear, grid, train
from rlsandbox.agents import DQN
from rlsandbox.runner import job

ENV, STEPS = "CartPole-v1", 140
SETTINGS = SMALL_DQN | {"learning_rate": 0.01}
SCALE = [1.0]


def scaled_by(scale, **members):
    """A DQN whose targets are scaled by `scale(self, batch)`."""

    def batch_loss(self, batch):
        batch.returns = batch.returns * scale(self, batch)
        return DQN.batch_loss(self, batch)

    return type("Scaled", (DQN,), {"batch_loss": batch_loss, "__annotations__": {"beta": float}, "beta": 2.0} | members)


def each_step(change):
    def learn(self, *step):
        change(self)
        DQN.learn(self, *step)

    return learn


def with_state(**state):
    def setup(self):
        DQN.setup(self)
        for name, make in state.items():
            setattr(self, name, make())

    return setup


def both(agent, env=ENV, steps=STEPS):
    default, reference = (train(agent, env, steps, engine=engine) for engine in ("auto", "reference"))
    assert weights(default) == pytest.approx(weights(reference), abs=2e-4)
    return default, reference


def running_mean(self, batch):
    self.mean = 0.9 * self.mean + 0.1 * batch.obs.mean()
    return 1 + 9 * self.mean


def doubled_in_place(self, batch):
    beta = self.beta
    beta *= 2
    return beta - self.beta


def in_place_on_the_batch(self, batch):
    batch.weights.mul_(0.5)
    batch.obs += 1
    return 1


class Sampling(nn.Linear):
    def forward(self, input):
        self.taus = torch.rand(len(input), 1)  # one shape when acting, and another when learning
        return super().forward(input) * self.taus


COMPILES = {
    "a draw into a buffer": scaled_by(
        lambda self, batch: self.noise.normal_(), setup=with_state(noise=lambda: torch.zeros(1))
    ),
    "a layer that stores its draws": scaled_by(lambda self, batch: 1, make_head=lambda self, *sizes: Sampling(*sizes)),
    "a distribution": scaled_by(lambda self, batch: torch.distributions.Categorical(logits=batch.obs).sample()),
    "a schedule": scaled_by(lambda self, batch: self.beta, beta=Linear(3, -3)),
    "progress": scaled_by(lambda self, batch: 1 - 4 * self.progress),
    "a counter": scaled_by(lambda self, batch: 1 - self.updates / 10),
    "an own number": scaled_by(
        lambda self, batch: self.own, own=1.0, learn=each_step(lambda self: setattr(self, "own", self.own - 0.03))
    ),
    "a setting that math needs": scaled_by(lambda self, batch: math.log(self.beta) * self.epsilon),
    "a branch on a setting": scaled_by(lambda self, batch: -1 if self.beta > 1 else 1),
    "a number changed in place": scaled_by(doubled_in_place),
    "a batch changed in place": scaled_by(in_place_on_the_batch),
    "a tensor that it stores": scaled_by(running_mean, setup=with_state(mean=lambda: torch.zeros(()))),
    "a tensor that a hook replaces": scaled_by(
        lambda self, batch: self.own,
        setup=with_state(own=lambda: torch.ones(1)),
        learn=each_step(lambda self: setattr(self, "own", self.own - 0.03)),
    ),
    "a tensor in a list": scaled_by(
        lambda self, batch: self.own[0],
        setup=with_state(own=lambda: [torch.ones(1)]),
        learn=each_step(lambda self: self.own.__setitem__(0, self.own[0] - 0.03)),
    ),
    "torch's generator": scaled_by(lambda self, batch: torch.randn(len(batch.obs))),
}


@pytest.mark.parametrize("name", COMPILES)
def test_what_changes_as_it_trains_still_compiles(name, caplog):
    both(COMPILES[name](**SETTINGS))
    assert not caplog.messages


def test_a_tensor_stored_for_logging_is_the_latest():
    class Logging(DQN):
        def batch_loss(self, batch):
            self.latest = batch.obs.mean()
            return super().batch_loss(batch)

    default, reference = both(Logging(**SETTINGS))
    assert default.latest.item() == pytest.approx(reference.latest.item())


def count(self, batch):
    self.calls += 1
    return 1


def with_own_optimizer(self):
    DQN.setup(self)
    self.gain = nn.Parameter(torch.ones(()))
    self.optimizer = torch.optim.SGD([self.gain])


REFUSED = {
    "`if batch.obs.sum() > 0": scaled_by(lambda self, batch: branch(batch)),
    "needs a tensor's value": scaled_by(lambda self, batch: batch.obs.mean().item()),
    "in Python": scaled_by(lambda self, batch: torch.from_numpy(np.abs(batch.obs.numpy()[:, 0]))),
    "needs self.beta as a plain number": scaled_by(lambda self, batch: math.exp(self.beta), beta=Linear(1, -3)),
    "needs self.steps as a plain number": scaled_by(lambda self, batch: -1 if self.steps > 90 else 1),
    "an assignment to self.calls": scaled_by(count, calls=0),
    "a change to self.seen": scaled_by(lambda self, batch: self.seen.append(1) or 1, setup=with_state(seen=list)),
    "self.gain.grad": scaled_by(
        lambda self, batch: 1, setup=with_own_optimizer, td_loss=lambda self, a, b: self.gain * (a - b) ** 2
    ),
    "a call of print()": scaled_by(lambda self, batch: print(end="") or 1),
    "draws from self.rng": scaled_by(lambda self, batch: self.rng.normal()),
    "numpy's global generator": scaled_by(lambda self, batch: np.random.rand()),
    "python's global generator": scaled_by(lambda self, batch: random.random()),
}


def branch(batch):
    if batch.obs.sum() > 0:
        return 1
    return -1


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_traced_gets_the_reference_engine_and_one_line(cause, caplog):
    default, reference = both(REFUSED[cause](**SETTINGS))
    assert np.array_equal(weights(default), weights(reference))
    (line,) = caplog.messages
    assert "uses the reference engine" in line
    assert cause in line
    assert "\n" not in line


def test_a_trial_leaves_no_trace_in_the_users_own_variables():
    calls = []
    train(scaled_by(lambda self, batch: calls.append(1) or 1)(**SETTINGS), ENV, 40)
    assert len(calls) == 5


def flip_at_90(name):
    return each_step(lambda self: setattr(self, name, self.steps >= 90))


def set_global(self):
    SCALE[0] = -1.0 if 70 < self.steps < 90 else 1.0


class Config:
    sign = 1


CONFIG_MODULE = types.ModuleType("config")
CONFIG_MODULE.sign = 1


class Reversal(torch.autograd.Function):
    sign = 1

    @staticmethod
    def forward(context, values):
        return values.clone()

    @staticmethod
    def backward(context, gradient):
        return Reversal.sign * gradient


class Signed(nn.Module):
    sign = 1

    def forward(self, values):
        return self.sign * values


def for_a_while(owner):
    return each_step(lambda self: setattr(owner, "sign", -1 if 70 < self.steps < 90 else 1))


def reversed_loss(self, batch):
    return Reversal.apply(DQN.batch_loss(self, batch))


CHANGED_LATER = {
    "Config.sign": scaled_by(lambda self, batch: Config.sign, learn=for_a_while(Config)),
    "config.sign": scaled_by(lambda self, batch: CONFIG_MODULE.sign, learn=for_a_while(CONFIG_MODULE)),
    "Reversal.sign": scaled_by(None, batch_loss=reversed_loss, learn=for_a_while(Reversal)),
    "Signed.sign": scaled_by(
        lambda self, batch: self.layer(1), setup=with_state(layer=Signed), learn=for_a_while(Signed)
    ),
    "self.flipped has changed": scaled_by(
        lambda self, batch: -1 if self.flipped else 1, flipped=False, learn=flip_at_90("flipped")
    ),
    "SCALE.0 has changed": scaled_by(lambda self, batch: SCALE[0], learn=each_step(set_global)),
    "self.table keeps changing": scaled_by(
        lambda self, batch: torch.tensor(self.table),
        setup=with_state(table=lambda: np.ones(1, np.float32)),
        learn=each_step(lambda self: self.table.__isub__(0.03)),
    ),
}


@pytest.mark.parametrize("cause", CHANGED_LATER)
def test_a_frozen_value_that_changes_later_hands_the_run_over_at_once(cause, caplog):
    both(CHANGED_LATER[cause](**SETTINGS))
    (line,) = caplog.messages
    assert "went on with the reference engine from step" in line
    assert cause in line


class Unseen(DQN):
    """No watch looks into the process's environment, so only an audit can notice this."""

    def learn(self, *step):
        os.environ["SIGN_OF_RETURNS"] = "-1" if self.steps > 2_100 else "1"
        super().learn(*step)

    def batch_loss(self, batch):
        batch.returns = batch.returns * float(os.environ["SIGN_OF_RETURNS"])
        return super().batch_loss(batch)


def test_after_a_failed_audit_nothing_compiled_is_kept(caplog):
    default, reference = both(Unseen(**SETTINGS, train_freq=20), steps=2_400)
    assert np.array_equal(weights(default), weights(reference))
    assert "starts again on the reference engine: at step 2,380, compiled code gives another gradient" in caplog.text


def test_a_run_that_started_again_says_so_and_resumes_on_the_reference_engine(tmp_path, monkeypatch):
    class Interrupted(Unseen):
        def metrics(self):
            if self.steps == 1_200 and (tmp_path / "late").exists() and not (tmp_path / "interrupted").exists():
                (tmp_path / "interrupted").touch()
                raise KeyboardInterrupt
            return {}

        def begin_episode(self):
            if self.steps > 2_100:
                (tmp_path / "late").touch()

    monkeypatch.setattr(job, "_CHECKPOINT_SECONDS", 0.0)
    monkeypatch.setattr(job, "_CHECKPOINT_SHARE", 1e9)
    options = {"steps": 2_400, "seeds": 1, "evaluations": 2, "eval_episodes": 1}
    study = Experiment(ENV, {"a": Interrupted(**SETTINGS, train_freq=20)}, **options)
    with pytest.raises(KeyboardInterrupt):
        study.run(tmp_path / "out", **QUIET)
    results = study.run(tmp_path / "out", **QUIET)
    outcome = results.series[0].runs[0].folder.read_outcome()
    assert (results.summary().engine[0], outcome["resumed"]) == ("reference", True)
    assert "started again on the reference engine" in outcome["remarks"][0]
    reference = train(Unseen(**SETTINGS, train_freq=20), ENV, 2_400, engine="reference")
    assert np.array_equal(weights(results.agent(ENV, "a")), weights(reference))


class Stateful(NoisyDQN):
    def make_trunk(self, shape):
        return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.Dropout(0.2))


@pytest.mark.parametrize("kind", [DQN, Stateful])
def test_audits_never_change_the_result(kind, monkeypatch):
    agent = kind(**SETTINGS) if kind is DQN else kind(learning_starts=20, batch_size=8)
    seldom = weights(train(agent, ENV, 200))
    monkeypatch.setattr("rlsandbox.compiled.audits._SHORTEST_GAP", 9)
    assert np.array_equal(weights(train(agent, ENV, 200)), seldom)


def test_a_network_that_has_converged_raises_no_false_alarm(monkeypatch, caplog):
    monkeypatch.setattr("rlsandbox.compiled.audits._SHORTEST_GAP", 100)
    agent = LayerNormDQN(**SETTINGS | {"learning_rate": Linear(0.01, 0)}, gamma=0, train_freq=1, double=True)
    assert train(agent, Scripted(Box(0, 0, (2,))), 700).values(np.zeros((1, 2))) == pytest.approx(1, abs=1e-5)
    assert not caplog.messages


def test_a_grid_over_float_settings_and_seeds_has_one_graph(tmp_path):
    agents = grid(Munchausen(**SETTINGS), tau=[0.03, 0.3], alpha=[0.5, Linear(0, 1)])
    results = Experiment(ENV, agents, steps=40, seeds=2, evaluations=0, eval_episodes=1).run(tmp_path, **QUIET)
    assert len({graph.digest for graph in interpreted}) == 1
    assert len({weights(results.agent(ENV, label)).tobytes() for label in agents}) == 4


def test_a_short_run_does_not_wait_for_the_compiler(monkeypatch, caplog):
    monkeypatch.setattr(trial, "WORTH_COMPILING", 100)
    train(Munchausen(**SETTINGS), ENV, 99)
    assert "it has its own batch_loss, and a run of under 100 steps does not wait" in caplog.text
    train(Munchausen(**SETTINGS), [ENV] * 2, 50)


def test_without_a_cpp_compiler_one_line_says_what_to_install(caplog):
    with torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",)}):
        default, reference = both(Munchausen(**SETTINGS))
        train(DQN(**SETTINGS), ENV, 30, engine="compiled")
    assert np.array_equal(weights(default), weights(reference))
    (line,) = caplog.messages
    assert "needs a C++ compiler: install g++" in line


def test_the_installed_torch_is_within_the_bound_and_another_is_not_trusted(monkeypatch, caplog):
    inductor.require_compiler()
    assert f',<{inductor.TORCH_VERSIONS[1]}"' in (Path(__file__).parents[2] / "pyproject.toml").read_text()
    monkeypatch.setattr(torch, "__version__", f"{inductor.TORCH_VERSIONS[1]}.0")
    both(Munchausen(**SETTINGS))
    assert "tested only with torch" in caplog.text


@pytest.mark.parametrize("engine", ["auto", "compiled"])
@pytest.mark.parametrize("hook", ["batch_loss", "next_value", "action_values", "update_target"])
def test_a_bug_in_a_hook_gives_a_traceback_into_the_users_line(hook, engine):
    def buggy(self, *arguments):
        return torch.ones(2) @ torch.ones(3)

    with pytest.raises(RuntimeError, match="inconsistent tensor size") as raised:
        train(type("Buggy", (DQN,), {hook: buggy})(**SETTINGS), ENV, 40, engine=engine)
    assert traceback.extract_tb(raised.tb)[-1].line == "return torch.ones(2) @ torch.ones(3)"


@pytest.mark.parametrize("engine", ["auto", "reference"])
@pytest.mark.parametrize(
    ("hook", "wrong", "message"),
    [
        (
            "batch_loss",
            lambda self, batch: DQN.batch_loss(self, batch).mean(),
            r"for each row, shape \[8\], not shape \[\]",
        ),
        ("batch_loss", lambda self, batch: None, "not a NoneType"),
        ("td_loss", lambda self, values, targets: nn.functional.smooth_l1_loss(values, targets), "for each row"),
        ("next_value", lambda self, obs: self.target(obs).amax(1, keepdim=True), r"not shape \[8, 1\]"),
        ("action_values", lambda self, outputs: outputs.mean(1), r"each row and action, shape \[\d, 2\]"),
        ("make_network", lambda self, shapes, actions: "a net", "must return an nn.Module"),
        ("make_replay", lambda self, shape, dtype: None, "must return a Replay"),
    ],
)
def test_a_hook_that_returns_the_wrong_shape_is_named(hook, wrong, message, engine):
    with pytest.raises(InputError, match=f"{hook} .*{message}"):
        train(type("Wrong", (DQN,), {hook: wrong})(learning_starts=20, batch_size=8), ENV, 40, engine=engine)

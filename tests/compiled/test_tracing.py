"""A trace freezes Python's values and drops its side effects. Neither may ever reach a result."""

import math
import os
import random
import sys
import traceback
import types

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
from rlsandbox.compiled.tensors import calls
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


def count(self, batch):
    self.calls += 1
    return 1 - self.calls / 10


def with_own_optimizer(self):
    DQN.setup(self)
    self.gain = nn.Parameter(torch.ones(()))
    self.optimizer = torch.optim.SGD([self.gain])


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
    "a branch on a counter": scaled_by(lambda self, batch: -1 if self.steps > 90 else 1),
    "every other update": scaled_by(lambda self, batch: -1 if self.updates % 2 == 0 else 1),
    "a count that it keeps": scaled_by(count, calls=0),
    "item, in arithmetic": scaled_by(lambda self, batch: 1 + 9 * batch.obs.mean().item()),
    "a number as an index": scaled_by(lambda self, batch: batch.obs[:, self.updates % 4]),
    "a number as a key": scaled_by(lambda self, batch: {0: 1, 1: -1}[self.updates % 2]),
    "a number in a new tensor": scaled_by(lambda self, batch: torch.tensor([self.beta]) * np.sqrt(self.beta)),
    "a number that must be a float": scaled_by(lambda self, batch: isinstance(self.beta, float) or {}["x"]),
    "a gradient that is kept": scaled_by(
        lambda self, batch: 1, setup=with_own_optimizer, td_loss=lambda self, a, b: self.gain * (a - b) ** 2
    ),
    "an array, shared": scaled_by(
        lambda self, batch: torch.from_numpy(self.table),
        setup=with_state(table=lambda: np.ones(1, np.float32)),
        learn=each_step(lambda self: self.table.__isub__(0.03)),
    ),
    "torch's generator": scaled_by(lambda self, batch: torch.randn(len(batch.obs))),
}


@pytest.mark.parametrize("name", COMPILES)
def test_what_changes_as_it_trains_still_compiles(name, always_a_loop, monkeypatch, caplog):
    if "learn" in vars(COMPILES[name]):
        monkeypatch.undo()  # its steps are Python
    default, reference = both(COMPILES[name](**SETTINGS))
    assert getattr(default, "calls", 0) == getattr(reference, "calls", 0)
    if hasattr(default, "gain"):
        assert default.gain.grad.item() == pytest.approx(reference.gain.grad.item(), rel=1e-4)
    assert not caplog.messages


def test_a_tensor_stored_for_logging_is_the_latest():
    class Logging(DQN):
        def batch_loss(self, batch):
            self.latest = batch.obs.mean()
            return super().batch_loss(batch)

    default, reference = both(Logging(**SETTINGS))
    assert default.latest.item() == pytest.approx(reference.latest.item())


REFUSED = {
    "`if batch.obs.sum() > 0": scaled_by(lambda self, batch: branch(batch)),
    "needs a tensor's value": scaled_by(lambda self, batch: float(batch.obs.mean())),
    "in Python": scaled_by(lambda self, batch: torch.from_numpy(np.abs(batch.obs.numpy()[:, 0]))),
    "tolist": scaled_by(lambda self, batch: batch.obs.tolist()[0][0]),
    "torch.tensor": scaled_by(lambda self, batch: torch.tensor([batch.obs.sum()])),
    "shape depends on values": scaled_by(lambda self, batch: batch.obs[batch.obs > 0].mean()),
    "a value that keeps changing": scaled_by(lambda self, batch: math.exp(self.beta), beta=Linear(1, -3)),
    "changes self.seen": scaled_by(lambda self, batch: self.seen.append(1) or 1, setup=with_state(seen=list)),
    "read-only": scaled_by(
        lambda self, batch: self.seen.__iadd__(1)[0] / 9, setup=with_state(seen=lambda: np.zeros(1))
    ),
    "prints": scaled_by(lambda self, batch: print(end="") or 1),
    "draws from self.rng": scaled_by(lambda self, batch: self.rng.normal()),
    "numpy's global generator": scaled_by(lambda self, batch: np.random.rand()),
    "python's global generator": scaled_by(lambda self, batch: random.random()),
    "seeds torch's generator": scaled_by(lambda self, batch: torch.manual_seed(1) and torch.randn(1)),
    "reads self.action_mask": scaled_by(lambda self, batch: float(self.action_mask.sum())),
    "reads vars(self)": scaled_by(lambda self, batch: vars(self)["progress"]),
    "Stay with tensors": scaled_by(lambda self, batch: caught(batch)),
}


def caught(batch):
    try:
        return branch(batch) * float(batch.obs.sum())
    except Exception:
        return 1


def branch(batch):
    if batch.obs.sum() > 0:
        return 1
    return -1


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_traced_runs_eagerly_and_one_line_says_why(cause, caplog):
    both(REFUSED[cause](**SETTINGS))
    (line,) = caplog.messages
    assert line.startswith("Scaled runs partly in Python: ")
    assert cause in line
    assert "\n" not in line


def test_to_insist_on_the_compiled_engine_refuses_it():
    with pytest.raises(InputError, match=r"cannot use the compiled engine: .* needs a tensor's value"):
        train(REFUSED["tolist"](**SETTINGS), ENV, STEPS, engine="compiled")


def test_a_trial_leaves_no_trace_in_the_users_own_variables():
    seen = []
    train(scaled_by(lambda self, batch: seen.append(1) or 1)(**SETTINGS), ENV, 40)
    assert len(seen) == 5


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
    "self.flipped": scaled_by(
        lambda self, batch: -1 if self.flipped else 1, flipped=False, learn=flip_at_90("flipped")
    ),
    "SCALE": scaled_by(lambda self, batch: SCALE[0], learn=each_step(set_global)),
}


@pytest.mark.parametrize("cause", CHANGED_LATER)
def test_a_frozen_value_that_changes_later_is_traced_anew_at_once(cause, caplog):
    both(CHANGED_LATER[cause](**SETTINGS))
    assert not caplog.messages


def test_an_array_that_keeps_changing_makes_its_reader_run_eagerly(caplog):
    state, change = with_state(table=lambda: np.ones(1, np.float32)), each_step(lambda self: self.table.__isub__(0.03))
    both(scaled_by(lambda self, batch: float(self.table[0]), setup=state, learn=change)(**SETTINGS))
    assert "a value that keeps changing" in caplog.text


class Unseen(DQN):
    """No watch looks into the process's environment, so only an audit can notice this."""

    def learn(self, *step):
        os.environ["SIGN_OF_RETURNS"] = "-1" if self.steps > 2_100 else "1"
        super().learn(*step)

    def batch_loss(self, batch):
        batch.returns = batch.returns * float(os.environ["SIGN_OF_RETURNS"])
        return super().batch_loss(batch)


def test_after_a_failed_audit_nothing_compiled_is_kept(caplog):
    default, reference = both(Unseen(**SETTINGS, train_freq=5), steps=2_400)
    assert np.array_equal(weights(default), weights(reference))
    assert "starts again on the reference engine: compiled code gives another gradient" in caplog.text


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
    study = Experiment(ENV, {"a": Interrupted(**SETTINGS, train_freq=5)}, **options)
    with pytest.raises(KeyboardInterrupt):
        study.run(tmp_path / "out", **QUIET)
    results = study.run(tmp_path / "out", **QUIET)
    outcome = results.series[0].runs[0].folder.read_outcome()
    assert (results.summary().engine[0], outcome["resumed"]) == ("reference", True)
    assert "started again on the reference engine" in outcome["remarks"][0]
    reference = train(Unseen(**SETTINGS, train_freq=5), ENV, 2_400, engine="reference")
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


def test_one_trace_serves_a_grid_over_float_settings_and_all_seeds(monkeypatch, tmp_path):
    class New(Munchausen):
        pass

    traces, trace = [], calls.trace
    monkeypatch.setattr(calls, "trace", lambda *given: traces.append(given[0].__name__) or trace(*given))
    train(New(**SETTINGS), ENV, 60)
    traces.clear()
    agents = grid(New(**SETTINGS), tau=[0.03, 0.3], alpha=[0.5, Linear(0, 1)])
    results = Experiment(ENV, agents, steps=40, seeds=2, evaluations=0, eval_episodes=1).run(tmp_path, **QUIET)
    assert "_update_on_rows" not in traces
    assert len({weights(results.agent(ENV, label)).tobytes() for label in agents}) == 4


def test_a_pytorch_that_breaks_the_compiler_leaves_the_eager_methods_and_says_so(monkeypatch, caplog):
    monkeypatch.delattr(torch._C, "_SchemaInfo")
    default, reference = both(scaled_by(lambda self, batch: 2)(**SETTINGS))
    assert np.array_equal(weights(default), weights(reference))
    assert "cannot be traced (AttributeError" in caplog.text


def test_a_pytorch_that_the_compiler_cannot_import_gets_the_reference_engine_and_one_line(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, calls.__name__, None)
    default, reference = both(Munchausen(**SETTINGS))
    assert np.array_equal(weights(default), weights(reference))
    (line,) = caplog.messages
    assert "uses the reference engine: the compiler does not fit this PyTorch" in line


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

"""Whatever a user changes in a DQN takes effect under the default engine, just as on the reference engine."""

import functools
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from changed_dqns import (
    BUILT_OBJECTS,
    FROM_THE_START,
    MIDWAY,
    after_setup,
    at_a_target_update,
    at_step_60,
    every_60_steps,
    first_layer,
    shrink_by_data,
    variant,
    with_layer_norm,
)
from doubles import QUIET, SMALL_DQN, weights
from torch import nn

import rlsandbox
from rlsandbox import Experiment, InputError, Linear, load_agent, train
from rlsandbox.agents import DQN

GIVE_OTHER_MEMORY = {
    "update_target by .data",
    "update_target by a new copy",
    "next_value that moves the target",
    "setup: an optimizer hook",
}
ENV, STEPS = "CartPole-v1", 140
SETTINGS = SMALL_DQN | {"learning_rate": 0.01}


def trained(kind, engine="auto", **settings):
    return weights(train(kind(**SETTINGS | settings), ENV, STEPS, engine=engine))


@functools.cache
def unchanged_weights(has_layer_norm):
    return trained(with_layer_norm(DQN) if has_layer_norm else DQN, "reference")


def assert_takes_effect(kind, has_layer_norm=False):
    default, reference, unchanged = trained(kind), trained(kind, "reference"), unchanged_weights(has_layer_norm)
    assert default == pytest.approx(reference, abs=2e-4)
    assert default.shape != unchanged.shape or np.abs(default - unchanged).max() > 5e-3


@pytest.mark.parametrize("change", FROM_THE_START)
def test_a_change_takes_effect_and_runs_compiled(change, caplog):
    assert_takes_effect(FROM_THE_START[change])
    assert bool(caplog.messages) == (change in GIVE_OTHER_MEMORY)
    assert all(message.endswith("That method runs eagerly.") for message in caplog.messages)


@pytest.mark.parametrize("change", MIDWAY)
def test_so_does_one_that_a_hook_makes_midway(change, caplog):
    assert_takes_effect(at_step_60(MIDWAY[change]))
    assert "starts again" not in caplog.text  # it was seen at once, and not by a later audit


@pytest.mark.parametrize("change", MIDWAY)
@pytest.mark.parametrize("when", [at_a_target_update, every_60_steps])
def test_so_does_one_made_midway_in_the_compiled_loop(change, when, always_a_loop, caplog):
    assert_takes_effect(with_layer_norm(when(MIDWAY[change])), has_layer_norm=True)
    # In the middle of a compiled step, the loop cannot let go of the replay.
    assert ("starts again" in caplog.text) == (when is at_a_target_update and "replay" in change)


def test_a_change_made_during_a_pause_reaches_the_fused_steps(tmp_path):
    class Freezing(DQN):
        def metrics(self):
            self.network.trunk.requires_grad_(self.steps < 250)
            return {"weight": first_layer(self).weight.sum().item()}

    (run,) = (
        Experiment(ENV, Freezing(**SETTINGS), steps=1000, seeds=1, evaluations=0).run(tmp_path, **QUIET).series[0].runs
    )
    start, *later = run.metrics.values("train/weight")
    assert (run.engine, len(later), len(set(later))) == ("compiled", 4, 1)
    assert start != later[0]


def test_a_layer_that_is_put_in_midway_learns_and_the_others_keep_their_moments():
    def new_head(self):
        self.network.heads[0] = nn.Linear(8, 2)
        self.first_weights = self.network.heads[0].weight.detach().clone()

    agent = train(at_step_60(new_head)(**SETTINGS), ENV, STEPS)
    head, moments = agent.network.heads[0], agent.learner.optimizer.state
    assert (head.weight - agent.first_weights).abs().max() > 0.05
    assert (moments[head.weight]["step"], moments[first_layer(agent).weight]["step"]) == (20, 30)


def test_what_was_frozen_midway_stays_so_when_loaded(tmp_path):
    kind = at_step_60(BUILT_OBJECTS["a frozen bias"])
    train(kind(**SETTINGS), ENV, 70).save(tmp_path / "agent")
    assert [each.requires_grad for each in first_layer(load_agent(tmp_path / "agent", kind)).parameters()] == [1, 0]


def test_a_class_that_freezes_keeps_a_loaded_trunk_frozen_unless_training_had_thawed_it(tmp_path):
    freezing = after_setup(BUILT_OBJECTS["a frozen trunk"])
    train(DQN(**SETTINGS), ENV, 30).save(tmp_path / "plain")
    assert not first_layer(load_agent(tmp_path / "plain", freezing)).weight.requires_grad
    thawed = train(freezing(**SETTINGS), ENV, 30)
    thawed.network.requires_grad_(True)
    thawed.save(tmp_path / "thawed")
    assert first_layer(load_agent(tmp_path / "thawed", freezing)).weight.requires_grad


@pytest.mark.parametrize("dress", [lambda kind: kind, with_layer_norm])
@pytest.mark.parametrize("keep", [lambda gradient: gradient, torch.Tensor.detach])
def test_a_batch_or_a_gradient_that_a_hook_keeps_is_not_overwritten(dress, keep, caplog):
    class Keeping(DQN):
        kept = []  # noqa: RUF012

        def learn(self, *step):
            super().learn(*step)
            if self.updates and self.steps % 4 == 0:
                self.kept += [self.draw_batch(0).obs, keep(first_layer(self).weight.grad)]

    default, reference = (
        train(dress(Keeping)(**SETTINGS), ENV, 60, engine=each).kept for each in ("auto", "reference")
    )
    torch.testing.assert_close(default, reference, atol=1e-4, rtol=0)
    assert not caplog.messages


def test_a_next_value_may_draw_a_batch_of_its_own():
    assert_takes_effect(variant(next_value=lambda self, next_obs: -9 * self.draw_batch(0).obs[:, 0].abs()))


def test_a_module_or_a_class_on_the_class_is_saved_and_loaded(tmp_path):
    kind = variant(criterion=nn.PReLU(), layer=nn.Linear)
    train(kind(**SETTINGS), ENV, 30).save(tmp_path / "agent")
    assert load_agent(tmp_path / "agent", kind).criterion is not kind.criterion


def test_the_target_starts_as_a_copy_of_what_setup_left():
    agent = train(after_setup(BUILT_OBJECTS["a Tanh"])(**SETTINGS), ENV, 1)
    assert isinstance(agent.target[0][1], nn.Tanh)


def test_the_saved_agent_is_the_trained_one(tmp_path):
    kind = after_setup(shrink_by_data)
    agent = train(kind(**SETTINGS), ENV, STEPS)
    agent.save(tmp_path / "agent")
    assert np.array_equal(weights(load_agent(tmp_path / "agent", kind)), weights(agent))


def test_a_gradient_hook_still_holds_when_training_goes_on():
    agent = train(
        after_setup(lambda self: first_layer(self).weight.register_hook(torch.zeros_like))(**SETTINGS), ENV, 1
    )
    assert torch.equal(first_layer(train(agent, ENV, STEPS)).weight, first_layer(agent).weight)


def pessimistic(self, next_obs):
    return self.target(next_obs).amin(1) - 3


def test_a_method_set_on_an_agent_takes_effect():
    agent = DQN(**SETTINGS)
    agent.next_value = pessimistic.__get__(agent)
    expected = trained(variant(next_value=pessimistic))
    assert np.array_equal(weights(train(agent, ENV, STEPS)), expected)
    assert np.array_equal(weights(train(agent.replace(), ENV, STEPS)), expected)


def test_a_method_set_on_the_class_takes_effect_on_workers_too(monkeypatch, tmp_path):
    expected = trained(variant(next_value=pessimistic))
    study = functools.partial(Experiment, ENV, {"a": DQN(**SETTINGS)}, steps=STEPS, seeds=1, evaluations=0)
    study().run(tmp_path / "stock", **QUIET)
    monkeypatch.setattr(DQN, "next_value", functools.wraps(DQN.next_value)(lambda self, obs: pessimistic(self, obs)))
    assert np.array_equal(trained(DQN), expected)
    results = study().run(tmp_path / "patched", **QUIET | {"workers": 2})
    assert np.array_equal(weights(results.agent(ENV, "a")), expected)
    with pytest.raises(InputError, match="the agent's code changed"):
        study().run(tmp_path / "stock", **QUIET)


def test_a_method_set_on_the_class_does_not_void_a_setting_in_silence(monkeypatch):
    monkeypatch.setattr(DQN, "next_value", pessimistic)
    with pytest.raises(InputError, match="double=True would do nothing"):
        train(DQN(double=True), ENV, 1)


@pytest.mark.parametrize("kind", [DQN, variant(next_value=pessimistic), with_layer_norm(DQN)])
def test_max_grad_norm_follows_a_schedule(kind):
    falling = {"max_grad_norm": Linear(10, 1e-12, 0.5)}
    assert trained(kind, **falling) == pytest.approx(trained(kind, "reference", **falling), abs=2e-4)
    assert trained(kind, **falling) != pytest.approx(trained(kind, max_grad_norm=10), abs=5e-3)


IN_A_COPY = """
import numpy as np, rlsandbox
from rlsandbox.agents import DQN, QLearning
from rlsandbox.agents.inside import Inside
assert rlsandbox.__file__.startswith({folder!r})

def biases(kind, engine):
    agent = rlsandbox.train(kind(**{settings}), "CartPole-v1", 140, engine=engine)
    return agent.network.heads[0].bias.detach().numpy()
"""


def in_a_copy(folder, code):
    script = IN_A_COPY.format(folder=str(folder), settings=SETTINGS) + code
    done = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def package(tmp_path):
    """A copy of rlsandbox, with a variant inside it."""
    shutil.copytree(Path(rlsandbox.__file__).parent, tmp_path / "rlsandbox")
    inside = (
        "from .deep.dqn import DQN\nclass Inside(DQN):\n    def next_value(self, obs):\n        return obs[:, 0] - 99\n"
    )
    (tmp_path / "rlsandbox/agents/inside.py").write_text(inside)
    return tmp_path / "rlsandbox"


def test_an_edit_to_dqn_py_and_a_variant_inside_the_package_take_effect(package):
    source, old = package / "agents/deep/dqn.py", "(selection_values).argmax(dim=1, keepdim=True))[:, 0]"
    # Only for some updates, so that no trial or audit could find it.
    source.write_text(source.read_text().replace(old, f"{old} - 99 * (10 < self.updates < 25)"))
    code = """
for kind in (DQN, Inside):
    assert np.allclose(biases(kind, "auto"), biases(kind, "reference"), atol=1e-4)
    print(biases(kind, "auto").max())
"""
    done = in_a_copy(package.parent, code)
    stock = train(DQN(**SETTINGS), ENV, STEPS).network.heads[0].bias.max().item()
    assert all(float(line) < stock - 0.05 for line in done.stdout.split())
    assert not done.stderr


def test_all_works_without_the_compiled_folder(package):
    shutil.rmtree(package / "compiled")
    code = """
import sys
biases(DQN, "auto")
print(rlsandbox.Experiment("FrozenLake-v1", [QLearning(), DQN()], steps=50, seeds=1).run(workers=1).summary().engine)
rlsandbox.MultiTaskNetwork(max_epochs=1).fit(np.eye(9), np.arange(9.0) / 7)
assert "numba" not in sys.modules
"""
    done = in_a_copy(package.parent, code)
    assert done.stdout.count("reference") == 2
    assert "rlsandbox.compiled is missing" in done.stderr

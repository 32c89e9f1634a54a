"""A stock DQN's whole step is one compiled call, which must give the very bits of its own methods on the real envs."""

import gymnasium
import pytest
from doubles import SMALL_DQN

from rlsandbox import train
from rlsandbox.agents import DQN
from rlsandbox.compiled.deep.loop import DQNLoop
from rlsandbox.core.fingerprints import digest

MANY_OPTIONS = {"double": True, "dueling": True, "n_steps": 3, "buffer_size": 50, "gradient_steps": 2, "loss": "huber"}


class Unfused(DQN):
    def choose(self, state):
        return super().choose(state)


def without_a_twin():
    return gymnasium.Wrapper(gymnasium.make("MountainCar-v0"))


@pytest.fixture
def fused_on(monkeypatch):
    """The kinds of steps that fused agents have taken."""
    kinds, run_fused = set(), DQNLoop._run_fused
    monkeypatch.setattr(
        DQNLoop, "_run_fused", lambda loop, *given: kinds.add(type(loop._steps).__name__) or run_fused(loop, *given)
    )
    return kinds


def states_after(env, settings, budget):
    settings = settings | SMALL_DQN | {"gamma": "linear:0.5:0.99"}
    return [digest(train(kind(**settings), env, **budget).state_dict(exact=True)) for kind in (DQN, Unfused)]


@pytest.mark.parametrize("env", ["CartPole-v1", "MountainCar-v0", "Blackjack-v1", "FrozenLake-v1", without_a_twin])
@pytest.mark.parametrize("budget", [{"steps": 700}, {"episodes": 25}])
@pytest.mark.parametrize("settings", [{}, MANY_OPTIONS])
def test_on_one_env(env, budget, settings, fused_on):
    fused, plain = states_after(env, settings, budget)
    assert fused_on == {"StepsOnRealEnv" if env is without_a_twin else "CompiledSteps"}
    assert fused == plain


@pytest.mark.parametrize(
    ("envs", "settings"),
    [
        (["CartPole-v1", "MountainCar-v0"], MANY_OPTIONS | {"balance": (1, 3)}),
        (["CartPole-v1", "CartPole-v1"], {"sharing": "pooled"}),
        (["CartPole-v1", "CartPole-v1"], {"sharing": "conditioned"}),
        (["CartPole-v1", "CartPole-v1"], {"shared_layers": 1}),
    ],
)
def test_on_several_envs(envs, settings, fused_on):
    fused, plain = states_after(envs, settings, {"steps": 500})
    assert fused_on == {"CompiledSteps"}
    assert fused == plain

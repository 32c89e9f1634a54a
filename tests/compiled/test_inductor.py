"""With the real C++ compiler. Each graph takes seconds the first time, so these few stand for all."""

import numpy as np
import pytest
import torch
from doubles import QUIET, SMALL_DQN, weights
from torch import nn

from agents.layer_norm_dqn import LayerNormDQN
from agents.munchausen import Munchausen
from agents.noisy_dqn import NoisyDQN
from rlsandbox import Experiment, Linear, train
from rlsandbox.compiled.deep import inductor

ENV = "CartPole-v1"


class LayerNormMunchausen(Munchausen, LayerNormDQN):
    pass


def test_an_own_network_and_loss_compile_once_for_any_float_and_all_workers(monkeypatch, tmp_path, caplog):
    agent = LayerNormMunchausen(**SMALL_DQN, prioritized=True, n_steps=3)
    first = weights(train(agent, ENV, 120, engine="compiled"))
    assert first == pytest.approx(weights(train(agent, ENV, 120, engine="reference")), abs=1e-4)

    monkeypatch.setattr(inductor, "_compile", lambda *_: pytest.fail("it compiles again"))
    other = agent.replace(tau=Linear(1, 0.1), alpha=0.1)
    compiled = weights(train(other, ENV, 120, engine="compiled"))
    assert compiled == pytest.approx(weights(train(other, ENV, 120, engine="reference")), abs=1e-4)
    assert compiled != pytest.approx(first, abs=1e-3)

    study = Experiment(ENV, {"a": agent}, steps=120, seeds=2, evaluations=2, eval_episodes=1, engine="compiled")
    results = study.run(tmp_path, **QUIET | {"workers": 2})
    assert np.array_equal(weights(results.agent(ENV, "a")), first)
    assert (results.summary().engine[0], caplog.messages) == ("compiled", [])


def test_buffers_and_random_draws_behave_as_in_eager(caplog):
    class Stateful(NoisyDQN):
        def make_trunk(self, shape):
            layers = nn.Linear(4, 16, bias=False), nn.BatchNorm1d(16), nn.ReLU(inplace=True), nn.Dropout(0.2)
            return nn.Sequential(*layers)

        def values(self, states):
            """Its own, so that only the loss is compiled."""
            return super().values(states)

        def batch_loss(self, batch):
            torch.rand(3)  # unused, and still it moves the generator on
            self.latest = torch.rand(2) - torch.rand(2)  # alike, and not to be merged
            return super().batch_loss(batch)

    agent = Stateful(learning_starts=20, batch_size=16)
    compiled, reference = (train(agent, ENV, 100, engine=engine) for engine in ("compiled", "reference"))
    assert weights(compiled) == pytest.approx(weights(reference), abs=1e-4)
    assert compiled.network.trunk[1].num_batches_tracked == compiled.updates == 20
    assert torch.equal(compiled.latest, reference.latest)
    assert not caplog.messages

"""The LayerNorms and leaky ReLUs that keep a trunk's units alive."""

import pytest
from doubles import SMALL_DQN, weights

from rlsandbox import InputError, train
from rlsandbox.agents import DQN, DQNPlus

POLE, CAR = "CartPole-v1", "MountainCar-v0"


def begun(agent, env=POLE):
    return train(agent, env, steps=1, engine="reference")


def layers(agent):
    return [type(layer).__name__ for part in list(agent.online)[:-1] for layer in part]


@pytest.mark.parametrize("envs", [POLE, [POLE, CAR]], ids=["one task", "input layers"])
def test_the_first_layers_are_normalised_and_the_rest_leak(envs):
    assert layers(begun(DQN(**SMALL_DQN), envs)) == ["Linear", "ReLU"] * 2
    assert layers(begun(DQNPlus(**SMALL_DQN), envs)) == ["Linear", "LayerNorm", "ReLU", "Linear", "LeakyReLU"]
    assert layers(begun(DQN(**SMALL_DQN, layer_norms=2), envs)) == ["Linear", "LayerNorm", "ReLU"] * 2


def test_such_a_trunk_moves_to_other_inputs_but_not_into_one_without_a_layer_norm():
    earlier, plain = begun(DQNPlus(**SMALL_DQN)), begun(DQN(**SMALL_DQN))
    for envs in (CAR, [POLE, CAR]):
        moved = begun(DQNPlus(**SMALL_DQN).with_trunk(earlier.trunk()), envs)
        assert moved.network.trunk[-2].weight.equal(earlier.network.trunk[-2].weight)
    assert (
        weights(begun(DQNPlus(**SMALL_DQN).with_trunk(earlier.trunk())))[:32].tolist() == weights(earlier)[:32].tolist()
    )
    for agent, other in ((DQN(**SMALL_DQN), earlier), (DQNPlus(**SMALL_DQN), plain)):
        with pytest.raises(InputError, match="do not fit"):
            begun(agent.with_trunk(other.trunk()))

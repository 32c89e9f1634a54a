import gymnasium
import numpy as np
import pytest
from doubles import attached
from gymnasium.spaces import Box, Discrete, Tuple
from hypothesis import given
from hypothesis import strategies as st

from rlsandbox import InputError, evaluate, load_agent, train
from rlsandbox.agents import Sarsa, SarsaLambda, TileSarsa
from rlsandbox.envs.tiles import TileEncoder

LINE = Box(0, 1, (1,), np.float64)


def test_tiles_worked_by_hand():
    # Two tiles span the line. The second tiling is shifted by half a tile, so its edges are at 0.25 and 0.75.
    encoder = TileEncoder(LINE, tilings=2, tiles=2, bounds=None)
    assert [encoder([x]).tolist() for x in (0.1, 0.3, 0.6, 0.8, 1, 7)] == [
        [0, 3],
        [0, 4],
        [1, 4],
        [1, 5],
        [2, 5],
        [2, 5],
    ]


def test_dimensions_are_shifted_by_1_and_3_steps_and_discrete_ones_not_at_all():
    encoder = TileEncoder(Tuple([Discrete(3), Box(0, 1, (2,))]), tilings=4, tiles=2, bounds=None)
    assert (4 * encoder.offsets).tolist() == [[0, 0, 0], [0, 1, 3], [0, 2, 2], [0, 3, 1]]
    assert not {*encoder((0, [0.5, 0.5]))} & {*encoder((1, [0.5, 0.5]))}


@given(st.floats(0, 1), st.floats(0, 1))
def test_two_points_share_fewer_tiles_the_further_apart_they_are(x, y):
    encoder = TileEncoder(LINE, tilings=16, tiles=4, bounds=None)
    assert (encoder([x]) == encoder([y])).sum() == pytest.approx(16 * max(0, 1 - 4 * abs(x - y)), abs=1.001)


def test_hashed_tiles_stay_in_their_tiling_and_seldom_collide():
    encoder = TileEncoder(Box(0, 1, (12,)), tilings=4, tiles=8, bounds=None)
    tiles = np.array([encoder(point) for point in np.random.default_rng(0).random((300, 12))])
    assert (tiles // 65_521 == range(4)).all()
    assert len(np.unique(tiles)) > 0.99 * tiles.size


def test_an_update_worked_by_hand():
    agent = attached(TileSarsa(tilings=2, tiles=2, learning_rate=0.5, gamma=0.9, initial_value=4), LINE, Discrete(2))
    state, near, far = (agent.encoders[0]([x]) for x in (0.1, 0.3, 0.8))
    agent.learn(state, 1, 2.4, far, False, True)  # the target is 2.4 + 0.9 * 4 = 6, as a time limit still bootstraps
    assert [agent.values(each).tolist() for each in (state, near, far)] == [[4, 5], [4, 4.5], [4, 4]]


def test_a_replacing_trace_worked_by_hand():
    agent = attached(TileSarsa(tilings=2, tiles=2, learning_rate=1, gamma=1, trace_decay=0.5), LINE, Discrete(1))
    first, second = (agent.encoders[0]([x]) for x in (0.1, 0.3))  # they share the tile 0
    agent.learn(first, 0, 0.0, second, False, False)
    agent.learn(second, 0, 8.0, second, True, False)
    assert agent.weights[:, 0].tolist() == [4, 0, 0, 2, 4, 0]
    agent.enter_episode()
    assert not agent.traces.any()


@pytest.mark.parametrize("masks", [False, True])
def test_on_discrete_states_one_tiling_is_a_table(masks):
    settings = {"epsilon": 0.3, "learning_rate": 0.2, "action_masks": masks}
    tiled, table = (train(agent, "Taxi-v4", 3_000) for agent in (TileSarsa(tilings=1, **settings), Sarsa(**settings)))
    assert np.array_equal(tiled.weights, table.q)
    assert evaluate(tiled, "Taxi-v4").mean == evaluate(table, "Taxi-v4").mean


def test_its_traces_are_those_of_the_table():
    settings = {"epsilon": 1, "learning_rate": 0.2, "trace_decay": 0.8}
    tiled, table = (
        train(agent, "CliffWalking-v1", 1_000) for agent in (TileSarsa(tilings=1, **settings), SarsaLambda(**settings))
    )
    assert tiled.weights == pytest.approx(table.q, abs=1e-2)


class TileQ(TileSarsa):
    on_policy = False

    def next_value(self, state, action):
        return self.values(state).max()


@pytest.mark.parametrize(
    ("agent", "env"),
    [
        (TileSarsa(), "MountainCar-v0"),
        (TileSarsa(trace_decay=0.7), "Acrobot-v1"),
        (TileQ(tiles=[4, 6]), "MountainCar-v0"),
    ],
)
def test_both_engines_give_the_same_bits(agent, env):
    compiled, reference = (train(agent, env, 1_200, engine=engine) for engine in ("compiled", "reference"))
    assert np.array_equal(compiled.weights, reference.weights)


@pytest.mark.parametrize("agent", [TileSarsa(), TileSarsa(trace_decay=0.8), TileQ()])
def test_it_learns_mountain_car_and_is_saved_whole(agent, tmp_path):
    train(agent, "MountainCar-v0", 200_000).save(tmp_path / "agent")
    assert evaluate(load_agent(tmp_path / "agent", type(agent)), "MountainCar-v0", 20).mean > -135


@pytest.mark.parametrize(
    ("settings", "env", "message"),
    [
        ({}, "CartPole-v1", r"cannot tile observation dimensions \[1, 3\]"),
        ({"tiles": [3]}, "MountainCar-v0", "tiles has 1"),
    ],
)
def test_what_cannot_be_tiled_is_refused(settings, env, message):
    with pytest.raises(InputError, match=message):
        train(TileSarsa(**settings), gymnasium.make(env), 10)


def test_an_own_value_holds_in_training_and_evaluation_and_own_values_are_refused():
    class Leftward(TileSarsa):
        def value(self, state, action):
            return self.weights[state[0], action] - 1e9 * action

    class Idle(TileSarsa):
        def values(self, state):
            return np.zeros(3)

    agent = train(Leftward(epsilon=0), "MountainCar-v0", 300, engine="reference")
    assert (agent.weights.any(axis=0).tolist(), agent.predict([-0.5, 0])) == ([True, False, False], 0)
    with pytest.raises(InputError, match="Override value"):
        train(Idle(), "MountainCar-v0", 1)

    class Used(Idle):
        def greedy(self, state):
            return int(self.values(state).argmax())

    assert train(Used(), "MountainCar-v0", 1, engine="reference").predict([-0.5, 0]) == 0

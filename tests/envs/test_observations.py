"""Observations are checked against their space, and real envs get an encoding that fits."""

import gymnasium
import numpy as np
import pytest
import torch
from doubles import QUIET, SMALL_DQN, Scripted, weights
from gymnasium import spaces, wrappers
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given
from hypothesis import strategies as st
from minigrid.wrappers import FullyObsWrapper, ImgObsWrapper, OneHotPartialObsWrapper, RGBImgPartialObsWrapper
from PIL import Image
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv

from rlsandbox import Experiment, InputError, evaluate, load_agent, load_results, play, train
from rlsandbox.agents import DQN, SB3, QLearning
from rlsandbox.envs import EnvSource
from rlsandbox.envs.encoders import ArrayEncoder

BYTES = Box(0, 255, (2,), np.uint8)
EMPTY = "MiniGrid-Empty-5x5-v0"


def convolutions(agent):
    network = agent.model.policy if isinstance(agent, SB3) else agent.network
    return [layer.in_channels for layer in network.modules() if isinstance(layer, torch.nn.Conv2d)]


@pytest.mark.parametrize("agent", [QLearning(), DQN(**SMALL_DQN | {"learning_starts": 0}), SB3("A2C")], ids=repr)
@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (BYTES, np.array([0.5, 0.25]), r"\[0.5, 0.25\] does not fit Box\(0, 255.*fractions"),
        (BYTES, np.array([300, 0]), "outside the bounds"),
        (Discrete(3), np.array([1, 0, 0]), r"\[1, 0, 0\] does not fit Discrete\(3\): it has the shape \(3,\)"),
        (Discrete(3), 1.5, "fractions"),
        (Discrete(3), -1, "outside the bounds"),
        (MultiDiscrete([4, 4]), np.array([4, 0]), r"\[4, 0\] does not fit MultiDiscrete"),
        (MultiBinary(2), np.array([2, 0], np.int8), "outside the bounds"),
        (Box(-1, 1, (2, 3)), np.zeros((3, 2), np.float32), r"shape \(3, 2\)"),
        (Box(-1, 1, (2,)), None, "does not hold numbers"),
        (Tuple([Discrete(2)] * 2), (0, 1, 1), "Tuple of 2 parts"),
        (Dict(a=Discrete(2), b=Discrete(2)), {"a": 0}, r"observation\['b'\].*lacks that part"),
    ],
)
def test_an_observation_that_does_not_fit_is_named_with_its_step(agent, space, observation, message):
    with pytest.raises(InputError, match=f"{message}.* at step 7. Correct"):
        train(
            agent.replace(bins=2) if type(agent) is QLearning else agent,
            Scripted(space, fault={"observation": observation}),
            60,
        )


def test_binning_says_when_observations_leave_the_envs_own_bounds(caplog):
    for bounds, is_said in ((None, True), ([(-1, 1)] * 2, False)):
        caplog.clear()
        train(QLearning(bounds=bounds), Scripted(fault={"observation": np.array([5.0, 0.0])}), 10)
        assert ("fell into the outer bins" in caplog.text) == is_said


LEAVES = st.sampled_from(
    [Discrete(3, start=-1), MultiDiscrete([2, 3], start=[1, 0]), MultiBinary(2), BYTES, Box(-2, 2, (2, 2))]
)


@given(
    st.recursive(
        LEAVES, lambda inner: st.tuples(inner, inner).map(Tuple) | inner.map(lambda s: Dict(a=s)), max_leaves=4
    ),
    st.integers(0, 99),
)
def test_a_state_is_what_gymnasium_flattens_an_observation_to(space, seed):
    space.seed(seed)
    observation = space.sample()
    assert ArrayEncoder(space)(observation).tolist() == spaces.flatten(space, observation).tolist()


def test_an_agent_is_refused_where_values_mean_something_else():
    with pytest.raises(InputError, match=r"was trained on Box.*uint8"):
        evaluate(train(DQN(), Scripted(BYTES), 1), Scripted(Box(0, 255, (2,))))
    agent = train(SB3("A2C"), Scripted(actions=Box(10, 20, (1,))), 5)
    with pytest.raises(InputError, match=r"was trained on Box\(10"):
        evaluate(agent, Scripted(actions=Box(-1, 1, (1,))))
    assert evaluate(agent, Scripted(Box(-9, 9, (2,), np.float64), Box(10, 20, (1,))), 1).mean == 5


@pytest.mark.parametrize("space", [Discrete(3, dtype=np.int32), MultiBinary([3]), Dict(a=MultiDiscrete([2], np.int32))])
def test_a_saved_agent_fits_its_own_env(space, tmp_path):
    env = Scripted(space, Discrete(2, dtype=np.int32))
    train(QLearning(), env, 5).save(tmp_path / "agent")
    assert evaluate(load_agent(tmp_path / "agent"), env, 1).mean == 5


def minigrid(*wraps, name=EMPTY):
    env = gymnasium.make(name, max_steps=12)
    for wrap in wraps:
        env = wrap(env)
    return env


def stacked_breakout():
    return wrappers.FrameStackObservation(EnvSource("MinAtar/Breakout-v1", max_episode_steps=12).original, 3)


WITH_IMAGE = Dict(eye=Box(0, 255, (36, 36, 3), np.uint8), speed=Box(-1, 1, (2,)))


@pytest.mark.parametrize(
    ("agent", "make", "printed", "channels"),
    [
        (DQN, minigrid, "direction: 4 one-hot inputs; image: 7x7x3 codes in 1,029 one-hot inputs)", []),
        (DQN, lambda: minigrid(FullyObsWrapper, ImgObsWrapper), "as 5x5x3 codes in 525 one-hot", []),
        (DQN, lambda: minigrid(name="MiniGrid-GoToDoor-5x5-v0"), "mission: 6 one-hot inputs", []),
        (DQN, lambda: minigrid(RGBImgPartialObsWrapper, ImgObsWrapper), "56x56x3, divided by 255", [3, 32, 64]),
        (DQN, lambda: minigrid(OneHotPartialObsWrapper, ImgObsWrapper), "an image of 7x7x20.", [20]),
        (DQN, lambda: wrappers.FrameStackObservation(minigrid(ImgObsWrapper), 2), "2x7x7x3 codes", []),
        (DQN, stacked_breakout, "3 stacked 10x10x4 images", [12]),
        (DQN, lambda: Scripted(WITH_IMAGE), "eye: an image of 36x36x3, divided by 255; speed: 2 numbers", [3, 32, 64]),
        (SB3, minigrid, "7x7x3 codes", []),
        (SB3, lambda: Scripted(Box(0, 255, (7, 7, 3), np.uint8)), "7x7x3, divided by 255, for an MLP", []),
        (SB3, lambda: Scripted(WITH_IMAGE), "eye: for a CNN; speed: for an MLP", [3, 32, 64]),
    ],
)
def test_images_get_an_encoding_that_fits_and_it_is_printed(agent, make, printed, channels, tmp_path, caplog):
    untrained = DQN(**SMALL_DQN, buffer_size=30) if agent is DQN else SB3("PPO", n_steps=8, batch_size=8, n_epochs=1)
    trained = train(untrained, make, 24)
    assert printed in caplog.text
    assert "first update" not in caplog.text
    assert convolutions(trained) == channels
    trained.save(tmp_path / "agent")
    loaded = load_agent(tmp_path / "agent")
    assert np.array_equal(weights(loaded), weights(trained))
    assert evaluate(loaded, make, 1).capped == 0


def test_codes_are_one_hot_and_stacked_frames_become_channels():
    env = minigrid(ImgObsWrapper)
    observation = env.reset(seed=0)[0]
    state = train(DQN(), env, 1).encoders[0](observation).reshape(7, 7, 21)
    assert np.array_equal(np.stack([part.argmax(2) for part in np.split(state, [11, 17], 2)], 2), observation)
    agent, seen = train(DQN(), stacked_breakout, 1), []
    next(layer for layer in agent.network.modules() if isinstance(layer, torch.nn.Conv2d)).register_forward_pre_hook(
        lambda _, given: seen.append(given[0])
    )
    frames = np.zeros((3, 10, 10, 4), bool)
    frames[2, 5, 6, 1] = True
    agent.predict(frames)
    assert seen[0].nonzero().tolist() == [[0, 2 * 4 + 1, 5, 6]]


def test_an_own_trunk_and_the_setting_keep_a_grid_as_it_is():
    class Own(DQN):
        def make_trunk(self, shape):
            return torch.nn.Flatten()

    for agent in (Own(), DQN(detect_images=False)):
        assert train(agent, minigrid(ImgObsWrapper), 1).state_shape == (7, 7, 3)
    assert convolutions(train(DQN(detect_images=False), stacked_breakout, 1)) == []
    with pytest.raises(InputError, match=r"BabyAIMissionSpace at \['mission'\]"):
        train(DQN(), "BabyAI-GoToRedBall-v0", 1)


@pytest.mark.parametrize("settings", [{"policy": "MultiInputPolicy"}, {"replay_buffer_class": HerReplayBuffer}])
def test_stable_baselines3_trains_on_goals_and_success_is_logged(settings, tmp_path):
    agent = SB3("DQN", learning_starts=20, buffer_size=100, batch_size=8, **settings)
    study = Experiment(lambda: BitFlippingEnv(2), agent, steps=40, seeds=1, evaluations=1, eval_episodes=5)
    results = study.run(tmp_path, **QUIET)
    assert 0 <= results.summary().success.item() <= 1
    assert "first update" not in repr(results)


@pytest.mark.parametrize(
    ("env", "agent", "printed"),
    [
        (f"{EMPTY} --env-arg max_steps=9", "dqn", "7x7x3 codes"),
        ("MinAtar/Breakout-v1", "dqn", "an image of 10x10x4"),
        ("LunarLander-v3", "dqn", "8 numbers"),
        ("InvertedPendulum-v5", "sb3:A2C", "4 numbers"),
    ],
)
def test_real_envs_run_from_the_command_line(env, agent, printed, cli):
    code, out, _ = cli(
        f"run --env {env} --agent {agent} --steps 20 --seeds 1 --evaluations 0 --eval-episodes 1 --out o"
    )
    assert code == 0
    assert printed in next(line for line in out.splitlines() if line.startswith("Observations:"))


OWN_MODULE = """
import gymnasium
from rlsandbox.envs import GridWorld

def make(length=2, render_mode=None):
    return GridWorld("S" + "." * length + "G", time_limit=4, render_mode=render_mode)

gymnasium.register("Own{0}-v0", entry_point="own_{0}:make")
"""


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
@pytest.mark.parametrize("name", ["own_a.py:make", "own_b:Ownb-v0", "own_c.py:Ownc-v0"])
def test_an_own_env_is_found_in_the_current_folder(name, cli, in_tmp):
    (in_tmp / f"{name[:5]}.py").write_text(OWN_MODULE.format(name[4]))
    for length, best in ((3, 1), (4, 0)):
        assert cli(f"run --env {name} --env-arg length={length} --agent q-learning --steps 5000 --out {length}")[0] == 0
        assert load_results(str(length)).summary()["mean"].item() == best
    assert cli(f"play 3 --env {name} --env-arg length=3")[0] == 0
    assert "Did you mean 'make'" in cli(f"run --env {name[:5]}.py:mak --agent sarsa --steps 9")[2]


def test_play_works_on_a_function_and_twice_on_one_instance(tmp_path):
    agent, own = train(DQN(), "CartPole-v1", 1), gymnasium.make("CartPole-v1", render_mode="rgb_array")
    for env in (lambda: gymnasium.make("CartPole-v1"), own, own):
        with Image.open(play(agent, env, tmp_path / "play.gif")) as gif:
            assert gif.n_frames > 5
    assert own.metadata["render_fps"] == 50
    with Image.open(play(train(DQN(), "MinAtar/Breakout-v1", 1), "MinAtar/Breakout-v1", tmp_path / "b.gif")) as gif:
        assert (gif.size, np.array(gif.convert("RGB")).max() > 100) == ((200, 200), True)

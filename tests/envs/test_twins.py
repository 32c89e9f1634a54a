"""Each twin is held to Gymnasium's own env, and is used only where that env is as Gymnasium wrote it."""

import copy
import functools

import gymnasium
import numpy as np
import pytest
from doubles import SMALL_DQN, weights
from gymnasium.envs.classic_control import CartPoleEnv, MountainCarEnv, acrobot
from gymnasium.envs.toy_text import FrozenLakeEnv, blackjack
from hypothesis import given
from hypothesis import strategies as st

from rlsandbox import InputError, evaluate, train
from rlsandbox.agents import DQN, QLearning, RandomAgent, TileSarsa
from rlsandbox.compiled.lanes import LaneForPython
from rlsandbox.envs import EnvSource, twins
from rlsandbox.envs.driver import Driver, Latest
from rlsandbox.envs.encoders import ArrayEncoder
from rlsandbox.envs.resumable import StoredEnv
from rlsandbox.training.python_loop import TaskInProgress

HEAVIER = {"gravity": 12, "masspole": 0.3, "total_mass": 1.5, "length": 0.7, "polemass_length": 0.2, "force_mag": 7}
LINKS = {"LINK_LENGTH_1": 1.3, "LINK_MASS_1": 0.7, "LINK_MASS_2": 1.2, "LINK_COM_POS_1": 0.4, "LINK_COM_POS_2": 0.6}
CASES = [  # an id, its constructor's options, and constants that are set afterwards
    ("CartPole-v1", {}, {}),
    ("CartPole-v0", {"sutton_barto_reward": True, "render_mode": "rgb_array"}, {}),
    ("CartPole-v1", {}, HEAVIER | {"tau": 0.05, "x_threshold": 0.3, "theta_threshold_radians": 0.5}),
    ("CartPole-v1", {"max_episode_steps": 9}, {"kinematics_integrator": "semi-implicit"}),
    ("MountainCar-v0", {}, {}),
    ("MountainCar-v0", {"goal_velocity": 0.02, "render_mode": "rgb_array"}, {"force": 0.02, "gravity": 0.003}),
    ("MountainCar-v0", {}, {"min_position": -0.6, "max_position": -0.3, "goal_position": -0.35, "max_speed": 0.01}),
    ("Acrobot-v1", {"render_mode": "rgb_array"}, {}),
    ("Acrobot-v1", {}, LINKS | {"LINK_MOI": 0.8, "dt": 0.1, "book_or_nips": "nips", "torque_noise_max": 0.5}),
    ("Acrobot-v1", {}, {"AVAIL_TORQUE": [-9, 1, 8], "MAX_VEL_1": 3, "MAX_VEL_2": 5}),
    *(("Blackjack-v1", {"sab": sab, "natural": natural}, {}) for sab in (False, True) for natural in (False, True)),
]
EVERY_CASE = pytest.mark.parametrize(("name", "options", "constants"), CASES)
pytestmark = pytest.mark.filterwarnings("ignore:.*out of date")


def made(name, options, constants):
    env = gymnasium.make(name, disable_env_checker=True, **options)
    vars(env.unwrapped).update(constants)
    return env


def twin_of(real):
    """On a copy, so that it has a generator of its own."""
    twin = twins.TWINS[type(real)](copy.deepcopy(real))
    twin.read()
    return twin


def put_anywhere(real, rng):
    if isinstance(real, blackjack.BlackjackEnv):
        real.dealer, real.player = (
            rng.choice([1, 1, 2, 3, 5, 7, 10, 10], size).tolist() for size in (2, rng.integers(2, 4))
        )
    elif isinstance(real, MountainCarEnv):
        real.state = rng.uniform([-1.25, -0.08], [0.65, 0.08])
    else:
        real.state = rng.uniform(-1, 1, 4) * ([2.6, 3, 0.3, 3] if isinstance(real, CartPoleEnv) else [3.2, 3.2, 13, 29])
        real.steps_beyond_terminated = None


@EVERY_CASE
@given(seed=st.integers(0, 2**32))
def test_a_step_from_any_state_is_the_real_envs(name, options, constants, seed):
    real, rng = made(name, options, constants).unwrapped, np.random.default_rng(seed)
    real.reset(seed=seed)
    for action in range(real.action_space.n):
        put_anywhere(real, rng)
        twin = twin_of(real)
        observation, reward, terminated, _, _ = real.step(action)
        assert twin.move(action) == (reward, terminated)
        assert np.array_equal(np.float32(twin.observe()), observation)
        assert twin.state == pytest.approx(twin_of(real).state, rel=1e-13, abs=1e-13)
        assert twin.rng.random() == real.np_random.random()


@EVERY_CASE
def test_whole_compiled_episodes_from_one_seed_are_the_real_envs(name, options, constants):
    driver = StoredEnv(env := made(name, options, constants), 7, Latest(), masks=False, table=None)
    encoder = ArrayEncoder(env.observation_space)
    compiled = LaneForPython(TaskInProgress(0, driver, encoder, 0, env.action_space.n, encoder(driver.start())))
    real = Driver(made(name, options, constants), 7, Latest(), masks=False)
    real.start()
    with compiled.loaded():
        for action in np.random.default_rng(0).integers(env.action_space.n, size=1_500).tolist():
            observation, *outcome = real.step(action)
            assert list(compiled.step(action)[1:]) == outcome
            if any(outcome[1:]):
                observation, score = real.reset()
                assert compiled.reset()[1] == score
            assert compiled.encode(None) == pytest.approx(encoder(observation), rel=1e-6, abs=1e-6)
    assert env.np_random.random() == real.env.np_random.random()


@EVERY_CASE
def test_an_agent_learns_and_scores_the_same_on_both(name, options, constants):
    env = functools.partial(made, name, options, constants)
    agent = QLearning(bins=4, bounds=[(-1, 1)] * 4 if "Pole" in name else None)
    compiled, reference = (train(agent, env, 2_100, seed=3, engine=engine) for engine in ("compiled", "reference"))
    assert np.array_equal(compiled.q, reference.q)
    played = [evaluate(compiled, env, 3, engine=engine).returns for engine in ("auto", "reference")]
    assert np.array_equal(*played)


@pytest.fixture
def real_steps(monkeypatch):
    """Counts the steps that any real env takes."""
    taken, step = [], Driver.step
    monkeypatch.setattr(Driver, "step", lambda *given: taken.append(1) or step(*given))
    return taken


@pytest.mark.parametrize("agent", [TileSarsa(), RandomAgent(), DQN(**SMALL_DQN)])
def test_only_audits_step_the_real_env_unless_the_reference_engine_is_asked_for(agent, real_steps):
    trained = train(agent, "MountainCar-v0", 5_000)
    evaluate(trained, "MountainCar-v0", 25)
    assert len(real_steps) < 800
    real_steps.clear()
    evaluate(train(agent, "MountainCar-v0", 100, engine="reference"), "MountainCar-v0", 1, engine="reference")
    assert len(real_steps) == 100 + 200


def test_an_instance_is_left_where_training_ended():
    compiled, reference = envs = [gymnasium.make("MountainCar-v0") for _ in range(2)]
    for env, engine in zip(envs, ("compiled", "reference"), strict=True):
        train(QLearning(), env, 390, engine=engine)
    for _ in range(10):
        ours, theirs = compiled.step(2), reference.step(2)
        assert (ours[0].tolist(), *ours[1:]) == (theirs[0].tolist(), *theirs[1:])
    assert ours[3]


class Windy(MountainCarEnv):
    def step(self, action):
        return super().step(2)


def with_own_step():
    env = gymnasium.make("MountainCar-v0")
    env.unwrapped.step = functools.partial(MountainCarEnv.step, env.unwrapped)
    return env


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (Windy, "Windy is a subclass"),
        (with_own_step, "MountainCarEnv has its own step"),
        (lambda: gymnasium.wrappers.TransformReward(MountainCarEnv(), abs), "the wrapper TransformReward"),
        (lambda: MountainCarEnv(goal_velocity=np.zeros(2)), "constants that its twin cannot take"),
        (lambda: MountainCarEnv("human"), "renders each step"),
    ],
)
def test_anything_of_the_users_means_the_real_env(env, cause):
    with pytest.raises(InputError, match=cause):
        train(QLearning(), env, 10, engine="compiled")


@pytest.mark.parametrize(
    ("name", "owner", "member"),
    [
        ("Acrobot-v1", acrobot.AcrobotEnv, "_terminal"),
        ("Acrobot-v1", acrobot.AcrobotEnv, "_dsdt"),
        ("Acrobot-v1", acrobot, "rk4"),
        ("Blackjack-v1", blackjack, "is_natural"),
        ("CartPole-v1", CartPoleEnv, "reset"),
        ("CartPole-v1", gymnasium.Env, "reset"),
        ("CartPole-v1", gymnasium.wrappers.TimeLimit, "step"),
        ("FrozenLake-v1", FrozenLakeEnv, "step"),
    ],
)
def test_a_patch_is_noticed_however_deep_and_well_disguised(name, owner, member, monkeypatch):
    assert EnvSource(name).why_no_simulator is None
    original = getattr(owner, member)
    monkeypatch.setattr(owner, member, functools.wraps(original)(lambda *given, **named: original(*given, **named)))
    assert EnvSource(name).why_no_simulator.endswith(f"has its own {member}")


@pytest.mark.parametrize("member", ["render", "_render_gui", "close"])
def test_a_patch_that_only_draws_does_not_matter(member, monkeypatch):
    monkeypatch.setattr(FrozenLakeEnv, member, lambda *_: None)
    assert EnvSource("FrozenLake-v1").why_no_simulator is None


@pytest.mark.parametrize(
    ("name", "owner", "member", "stand_in"),
    [("Blackjack-v1", blackjack, "score", sum), ("Acrobot-v1", acrobot, "cos", np.sin)],
)
def test_a_librarys_function_in_the_place_of_another_is_noticed(name, owner, member, stand_in, monkeypatch):
    monkeypatch.setattr(owner, member, stand_in)
    assert EnvSource(name).why_no_simulator.endswith(f"has its own {member}")


@pytest.mark.parametrize("name", ["Pendulum-v1", "LunarLander-v3", "Hopper-v5", "Taxi-v4"])
def test_what_gymnasium_imports_is_not_taken_for_a_patch(name):
    assert EnvSource(name).is_as_shipped


def test_a_constant_that_is_computed_anew_in_each_step_is_no_constant(monkeypatch):
    varying = property(lambda env: 0.001 * env.state[0], lambda env, value: None)
    monkeypatch.setattr(MountainCarEnv, "state", (1, 0), raising=False)
    monkeypatch.setattr(MountainCarEnv, "force", varying, raising=False)
    assert EnvSource("MountainCar-v0").why_no_simulator == "MountainCarEnv has its own force"


def test_another_deck_is_dealt_from(monkeypatch):
    monkeypatch.setattr(blackjack, "deck", [10])
    agent = train(QLearning(), "Blackjack-v1", 3_000, engine="compiled")
    assert np.flatnonzero(agent.q.any(axis=1)).tolist() == [(20 * 11 + 10) * 2]


@pytest.mark.parametrize("agent", [QLearning(), DQN(**SMALL_DQN)])
def test_a_twin_that_gymnasium_has_moved_away_from_is_caught(agent, always_a_loop, monkeypatch, caplog):
    monkeypatch.setattr(twins.MountainCarTwin, "numbers", twins.MountainCarTwin.numbers | {"force": "gravity"})
    default, reference = (train(agent, "MountainCar-v0", 60, engine=engine) for engine in ("auto", "reference"))
    assert np.array_equal(weights(default), weights(reference))
    assert "compiled code gives another self.state in the env" in caplog.text

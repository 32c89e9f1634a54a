"""Envs written as a `Simulator`: on both engines, in evaluation, and across an interruption."""

import traceback

import gymnasium
import numpy as np
import pytest
from doubles import QUIET, SMALL_DQN, weights
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple
from gymnasium.utils.env_checker import check_env

from envs.blocking_maze import BlockingMaze
from envs.testbed import TenArmedTestbed
from rlsandbox import Experiment, InputError, evaluate, load_agent, train
from rlsandbox.agents import DQN, SB3, Agent, DynaQ, QLearning, Sarsa, TileSarsa
from rlsandbox.envs import Simulator
from rlsandbox.envs.rooms import Rooms
from rlsandbox.runner import job

ENGINES = ("compiled", "reference")


class Puck(Simulator):
    """It assigns new arrays, and looks back at the old one."""

    observation_space, action_space, time_limit = Box(-2, 2, (2,)), Discrete(3, start=-1), 15

    def start(self):
        self.state = self.rng.uniform(-1, 1, 2)

    def move(self, action):
        before = self.state
        self.state = np.clip(before + np.array([0.3 * before[1], 0.3 * action]), -2, 2)
        return abs(before[0]) - abs(self.state[0]), abs(self.state[0]) < 0.05

    def observe(self):
        return self.state


class Linear(Agent):
    """It keeps a state that it was shown."""

    def setup(self):
        self.q, self.last = np.zeros((self.n_actions, *self.state_shape)), np.zeros(self.state_shape, self.state_dtype)

    def choose(self, state):
        return self.random_index(self.n_actions) if self.rng.random() < 0.3 else self.greedy(state)

    def greedy(self, state):
        return (self.q * state).sum(axis=1).argmax()

    def learn(self, state, action, reward, next_state, terminated, truncated):
        self.q[action] += 0.1 * (reward - (self.q[action] * state).sum()) * (state + self.last)
        self.last = next_state


def a_room():
    return Rooms().tasks("training", 0)[0].env.make()


@pytest.mark.filterwarnings("ignore:.*not having a spec")
@pytest.mark.parametrize("make", [Puck, BlockingMaze, TenArmedTestbed, a_room])
def test_a_simulator_is_a_valid_gymnasium_env(make):
    env = make()
    check_env(env)
    assert env.reset(seed=0)[0] in env.observation_space


@pytest.mark.parametrize(
    ("agent", "env"), [(Sarsa(), Puck), (TileSarsa(), Puck), (Linear(), Puck), (DynaQ(), BlockingMaze)]
)
def test_numpy_agents_compile_with_it_for_training_and_evaluation(agent, env, monkeypatch):
    compiled, reference = (train(agent, env, 2_500, engine=engine) for engine in ENGINES)
    assert weights(compiled) == pytest.approx(weights(reference), abs=1e-9)
    assert weights(compiled).any()
    expected, steps = evaluate(reference, env, 30, cap=40, engine="reference"), []
    # Python calls it in each step.
    monkeypatch.setattr("rlsandbox.training.playing.success_after", lambda info, _: steps.append(info))
    played = evaluate(reference, env, 30, cap=40)
    assert (played.returns, played.capped) == (pytest.approx(expected.returns), expected.capped)
    assert 0 < len(steps) <= 20


@pytest.mark.parametrize("env", [Puck, BlockingMaze, a_room])
def test_dqn_compiles_with_it(env, caplog):
    compiled, reference = (train(DQN(**SMALL_DQN), env, 100, engine=engine) for engine in ENGINES)
    assert weights(compiled) == pytest.approx(weights(reference), abs=1e-4)
    assert not caplog.messages


def test_stable_baselines3_trains_on_it():
    assert train(SB3("A2C"), BlockingMaze, 20).model.num_timesteps >= 15


class Counter(Simulator):
    action_space, time_limit = Discrete(2), 4

    def start(self):
        self.count = 0

    def move(self, action):
        self.count += action
        return self.count, False


class InATuple(Counter):
    observation_space = Tuple([Discrete(5), Discrete(2)])

    def observe(self):
        return self.count, self.count > 1


class InAList(Counter):
    observation_space = MultiDiscrete([5, 5], dtype=np.uint8)

    def observe(self):
        return [self.count, self.elapsed]


class AsANumber(Counter):
    observation_space = Box(0, 1, (1,), np.float64)

    def observe(self):
        return self.count / 3  # which leaves the bounds


@pytest.mark.parametrize("env", [InATuple, InAList, AsANumber])
@pytest.mark.parametrize("agent", [Sarsa(), TileSarsa()])
def test_each_form_of_observation_is_encoded_as_in_python(agent, env, caplog):
    compiled = train(agent, env, 400, engine="compiled")
    said = caplog.messages.copy()
    assert np.array_equal(weights(compiled), weights(train(agent, env, 400, engine="reference")))
    assert caplog.messages == 2 * said
    assert ("left the bounds" in caplog.text) == (env is AsANumber)


def test_what_shares_memory_in_compiled_code_still_does_afterwards():
    class Aliasing(InATuple):
        def setup(self):
            self.table = np.zeros((2, 3))

        def start(self):
            self.count, self.row, self.fresh = 0, self.table[1], np.ones(2)
            self.same = self.fresh

    train(Sarsa(), env := Aliasing(), 50, engine="compiled")
    assert env.same is env.fresh
    assert np.shares_memory(env.row, env.table[1])


class Drifting(Simulator):
    """A step pays the number of training steps so far, plus a million times a number drawn for the seed."""

    observation_space, action_space, time_limit = Discrete(1), Discrete(2), 1

    def setup(self):
        self.pay = 1e6 * self.rng.integers(1, 1000)

    def start(self):
        pass

    def move(self, action):
        return self.pay, False

    def observe(self):
        return 0

    def drift(self):
        self.pay += 1


def wrapped():
    return gymnasium.wrappers.TransformReward(Drifting(), lambda reward: reward)


@pytest.mark.parametrize(
    ("agent", "env", "options"),
    [
        (Sarsa(), Drifting, {}),
        (Sarsa(), Drifting, {"engine": "reference"}),
        (Sarsa(), wrapped, {}),
        (Sarsa(), wrapped, {"eval_env": Drifting}),
        (DQN(**SMALL_DQN), Drifting, {}),
        (SB3("A2C"), Drifting, {}),
    ],
)
def test_evaluation_meets_the_seeds_world_as_it_is_and_leaves_it_so(agent, env, options, tmp_path):
    results = Experiment(env, agent, steps=40, seeds=2, evaluations=2, **options).run(tmp_path, **QUIET)
    worlds = results.episodes().groupby("seed")["return"].first().to_numpy()
    assert worlds[0] != worlds[1]
    assert results.curves().eval_return.tolist() == [world + step for world in worlds for step in (0, 20, 40)]
    assert (results.episodes()["return"] % 1e6).tolist() == 2 * list(range(40))


def test_evaluate_meets_an_instance_as_it_is_and_a_new_env_as_training_began(caplog, tmp_path):
    train(Sarsa(), env := Drifting(), 30, seed=4).save(tmp_path / "agent")
    agent, world = load_agent(tmp_path / "agent"), env.pay - 30
    assert (evaluate(agent, env).mean, env.pay) == (world + 30, world + 30)
    env.reset(seed=0)
    assert evaluate(agent, env).mean == env.pay != world
    assert not caplog.messages
    assert evaluate(agent, Drifting).mean == world
    assert "drifts in training" in caplog.text


def test_the_blocking_mazes_way_takes_10_steps_and_then_16():
    maze, up, right, left = BlockingMaze(change_after=10), 0, 1, 3
    old_way, new_way = [right] * 5 + [up] * 5, [left] * 3 + [up] * 5 + [right] * 8
    maze.reset(seed=0)
    for way, arrives in ((old_way, True), (old_way, False), (new_way, True)):
        assert [maze.step(action)[1:3] for action in way] == [(0, False)] * (len(way) - 1) + [(arrives, arrives)]
        maze.reset()


def test_the_testbeds_success_is_to_pull_the_best_arm():
    agent = train(QLearning(epsilon=1), env := TenArmedTestbed(), 20_000, engine="compiled")
    assert agent.q[0] == pytest.approx(env.means, abs=0.3)
    assert evaluate(agent, env).metrics == {"success": 1}
    agent.q *= -1
    assert evaluate(agent, env).metrics == {"success": 0}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("kind", "env"),
    [(Sarsa, Puck), (Sarsa, BlockingMaze), (Sarsa, TenArmedTestbed), (TileSarsa, "Blackjack-v1"), (DQN, Puck)],
)
def test_a_run_resumes_exactly(kind, env, engine, monkeypatch, tmp_path):
    class Interrupted(kind):
        def metrics(self):
            if self.progress >= 0.6 and not (tmp_path / "interrupted").exists():
                (tmp_path / "interrupted").touch()
                raise KeyboardInterrupt
            return {}

    monkeypatch.setattr(job, "_CHECKPOINT_SECONDS", 0.0)
    monkeypatch.setattr(job, "_CHECKPOINT_SHARE", 1e9)
    agent, steps = (Interrupted(**SMALL_DQN), 100) if kind is DQN else (Interrupted(), 1_500)
    study = Experiment({"e": env}, {"a": agent}, steps=steps, seeds=1, evaluations=5, eval_episodes=1, engine=engine)
    with pytest.raises(KeyboardInterrupt):
        study.run(tmp_path / "out", **QUIET)
    results = study.run(tmp_path / "out", **QUIET)
    outcome = results.series[0].runs[0].folder.read_outcome()
    assert (outcome["resumed"], outcome["remarks"]) == (True, [])
    assert np.array_equal(weights(results.agent("e", "a")), weights(train(agent, env, steps, engine=engine)))


class WithADict(Counter):
    observation_space = Discrete(5)

    def __init__(self):
        self.names = {count: count for count in range(5)}

    def observe(self):
        return self.names[self.count]


class Masked(InATuple):
    def info(self):
        return {"action_mask": [0, 1]}


class WithOwnStep(InATuple):
    def step(self, action):
        return super().step(1)


@pytest.mark.parametrize(
    ("env", "cause"), [(WithADict, "self.names is a dict"), (Masked, "action masks"), (WithOwnStep, "its own step")]
)
@pytest.mark.parametrize("agent", [Sarsa(), DQN(**SMALL_DQN)])
def test_one_that_cannot_compile_runs_in_python_and_one_line_says_why(agent, env, cause, caplog, always_a_loop):
    default, reference = (train(agent, env, 60, engine=engine) for engine in ("auto", "reference"))
    assert weights(default) == pytest.approx(weights(reference), abs=1e-4)
    assert sum(cause in line for line in caplog.messages) == 1


class LateTrouble(Drifting):
    crash = False

    def setup(self):
        self.pay, self.rewards = 0, np.zeros(1)

    def move(self, action):
        if self.crash:
            return self.rewards[self.pay // 1_000], False
        return self.pay * 2**53 % 3, False  # 64 bits hold that up to step 1,024


@pytest.mark.parametrize("agent", [Sarsa(), DQN(**SMALL_DQN | {"train_freq": 200})])
def test_late_trouble_ends_as_it_would_in_python(agent, caplog, always_a_loop):
    default, reference = (train(agent, LateTrouble, 2_100, engine=engine) for engine in ("auto", "reference"))
    assert np.array_equal(weights(default), weights(reference))
    assert "starts again on the reference engine" in caplog.text
    env = LateTrouble()
    env.crash = True
    with pytest.raises(IndexError) as raised:
        train(agent, env, 2_100)
    assert traceback.extract_tb(raised.tb)[-1].line == "return self.rewards[self.pay // 1_000], False"


@pytest.mark.parametrize(("name", "message"), [("start", "self.start cannot hold a value"), ("rng", "do not assign")])
def test_a_name_that_is_taken_is_refused(name, message):
    class Clashing(InATuple):
        def __init__(self):
            setattr(self, name, 3)

    with pytest.raises(InputError, match=message):
        train(Sarsa(), Clashing, 10)


def test_a_move_that_returns_its_two_results_the_other_way_round_is_refused():
    class Swapped(InATuple):
        def move(self, action):
            return self.count == 3, -1.0

    with pytest.raises(InputError, match=r"Swapped.move gave -1.0 for terminated"):
        train(Sarsa(), Swapped, 10)


def test_pythons_types_as_dtypes_and_a_clipped_number_compile():
    class Usual(InATuple):
        def move(self, action):
            steps = np.zeros(2, dtype=int) + np.ones(2, bool).astype(int)
            self.count = np.clip(self.count + steps.sum() * (2 * action - 1), 0, 4)
            return np.clip(float(self.count), 0.5, 3), False

    assert np.array_equal(*(train(Sarsa(), Usual, 200, engine=engine).q for engine in ENGINES))


def test_an_array_of_another_dtype_is_named():
    class Narrowing(Puck):
        def drift(self):
            self.state = self.state.astype(np.float32)

    with pytest.raises(InputError, match=r"self\.state starts as a 1-D array of float64, and is given .*float32"):
        train(Sarsa(), Narrowing, 10, engine="compiled")


def test_a_difference_of_one_hot_states_does_not_wrap_around():
    class Differences(Linear):
        def learn(self, state, action, reward, next_state, terminated, truncated):
            self.q[0] = np.minimum(self.q[0], next_state - state)

    assert train(Differences(), "FrozenLake-v1", 50, engine="reference").q.min() == -1

"""What a reported return means under wrappers, on another env, and beside the user's own measures."""

import types

import gymnasium
import numpy as np
import pytest
from doubles import QUIET, SMALL_DQN, Scripted, scalars, weights
from gymnasium import wrappers
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.atari_wrappers import ClipRewardEnv, EpisodicLifeEnv
from stable_baselines3.common.monitor import Monitor

from rlsandbox import Experiment, InputError, evaluate, load_agent, load_results, train
from rlsandbox.agents import DQN, SB3, QLearning, RandomAgent, Sarsa
from rlsandbox.envs import FiniteMDP, GridWorld
from rlsandbox.reports.statistics import pairwise_differences

ONCE = {"seeds": 1, "evaluations": 1, "eval_episodes": 2}


class Thirty(gymnasium.Env):
    """Thirty steps that each pay 1. `closing` is the last step's info."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, closing=None):
        self.closing = closing

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        info = self.closing(action) if self.closing and self.time == 30 else {}
        return np.array([self.time / 30], np.float32), 1.0, self.time == 30, False, info


class Bonus(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward + 1, *rest


class Lives(gymnasium.Wrapper):
    """Ends an episode after every tenth step, and only resets the env when that has really ended."""

    is_over = True

    def step(self, action):
        observation, reward, self.is_over, truncated, info = self.env.step(action)
        self.last = observation, info
        return observation, reward, self.unwrapped.time % 10 == 0, truncated, info

    def reset(self, **options):
        return self.env.reset(**options) if self.is_over else self.last


class Hears(QLearning):
    heard = 0.0

    def learn(self, state, action, reward, *rest):
        self.heard += reward


SHAPED_FOR_LEARNING = {
    "normalised": lambda: wrappers.NormalizeReward(Thirty()),
    "clipped": lambda: wrappers.ClipReward(Thirty(), -0.25, 0.25),
    "recorded": lambda: Bonus(wrappers.RecordEpisodeStatistics(Thirty())),
    "monitored": lambda: wrappers.TransformReward(Monitor(Thirty()), lambda reward: 3 * reward),
    "lives": lambda: Lives(wrappers.RecordEpisodeStatistics(Thirty())),
}


def test_wrappers_that_shape_learning_stay_out_of_every_reported_return(tmp_path):
    agents = {"table": Hears(), "dqn": DQN(**SMALL_DQN), "a2c": SB3("A2C")}
    results = Experiment(SHAPED_FOR_LEARNING, agents, steps=60, **ONCE).run(tmp_path, **QUIET)
    assert set(results.curves().eval_return) == {30}
    episodes = results.episodes()
    assert (len(episodes), set(episodes["return"]), set(episodes["length"])) == (5 * 3 * 2, {30}, {30})
    heard = {env: results.agent(env, "table").heard for env in ("clipped", "recorded", "monitored")}
    assert heard == {"clipped": 15, "recorded": 120, "monitored": 180}
    assert "wrapper" not in repr(results)


@given(st.lists(st.sampled_from(["bonus", "normalise", "clip", "record", "pass"]), max_size=5))
def test_the_score_is_what_lies_beneath_the_innermost_border(inside_out):
    wrap = {
        "bonus": Bonus,
        "normalise": wrappers.NormalizeReward,
        "clip": lambda env: wrappers.ClipReward(env, 0, 0.5),
        "record": Monitor,
        "pass": gymnasium.Wrapper,
    }
    env = Thirty()
    for name in inside_out:
        env = wrap[name](env)
    border = next((at for at, name in enumerate(inside_out) if name in ("normalise", "clip", "record")), None)
    assert evaluate(train(Sarsa(), Thirty(), 1), env, 2).mean == 30 + 30 * inside_out[:border].count("bonus")
    assert not {"step", "reset"} & vars(env.unwrapped).keys()


def test_an_episode_that_is_capped_with_lives_left_does_not_run_into_the_next():
    result = evaluate(train(Sarsa(), Thirty(), 1), SHAPED_FOR_LEARNING["lives"], 3, cap=25)
    assert (result.returns.tolist(), result.capped) == ([25, 25, 25], 1)


def test_a_game_is_scored_whole_on_a_used_instance_and_under_a_time_limit_for_each_life():
    used = SHAPED_FOR_LEARNING["lives"]()
    agent = train(Sarsa(), used, 16)
    for env in (used, wrappers.TimeLimit(SHAPED_FOR_LEARNING["lives"](), 8)):
        assert evaluate(agent, env, 2).returns.tolist() == [30, 30]


def test_any_other_reward_wrapper_defines_the_task_and_one_line_says_so(tmp_path, caplog):
    envs = {"bonus": lambda: Bonus(Thirty()), "idle": lambda: wrappers.TransformReward(Thirty(), float)}
    Experiment(envs, [Sarsa(), QLearning()], steps=30, seeds=2, engine="reference").run(tmp_path, **QUIET)
    results = load_results(tmp_path)
    assert results.summary()["mean"].tolist() == [60, 60, 30, 30]
    for lines in (caplog.messages, results.verdict()):
        (line,) = [line for line in lines if "wrapper" in line]
        assert "Bonus changes the rewards, and is part of the score" in line
    caplog.clear()
    assert evaluate(results.agent("bonus", "sarsa"), Bonus(wrappers.NormalizeReward(Thirty())), 1).mean == 30
    assert "lies above NormalizeReward" in caplog.text


def test_an_eval_env_is_scored_in_place_of_the_training_env(tmp_path):
    maze = GridWorld("S..G", time_limit=10)
    envs = {"shaped": Bonus(maze), "plain": maze}

    def run(eval_env):
        return Experiment(envs, QLearning(), steps=500, seeds=2, eval_env=eval_env).run(tmp_path, **QUIET)

    results = run({"shaped": maze})
    shaped, plain = results.summary().to_dict("records")
    assert (shaped["mean"], shaped["regret"], plain["mean"]) == (0, 1, 1)  # the bonus has taught it to dawdle
    assert shaped["train_return"] > 5
    assert "evaluation is on its eval_env, GridWorld" in repr(results)
    assert "part of the score" not in repr(results)
    shaped_there = Experiment(maze, QLearning(), steps=9, seeds=1, evaluations=0, eval_env=Bonus(maze))
    assert "Bonus changes the rewards" in repr(shaped_there.run(tmp_path.with_name("shaped"), **QUIET))
    with pytest.raises(InputError, match="eval_env"):
        run({"shaped": GridWorld("S..G", time_limit=2)})
    for eval_env, message in (({"shapd": maze}, "Did you mean 'shaped'"), ("CartPole-v1", "its eval_env has Box")):
        with pytest.raises(InputError, match=message):
            run(eval_env)


def test_the_command_line_evaluates_on_another_env(cli):
    line = "run --env FrozenLake-v1 --env-arg is_slippery=false --agent q-learning --steps 5000 --seeds 1 --out"
    scores = []
    for name, more in enumerate(["", "--eval-env FrozenLake-v1", "--eval-env-arg max_episode_steps=5"]):
        assert cli(f"{line} {name} {more}")[0] == 0
        scores.append(load_results(str(name)).summary()["mean"].item())
    assert "eval_env, FrozenLake-v1 is_slippery=False max_episode_steps=5." in repr(load_results("2"))
    assert scores[0] == 1
    assert 0 < scores[1] < 0.2  # slippery
    assert scores[2] == 0  # the goal is six steps away


def normalised():
    return wrappers.NormalizeObservation(gymnasium.make("CartPole-v1", max_episode_steps=60))


@pytest.mark.parametrize("agent", [DQN(**SMALL_DQN), SB3("A2C")], ids=["dqn", "a2c"])
def test_observation_statistics_are_saved_with_the_agent_and_evaluation_leaves_them(agent, tmp_path):
    results = Experiment({"pole": normalised}, {"a": agent}, steps=300, **ONCE).run(tmp_path, **QUIET)
    loaded = load_agent(tmp_path / "pole/a/seed-0/agent.safetensors")
    ((statistics,),) = loaded.observation_statistics
    assert statistics["count"] == pytest.approx(300 + len(results.episodes()) + 1, abs=0.01)
    own = normalised()
    for env in (own, normalised, lambda: normalised().env):
        assert evaluate(loaded, env, 2).mean == results.summary()["mean"].item()
    assert (own.obs_rms.count < 1, own.update_running_mean) == (True, True)
    seen = evaluate(loaded, own, 1, eval_metrics=lambda episode: {"first": episode.observations[0][2]})
    raw = evaluate(train(Sarsa(bounds=[(-1, 1)] * 4), own.env, 1), own.env, 1, eval_metrics=first_angle)
    expected = (raw.metrics["first"] - statistics["mean"][2]) / np.sqrt(statistics["var"][2])
    assert seen.metrics["first"] == pytest.approx(expected, rel=1e-4)
    assert train(loaded, normalised, 10).observation_statistics[0][0]["count"] > statistics["count"]


def first_angle(episode):
    return {"first": episode.observations[0][2]}


def test_an_env_that_cannot_be_given_the_statistics_is_refused():
    def squashed(env):
        return wrappers.TransformObservation(env, np.tanh, None)

    for env in (squashed(normalised()), wrappers.NormalizeObservation(squashed(normalised().env))):
        with pytest.raises(InputError, match="same observation wrappers"):
            evaluate(train(DQN(), env, 5), "CartPole-v1")


class Fixed(QLearning):
    action: int = 0

    def greedy(self, state):
        return self.action


@pytest.mark.parametrize(
    "closing", [lambda action: {"is_success": action == 1}, lambda action: {"success": 1.0} if action else {}]
)
def test_success_and_own_measures_get_means_bands_and_columns(closing, tmp_path):
    def own(episode):
        assert len(episode.observations) == len(episode.infos) == len(episode) + 1
        assert (episode.terminated, episode.truncated) == (True, False)
        return {
            "pushes": sum(episode.actions),
            "paid": np.array([sum(episode.rewards)]),
            "late": episode.actions[0] or None,
        }

    agents = {"never": Fixed(), "always": Fixed(action=1)}
    env = wrappers.ClipReward(Thirty(closing), 0, 0.5)
    study = Experiment({"e": env}, agents, steps=30, seeds=2, evaluations=1, eval_episodes=2, eval_metrics=own)
    results = study.run(tmp_path, **QUIET)
    summary = results.summary().fillna(-1)
    assert summary[["success", "success_ci_low", "pushes", "pushes_ci_high", "paid", "late"]].to_numpy().tolist() == [
        [0, 0, 0, 0, 30, -1],
        [1, 1, 30, 30, 30, 1],
    ]
    assert results.curves().success.tolist() == [0] * 4 + [1] * 4
    logged = scalars(tmp_path / "e/always/mean")
    assert logged["eval/success"] == [(0, 1), (30, 1)]
    assert any("pushes" in tag and "low" in tag for tag in logged)
    assert {"success", "pushes"} <= set(results.main_table().cells)


def test_a_success_that_is_no_number_is_said_and_stops_nothing(caplog):
    result = evaluate(train(Sarsa(), Thirty(), 1), Thirty(lambda _: {"success": [1, 0]}), 1)
    assert (result.mean, result.metrics) == (30, {})
    assert "not always one number" in caplog.text


def test_own_measures_are_played_where_the_return_is_exact():
    maze = GridWorld("S..G")
    result = evaluate(train(QLearning(), maze, 500), maze, eval_metrics=lambda episode: {"length": len(episode)})
    assert (result.exact, result.metrics) == (True, {"length": 3})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (3, "must be a function"),
        (len, "must return a dict"),
        (lambda _: {"mean": 1}, "'mean'"),
        (lambda _: {"a": [1, 2]}, "'a' from"),
    ],
)
def test_bad_measures_are_named(given, message):
    with pytest.raises(InputError, match=message):
        evaluate(train(Sarsa(), Thirty(), 1), Thirty(), 1, eval_metrics=given)


def test_an_array_with_one_number_is_that_number_and_a_longer_one_is_named(tmp_path):
    class Reports(QLearning):
        size: int = 1

        def metrics(self):
            return {"spread": np.full(self.size, 2.0)}

    envs = {"one": Scripted(fault={"reward": np.array([3.0])}), "two": Scripted(fault={"reward": np.ones(2)})}
    results = Experiment(envs, {"1": Reports(), "2": Reports(size=2)}, steps=10, **ONCE).run(tmp_path, **QUIET)
    assert results.episodes()["return"].tolist() == [5, 7]
    assert scalars(tmp_path / "one/1/seed-0")["train/spread"][-1] == (10, 2)
    assert "'spread' from metrics() is array([2., 2.])" in results.failures[0].error
    assert "the reward is array([1., 1.]) in the evaluation" in results.failures[1].error


def test_a_budget_that_ends_before_the_first_update_is_said_and_not_ranked(tmp_path):
    agents = [DQN(), SB3("PPO"), RandomAgent(), DQN(learning_starts=10, learning_rate=0)]
    results = Experiment(Thirty, dict(zip("abcd", agents, strict=True)), steps=90, **ONCE).run(tmp_path, **QUIET)
    assert results.differences()[["agent", "other"]].to_numpy().tolist() == [["c", "d"]]
    assert "a and b on Thirty: the budget of 90 steps ended before the first update" in repr(results)
    assert "Not ranked, for lack of any update: a on Thirty and b on Thirty." in repr(results)


def test_routes_whose_sums_differ_by_rounding_tie(tmp_path):
    def route(first, rewards):
        return [[[(1, first + step + 1 if step < 2 else 0, pay, step == 2)]] * 2 for step, pay in enumerate(rewards)]

    table = [[[(1, 1, 0, False)], [(1, 4, 0, False)]], *route(1, [0.1, 0.2, 0]), *route(4, [0.3, 0, 0])]
    env = gymnasium.Wrapper(FiniteMDP(table))
    study = Experiment(env, {"a": Fixed(), "b": Fixed(action=1)}, steps=40, seeds=6, evaluations=1, eval_episodes=1)
    results = study.run(tmp_path, **QUIET)
    assert results.summary()["mean"].nunique() == 2
    assert "ahead" not in repr(results)
    assert results.improvement().probability.item() == 0.5
    assert pairwise_differences({"a": [1e-6] * 6, "b": [2e-6] * 6})[0].p_value < 0.05


def test_hooks_read_the_latest_info_in_training_and_in_evaluation():
    class Hinting(gymnasium.Wrapper):
        def reset(self, **options):
            return self.env.reset(**options)[0], {"time": 0}

        def step(self, action):
            return *self.env.step(action)[:4], {"time": self.unwrapped.time}

    class Listens(QLearning):
        log = []  # noqa: RUF012

        def choose(self, state):
            self.log.append(self.info["time"])
            return 0

        def learn(self, *step):
            self.log.append(-self.info["time"])

        def greedy(self, state):
            return self.info["time"] % 2

    agent = train(Listens(), Hinting(Thirty()), 3)
    assert agent.log == [0, -1, 1, -2, 2, -3]
    played = evaluate(agent, Hinting(Thirty()), 1, eval_metrics=lambda episode: {"odd": sum(episode.actions[1::2])})
    assert played.metrics == {"odd": 15}
    assert (agent.predict(np.zeros(1), info={"time": 7}), agent.info) == (1, {})


def test_a_hook_that_reads_info_is_neither_compiled_nor_evaluated_exactly(caplog):
    class Weighs(QLearning):
        least = 1.0

        def update(self, state, action, target):
            self.least = min(self.least, self.info["prob"])

        def greedy(self, state):
            return int(self.info["prob"] < 1)

    class Owns(DQN):
        def setup(self):
            super().setup()
            self.info = "mine"

    agent = train(Weighs(), "FrozenLake-v1", 50)
    assert agent.least == pytest.approx(1 / 3)
    assert "it reads self.info" in caplog.text
    assert not evaluate(agent, "FrozenLake-v1").exact
    owner = train(Owns(**SMALL_DQN), Thirty, 40)
    assert owner.info == "mine"
    assert np.array_equal(weights(owner), weights(train(DQN(**SMALL_DQN), Thirty, 40)))


class Telling(Thirty):
    def __init__(self, key):
        super().__init__()
        self.key = key

    def step(self, action):
        return *super().step(action)[:4], {self.key: self.time == 2}


@pytest.mark.parametrize(("key", "expected"), [("success", 1), ("is_success", 0)])
def test_success_counts_at_any_step_and_is_success_at_the_last(key, expected):
    assert evaluate(train(RandomAgent(), Thirty, 1), Telling(key), 2).metrics == {"success": expected}


class Arcade(Thirty):
    """It pays 5 for each step, and loses one of three lives after every tenth."""

    def __init__(self):
        super().__init__()
        self.ale = types.SimpleNamespace(lives=lambda: 3 - self.time // 10)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, 5.0, *rest


@pytest.mark.parametrize(
    "wrap", [ClipRewardEnv, EpisodicLifeEnv, lambda env: ClipRewardEnv(EpisodicLifeEnv(env))], ids=["a", "b", "both"]
)
def test_an_atari_game_is_scored_whole_and_unclipped_without_a_monitor(wrap, tmp_path):
    results = Experiment(lambda: wrap(wrappers.PassiveEnvChecker(Arcade())), "random", steps=75, **ONCE).run(
        tmp_path, **QUIET
    )
    assert results.summary()[["mean", "train_return"]].values.tolist() == [[150, 150]]


class TwoGoals(Thirty):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, np.array([1.0, 3.0]), *rest


def summed(env):
    return wrappers.TransformReward(env, lambda rewards: float(rewards.sum()))


@pytest.mark.parametrize(
    ("wrap", "expected"),
    [
        (summed, 120),
        (lambda env: wrappers.NormalizeReward(summed(env)), 120),
        (lambda env: wrappers.NormalizeReward(summed(wrappers.ClipReward(env, 0, 2))), 90),
    ],
)
def test_a_vector_of_rewards_is_scored_once_a_wrapper_has_made_it_one_number(wrap, expected, tmp_path):
    results = Experiment(lambda: wrap(TwoGoals()), "random", steps=60, **ONCE).run(tmp_path, **QUIET)
    assert results.summary()[["mean", "train_return"]].values.tolist() == [[expected, expected]]


def test_the_extra_resets_of_ars_are_no_episodes(tmp_path):
    results = Experiment(Thirty, SB3("ARS", alive_bonus_offset=-0.5), steps=130, **ONCE).run(tmp_path, **QUIET)
    assert results.episodes()["return"].tolist() == [30] * 4

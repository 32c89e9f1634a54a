import itertools
from collections import Counter

import numpy as np
import pytest
from doubles import QUIET, Scripted, agent_with
from gymnasium.spaces import Discrete
from hypothesis import given
from hypothesis import strategies as st

from agents.n_step_sarsa import NStepSarsa
from agents.ucb import UCB
from rlsandbox import Experiment, InputError, evaluate, train
from rlsandbox.agents import DoubleQLearning, DynaQ, ExpectedSarsa, QLearning, RandomAgent, Sarsa, SarsaLambda
from rlsandbox.envs import FiniteMDP

ENGINES = pytest.mark.parametrize("engine", ["compiled", "reference"])
HAND = {"learning_rate": 0.5, "gamma": 0.9, "epsilon": 0.0}


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"), [(False, True, 5.0), (True, False, 0.5), (True, True, 0.5)]
)
def test_a_time_limit_still_bootstraps_and_termination_does_not(terminated, truncated, expected):
    agent = agent_with(QLearning, [[0, 0], [10, 2]], **HAND)
    agent.learn(0, 0, 1.0, 1, terminated, truncated)
    assert agent.q[0, 0] == expected


def test_sarsa_backs_up_the_action_that_it_drew():
    class AlwaysOne(Sarsa):
        def choose(self, state):
            return 1

    agent = agent_with(AlwaysOne, [[0, 0], [10, 2]], learning_rate=0.5, gamma=0.9)
    agent.learn(0, 0, 1.0, 1, False, True)
    assert agent.q[0, 0] == pytest.approx(1.4)


def test_expected_sarsa_backs_up_the_policys_mean():
    agent = agent_with(ExpectedSarsa, [[0, 0], [10, 2]], **HAND | {"epsilon": 0.5})
    agent.learn(0, 0, 1.0, 1, False, False)
    assert agent.q[0, 0] == pytest.approx(0.5 * (1 + 0.9 * (0.75 * 10 + 0.25 * 2)))


def test_double_q_learning_lets_one_estimate_pick_and_the_other_value():
    agent = agent_with(DoubleQLearning, np.zeros((2, 2)), **HAND)
    agent.estimates[:, 1], agent.side = [[1, 2], [5, 3]], 0
    agent.learn(0, 0, 0.0, 1, False, False)
    assert agent.estimates[:, 0, 0] == pytest.approx([0.5 * 0.9 * 3, 0])
    assert agent.q[0, 0] == pytest.approx(0.675)


def test_a_trace_carries_a_reward_back_within_its_episode_only():
    agent = agent_with(SarsaLambda, np.zeros((3, 1)), **HAND, trace_decay=0.5)
    agent.learn(0, 0, 0.0, 1, False, False)
    agent.learn(1, 0, 1.0, 2, True, False)
    assert agent.q[:, 0] == pytest.approx([0.5 * 0.9 * 0.5, 0.5, 0])
    agent.begin_episode()
    agent.learn(2, 0, 1.0, 2, True, False)
    assert agent.q[:, 0] == pytest.approx([0.225, 0.5, 0.5])


def test_dyna_replays_what_it_has_seen():
    agent = agent_with(DynaQ, np.zeros((2, 2)), **HAND, planning_steps=2)
    agent.learn(0, 1, 1.0, 1, True, False)
    assert agent.q.tolist() == [[0, 1 - 0.5**3], [0, 0]]


@pytest.mark.parametrize(
    ("special", "plain"), [(SarsaLambda(trace_decay=0), Sarsa()), (DynaQ(planning_steps=0), QLearning())]
)
def test_special_cases_reduce_to_the_plain_algorithm(special, plain):
    assert np.array_equal(train(special, "FrozenLake-v1", 3000).q, train(plain, "FrozenLake-v1", 3000).q)


def test_sarsa_takes_the_action_that_its_update_used():
    shown = []

    class Watched(Sarsa):
        def next_value(self, state, action):
            shown.append(action)
            return self.q[state, action]

    env = Scripted(Discrete(3), Discrete(4))
    train(Watched(epsilon=1.0), env, steps=100)
    assert shown == [action for step, action in enumerate(env.received) if step % 5]


@ENGINES
def test_q_learning_sees_a_punishment_before_it_chooses_again(engine):
    stay = FiniteMDP([[[(1.0, 0, -1.0, False)]] * 2])
    for seed in range(8):
        assert train(QLearning(**HAND), stay, steps=2, seed=seed, engine=engine).q.tolist() == [[-0.5, -0.5]]


def test_ties_are_broken_at_random_in_training_and_by_the_lowest_in_predict():
    agent = agent_with(QLearning, [[1, 1, 0, 0]], epsilon=0)
    counts = Counter(agent.choose(0) for _ in range(2000))
    assert counts.keys() == {0, 1}
    assert counts[0] == pytest.approx(1000, abs=100)
    assert agent.predict(0) == 0
    bandit = FiniteMDP([[[(1.0, 0, reward, True)] for reward in (3.0, 5.0, 0.0, 0.0)]])
    assert evaluate(agent, bandit).mean == 3


@pytest.mark.parametrize("kind", [QLearning, Sarsa, ExpectedSarsa, DoubleQLearning, SarsaLambda, DynaQ, RandomAgent])
@pytest.mark.parametrize("env", ["Taxi-v4", "FrozenLake-v1", "CliffWalking-v1"])
def test_both_engines_give_the_same_bits(kind, env):
    compiled, reference = (train(kind(), env, 1500, seed=3, engine=engine) for engine in ("compiled", "reference"))
    assert np.array_equal(compiled.q, reference.q)
    assert compiled.rng.random() == reference.rng.random()


@given(seed=st.integers(0, 1000), states=st.integers(1, 6), actions=st.integers(1, 10), limit=st.integers(1, 9))
def test_both_engines_give_the_same_bits_on_random_mdps(seed, states, actions, limit):
    rng = np.random.default_rng(seed)

    def outcomes():
        chances = rng.dirichlet(np.ones(rng.integers(1, 4)))
        return [(p, rng.integers(states), rng.normal(), rng.random() < 0.2, rng.integers(2)) for p in chances]

    transitions = [[outcomes() for _ in range(actions)] for _ in range(states)]
    env = FiniteMDP(transitions, rng.dirichlet(np.ones(states)), time_limit=limit)
    agent = ExpectedSarsa(epsilon="exponential:1:0.01:0.7")
    compiled, reference = (train(agent, env, episodes=30, engine=engine).q for engine in ("compiled", "reference"))
    assert np.array_equal(compiled, reference)


@pytest.mark.parametrize("kind", [QLearning, Sarsa])
def test_the_defaults_solve_taxi_and_frozen_lake(kind):
    assert evaluate(train(kind(), "Taxi-v4", 1_000_000), "Taxi-v4").regret < 0.05
    assert evaluate(train(kind(), "FrozenLake-v1", 1_000_000), "FrozenLake-v1").mean > 0.72


@ENGINES
def test_choose_is_called_once_for_each_step(engine):
    bandit = FiniteMDP([[[(1.0, 0, -1.0, False)]] * 4])
    assert train(UCB(), bandit, 20_000, engine=engine).counts.sum() == 20_000
    assert train(UCB(), bandit, 4, engine=engine).counts.tolist() == [[1, 1, 1, 1]]


def test_to_hand_the_action_on_to_super_is_not_to_use_it():
    class Scaled(UCB):
        def next_value(self, state, action):
            return 0.5 * super().next_value(state, action)

    class Shifted(UCB):
        next_value_uses_action = True

        def next_value(self, state, action):
            return super().next_value(state, action + 1)

    assert train(Shifted(), "CliffWalking-v1", 50).counts.sum() == 100
    assert train(Scaled(), "CliffWalking-v1", 50).counts.sum() == 50


@pytest.mark.parametrize(
    "use",
    [
        lambda q, action: q[0, action],
        lambda q, action: q[0][action],
        lambda q, action: [1, 2, 3, 4][action],
        lambda q, action: action == 0,
        lambda q, action: q[0].argmax() == action,
        lambda q, action: (np.arange(4) == action).sum(),
        lambda q, action: 1 + action,
        lambda q, action: q[0, 0] * action,
        lambda q, action: {}.get(action, 0),
        lambda q, action: 1 if action else 0,
    ],
)
def test_an_off_policy_next_value_that_uses_its_action_is_told_to_declare_so(use):
    class Using(QLearning):
        def next_value(self, state, action):
            return use(self.q, action)

    with pytest.raises(InputError, match="Declare next_value_uses_action = True"):
        Experiment("CliffWalking-v1", Using(), steps=9)


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_so_is_one_that_uses_it_only_late(engine):
    class Late(QLearning):
        def next_value(self, state, action):
            return self.q[state, action] if 5_000 < self.backups < 5_003 else self.best_value(state)

    with pytest.raises(InputError, match="Declare next_value_uses_action = True"):
        train(Late(), "CliffWalking-v1", 6_000, engine=engine)


@ENGINES
def test_an_off_policy_next_value_that_uses_the_action_gets_one_and_acts_as_before(engine):
    class Looking(QLearning):
        next_value_uses_action = True

        def setup(self):
            super().setup()
            self.shown = np.zeros(self.n_actions + 1)

        def next_value(self, state, action):
            self.shown[action] += 1
            return self.best_value(state)

    agent = train(Looking(), "CliffWalking-v1", 500, engine=engine)
    assert agent.shown[:4].all()
    assert agent.shown[-1] == 0
    assert np.array_equal(agent.q, train(QLearning(), "CliffWalking-v1", 500).q)


def test_an_own_learn_takes_the_action_that_it_backed_up():
    assert np.array_equal(
        train(NStepSarsa(n=1), "Taxi-v4", 5_000, engine="compiled").q, train(Sarsa(), "Taxi-v4", 5_000).q
    )


def test_a_three_step_return_worked_by_hand():
    agent = agent_with(NStepSarsa, [[0], [0], [0], [8]], n=3, learning_rate=1, gamma=0.5)
    agent.begin_episode()
    for state, reward in enumerate([1.0, 2.0, 4.0]):
        agent.learn(state, 0, reward, state + 1, False, state == 2)
    assert agent.q[:3, 0].tolist() == [1 + 1 + 1 + 1, 2 + 2 + 2, 4 + 4]


@ENGINES
def test_backups_only_grow_and_give_way_to_an_own_count(engine, tmp_path):
    class Fading(QLearning):
        def next_value(self, state, action):
            return self.best_value(state) / (1 + self.backups / 100)

    class Own(QLearning):
        def setup(self):
            super().setup()
            self.backups = 7

        def next_value(self, state, action):
            self.backups += 2
            return self.best_value(state)

    study = Experiment({"cliff": "CliffWalking-v1"}, {"a": Fading()}, steps=300, seeds=1, engine=engine)
    logged = study.run(tmp_path, **QUIET).agent("cliff", "a")
    assert logged.backups == 300
    assert np.array_equal(logged.q, train(Fading(), "CliffWalking-v1", 300, engine=engine).q)
    assert train(Own(), "CliffWalking-v1", 10, engine=engine).backups == 27


def test_state_on_the_class_starts_fresh_in_each_training():
    class Visiting(QLearning):
        visits = {}  # noqa: RUF012
        nested = ([0],)

        def update(self, state, action, target):
            self.visits[state] = self.visits.get(state, 0) + 1
            self.nested[0][0] += 1

    for _ in range(2):
        agent = train(Visiting(), "FrozenLake-v1", 30)
        assert (sum(agent.visits.values()), agent.nested[0][0], Visiting.visits) == (30, 30, {})


CALLS = 0


def test_a_global_that_carries_over_between_seeds_is_said(tmp_path, caplog):
    class Leaking(QLearning):
        def begin_episode(self):
            global CALLS
            CALLS += 1

    Experiment("FrozenLake-v1", [Leaking(), UCB()], steps=30, seeds=2).run(tmp_path, **QUIET)
    said = [line for line in caplog.messages if "seeds may depend on one another" in line]
    assert [line.partition(":")[0] for line in said] == [f"Leaking on FrozenLake-v1, seed {seed}" for seed in (0, 1)]


def test_so_is_a_generator_or_an_env_that_does(tmp_path, caplog):
    shared, made = np.random.default_rng(0), itertools.count()

    class Drawing(QLearning):
        def choose(self, state):
            return shared.integers(2)

    class Numbered(Scripted):
        def reset(self, **options):
            next(made)
            return super().reset(**options)

    Experiment(lambda: Scripted(Discrete(2)), Drawing(), steps=9, seeds=1).run(tmp_path / "agent", **QUIET)
    Experiment(lambda: Numbered(Discrete(2)), "sarsa", steps=9, seeds=1).run(tmp_path / "env", **QUIET)
    assert caplog.text.count("seeds may depend on one another") == 2


def test_a_table_of_integers_is_refused():
    class Optimistic(QLearning):
        def setup(self):
            super().setup()
            self.q = np.full(self.q.shape, 10)

    with pytest.raises(InputError, match="would cut off every update"):
        train(Optimistic(), "FrozenLake-v1", 10)

from typing import ClassVar

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlsandbox import Experiment, Exponential, InputError, Linear, train
from rlsandbox.agents import Learned, Positive, QLearning, Sarsa
from rlsandbox.agents.schedules import parse_schedule


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epsilom": 0.1}, "Sarsa: no setting 'epsilom'. Did you mean 'epsilon'?"),
        ({"gamma": 1.5}, "gamma=1.5 is not allowed: it should be less than or equal to 1"),
        ({"gamma": float("nan")}, "gamma=nan"),
        ({"gamma": True}, "gamma=True"),
        ({"epsilon": Linear(2, 0)}, "epsilon=Linear"),
        ({"epsilon": "linear:1"}, "linear:START:END"),
        ({"bins": 0}, "bins=0"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(InputError) as refused:
        Sarsa(**settings)
    assert message in str(refused.value)


def test_a_setting_declared_again_keeps_its_bounds_and_its_schedules():
    class Annotated(QLearning):
        epsilon: float = 0.2

    class Bare(QLearning):
        epsilon = 0.3

    assert (Annotated().epsilon, Bare().epsilon) == (0.2, 0.3)
    for kind in (Annotated, Bare):
        assert kind(epsilon=Linear(1, 0)).settings()["epsilon"] == Linear(1, 0)
        with pytest.raises(InputError, match="epsilon=2"):
            kind(epsilon=2)


def test_only_annotated_attributes_that_are_not_state_are_settings():
    class Mixed(QLearning):
        bonus: Positive = 1.0
        visits: Learned[np.ndarray]
        label: ClassVar[str] = "x"
        constant = 3

    assert Mixed().settings().keys() - QLearning().settings().keys() == {"bonus"}
    with pytest.raises(InputError, match="Annotate it"):
        Mixed(constant=4)


def test_a_setting_cannot_take_a_name_that_agents_use():
    class Clash(QLearning):
        backup: int = 3

    with pytest.raises(InputError, match="'backup' cannot be a setting"):
        Clash()


def test_a_setting_that_an_override_voids_is_refused():
    class Uniform(QLearning):
        def choose(self, state):
            return self.random_index(self.n_actions)

    assert train(Uniform(gamma=0.5), "FrozenLake-v1", 1).gamma == 0.5
    with pytest.raises(InputError, match=r"epsilon=0\.2 would do nothing"):
        train(Uniform(epsilon=0.2), "FrozenLake-v1", 1)

    class Replacing(QLearning):
        def update(self, state, action, target):
            self.q[state, action] = target

    with pytest.raises(InputError, match=r"learning_rate=0\.2 would do nothing"):
        Experiment("FrozenLake-v1", Replacing(learning_rate=0.2), steps=1)


def test_a_variant_keeps_what_a_constructor_or_an_assignment_gave():
    class Built(QLearning):
        def __init__(self, bonus=0.0, **settings):
            super().__init__(**settings)
            self.bonus = bonus

    agent = Built(5.0, initial_value=1)
    agent.epsilon, agent.note = 0.3, "kept"
    variant = agent.replace(gamma=0.5)
    assert (variant.bonus, variant.initial_value, variant.epsilon, variant.note, variant.gamma) == (
        5,
        1,
        0.3,
        "kept",
        0.5,
    )


def test_a_setting_that_shaped_the_table_cannot_change_after_training():
    with pytest.raises(InputError, match="bins cannot change"):
        train(QLearning(), "FrozenLake-v1", 10).bins = 3


def test_a_hook_reads_a_schedule_as_its_current_float():
    seen = []

    class Watched(QLearning):
        def update(self, state, action, target):
            seen.append(self.epsilon)

    trained = train(Watched(epsilon=Linear(1, 0.5, fraction=0.5)), "FrozenLake-v1", steps=4, engine="reference")
    assert seen == [1.0, 0.75, 0.5, 0.5]
    assert trained.settings()["epsilon"] == Linear(1, 0.5, 0.5)


def test_assigning_a_setting_replaces_its_schedule_and_is_checked():
    agent = train(QLearning(), "FrozenLake-v1", 1000)
    agent.learning_rate = 0.0
    assert np.array_equal(train(agent, "FrozenLake-v1", 1000, seed=1).q, agent.q)
    agent.gamma = 7
    with pytest.raises(InputError, match="gamma=7"):
        train(agent, "FrozenLake-v1", 10)


def test_an_exponential_schedule_changes_by_equal_factors():
    assert [Exponential(1, 0.01)(progress) for progress in (0, 0.5, 1)] == pytest.approx([1, 0.1, 0.01])


@given(
    st.floats(0.001, 1),
    st.floats(0.001, 1),
    st.floats(0.001, 1),
    st.floats(0, 1),
    st.sampled_from([Linear, Exponential]),
)
def test_a_schedule_stays_between_its_ends_and_survives_as_text(start, end, fraction, progress, kind):
    schedule = kind(start, end, fraction)
    assert min(start, end) - 1e-12 <= schedule(progress) <= max(start, end) + 1e-12
    assert parse_schedule(str(schedule)) == schedule

"""What happens to a user's tabular subclass on its way to the compiled engine."""

import traceback

import numpy as np
import pytest
import scipy.special

from agents.boltzmann import Boltzmann
from agents.count_bonus import CountBonus
from rlsandbox import InputError, train
from rlsandbox.agents import Learned, QLearning

ENV = "CliffWalking-v1"
DISCOUNT = 1.0


class Cautious(QLearning):
    caution: float = 0.1

    def next_value(self, state: int, action: int) -> float:
        values = self.q[state]
        return (1 - self.caution) * values.max() + self.caution * values.min()


class Stateful(QLearning):
    mode: str = "decay"
    count: int = 0
    seen: Learned[np.ndarray]

    def setup(self):
        super().setup()
        self.seen = np.zeros(self.n_states)

    @property
    def rate(self):
        return 1 / self.n_actions

    def nudge(self, state, amount=1.0):
        self.seen[state] += amount

    def update(self, state, action, target):
        self.count += 1
        if self.mode == "decay":
            self.seen *= 0.5
        self.nudge(state)
        self.q[state, action] += self.rate * self.seen[state] * (target - self.q[state, action])


@pytest.mark.parametrize("kind", [Cautious, Boltzmann, CountBonus, Stateful])
def test_subclasses_compile_and_match_python(kind):
    compiled, reference = (train(kind(), ENV, 2000, engine=engine) for engine in ("compiled", "reference"))
    assert compiled.q == pytest.approx(reference.q, abs=1e-9)
    assert compiled.settings() == reference.settings()
    assert getattr(compiled, "count", 2000) == 2000


class UsesDict(QLearning):
    def setup(self):
        super().setup()
        self.counts = {}

    def next_value(self, state, action):
        self.counts[state] = 1
        return self.q[state].max()


class Prints(QLearning):
    def next_value(self, state, action):
        print(end="")
        return self.q[state].max()


class CallsSuper(QLearning):
    def next_value(self, state, action):
        return super().next_value(state, action)


class CallsScipy(QLearning):
    def next_value(self, state, action):
        return self.q[state].max() + 0 * scipy.special.logsumexp(self.q[state])


class AddsFloatsToAnInt(QLearning):
    total = 0

    def next_value(self, state, action):
        self.total += 0.5
        return self.q[state].max()


class HalvesLate(QLearning):
    def next_value(self, state, action):
        return 2 ** -(self.backups // 1000) * self.q[state].max()


class DrawsGlobally(QLearning):
    def next_value(self, state, action):
        return self.q[state].max() + 0 * np.random.rand()


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (UsesDict, "self.counts is a dict"),
        (Prints, "calls print()"),
        (CallsSuper, "calls super()"),
        (CallsScipy, "logsumexp"),
        (AddsFloatsToAnInt, "self.total starts as int"),
        (HalvesLate, "write 2.0 ** n"),
        (DrawsGlobally, "instead of self.rng"),
    ],
)
def test_what_cannot_compile_runs_in_python_with_one_line_that_says_why(kind, cause, caplog):
    assert np.array_equal(train(kind(), ENV, 300).q, train(QLearning(), ENV, 300).q)
    (line,) = caplog.messages
    assert cause in line
    assert "\n" not in line
    with pytest.raises(InputError, match="cannot use the compiled engine"):
        train(kind(), ENV, 300, engine="compiled")


def test_code_that_numba_computes_differently_is_caught(caplog):
    class Overflowing(QLearning):
        def next_value(self, state, action):
            return self.q[state].max() + ((action + 4) * 2**62 > 0)  # Numba's integers have 64 bits

    assert np.array_equal(train(Overflowing(), ENV, 200).q, train(Overflowing(), ENV, 200, engine="reference").q)
    assert "another q than in Python" in caplog.text


class LateTrouble(QLearning):
    crash: bool = True
    calls: Learned[int] = 0

    def next_value(self, state, action):
        self.calls += 1
        if self.calls == 900:
            if self.crash:
                return self.q[state, action + 99]
            return min(self.q[state].max(), 1 / (self.q[state, 0] * 0) ** 2)
        return self.q[state].max()


def test_a_late_bug_gives_a_traceback_into_the_users_line():
    with pytest.raises(IndexError) as raised:
        train(LateTrouble(), ENV, 2000, engine="compiled")
    assert traceback.extract_tb(raised.tb)[-1].line == "return self.q[state, action + 99]"


@pytest.mark.filterwarnings("ignore:divide by zero")
def test_a_step_that_only_fails_compiled_is_taken_in_python():
    assert np.array_equal(
        train(LateTrouble(crash=False), ENV, 2000, engine="compiled").q, train(QLearning(), ENV, 2000).q
    )


@pytest.mark.parametrize("action", [4, -1, 0.5, None])
def test_an_impossible_action_names_the_hook(action):
    class Wild(QLearning):
        def choose(self, state):
            return action

    with pytest.raises(ValueError, match=r"Wild\.choose .* must return an integer from 0 to 3"):
        train(Wild(), ENV, 10, engine="reference")


def test_an_edited_global_never_runs_stale_code(monkeypatch):
    class ReadsGlobal(QLearning):
        def next_value(self, state, action):
            return (DISCOUNT if self.backups > 1000 else 1.0) * self.q[state].max()  # after any trial run

    before = train(ReadsGlobal(), ENV, 1500, engine="compiled").q
    monkeypatch.setitem(globals(), "DISCOUNT", 0.5)
    after = train(ReadsGlobal(), ENV, 1500, engine="compiled").q
    assert not np.array_equal(before, after)
    assert np.array_equal(after, train(ReadsGlobal(), ENV, 1500, engine="reference").q)

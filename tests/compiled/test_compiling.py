"""What happens to a user's tabular subclass on its way to the compiled engine."""

import math
import traceback

import numpy as np
import pytest
import scipy.special
from doubles import QUIET

from agents.boltzmann import Boltzmann
from agents.count_bonus import CountBonus
from rlsandbox import Experiment, InputError, train
from rlsandbox.agents import Learned, QLearning

ENV = "CliffWalking-v1"
DISCOUNT = 1.0


class Cautious(QLearning):
    caution: float = 0.1

    def next_value(self, state: int, action: int) -> float:
        values = self.q[state]
        return (1 - self.caution) * values.max() + self.caution * values.min()


class CallsSuper(Cautious):
    def next_value(self, state, action):
        return 0.5 * super().next_value(state, action)


class NamesItsBase(CallsSuper):
    def learn(self, state, action, reward, *rest):
        CallsSuper.learn(self, state, action, 2 * reward, *rest)

    def next_value(self, state, action):
        return super().next_value(state, action) + QLearning.next_value(self, state, action) / 4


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


@pytest.mark.parametrize("kind", [Cautious, Boltzmann, CountBonus, Stateful, CallsSuper, NamesItsBase])
def test_subclasses_compile_and_match_python(kind):
    compiled, reference = (train(kind(), ENV, 2000, engine=engine) for engine in ("compiled", "reference"))
    assert compiled.q == pytest.approx(reference.q, abs=1e-9)
    assert compiled.rng.random() == reference.rng.random()
    assert not np.array_equal(compiled.q, train(QLearning(), ENV, 2000).q)


def test_what_compiled_code_assigns_reaches_the_agent():
    compiled, reference = (train(Stateful(), ENV, 2000, engine=engine) for engine in ("compiled", "reference"))
    assert compiled.count == compiled.settings()["count"] == compiled.backups == 2000
    assert compiled.seen == pytest.approx(reference.seen)


class Drawing(QLearning):
    def choose(self, state):
        values = self.q[state]
        if self.rng.integers(3) == 0:
            return self.rng.choice(np.flatnonzero(values == values.max()))
        if self.rng.integers(0, 2) == 0:
            return self.rng.choice(self.n_actions, p=np.array([0.1, 0.2, 0.3, 0.4]))
        return self.rng.choice(self.n_actions)


def test_the_generators_usual_draws_compile_and_are_numpys():
    compiled, reference = (train(Drawing(), ENV, 3000, engine=engine) for engine in ("compiled", "reference"))
    assert np.array_equal(compiled.q, reference.q)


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
        next_value_uses_action = True

        def next_value(self, state, action):
            return self.q[state].max() + ((action + 4) * 2**62 > 0)  # Numba's integers have 64 bits

    assert np.array_equal(train(Overflowing(), ENV, 200).q, train(Overflowing(), ENV, 200, engine="reference").q)
    assert "another q than Python" in caplog.text


class LateTrouble(QLearning):
    crash: bool = True
    calls: Learned[int] = 0
    next_value_uses_action = True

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


class Overflows(QLearning):
    def choose(self, state):
        weights = np.array([math.exp(value / 0.01) for value in self.q[state]]) + 1e-300
        return min(np.searchsorted(weights.cumsum(), self.rng.random() * weights.sum()), self.n_actions - 1)


class Unbinds(QLearning):
    def next_value(self, state, action):
        if self.backups != 1000:  # for one step, which no audit would meet
            value = self.q[state].max()
        return value


@pytest.mark.parametrize(
    ("kind", "error", "line"),
    [(Overflows, OverflowError, "math.exp(value / 0.01)"), (Unbinds, UnboundLocalError, "return value")],
)
def test_compiled_code_raises_where_python_does(kind, error, line):
    with pytest.raises(error) as raised:
        train(kind(), "Taxi-v4", 30_000, engine="compiled")
    assert line in traceback.extract_tb(raised.tb)[-1].line


def test_a_local_that_is_always_set_in_time_still_compiles():
    class Searching(QLearning):
        def next_value(self, state, action):
            for other in range(self.n_actions):
                if self.q[state, other] == self.best_value(state):
                    best = other
            return self.q[state, best]

    assert np.array_equal(train(Searching(), ENV, 500, engine="compiled").q, train(QLearning(), ENV, 500).q)


def test_a_late_inverted_truth_value_gives_pythons_outcome(caplog):
    class Inverting(QLearning):
        def learn(self, state, action, reward, next_state, terminated, truncated):
            goes_on = ~terminated if self.backups == 1000 else 1
            self.backup(state, action, reward * goes_on, next_state, terminated)

    assert np.array_equal(train(Inverting(), ENV, 1500).q, train(Inverting(), ENV, 1500, engine="reference").q)
    assert "write `not`" in caplog.text


class OverflowsLate(QLearning):
    def next_value(self, state, action):
        return self.q[state].max() + self.backups * 2**51 % 3  # 64 bits hold that up to step 4,096


def test_an_audit_catches_a_late_overflow_and_nothing_compiled_is_kept(caplog, tmp_path):
    reference = train(OverflowsLate(), ENV, 7_000, engine="reference").q
    assert np.array_equal(train(OverflowsLate(), ENV, 7_000).q, reference)
    assert "starts again on the reference engine: at step 6,001, compiled code gives another q" in caplog.text
    study = Experiment(ENV, {"a": OverflowsLate()}, steps=7_000, seeds=1).run(tmp_path / "auto", **QUIET)
    plain = Experiment(ENV, {"a": OverflowsLate()}, steps=7_000, seeds=1, engine="reference")
    assert study.curves().equals(plain.run(tmp_path / "reference", **QUIET).curves())
    assert study.summary().engine[0] == "reference"


def test_the_last_audit_is_at_the_end():
    assert np.array_equal(
        train(OverflowsLate(), ENV, 4_200).q, train(OverflowsLate(), ENV, 4_200, engine="reference").q
    )


def test_a_last_bit_that_breaks_a_tie_raises_no_false_alarm(monkeypatch, caplog):
    class Rounding(QLearning):
        def next_value(self, state, action):
            return np.log(np.exp(self.q[state] / 7).sum()) * 7 - 7 * np.log(4)

    monkeypatch.setattr("rlsandbox.compiled.audits._SHORTEST_GAP", 20)
    train(Rounding(learning_rate=1, epsilon=0.1), ENV, 3_000)
    assert not caplog.messages

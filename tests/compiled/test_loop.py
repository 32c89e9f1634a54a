"""The compiled loop gives the very bits of Python's steps between the same programs."""

import gymnasium
import numpy as np
import pytest
import torch
from doubles import QUIET, SMALL_DQN, Scripted, weights

from agents.bootstrapped_dqn import BootstrappedDQN
from agents.noisy_dqn import NoisyDQN
from agents.polyak_dqn import PolyakDQN
from agents.reinforce import Reinforce
from agents.resetting_dqn import ResettingDQN
from rlsandbox import Experiment, InputError, Linear, evaluate, train
from rlsandbox.agents import DQN, Agent, QLearning, every
from rlsandbox.compiled import loop, steps
from rlsandbox.core.fingerprints import digest
from rlsandbox.runner import job

OPTIONS = {"double": True, "dueling": True, "n_steps": 3, "buffer_size": 50, "gradient_steps": 2, "loss": "huber"}
SCALE = [1.0]


def without_a_twin():
    return gymnasium.Wrapper(gymnasium.make("CartPole-v1"))


class MaskedLater(Scripted):
    def step(self, action):
        *step, _ = super().step(action)
        return *step, {"action_mask": [len(self.received) % 2, 1]} if len(self.received) >= 75 else {}


class Counting(DQN):
    """A compiled hook assigns what the loss reads, and the loss what the hook reads."""

    def setup(self):
        super().setup()
        self.sign, self.is_late, self.losses = 1.0, False, 0

    def learn(self, state, action, reward, next_state, terminated, truncated):
        self.sign, self.is_late = -self.sign if terminated else self.sign, self.losses > 20
        super().learn(state, action, reward + self.losses / 100, next_state, terminated, truncated)

    def td_loss(self, values, targets):
        self.losses += 1
        return (values - self.sign * targets).abs() if self.is_late else (values - self.sign * targets).square()


@pytest.fixture
def compiled_steps(monkeypatch):
    """How many steps of each stretch the compiled loop took."""
    counts, run = [], steps.CompiledSteps.run

    def counted(self, stop):
        first = self._loop.step
        run(self, stop)
        counts.append(self._loop.step - first)

    monkeypatch.setattr(steps.CompiledSteps, "run", counted)
    return counts


@pytest.mark.parametrize(
    ("agent", "env", "budget"),
    [
        (DQN(**SMALL_DQN, gamma=Linear(0.5, 0.99)), "CartPole-v1", {"episodes": 40}),
        (DQN(**SMALL_DQN | OPTIONS), "MountainCar-v0", {}),
        (DQN(**SMALL_DQN, prioritized=True), without_a_twin, {}),
        (DQN(**SMALL_DQN, action_masks=True), "Taxi-v4", {}),
        (DQN(**SMALL_DQN), MaskedLater, {}),
        (DQN(**SMALL_DQN, balance=(1, 3)), ["Acrobot-v1", without_a_twin], {}),
        (DQN(**SMALL_DQN, sharing="conditioned"), ["CartPole-v1"] * 2, {}),
        (PolyakDQN(hidden=[8], learning_starts=20, tau=Linear(1, 0)), "CartPole-v1", {}),
        (NoisyDQN(**SMALL_DQN), "CartPole-v1", {}),
        (ResettingDQN(**SMALL_DQN, reset_interval=70), "CartPole-v1", {}),
        (BootstrappedDQN(**SMALL_DQN), "CartPole-v1", {}),
        (Counting(**SMALL_DQN), "CartPole-v1", {}),
    ],
)
def test_it_equals_the_python_loop(agent, env, budget, compiled_steps, monkeypatch, caplog):
    def outcome(worth_a_loop):
        monkeypatch.setattr(loop, "WORTH_A_LOOP", worth_a_loop)
        return digest(train(agent, env, **budget or {"steps": 400}).state_dict(exact=True))

    in_python = outcome(10**9)
    assert not compiled_steps
    assert outcome(0) == in_python
    assert sum(compiled_steps) >= 400
    assert not caplog.messages


def test_a_bare_agent_with_traced_methods_compiles_whole_and_learns(compiled_steps, caplog):
    assert evaluate(train(Reinforce(), "CartPole-v1", 30_000), "CartPole-v1", 10).mean > 100
    assert sum(compiled_steps) >= 30_000
    assert not caplog.messages


def test_a_file_that_changes_between_runs_is_read_anew(tmp_path, caplog):
    class FromFile(DQN):
        def action_values(self, outputs):
            return outputs * float((tmp_path / "sign").read_text())

    def outcomes(sign):
        (tmp_path / "sign").write_text(sign)
        agents = [train(FromFile(**SMALL_DQN), "CartPole-v1", 60, engine=each) for each in ("compiled", "reference")]
        return [agent.values(np.ones((1, 4), np.float32)) for agent in agents]

    for sign in ("1", "-2"):
        compiled, reference = outcomes(sign)
        assert compiled == pytest.approx(reference, abs=1e-4)
    assert not caplog.messages


def test_an_own_update_is_counted_and_is_named_as_what_runs_in_python(always_a_loop, caplog):
    class ByHand(DQN):
        def update(self):
            self.batch_loss(self.draw_batch(0)).mean().backward()
            self.learner.step(self.learning_rate, self.max_grad_norm)

    assert train(ByHand(**SMALL_DQN), "CartPole-v1", 60).updates == 10  # at steps 24, 28, ..., 60
    assert "in its update" in caplog.text


def test_a_layer_that_cannot_be_traced_is_named(caplog):
    class Averaged(DQN):
        def make_trunk(self, shape):
            return torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8, momentum=None))

    train(Averaged(learning_starts=20), "CartPole-v1", 60)
    assert "its BatchNorm1d needs" in caplog.text


def test_a_network_that_outgrows_its_target_is_refused():
    class Growing(DQN):
        @every(10)
        def grow(self):
            self.network.trunk = torch.nn.Sequential(self.network.trunk, torch.nn.Tanh())

    with pytest.raises(InputError, match="other layers than its target_network"):
        train(Growing(**SMALL_DQN), "CartPole-v1", 60)


def test_a_head_that_is_replaced_again_and_again_learns_and_stays_compiled(always_a_loop, caplog):
    class NewHeads(DQN):
        @every(30)
        def replace_head(self):
            self.network.heads[0] = torch.nn.Linear(8, 2)
            self.fresh = self.network.heads[0].bias.detach().clone()

    agent = train(NewHeads(**SMALL_DQN), "CartPole-v1", 150)
    assert not agent.network.heads[0].bias.equal(agent.fresh)
    assert not caplog.messages


def test_an_edit_to_a_loss_compiles_no_loop_again(always_a_loop):
    class Edited(DQN):
        def td_loss(self, values, targets):
            return (values - targets).abs()

    train(DQN(**SMALL_DQN), "CartPole-v1", 30)
    kernels = set(steps.kernel_for.__globals__["_kernels"])
    train(Edited(**SMALL_DQN), "CartPole-v1", 30)
    assert set(steps.kernel_for.__globals__["_kernels"]) == kernels


def test_steps_that_cannot_compile_run_in_python_and_one_line_says_how_to_speed_them(always_a_loop, caplog):
    class Visits(DQN):
        def setup(self):
            super().setup()
            self.visits = {}

        def learn(self, state, *step):
            self.visits[round(state[0], 1)] = 1
            super().learn(state, *step)

    assert np.array_equal(*(weights(train(kind(**SMALL_DQN), "CartPole-v1", 200)) for kind in (Visits, DQN)))
    (line,) = caplog.messages
    assert "Visits runs partly in Python" in line
    assert "in its learn (self.visits is a dict)" in line
    assert "@every" in line


def test_a_bare_agent_in_pytorch_is_told_of_traced(caplog):
    class Bare(Agent):
        def setup(self):
            self.network = torch.nn.Linear(4, 2)

        def choose(self, state):
            with torch.no_grad():
                return int(self.network(torch.from_numpy(state)).argmax())

        def learn(self, *step):
            pass

    train(Bare(), "CartPole-v1", 10)
    assert caplog.messages == [
        "Bare on CartPole-v1 uses the reference engine: it runs PyTorch in Python. "
        "Mark its methods on tensors with @traced."
    ]


def test_a_global_that_the_env_changes_reaches_the_loss_at_once(always_a_loop, caplog):
    class Flipping(Scripted):
        def step(self, action):
            SCALE[0] = -9.0 if 60 < len(self.received) < 80 else 1.0
            return super().step(action)

    class Reading(DQN):
        def next_value(self, next_obs):
            return super().next_value(next_obs) + SCALE[0]

    default, reference = (train(Reading(**SMALL_DQN), Flipping, 120, engine=each) for each in ("auto", "reference"))
    assert weights(default) == pytest.approx(weights(reference), abs=1e-5)
    assert "its env changes a global" in caplog.text


def test_a_fault_of_an_env_in_python_keeps_its_traceback_and_its_step(always_a_loop):
    with pytest.raises(FloatingPointError, match=r"reward .* at step 7"):
        train(DQN(**SMALL_DQN), Scripted(fault={"reward": np.nan}), 30)


def test_a_late_index_out_of_range_in_a_loss_gives_pytorchs_own_error(always_a_loop):
    class Late(DQN):
        def next_value(self, next_obs):
            return self.target(next_obs)[torch.arange(8), torch.zeros(8, dtype=int) + 2 * (self.steps > 500)]

    with pytest.raises(IndexError, match="index 2 is out of bounds"):
        train(Late(**SMALL_DQN), "CartPole-v1", 600)


class Noting:
    period: int | None = 30

    @every("period")
    def note(self):
        self.noted = [*getattr(self, "noted", []), getattr(self, "steps", None) or self.backups]


class NotingTable(Noting, QLearning):
    pass


class NotingDQN(Noting, DQN):
    def note(self):
        """An override inherits the mark."""
        super().note()


@pytest.mark.parametrize("engine", ["compiled", "reference"])
@pytest.mark.parametrize("agent", [NotingTable(), NotingDQN(**SMALL_DQN)], ids=repr)
def test_every_counts_all_the_agents_steps_and_waits_until_another_follows(agent, engine, always_a_loop):
    first = train(agent, "FrozenLake-v1", 90, engine=engine)
    assert first.noted == [30, 60]
    assert train(first, "FrozenLake-v1", 40, engine=engine).noted == [30, 60, 90, 120]
    assert not hasattr(train(agent.replace(period=None), "FrozenLake-v1", 40, engine=engine), "noted")


def test_every_names_what_is_wrong_with_its_interval():
    with pytest.raises(InputError, match="a number of steps or the name of a setting"):
        every(lambda self: None)
    with pytest.raises(InputError, match="whole number, 1 or more, not 0"):
        train(NotingTable(period=0), "FrozenLake-v1", 5)
    with pytest.raises(InputError, match="names no setting"):
        train(type("Typo", (QLearning,), {"note": every("peroid")(lambda self: None)})(), "FrozenLake-v1", 5)


@pytest.mark.parametrize("env", ["CartPole-v1", without_a_twin])
def test_a_run_that_is_stopped_at_a_reset_resumes_to_the_same_bits(env, always_a_loop, monkeypatch, tmp_path):
    class Interrupted(ResettingDQN, NoisyDQN):
        def metrics(self):
            if self.steps == 120 and not (tmp_path / "interrupted").exists():
                (tmp_path / "interrupted").touch()
                raise KeyboardInterrupt
            return {}

    monkeypatch.setattr(job, "_CHECKPOINT_SECONDS", 0.0)
    monkeypatch.setattr(job, "_CHECKPOINT_SHARE", 1e9)
    agent = Interrupted(**SMALL_DQN, reset_interval=60)
    study = Experiment({"e": env}, {"a": agent}, steps=180, seeds=1, evaluations=3, eval_episodes=1)
    with pytest.raises(KeyboardInterrupt):
        study.run(tmp_path / "out", **QUIET)
    results = study.run(tmp_path / "out", **QUIET)
    outcome = results.series[0].runs[0].folder.read_outcome()
    assert (outcome["resumed"], outcome["engine"], outcome["remarks"]) == (True, "compiled", [])
    assert np.array_equal(weights(results.agent("e", "a")), weights(train(agent, env, 180)))


@pytest.mark.parametrize("kind", [DQN, NoisyDQN, BootstrappedDQN])
def test_a_compiled_evaluation_is_pythons(kind, monkeypatch):
    agent = train(kind(**SMALL_DQN), "CartPole-v1", 200)
    expected = evaluate(agent, "CartPole-v1", 5, engine="reference").returns
    monkeypatch.setattr("rlsandbox.envs.driver.Driver.restart", lambda _: pytest.fail("it plays in Python"))
    assert np.array_equal(evaluate(agent, "CartPole-v1", 5).returns, expected)

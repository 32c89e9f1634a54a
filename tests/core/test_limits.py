"""What is too large is refused at once, and what is unusual about the machine is no obstacle."""

import gc
import itertools
import re
import tracemalloc
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from doubles import QUIET

from rlsandbox import Experiment, InputError, evaluate, grid, train
from rlsandbox.agents import DQN, SB3, DynaQ, QLearning, Sarsa
from rlsandbox.core import memory
from rlsandbox.core.errors import require_memory, whole_number
from rlsandbox.core.limits import LIMITS
from rlsandbox.envs import FiniteMDP
from rlsandbox.records.archive import read_archive, write_archive
from rlsandbox.records.tensor_file import write_tensors
from rlsandbox.runner import job, seed_list
from rlsandbox.studies.labels import labelled
from rlsandbox.training.budget import Budget
from rlsandbox.training.episode_log import EpisodeLog

ROOT = Path(__file__).parents[2]
LAKE = "FrozenLake-v1"
RUN = f"run --env {LAKE} --agent sarsa"
DEEP = "run --env CartPole-v1 --steps 9 --agent"
TUNE = f"tune --env {LAKE} --agent sarsa --steps 9 --search gamma=0.5:1"
TENTHS = ",".join(str(tenths / 10) for tenths in range(1, 11))
HUNDREDTHS = ",".join(str(hundredths / 100) for hundredths in range(1, 101))
BILLION = "1000000000"
GIB = 2**30


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{RUN} --steps 9 --seeds 1e9", "seeds must be at most 100,000, not 1,000,000,000."),
        (f"{RUN} --steps 9 --seeds [1e300]", "each seed must be at most 9,223,372,036,854,775,807, not 1.0e+300."),
        (f"{RUN} --steps 1e19", "--steps must be at most 1,000,000,000,000,000, not 10,000,000,000,000,000,000."),
        (f"{RUN} --episodes 1e13", "--episodes must be at most 1,000,000,000,000, not 10,000,000,000,000."),
        (f"{RUN} --episodes 1e12", "the log of 1,000,000,000,000 episodes would take 20,489.1 GiB"),
        (f"{RUN} --steps 9 --evaluations 1e9", "evaluations must be at most 1,000,000, not 1,000,000,000."),
        (f"{RUN} --steps 9 --eval-episodes 1e9", "--eval-episodes must be at most 1,000,000, not 1,000,000,000."),
        (f"{RUN} --steps 9 --eval-cap 1e9", "eval_cap must be at most 10,000,000, not 1,000,000,000."),
        (
            f"{RUN} --steps 9 --engine reference --workers {BILLION}",
            "workers must be at most 10,000, not 1,000,000,000.",
        ),
        (
            f"{RUN} --steps 9 --grid gamma={HUNDREDTHS} --grid epsilon={HUNDREDTHS} --grid learning_rate={TENTHS}",
            "the size of the grid, 100 x 100 x 10, must be at most 10,000, not 100,000.",
        ),
        (f"{DEEP} dqn --set batch_size=1e9", f"batch_size={BILLION}.0 is not allowed: it should be less than or equal"),
        (f"{TUNE} --trials {BILLION}", "trials must be at most 100,000, not 1,000,000,000."),
        (f"{TUNE} --trial-seeds {BILLION}", "trial_seeds must be at most 100,000, not 1,000,000,000."),
        (f"{RUN} --steps 9 --seeds 1e5 --grid gamma={HUNDREDTHS}", "x seeds must be at most 1,000,000, not 10,000,000"),
        (f"{TUNE} --trials 2000 --trial-seeds 1000", "trials x trial_seeds must be at most 1,000,000, not 2,000,000."),
        (f"explore t.csv --seed {2**32}", "seed must be at most 4,294,967,295, not 4,294,967,296."),
        ("transfer rooms --steps 1e19", "--steps must be at most 1,000,000,000,000,000"),
        (f"compare t.csv --target y --folds {BILLION}", "folds must be at most 100,000, not 1,000,000,000."),
        (f"compare t.csv --target y --repeats {BILLION}", "repeats must be at most 1,000, not 1,000,000,000."),
        (f"compare t.csv --target y --seed {2**32}", "seed must be at most 4,294,967,295, not 4,294,967,296."),
        (f"explore t.csv --max-clusters {BILLION}", "max_clusters must be at most 10,000, not 1,000,000,000."),
    ],
    ids=lambda text: text[-30:],
)
def test_a_command_that_asks_too_much_is_refused_and_writes_nothing(line, message, cli, in_tmp):
    pd.DataFrame({"x": [n % 7 / 3 for n in range(40)], "y": ["a", "b"] * 20}).to_csv("t.csv", index=False)
    code, _, err = cli(line)
    assert message in err
    assert (code, [path.name for path in in_tmp.iterdir()]) == (2, ["t.csv"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: seed_list(itertools.count()), "seeds must hold at most 100,000 values, and count("),
        (lambda: seed_list(range(10**9)), f"at most 100,000 values, and range(0, {BILLION}) holds more."),
        (lambda: grid(Sarsa(), gamma=itertools.repeat(0.5)), "the grid's gamma must hold at most 10,000 values"),
        (lambda: grid(DQN(), batch_size=range(1, 10_001), n_steps=range(1, 10_001)), "10,000, not 100,000,000."),
        (lambda: Experiment(LAKE, ["sarsa"] * 10_001, steps=9), "number of agents must be at most 10,000, not 10,001."),
        (lambda: train(Sarsa(), LAKE, 10**5000), "steps must be at most 1,000,000,000,000,000, not 1.0e+5000."),
        (lambda: train(Sarsa(), LAKE, 9, seed=2**63), "seed must be at most 9,223,372,036,854,775,807"),
        (lambda: train(DQN(), [LAKE] * 10_001, 9), "the number of envs must be at most 10,000, not 10,001."),
        (lambda: evaluate(Sarsa(), LAKE, 1e9), "episodes must be at most 1,000,000, not 1,000,000,000."),
        (lambda: evaluate(Sarsa(), LAKE, cap=1e9), "cap must be at most 10,000,000, not 1,000,000,000."),
        (lambda: DQN(learning_starts=10**19), "less than or equal to 9223372036854775807."),
        (lambda: SB3("PPO", policy_kwargs={"net_arch": {"pi": [8, 10**9]}}), "net_arch must be at most 1,000,000"),
    ],
)
def test_a_call_that_asks_too_much_is_refused(call, message):
    with pytest.raises(InputError, match=re.escape(message)):
        call()


@pytest.mark.parametrize(
    ("agent", "name"),
    [
        *((DQN(), name) for name in ("batch_size", "n_steps", "gradient_steps", "hidden")),
        *((SB3("PPO"), name) for name in ("batch_size", "n_steps", "n_epochs")),
        (SB3("SAC"), "gradient_steps"),
        (DynaQ(), "planning_steps"),
        (QLearning(), "bins"),
    ],
)
def test_a_size_goes_up_to_a_million(agent, name):
    largest, beyond = ([size] if name == "hidden" else size for size in (10**6, 10**6 + 1))
    agent.replace(**{name: largest})
    with pytest.raises(InputError, match=rf"{name}=\[?1000001\]? is not allowed: .* equal to 1000000\."):
        agent.replace(**{name: beyond})


def test_the_limits_themselves_are_allowed():
    assert whole_number("--steps", 1e15) == 10**15
    assert Budget.of(1e15 - 1, None).grid(3) == [0, 333_333_333_333_333, 666_666_666_666_666, 10**15 - 1]
    assert Budget.of(None, 10, time_limit=2**62).max_steps == 10**15
    assert seed_list(range(100_000)) == seed_list(1e5)
    assert seed_list([2**63 - 1]) == [2**63 - 1]


def test_the_docs_state_each_limit():
    page = (ROOT / "docs/limits.md").read_text()
    assert [name for name, limit in LIMITS.items() if f"| {limit:,} |" not in page] == []


def test_labels_are_not_compared_in_pairs():
    class Label(str):
        comparisons = 0
        __hash__ = str.__hash__

        def __eq__(self, other):
            Label.comparisons += 1
            return super().__eq__(other)

    assert len(labelled(list(range(200)), "agent", int, lambda number, _: Label(number))) == 200
    assert Label.comparisons < 200


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Stands in for Linux's files: the process's cgroups, and the limits by their path under /sys/fs/cgroup."""

    def pretend(own, limits):
        for name, text in ({"own": own} | limits).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * GIB))
    return pretend


V1 = "memory.limit_in_bytes"
CGROUPS = {
    "a container, version 2": ("0::/", {"memory.max": 2 * GIB}, 2),
    "a container, version 1": ("5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n0::/", {f"memory/{V1}": 2 * GIB}, 2),
    "its own cgroup": ("4:memory:/slurm/job_7", {f"memory/{V1}": 2**63 - 4096, f"memory/slurm/job_7/{V1}": GIB}, 1),
    "one above it": ("0::/job_7/step_0", {"job_7/memory.max": 4 * GIB, "job_7/step_0/memory.max": "max"}, 4),
    "another job's": ("0::/job_7", {"job_7/memory.max": "max", "job_8/memory.max": GIB}, 64),
    "more than the machine has": ("0::/", {"memory.max": 100 * GIB}, 64),
}


@pytest.mark.parametrize(("own", "limits", "gib"), CGROUPS.values(), ids=CGROUPS)
def test_the_memory_guard_heeds_cgroups(own, limits, gib, cgroups):
    assert memory.usable_memory() == 64 * GIB  # as on a system without them
    cgroups(own, limits)
    require_memory(gib * GIB // 2, "it", "")
    with pytest.raises(InputError, match=f"may use, {gib / 2} GiB"):
        require_memory(gib * GIB // 2 + 1, "it", "")


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (DQN(batch_size=10**6), "a batch of 1,000,000 steps would take 1.0 GiB"),  # 8 x (4 + 64 + 64) bytes a row
        (SB3("PPO", n_steps=10**6), "a rollout of 1,000,000 steps would take"),
    ],
)
def test_a_batch_and_a_rollout_must_fit_in_memory(agent, message, cgroups):
    cgroups("0::/", {"memory.max": 2**26})
    with pytest.raises(InputError, match=message):
        train(agent, "CartPole-v1", 9)


def test_a_run_holds_its_episode_log_about_once(tmp_path, monkeypatch):
    def experiment(episodes):
        return Experiment({"bandit": FiniteMDP([[[(1.0, 0, 1.0, True)]]])}, "sarsa", episodes=episodes, seeds=1)

    experiment(10).run(tmp_path / "warm", **QUIET)
    monkeypatch.setattr(job, "_CHECKPOINT_SECONDS", 0.05)
    monkeypatch.setattr(job, "_CHECKPOINT_SHARE", 0.5)
    study = experiment(1_000_000)
    tracemalloc.start()
    try:
        study.run(tmp_path / "long", **QUIET)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    # This also counts room that is never written to: at most as much again, and a column while it grows.
    assert 22e6 < peak < 55e6


def test_an_episode_log_is_read_in_place_and_a_reading_stays_true():
    log = EpisodeLog()
    log.add(0, 3, 1.5, 3)
    first = log.since()
    assert np.shares_memory(first["return"], log.in_order()["return"])
    assert not first["return"].flags.writeable
    log.extend(*np.array([[1, 0], [9, 9], [2, 4], [9, 6]], float))
    log.add(0, 12, 16.0, 3)
    assert first["return"].tolist() == [1.5]
    assert log.in_order()["return"].tolist() == [1.5, 4, 2, 16]
    assert sum(column.nbytes for column in log.since().values()) == 4 * 22


def test_an_archive_neither_copies_nor_keeps_its_arrays(tmp_path):
    array = np.arange(1_000_000)
    reference = weakref.ref(array)
    gc.disable()
    tracemalloc.start()
    try:
        write_archive(tmp_path / "a", {"tree": [array]})
        _, peak = tracemalloc.get_traced_memory()
        del array
        assert reference() is None
    finally:
        tracemalloc.stop()
        gc.enable()
    assert peak < 1_000_000  # the array has 8 MB
    assert read_archive(tmp_path / "a")["tree"][0].sum() == 499_999_500_000


@pytest.mark.parametrize("dtype", ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8"])
def test_a_tensor_file_has_the_bytes_that_the_library_writes(dtype, tmp_path):
    arrays = {"b": np.arange(6).reshape(2, 3).astype(dtype), "a": np.ones((), dtype), "c": np.empty((0, 2), dtype)}
    write_tensors(tmp_path / "a", arrays, {"key": "text"})
    assert (tmp_path / "a").read_bytes() == safetensors.numpy.save(arrays, {"key": "text"})


def test_an_archive_takes_any_layout_and_name(tmp_path):
    tree = {"big-endian": np.array([1, 2], ">i4"), 'é "turned"': np.eye(2, 3).T, "odd": np.ones(3, np.int8)}
    write_archive(tmp_path / "a", tree)
    loaded = read_archive(tmp_path / "a")
    assert {name: array.tolist() for name, array in loaded.items()} == {name: tree[name].tolist() for name in tree}
    with pytest.raises(TypeError, match="things is an array of object"):
        write_tensors(tmp_path / "b", {"things": np.array([None])}, {})

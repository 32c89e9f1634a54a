import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlsandbox import load_results
from rlsandbox.cli.options import value_of
from rlsandbox.cli.output import print_board_command

RUN = "run --env FrozenLake-v1 --seeds 1 --workers 1"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e5", 1e5),
        ("100_000", 100_000),
        ("1e-3", 0.001),
        ("[64, 64]", [64, 64]),
        ("[[-1,1],[0,2.5]]", [[-1, 1], [0, 2.5]]),
        ("False", False),
        ("8x8", "8x8"),
        ("[SF,FG]", ["SF", "FG"]),
        ("__import__('os')", "__import__('os')"),
    ],
)
def test_values_are_read_and_never_evaluated(text, value):
    assert value_of(text) == value


@given(st.recursive(st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.booleans(), st.lists))
def test_json_numbers_and_lists_are_read_back(value):
    assert value_of(json.dumps(value)) == value


def test_settings_reach_every_agent_or_the_one_named(cli):
    settings = "--set learning_rate=1e-3 --set sarsa.epsilon=linear:1:0.1:0.2 --grid q-learning.gamma=0.5,0.9"
    code, out, _ = cli(f"{RUN} --agent q-learning --agent sarsa --steps 1e2 {settings} --env-arg map_name=8x8 --out a")
    assert code == 0
    assert out.endswith("Curves: rlsandbox board a\n")
    results = load_results("a")
    found = {series.learner: series.group.identity["settings"] for series in results.series}
    assert {label: (s["learning_rate"], s["gamma"], s["epsilon"]) for label, s in found.items()} == {
        "q-learning gamma=0.5": (0.001, 0.5, "linear:1:0:1"),
        "q-learning gamma=0.9": (0.001, 0.9, "linear:1:0:1"),
        "sarsa": (0.001, 0.99, "linear:1:0.1:0.2"),
    }
    assert results.agent("FrozenLake-v1", "sarsa").q.shape == (64, 4)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{RUN} --steps 9 --agent sarsa --set epsilom=1", "sarsa: no setting 'epsilom'. Did you mean 'epsilon'?"),
        (f"{RUN} --steps 9 --agent sarsa --set gamma=0,9", "gamma='0,9' is not allowed"),
        (f"{RUN} --steps 9 --agent sarsa --set sarsa2.gamma=1", "Did you mean 'sarsa'?"),
        (f"{RUN} --steps 9 --agent sarsa --set gamma", "KEY=VALUE"),
        (f"{RUN} --steps 9 --agent sarsa --env-arg slippery=1", "unexpected keyword argument 'slippery'"),
        (f"{RUN} --steps 9 --agent sarsa --grid gamma=0.5,7", "gamma=7"),
        (f"{RUN} --steps 9 --agent sarsa --engine fast", "no engine 'fast'"),
        (f"{RUN} --steps 9 --agent sarsaa", "Did you mean 'sarsa'?"),
        (f"{RUN} --steps 9 --agent missing.py:Mine", "there is no file missing.py"),
        (f"{RUN} --steps 9 --agent sb3:PP0", "Did you mean 'sb3:PPO'?"),
        (f"{RUN} --steps 9 --agent sb3:SAC", "only supports"),
        (f"{RUN} --steps 9 --agent sb3:PPO --set gamma=2", "gamma=2 is not allowed"),
        (f"{RUN} --steps 9 --agent sb3:PPO --set device=cuda:99", "cannot be used"),
        (f"{RUN} --steps 9 --agent sb3:DQN --set train_freq=0", "train_freq=0"),
        (f"{RUN} --steps 9 --agent dqn --set hidden=[1e6,1e6]", "Lower hidden"),
        (f"{RUN} --steps 9 --agent sarsa --set agent=1", "no setting 'agent'"),
        (f"{RUN} --steps 9 --agent sarsa --env-arg success_rate=2", "no valid MDP"),
        ("transfer teacher --set hidden=32", "list of widths"),
        (f"{RUN} --episodes 9 --agent sb3:PPO", "budget of steps"),
        (f"{RUN} --steps 0.5 --agent sarsa", "--steps must be a whole number"),
        (f"{RUN} --agent sarsa", "either steps or episodes"),
        (f"{RUN} --steps 9 --agent sarsa --workers 0", "workers must be"),
        ("run --env Nowhere-v0 --agent sarsa --steps 9", "no env 'Nowhere-v0'"),
        ("run --env CartPole-v1 --agent sarsa --steps 9", "bounds="),
        ("transfer room", "Did you mean 'rooms'?"),
        ("transfer teacher --family-arg relatedness=2", "from 0 to 1"),
        ("transfer rooms --agent sarsa", "needs an agent with a trunk"),
        ("transfer cartpole --arm unrelated-shared", "needs unrelated tasks"),
        ("tune --env Taxi-v4 --agent sarsa --steps 9", "the search space is empty"),
        ("tune --env Taxi-v4 --agent sarsa --steps 9 --search gamma=0:2", "gamma=2"),
        ("report nowhere", "not a results folder"),
        ("play nowhere", "holds no finished run"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(line, message, cli, in_tmp):
    code, out, err = cli(line)
    assert (code, out) == (2, "")
    assert message in err
    assert len(err.splitlines()) == 1
    assert not list(in_tmp.iterdir())


@pytest.mark.parametrize(
    ("module", "line", "extra"),
    [
        ("optuna", "tune --env Taxi-v4 --agent sarsa --steps 9 --search gamma=0:1", "optuna"),
        ("distributed", "run --env Taxi-v4 --agent sarsa --steps 9 --scheduler tcp://127.0.0.1:1", "dask"),
        ("torchjd.aggregation", "transfer rooms --set balance=PCGrad", "torchjd"),
    ],
)
def test_a_missing_extra_says_what_to_install(module, line, extra, cli, in_tmp, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    code, _, err = cli(line)
    assert (code, f"pip install '.[{extra}]'" in err) == (2, True)
    assert not list(in_tmp.iterdir())


def test_a_bug_in_a_file_agent_exits_1_with_a_traceback_into_that_file(cli, in_tmp):
    source = (
        "from rlsandbox.agents import Sarsa\nclass Mine(Sarsa):\n    def next_value(self, s, a): return self.typo\n"
    )
    (in_tmp / "mine.py").write_text(source)
    code, out, err = cli(f"{RUN} --agent mine.py:Mine --steps 100")
    assert code == 1
    assert "1 of 1 runs failed" in out
    assert 'mine.py", line 3, in next_value' in err
    assert cli(f"{RUN} --agent sarsa --steps 100 --out", str(*in_tmp.glob("runs/*")))[0] == 0  # its own runs finished
    (in_tmp / "mine.py").write_text(f"{source}import nothing_at_all\n")
    code, _, err = cli(f"{RUN} --agent mine.py:Mine --steps 100")
    assert (code, "mine.py, line 4: ModuleNotFoundError" in err) == (2, True)


def test_each_launch_gets_a_new_folder_and_a_tabular_one_never_imports_torch(in_tmp):
    launch = f"app({f'{RUN} --agent sarsa --steps 100'.split()}, standalone_mode=False)"
    script = f"import sys; from rlsandbox.cli import app; {launch}; {launch}; print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.endswith(
        "False\n"
    )
    assert len(list(in_tmp.glob("runs/*/report.html"))) == 2


def test_list_shows_names_and_settings(cli):
    assert all(name in cli("list")[1] for name in ("dqn-plus", "rooms", "Taxi-v4"))
    assert "n_steps=2" in cli("list dqn-plus")[1]


@pytest.mark.parametrize(
    ("options", "started"),
    [
        ("", [2]),
        ("--workers 1", []),
        ("--out .", []),
        ("--agent own.py:Agent", []),
        ("--scheduler tcp://127.0.0.1:1", []),
    ],
)
def test_workers_start_early_only_for_new_runs_of_built_in_networks(options, started, cli, monkeypatch):
    counts = []
    monkeypatch.setattr("rlsandbox.runner.worker_process.start_early", lambda count, *_: counts.append(count))
    code, _, _ = cli(f"run --env NoSuchEnv-v0 --agent dqn --steps 9 --seeds 2 --workers 8 {options}")
    assert (code, counts) == (2, started)


@pytest.mark.parametrize(("agent", "started"), [("agents.soft_dqn:SoftDQN", [2]), ("agents.ucb:UCB", [])])
def test_workers_start_once_an_own_deep_agent_has_loaded(agent, started, cli, monkeypatch):
    counts = []
    monkeypatch.setattr("rlsandbox.runner.worker_process.start_early", lambda count, *_: counts.append(count))
    code, _, _ = cli(f"run --env Taxi-v4 --agent {agent} --steps 9 --seeds 2 --workers 8 --engine none")
    assert (code, counts) == (2, started)


def test_the_closing_line_can_be_typed_where_the_environment_is_not_activated(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [".venv/bin/rlsandbox", "demo"])
    monkeypatch.setenv("PATH", "")
    print_board_command(Path("runs"))
    assert capsys.readouterr().out == "Curves: .venv/bin/rlsandbox board runs\n"

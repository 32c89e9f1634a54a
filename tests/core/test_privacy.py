"""No secret and no home folder reaches a file."""

import dataclasses
import functools
import os
import sys
from pathlib import Path

import pytest
from doubles import QUIET, Scripted
from gymnasium.spaces import Discrete
from hypothesis import given
from hypothesis import strategies as st

from rlsandbox import Experiment, InputError, grid, load_agent, load_results
from rlsandbox.agents import Sarsa
from rlsandbox.core.privacy import is_secret, shareable_command, without_home
from rlsandbox.envs import EnvSource
from rlsandbox.records.archive import read_archive, write_archive
from rlsandbox.runner import job

KEY = "sk-FAKE123"


@pytest.fixture
def home(tmp_path, monkeypatch):
    (home := tmp_path / "alice").mkdir()
    monkeypatch.setenv("HOME", str(home))
    (home / "d.csv").write_text("1")
    return home


class Sim(Scripted):
    def __init__(self, api_key, data, options=None):
        super().__init__(Discrete(3))
        self.api_key, self.data, self.is_down = api_key, data, options and options["down"]

    def step(self, action):
        if self.is_down and len(self.received) == 30:
            raise ConnectionError(f"{self.api_key} was refused, see {self.data}")
        Path(self.data).read_text()
        return super().step(action)


class Reporting(Sarsa):
    auth_token: str = ""
    notes: str = ""

    def setup(self):
        super().setup()
        self.headers, self.log = {"Authorization": f"Bearer {self.auth_token}"}, self.notes


def leaks(folder, *texts):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return [
        (path, text)
        for path in files
        for text in texts
        if text.encode() in path.read_bytes() + bytes(path.relative_to(folder))
    ]


def test_nothing_that_is_written_holds_them(home, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "orig_argv", ["python", str(home / "study.py"), KEY, "--password", "hunter2"])
    monkeypatch.setattr(job, "_CHECKPOINT_SECONDS", 0.0)
    envs = {
        "path": EnvSource(Sim, api_key=KEY, data=home / "d.csv"),
        "down": EnvSource(Sim, api_key=KEY, data=str(home / "d.csv"), options={"down": True, "secret": "s3cr3t"}),
    }
    agent = Reporting(auth_token="tok-1234", notes=str(home / "notes"))
    agents = {"one": agent, **grid(agent, auth_token=["tok-1234", "tok-5678"], notes=[str(home / "notes")])}
    results = Experiment(envs, agents, steps=50, seeds=1, evaluations=5, eval_episodes=1).run(home / "out", **QUIET)
    results.report(for_papers=False)
    assert results.failures[0].error == "ConnectionError: <hidden> was refused, see ~/d.csv"
    assert list((home / "out").rglob("checkpoint.safetensors"))
    assert leaks(home / "out", KEY, "hunter2", "s3cr3t", "tok-1234", "tok-5678", "alice") == []
    loaded = results.agent("path", "one")
    assert (loaded.headers, loaded.log) == ({"Authorization": "Bearer tok-1234"}, str(home / "notes"))
    with pytest.raises(InputError, match=r"auth_token=\.\.\."):
        load_agent(results.find("path", "one").runs[0].folder.model(), Reporting)


@dataclasses.dataclass
class Config:
    api_key: str


class Refused(Scripted):
    def __init__(self, **arguments):
        super().__init__(Discrete(3))
        self.arguments = arguments

    def step(self, action):
        if len(self.received) == 30:
            raise ConnectionError(repr(self.arguments))
        return super().step(action)


class Calling(Sarsa):
    def setup(self):
        super().setup()
        self.api_key = os.environ["KEY"]


def test_secrets_are_found_wherever_they_are_given(home, monkeypatch):
    monkeypatch.setenv("KEY", KEY)
    envs = {
        "config": EnvSource(Refused, config=Config(KEY)),
        "partial": functools.partial(Refused, api_key=KEY),
        "escaped": EnvSource(Refused, password=f"a\\{KEY}"),
        "address": EnvSource(Refused, url=f"postgres://me:{KEY}@db/x"),
        "lake": "FrozenLake-v1",
    }
    results = Experiment(envs, Calling(), steps=40, seeds=1, evaluations=0).run(home / "out", **QUIET)
    assert (len(results.failures), leaks(home / "out", KEY)) == (4, [])
    assert results.agent("lake", "Calling").api_key == KEY


def test_a_report_hides_credentials_and_shows_the_key_of_a_reward(home):
    arguments = {"headers": {"Authorization": f"Bearer {KEY}"}, "auth": ("me", KEY), "dsn": f"host=h password={KEY}"}
    env = EnvSource(Refused, **arguments, reward_key="dense")
    report = Experiment(env, "sarsa", steps=9, seeds=1, eval_episodes=1).run(home / "out", **QUIET).report()
    assert (leaks(home / "out", KEY), "reward_key=dense" in report.read_text()) == ([], True)


def test_an_eval_env_is_named_without_its_secrets_whatever_else_it_takes(home):
    eval_env = EnvSource(Refused, size=3, password=1234, rewards={1: 2.0})
    study = Experiment(Refused, "sarsa", steps=9, seeds=1, eval_episodes=1, eval_env=eval_env)
    assert "its eval_env, Refused size=3." in str(study.run(home / "out", **QUIET))


def test_a_new_key_continues_a_folder(home):
    for seeds, key in ((1, KEY), (2, "sk-OTHER")):
        Experiment(EnvSource(Sim, api_key=key, data=home / "d.csv"), "sarsa", steps=9, seeds=seeds).run(
            home / "out", **QUIET
        )
    assert load_results(home / "out").summary().seeds.tolist() == [2]


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("APIKey", "x", True),
        ("AWS_SECRET_ACCESS_KEY", "x", True),
        ("tokens", ["x"], True),
        ("password", 1234, True),
        ("key_reward", 1000, False),
        ("has_key", True, False),
        ("tokenizer", "x", False),
        ("api_key", None, False),
        ("Authorization", "x", True),
        ("auth", ("me", "x"), True),
        ("credentials", {"user": "x"}, True),
        ("pwd", "x", True),
        ("passphrase", "x", True),
        ("dsn", "host=h password=x", True),
        ("headers", [("X-Thing", "Bearer x")], True),
        ("headers", [("Authorization", "Basic x")], True),
        ("options", ["--token", "x"], True),
        ("config", '{"password": "x"}', True),
        ("db_pass", "x", True),
        ("wandb_key", "dense", True),
        ("secret_reward_key", "dense", True),
        ("reward_key", "dense", False),
        ("obsKeys", ["image"], False),
        ("pad_token", "<pad>", False),
        ("author", "x", False),
    ],
)
def test_a_secret_is_told_by_its_name(name, value, expected):
    assert is_secret(name, value) == expected


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        (["--env-arg", "api_key=a b"], "--env-arg 'api_key=<hidden>'"),
        (
            ["--env-arg=token=abc", "--set", "sarsa.secret=123456"],
            "'--env-arg=token=<hidden>' --set 'sarsa.secret=<hidden>'",
        ),
        (["--api-key", "abc", "--seeds", "5"], "--api-key '<hidden>' --seeds 5"),
        (['o={"token": "abc", "n": 1}'], """'o={"token": <hidden>, "n": 1}'"""),
        (["--env-arg", "has_key=true", "key_reward=0.5"], "--env-arg has_key=true key_reward=0.5"),
    ],
)
def test_a_command_keeps_all_but_its_secrets(words, shown):
    assert shareable_command(words) == shown


def test_only_the_home_folder_itself_is_shortened(monkeypatch):
    monkeypatch.setenv("HOME", "/home/al")
    assert without_home("/home/al/x, /home/al. /home/alice /mnt/home/al") == "~/x, ~. /home/alice /mnt/home/al"
    monkeypatch.setenv("HOME", "/")
    assert without_home("/data/x") == "/data/x"


@given(st.lists(st.text() | st.sampled_from([str(Path.home()), "~", "/", "\n", "$home", "\\"])).map("".join))
def test_text_comes_back_from_an_archive_as_it_was(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("archive") / "text.safetensors"
    write_archive(path, {"text": text})
    assert read_archive(path) == {"text": text}

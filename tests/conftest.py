import gc
import os

import pytest
from hypothesis import settings

from rlsandbox.cli import main
from rlsandbox.runner import workers

settings.register_profile("repeatable", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("repeatable")
gc.set_threshold(100_000)  # compilers make objects by the million, and at the default the collector takes a good share


@pytest.fixture(autouse=True)
def without_waiting_for_the_disk(monkeypatch):
    """No test cuts the power."""
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.fixture(autouse=True)
def only_our_notices(caplog):
    """Once pytest listens, torch logs each trace."""
    caplog.handler.filters = [lambda record: not record.name.startswith("torch")]


@pytest.fixture
def in_tmp(tmp_path, monkeypatch):
    """Work in an empty folder, so that runs/ never lands in the checkout."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def cli(in_tmp, capsys, caplog):
    """Runs a command in this process, and gives its exit code, stdout, and stderr with the notices."""

    def run(line, *more):
        caplog.clear()
        with pytest.raises(SystemExit) as stopped:
            main([*line.split(), *more])
        out, err = capsys.readouterr()
        return stopped.value.code, out, err + "\n".join(caplog.messages)

    return run


@pytest.fixture
def repeats(monkeypatch):
    """For each repeat of a stored seed so far, whether it was whole."""
    made, repeat = [], workers.repeat
    monkeypatch.setattr(workers, "repeat", lambda *given: made.append(given[-1].is_whole) or repeat(*given))
    return made


@pytest.fixture
def always_a_loop(monkeypatch):
    """However short a run is, an agent with traced methods takes its steps in the compiled loop."""
    monkeypatch.setattr("rlsandbox.compiled.loop.WORTH_A_LOOP", 0)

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
def interpreted(monkeypatch):
    """Any budget is worth compiling, and a graph runs as it was traced, which spares the wait for the C++ compiler.

    Gives the list of the graphs that were loaded. test_inductor.py does without this.
    """
    import torch

    from rlsandbox.compiled.deep import inductor, trial

    graphs = []

    def load(graph, title):
        graphs.append(graph)
        return torch.no_grad()(lambda inputs: list(graph.module(*inputs)))

    monkeypatch.setattr(inductor, "load", load)
    monkeypatch.setattr(trial, "WORTH_COMPILING", 0)
    return graphs


@pytest.fixture
def repeats(monkeypatch):
    """For each repeat of a stored seed so far, whether it was whole."""
    made, repeat = [], workers.repeat
    monkeypatch.setattr(workers, "repeat", lambda *given: made.append(given[-1].is_whole) or repeat(*given))
    return made


@pytest.fixture
def without_a_trial(monkeypatch):
    """For what happens late in a DQN's run. The trial before it traces every graph once more, and has its own tests."""
    from rlsandbox.compiled.deep import trial

    monkeypatch.setattr(trial, "put_on_trial", lambda *_, **__: None)

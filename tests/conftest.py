import pytest
from hypothesis import settings

from rlsandbox.cli import main

settings.register_profile("repeatable", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("repeatable")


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

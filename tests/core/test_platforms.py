"""Read-only installs, other systems' processes, and where progress is shown."""

import io
import itertools
import os
import re
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
import rich.console
from numba.core import caching

from rlsandbox.compiled.caches import cached_njit, private_folder
from rlsandbox.runner import progress, worker_process
from rlsandbox.runner.workers import Pending

ROOT = Path(__file__).parents[2]


@pytest.fixture
def shared_tmp(tmp_path, monkeypatch):
    """An empty stand-in for the temporary folder. Gives the name that our cache takes in it."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / f"rlsandbox-cache-{os.getuid()}"


def doubled(number):
    return 2 * number


def test_without_a_writable_install_or_home_numba_caches_in_a_private_folder(shared_tmp, monkeypatch):
    def read_only(_):
        raise PermissionError

    monkeypatch.setattr(caching.config, "CACHE_DIR", "")
    for locator in (caching.InTreeCacheLocator, caching.UserWideCacheLocator):
        monkeypatch.setattr(locator, "ensure_cache_path", read_only)
    first, second = cached_njit()(doubled), cached_njit()(doubled)
    assert (first(21), second(21), second.stats.cache_hits.total()) == (42, 42, 1)
    assert Path(second.stats.cache_path).is_relative_to(shared_tmp)
    assert (shared_tmp.stat().st_mode & 0o777, caching.config.CACHE_DIR) == (0o700, "")


def test_all_that_numba_caches_has_that_fallback():
    sources = (ROOT / "rlsandbox").rglob("*.py")
    assert [path.name for path in sources if "cache=True" in path.read_text()] == ["caches.py"]


@pytest.mark.parametrize("fault", ["open to all", "open to the group", "a link", "a file", "another user's"])
def test_a_cache_folder_that_others_could_fill_is_not_used(fault, shared_tmp, tmp_path, monkeypatch):
    if fault == "a link":
        shared_tmp.symlink_to(tempfile.mkdtemp())
    elif fault == "a file":
        shared_tmp.touch()
    elif fault == "another user's":
        someone = os.getuid() + 1
        monkeypatch.setattr(os, "getuid", lambda: someone)
        shared_tmp = tmp_path / f"rlsandbox-cache-{someone}"
        shared_tmp.mkdir(0o700)
    else:
        shared_tmp.mkdir()
        shared_tmp.chmod(0o777 if fault == "open to all" else 0o770)
    folder = private_folder(str(tmp_path))
    assert folder != shared_tmp
    assert (folder.lstat().st_mode & 0o777, list(folder.iterdir())) == (0o700, [])


def test_a_worker_sees_its_launcher_end_though_its_parent_id_stays(monkeypatch):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as launcher:
        monkeypatch.setattr(os, "getppid", lambda: launcher.pid)  # as on Windows
        watch = threading.Thread(target=worker_process._wait_for_end, args=[launcher.pid], daemon=True)
        watch.start()
        watch.join(0.2)
        assert watch.is_alive()
        launcher.kill()
        watch.join(30)
        assert not watch.is_alive()


def test_a_worker_limits_accelerates_threads():
    with worker_process.pool_of_one() as pool:
        assert pool.submit(os.getenv, "VECLIB_MAXIMUM_THREADS").result() == "1"


def show_progress(count, *, visible=True):
    runs = [Pending(SimpleNamespace(weight=1.0), seed, None) for seed in range(count)]
    with progress.ProgressBar("lake", runs, visible=visible) as bar:
        for run in runs:
            bar.advance(run, 0.5)
            bar.end(run)


@pytest.mark.filterwarnings("error")
def test_a_notebook_gets_one_output_that_is_replaced(monkeypatch, capsys):
    outputs = []

    def display(bar, *, display_id):
        outputs.append(versions := [])
        return SimpleNamespace(update=lambda bar: versions.append(bar._repr_mimebundle_([], [])["text/plain"]))

    monkeypatch.setattr(rich.console, "_is_jupyter", lambda: True)
    monkeypatch.setattr(rich, "_console", None)
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display))
    clock = itertools.count()
    monkeypatch.setattr("rlsandbox.core.progress.time", SimpleNamespace(monotonic=lambda: next(clock) / 128))
    show_progress(100, visible=False)
    show_progress(100)
    (versions,) = outputs
    assert [int(re.search(r"(\d+)/100 runs", text)[1]) for text in versions] == [0, 16, 32, 48, 64, 80, 96, 100]
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(("is_terminal", "draws"), [(False, 1), (True, 8)])
def test_progress_is_redrawn_only_in_a_terminal(is_terminal, draws, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("FORCE_COLOR", "1")  # as a notebook's kernel sets it for all that it starts
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("rlsandbox.core.progress.time", SimpleNamespace(monotonic=itertools.count().__next__))
    show_progress(3)
    assert stream.getvalue().count("/3 runs") == draws

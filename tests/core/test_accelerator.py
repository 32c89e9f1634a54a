"""A compiler that is broken, or whose cache is, costs only time."""

import errno
import os
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import pytest
from numba.core import caching

from rlsandbox.compiled.caches import cached_njit
from rlsandbox.core import accelerator


def doubled(number):
    return 2 * number


def launch(number=21):
    """What a new process would get: the result, and whether it came from the cache."""
    compiled = cached_njit()(doubled)
    return compiled(number), compiled.stats.cache_hits.total() == 1


def full_disk(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(caching.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("share_left", [0, 0.5])
@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
def test_a_cut_file_in_the_cache_is_compiled_again_and_mended(suffix, share_left, cache):
    assert launch() == (42, False)
    (file,) = cache.rglob(f"*{suffix}")
    os.truncate(file, int(share_left * file.stat().st_size))
    assert [launch(), launch()] == [(42, False), (42, True)]


@pytest.mark.parametrize("writing", ["_save_index", "_save_data"])
def test_on_a_full_disk_it_runs_uncached_and_leaves_no_entry_that_names_older_code(writing, cache, monkeypatch):
    assert launch(21) == (42, False)
    (index,) = cache.rglob("*.nbi")
    index.write_bytes(b"")  # the code for whole numbers stays, under the name that the next entry gets
    with monkeypatch.context() as patch:
        patch.setattr(caching.IndexDataCacheFile, writing, full_disk)
        assert launch(0.25) == (0.5, False)
    assert [launch(0.25), launch(0.25)] == [(0.5, False), (0.5, True)]


@pytest.mark.parametrize("failing", ["TemporaryFile", "TemporaryFile gettempdir"])
def test_with_no_place_for_a_cache_it_runs_uncached(failing, cache, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(cache))
    for name in failing.split():
        monkeypatch.setattr(tempfile, name, full_disk)
    assert [launch(), launch()] == [(42, False), (42, False)]


def test_with_a_broken_numba_all_runs_in_python_and_the_cause_is_known(tmp_path):
    (tmp_path / "numba.py").write_text("raise RuntimeError('it needs another NumPy\\nSee the manual.')")
    code = """
from rlsandbox import evaluate, train
from rlsandbox.agents import Sarsa
from rlsandbox.core.accelerator import accelerator, why_no_accelerator
print(accelerator(), evaluate(train(Sarsa(), "FrozenLake-v1", 10), "FrozenLake-v1").exact, why_no_accelerator())
"""
    path = os.pathsep.join([str(tmp_path), *sys.path])
    said = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": path}, text=True)
    assert said == "None True rlsandbox.compiled cannot be imported (RuntimeError: it needs another NumPy)\n"


def test_a_working_numba_gives_no_cause():
    assert (accelerator.accelerator().__name__, accelerator.why_no_accelerator()) == ("rlsandbox.compiled", "")


def test_a_loop_that_numba_cannot_compile_runs_in_python(cache):
    @accelerator.lazy_njit
    def digits(number):
        return len(f"{number:b}".encode())

    assert digits(5) == 3


def test_a_compiler_that_fails_is_asked_once_and_a_loops_own_error_is_raised(monkeypatch):
    asked = []
    engine = SimpleNamespace(compile_loops=lambda function, _: asked.append(function) or full_disk())
    monkeypatch.setattr(accelerator, "accelerator", lambda: engine)
    quick = accelerator.lazy_njit(doubled)
    assert (quick(1), quick(2), asked) == (2, 4, [doubled])
    with pytest.raises(TypeError, match="unsupported operand"):
        accelerator.lazy_njit(doubled)(None)

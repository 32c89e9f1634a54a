"""A process that does runs: it uses one thread, and ends with its launcher."""

import contextlib
import gc
import importlib
import os
import signal
import threading
from collections.abc import Callable, Sequence
from typing import Any

import psutil
from joblib.externals import loky

_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMBA")}
_ONE_THREAD["VECLIB_MAXIMUM_THREADS"] = "1"  # Apple's Accelerate, which threadpoolctl cannot limit


_started_early: list[Any] = []


def start_early(count: int, *modules: str) -> None:
    """The next launch gets these workers, with the modules imported."""
    while len(_started_early) < count:
        _started_early.append(pool := _new_pool())
        pool.submit(and_tidy_up, _import_all, modules)


def stop_unused() -> None:
    while _started_early:
        _started_early.pop().shutdown(kill_workers=True)


def _import_all(modules: Sequence[str]) -> None:
    for module in modules:
        importlib.import_module(module)


def pool_of_one() -> Any:
    return _started_early.pop() if _started_early else _new_pool()


def _new_pool() -> Any:
    return loky.ProcessPoolExecutor(1, initializer=_become_worker, initargs=(os.getpid(),), env=_ONE_THREAD)


def and_tidy_up(work: Callable[..., Any], *arguments: Any) -> Any:
    """What is left after a run, PyTorch above all, stays for good, so the collector need not look through it again."""
    try:
        return work(*arguments)
    finally:
        gc.collect()
        gc.freeze()


def _become_worker(launcher: int) -> None:
    def exit_with_launcher() -> None:
        _wait_for_end(launcher)
        os._exit(1)

    # Loky restarts a worker that has grown by 300 MB, which importing torch alone does.
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = 2**31
    gc.set_threshold(100_000)  # at the default, the collector takes a quarter of an import or a compilation
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the launcher's to handle
    threading.Thread(target=exit_with_launcher, daemon=True).start()


def _wait_for_end(launcher: int) -> None:
    """Windows never gives an orphan a new parent. Elsewhere that comes first, as a wait lasts until it is reaped."""
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(launcher)
        while os.getppid() == launcher:
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(timeout=0.05)
                return

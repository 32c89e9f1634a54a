"""Where runs are executed: in this process, or in worker processes."""

import concurrent.futures
import functools
import gc
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
from joblib.externals import loky

from rlsandbox.core.errors import InputError
from rlsandbox.core.fingerprints import user_modules
from rlsandbox.core.patches import Patch, applied, find_patches
from rlsandbox.records.run_folder import RunFolder
from rlsandbox.runner.job import Attempt, Job, Run, perform
from rlsandbox.runner.repeat import Extent, repeat
from rlsandbox.runner.worker_process import and_tidy_up, pool_of_one

POLL_SECONDS = 0.25


@dataclass(frozen=True, eq=False)
class Pending:
    job: Job
    seed: int
    folder: RunFolder
    extent: Extent | None = None
    """Where the run is stored and is only to be checked: how much of it to repeat."""


OnProgress = Callable[[Pending, float], None]


class Workers(ABC):
    def prepare(self, jobs: Sequence[Job]) -> None:  # noqa: B027
        """Refuse jobs that cannot be sent, before anything is written."""

    def check_folder(self, root: Path) -> None:  # noqa: B027
        """Refuse a folder that the workers cannot write to."""

    @abstractmethod
    def execute(
        self, root: Path, runs: Sequence[Pending], on_progress: OnProgress
    ) -> Iterator[tuple[Pending, Attempt]]:
        """Yields each run as it ends."""

    def close(self) -> None:  # noqa: B027
        """Stop whatever is still running."""


class InProcess(Workers):
    def execute(
        self, root: Path, runs: Sequence[Pending], on_progress: OnProgress
    ) -> Iterator[tuple[Pending, Attempt]]:
        for run in runs:
            yield run, _do(run.job, root, run.seed, run.extent, functools.partial(on_progress, run))
            gc.collect(generation=1)  # a finished agent may hold a large replay, in a cycle


class Remote(Workers):
    """Workers in other processes. They tell their progress through a file, which works on a cluster too."""

    def __init__(self) -> None:
        self._works: dict[tuple[str, str], bytes] = {}

    def prepare(self, jobs: Sequence[Job]) -> None:
        patches = find_patches()
        self._works |= {job.group.label: _pickled_work(job, patches) for job in jobs}

    def _arguments(self, root: Path, run: Pending) -> tuple[Any, ...]:
        group = run.job.group
        return self._works[group.label], group, root.resolve(), run.seed, run.extent

    @staticmethod
    def _read_progress(run: Pending, on_progress: OnProgress) -> None:
        try:
            share = float(run.folder.progress.read_text())
        except (OSError, ValueError):  # not written yet, or being written
            return
        on_progress(run, share)


class LocalProcesses(Remote):
    """A pool of one for each worker: when a process dies, loky gives up its whole pool."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self._count = count
        self._pools: list[Any] = []

    def execute(
        self, root: Path, runs: Sequence[Pending], on_progress: OnProgress
    ) -> Iterator[tuple[Pending, Attempt]]:
        waiting, idle = deque(runs), list(self._pools)
        busy: dict[concurrent.futures.Future[Attempt], tuple[Pending, Any]] = {}
        while waiting or busy:
            while waiting and len(busy) < self._count:
                run, pool = waiting.popleft(), idle.pop() if idle else self._new_pool()
                try:
                    busy[pool.submit(and_tidy_up, perform_sent, *self._arguments(root, run))] = run, pool
                except loky.BrokenProcessPool:  # it died between runs
                    waiting.appendleft(run)
            ended, _ = concurrent.futures.wait(busy, POLL_SECONDS, concurrent.futures.FIRST_COMPLETED)
            for future in ended:
                run, pool = busy.pop(future)
                idle.append(pool)
                died = isinstance(error := future.exception(), loky.BrokenProcessPool)
                if error:
                    yield (
                        run,
                        Attempt("its worker process died: killed, crashed or out of memory" if died else repr(error)),
                    )
                else:
                    yield run, future.result()
            if not ended:
                for run, _ in busy.values():
                    self._read_progress(run, on_progress)

    def close(self) -> None:
        while self._pools:
            self._pools.pop().shutdown(kill_workers=True)

    def _new_pool(self) -> Any:
        pool = pool_of_one()
        self._pools.append(pool)
        return pool


def perform_sent(
    work: bytes, group: Any, root: Path, seed: int, extent: Extent | None, check: Callable[[], None] | None = None
) -> Attempt:
    progress = RunFolder.of(root, group, seed).progress

    def report_progress(share: float) -> None:
        if check:
            check()
        progress.write_text(str(share))

    def unpack_and_do(run: Run) -> dict[str, Any]:
        patches, do = cloudpickle.loads(work)
        with applied(patches):
            outputs: dict[str, Any] = do(run)
        return outputs

    try:
        return _do(Job(group, unpack_and_do), root, seed, extent, report_progress)
    finally:
        progress.unlink(missing_ok=True)


def _do(job: Job, root: Path, seed: int, extent: Extent | None, report: Callable[[float], None]) -> Attempt:
    return perform(job, root, seed, report) if extent is None else repeat(job, root, seed, report, extent)


def _pickled_work(job: Job, patches: list[Patch]) -> bytes:
    """The user's code travels by value, so workers run what was checked here and need not import it."""
    patched_work = patches, job.work
    modules = [
        module
        for module in user_modules(patched_work)
        if str(getattr(module, "__file__", "")).endswith(".py")
        and module.__name__ not in cloudpickle.list_registry_pickle_by_value()
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        work: bytes = cloudpickle.dumps(patched_work)
    except Exception as error:
        raise InputError(
            f"{job.group.title} cannot be sent to a worker process ({error}). Use workers=1 (--workers 1)."
        ) from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
    return work

"""Sends runs to a Dask cluster whose workers share the output folder."""

import contextlib
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock

from rlsandbox.core.errors import InputError, import_extra
from rlsandbox.core.randomness import one_thread_at_a_time
from rlsandbox.records.manifest import Group
from rlsandbox.records.run_folder import RunFolder
from rlsandbox.runner.job import Attempt
from rlsandbox.runner.repeat import Extent
from rlsandbox.runner.workers import POLL_SECONDS, OnProgress, Pending, Remote, perform_sent

_CONNECT_SECONDS = 4
_TOKEN = ".launch"


class _AbandonedError(BaseException):
    """The launch that sent this run has ended. It is no Exception, so that the run is not marked as failed."""


class DaskWorkers(Remote):
    def __init__(self, scheduler: Any) -> None:
        super().__init__()
        self._distributed = import_extra("distributed", "dask", "A scheduler")
        self._owns_client = isinstance(scheduler, str)
        self._token = uuid.uuid4().hex
        self._token_path: Path | None = None
        self._futures: dict[Any, Pending] = {}
        if not isinstance(scheduler, str | self._distributed.Client):
            raise InputError(f"a scheduler is an address such as tcp://HOST:8786 or a Dask Client, not {scheduler!r}.")
        try:
            self._client: Any = (
                self._distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
                if self._owns_client
                else scheduler
            )
        except (OSError, ValueError) as error:
            raise InputError(
                f"no Dask scheduler answers at {scheduler}. Start one with `dask scheduler`, or correct the address."
            ) from error

    def check_folder(self, root: Path) -> None:
        self._token_path = root.resolve() / _TOKEN
        self._token_path.write_text(self._token)
        try:
            self._client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
        except TimeoutError:
            raise InputError("the Dask scheduler has no workers. Start some, or wait until they have joined.") from None
        try:
            answers = self._client.run(_holds, self._token_path, self._token)
        except ImportError as error:
            raise InputError(f"the Dask workers need rlsandbox installed, as it is here ({error}).") from error
        if blind := [address for address, sees in answers.items() if not sees]:
            raise InputError(
                f"the Dask workers {', '.join(blind)} cannot see {root.resolve()}. Choose an output folder on a "
                "file system that all machines share under the same path."
            )

    def execute(
        self, root: Path, runs: Sequence[Pending], on_progress: OnProgress
    ) -> Iterator[tuple[Pending, Attempt]]:
        for run in runs:
            future = self._client.submit(_perform_on_cluster, *self._arguments(root, run), self._token, pure=False)
            self._futures[future] = run
        while self._futures:
            time.sleep(POLL_SECONDS)
            for future, run in list(self._futures.items()):
                if not future.done():
                    self._read_progress(run, on_progress)
                    continue
                del self._futures[future]
                try:
                    attempt = future.result()
                except Exception as error:
                    attempt = Attempt(f"the cluster could not run it ({type(error).__name__}: {error})")
                yield run, attempt

    def close(self) -> None:
        if self._token_path:
            self._token_path.unlink(missing_ok=True)
        if self._futures:
            self._client.cancel(list(self._futures))
            self._futures.clear()
        if self._owns_client:
            self._client.close()


def _holds(path: Path, token: str) -> bool:
    try:
        return path.read_text() == token
    except OSError:
        return False


def _perform_on_cluster(work: bytes, group: Group, root: Path, seed: int, extent: Extent | None, token: str) -> Attempt:
    """Dask cannot stop a task and may repeat one, so a run watches its launch's token and locks its folder."""

    def check() -> None:
        if not _holds(root / _TOKEN, token):
            raise _AbandonedError

    folder = RunFolder.of(root, group, seed)
    with contextlib.suppress(_AbandonedError), one_thread_at_a_time:
        check()
        with filelock.FileLock(folder.lock):
            if extent is None and folder.read(group, seed).status == "finished":
                return Attempt()
            return perform_sent(work, group, root, seed, extent, check)
    return Attempt(f"its worker cannot see {root}, or the launch has ended")

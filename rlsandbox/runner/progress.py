"""The progress bar, on stderr."""

from collections.abc import Sequence

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from rlsandbox.core.errors import printable
from rlsandbox.runner.workers import Pending


class ProgressBar:
    """It redraws only when told, and has no thread, so it stays out of a debugger's way."""

    def __init__(self, title: str, runs: Sequence[Pending], *, visible: bool) -> None:
        self._display = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[ended]}/{task.fields[runs]} runs"),
            TimeElapsedColumn(),
            console=Console(stderr=True),
            auto_refresh=False,
            redirect_stdout=False,
            disable=not visible,
        )
        self._runs, total = len(runs), sum(run.job.weight for run in runs)
        self._task = self._display.add_task(printable(title), total=total, ended=0, runs=self._runs)
        self._shares: dict[Pending, float] = {}
        self._ended = 0

    def __enter__(self) -> "ProgressBar":
        self._display.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._display.disable:
            self._display.stop()

    def advance(self, run: Pending, share: float) -> None:
        gained = (share - self._shares.get(run, 0.0)) * run.job.weight
        self._shares[run] = share
        self._display.update(self._task, advance=gained, ended=self._ended, refresh=self._display.console.is_terminal)

    def end(self, run: Pending) -> None:
        self._ended += 1
        self.advance(run, 1.0)
        if self._ended == self._runs:  # the shares, as floats, may add up to a sliver less
            self._display.update(self._task, total=1, completed=1)

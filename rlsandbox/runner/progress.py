"""The progress bar: redrawn in a terminal or a notebook, and one line at the end where stderr is a file or a pipe."""

import sys
import time
from collections.abc import Sequence

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from rlsandbox.core.errors import printable
from rlsandbox.runner.workers import Pending

_NOTEBOOK_REDRAW_SECONDS = 0.25


class ProgressBar:
    """It redraws only when told, and has no thread, so it stays out of a debugger's way."""

    def __init__(self, title: str, runs: Sequence[Pending], *, visible: bool) -> None:
        # Left to itself, rich takes FORCE_COLOR for a terminal, and would put every redraw in a log.
        console = Console(stderr=True, force_interactive=None if sys.stderr.isatty() else False)
        self._display = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[ended]}/{task.fields[runs]} runs"),
            TimeElapsedColumn(),
            console=console,
            auto_refresh=False,
            redirect_stdout=False,
            disable=not visible or console.is_jupyter,
        )
        self._runs, total = len(runs), sum(run.job.weight for run in runs)
        self._task = self._display.add_task(printable(title), total=total, ended=0, runs=self._runs)
        self._cell = _CellOutput(self._display) if visible and console.is_jupyter else None
        self._shares: dict[Pending, float] = {}
        self._ended = 0

    def __enter__(self) -> "ProgressBar":
        self._display.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._cell:
            self._cell.redraw()
        if not self._display.disable:
            self._display.stop()

    def advance(self, run: Pending, share: float) -> None:
        gained = (share - self._shares.get(run, 0.0)) * run.job.weight
        self._shares[run] = share
        redraws = self._display.console.is_interactive
        self._display.update(self._task, advance=gained, ended=self._ended, refresh=redraws)
        if self._cell and time.monotonic() >= self._cell.next_redraw:
            self._cell.redraw()

    def end(self, run: Pending) -> None:
        self._ended += 1
        self.advance(run, 1.0)
        if self._ended == self._runs:  # the shares, as floats, may add up to a sliver less
            self._display.update(self._task, total=1, completed=1)


class _CellOutput:
    """One output of a notebook's cell, replaced in place. Rich's own way to do that needs ipywidgets."""

    def __init__(self, bar: Progress) -> None:
        from IPython.display import display

        self._bar, self._handle = bar, display(bar, display_id=True)
        self.next_redraw = 0.0

    def redraw(self) -> None:
        self._handle.update(self._bar)
        self.next_redraw = time.monotonic() + _NOTEBOOK_REDRAW_SECONDS

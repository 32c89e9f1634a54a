"""A progress bar: redrawn in a terminal or a notebook, and one line at the end where stderr is a file or a pipe."""

import sys
import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from rlsandbox.core.errors import printable

_REDRAW_SECONDS = 0.25


class Bar:
    """Counts `count` things, whose `work` together may be measured otherwise.

    It redraws only when told, and has no thread, so it stays out of a debugger's way.
    """

    def __init__(self, title: str, count: int, unit: str, *, work: float | None = None, visible: bool = True) -> None:
        # Left to itself, rich takes FORCE_COLOR for a terminal, and would put every redraw in a log.
        console = Console(stderr=True, force_interactive=None if sys.stderr.isatty() else False)
        self._display = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn(f"{{task.fields[ended]}}/{count} {unit}"),
            TimeElapsedColumn(),
            console=console,
            auto_refresh=False,
            redirect_stdout=False,
            disable=not visible or console.is_jupyter,
        )
        self._task = self._display.add_task(printable(title), total=count if work is None else work, ended=0)
        self._cell = _CellOutput(self._display) if visible and console.is_jupyter else None
        self._count, self._ended, self._next_redraw = count, 0, 0.0

    def __enter__(self) -> Self:
        self._display.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._cell:
            self._cell.redraw()
        if not self._display.disable:
            self._display.stop()

    def step(self, work: float = 1, ended: int = 1) -> None:
        self._ended += ended
        self._display.update(self._task, advance=work, ended=self._ended)
        if self._ended == self._count:  # the shares, as floats, may add up to a sliver less
            self._display.update(self._task, total=1, completed=1)
        if time.monotonic() >= self._next_redraw:
            self._next_redraw = time.monotonic() + _REDRAW_SECONDS
            if self._cell:
                self._cell.redraw()
            elif self._display.console.is_interactive:
                self._display.refresh()


class _CellOutput:
    """One output of a notebook's cell, replaced in place. Rich's own way to do that needs ipywidgets."""

    def __init__(self, bar: Progress) -> None:
        from IPython.display import display

        self._bar, self._handle = bar, display(bar, display_id=True)

    def redraw(self) -> None:
        self._handle.update(self._bar)

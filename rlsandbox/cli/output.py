"""Running a study from a command: results to stdout, all else to stderr."""

import contextlib
import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from rlsandbox.core.errors import printable

if TYPE_CHECKING:
    from rlsandbox.reports.study_results import StudyResults
    from rlsandbox.studies.study import Study


def run_study(study: "Study[Any]", out: Path | None, **options: Any) -> None:
    with interruptible(out):
        results = study.run(out, report=False, **options)
        print(results, end="\n\n", flush=True)  # the table need not wait for the figures
        for line in results.encodings():
            print(printable(f"Observations: {line}"))
        print(f"Report: {printable(str(results.report(for_papers=False)))}")
    print_board_command(results.folder)
    exit_on_failure(results)


def print_board_command(folder: Path) -> None:
    """As it can be typed: `make demo` runs the program from an environment that is not activated."""
    is_off_the_path = Path(sys.argv[0]).stem == "rlsandbox" and not shutil.which("rlsandbox")
    print(printable(f"Curves: {shlex.join([sys.argv[0] if is_off_the_path else 'rlsandbox', 'board', str(folder)])}"))


def exit_on_failure(*all_results: "StudyResults") -> None:
    if not all(results.succeeded for results in all_results):
        raise typer.Exit(1)


@contextlib.contextmanager
def interruptible(out: Path | None, made: Path | None = None) -> Iterator[None]:
    """On Ctrl-C, print the command that continues. `made` is the folder chosen where `out` was not given."""
    try:
        yield
    except KeyboardInterrupt as interrupt:
        folder = made or getattr(interrupt, "folder", None)
        words = sys.argv[1:]
        if out is None and folder is not None:
            words += ["--out", str(folder)]
        print(f"\nInterrupted. To continue:\n  {shlex.join(['rlsandbox', *words])}", file=sys.stderr)
        raise typer.Exit(130) from None

"""Getting a TensorBoard that is already open to show new runs under the paths of runs that were moved away.

It keeps a run's settings and tags for as long as it knows the run, and forgets the run only if a reload finds
the folder gone. Nothing that we could write tells it to.
"""

import contextlib
import time
from collections.abc import Mapping
from pathlib import Path

import psutil

from rlsandbox.records.events import leave_empty_events

_RELOAD_SECONDS = 7.0
"""TensorBoard rests for 5 seconds between reloads."""


def make_way_for_new_events(root: Path, moves: Mapping[Path, Path]) -> None:
    """Call this after moving folders of `root`, and before writing under their old paths.

    `moves` gives the new path for each old one that is about to be used again.
    """
    if _is_on_a_board(root):
        time.sleep(_RELOAD_SECONDS)
    for old_folder, moved_to in moves.items():  # for one that is slower, or on another machine
        leave_empty_events(old_folder, moved_to)


def _is_on_a_board(root: Path) -> bool:
    from tensorboard import manager

    with contextlib.suppress(OSError):
        for board in manager.get_all():
            with contextlib.suppress(psutil.Error):  # one that was killed stays listed
                logdir = Path(psutil.Process(board.pid).cwd(), Path(board.logdir).expanduser()).resolve()
                if root.resolve().is_relative_to(logdir) or logdir.is_relative_to(root.resolve()):
                    return True
    return False

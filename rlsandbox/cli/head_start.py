"""Workers take seconds to import PyTorch, which they can do while the command still builds its study."""

from collections.abc import Iterable
from pathlib import Path

import typer

_SLOW_IMPORTS = ("rlsandbox.agents.deep.dqn", "torch._dynamo")  # an optimizer imports the latter


def start_workers_early(
    context: typer.Context, names: Iterable[str | None], seeds: object, workers: int | None, out: Path | None
) -> None:
    """Not where runs may be stored, nor where `names` bring in the user's code, which may set up the process."""
    import joblib

    from rlsandbox.runner import worker_process

    count = min(workers or joblib.cpu_count(), seeds if isinstance(seeds, int) else 0)
    if count > 1 and not (out and out.exists()) and not any(":" in name for name in filter(None, names)):
        context.call_on_close(worker_process.stop_unused)
        worker_process.start_early(count, *_SLOW_IMPORTS)

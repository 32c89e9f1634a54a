"""`rlsandbox board`."""

from pathlib import Path
from typing import Annotated

import typer

from rlsandbox.core.errors import InputError


def board(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A results folder, or one that holds several.")],
    port: Annotated[int | None, typer.Option(metavar="N", help="[default: a free one]")] = None,
    load_fast: Annotated[
        bool, typer.Option("--load-fast/--no-load-fast", help="TensorBoard's fast loader, where it runs, or Python's.")
    ] = True,
) -> None:
    """Start TensorBoard on this machine, and print a link that opens on the comparison of the agents."""
    from rlsandbox.cli.board_server import serve
    from rlsandbox.runner.stale_events import renew_events, results_folders

    if port is not None and not 0 <= port <= 65535:
        raise InputError(f"--port must lie between 0 and 65535, not {port}.")
    folder = folder.expanduser()
    for root in results_folders(folder):
        renew_events(root)
    serve(folder, port or 0, load_fast=load_fast)

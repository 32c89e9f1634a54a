"""`rlsandbox board`."""

from pathlib import Path
from typing import Annotated, Literal

import typer


def board(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A results folder, or one that holds several.")],
    port: Annotated[int, typer.Option(metavar="N", help="[default: a free one]", show_default=False)] = 0,
    load_fast: Annotated[
        Literal["auto", "true", "false"], typer.Option("--load_fast", help="TensorBoard's own choice of loader.")
    ] = "auto",
) -> None:
    """Start TensorBoard on this machine, and print a link that opens on the comparison of the agents."""
    from rlsandbox.cli.board_server import require_free, serve
    from rlsandbox.runner.stale_events import renew_events, results_folders

    require_free(port)
    folder = folder.expanduser()
    for root in results_folders(folder):
        renew_events(root)
    if not serve(folder, port, load_fast=load_fast):
        raise typer.Exit(1)

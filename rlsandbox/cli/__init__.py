"""The command line: parse, call a study, print. Commands import what they need, so that start-up is quick."""

import gc
import io
import sys

import typer

from rlsandbox.cli import board, demo, experiments, reading, studies, tables, transfer
from rlsandbox.core.errors import InputError, printable

app = typer.Typer(
    help="A sandbox for reinforcement learning and multi-task research.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo.demo)
app.command()(experiments.run)
app.command()(transfer.transfer)
app.command()(studies.tune)
app.command()(tables.compare)
app.command()(tables.explore)
app.command()(board.board)
app.command()(reading.report)
app.command()(reading.play)
app.command("list")(reading.list_names)


def main(arguments: list[str] | None = None) -> None:
    """Exits with 0 when done, 1 when a run failed, 2 on bad usage or input, and 130 when interrupted."""
    gc.set_threshold(100_000)  # at the default, the collector takes a quarter of an import or a compilation
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console's code page may lack the letters in a user's names
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="rlsandbox")
    except (InputError, OSError) as error:
        print("rlsandbox: " + "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)

"""`rlsandbox transfer`."""

from typing import Annotated, Any

import typer

from rlsandbox.cli import options, tables
from rlsandbox.cli.head_start import start_workers_early
from rlsandbox.core.errors import InputError

Sizes = Annotated[str | None, typer.Option(metavar="LIST", help="Samples for each supervised task, such as 8,16,32.")]


def transfer(
    context: typer.Context,
    family: Annotated[
        str,
        typer.Argument(metavar="FAMILY|TABLE", help="rooms, cartpole, minigrid, teacher, digits, or a table's file."),
    ],
    seeds: options.Seeds = "10",
    steps: options.Steps = None,
    sizes: Sizes = None,
    held_out_steps: Annotated[str | None, typer.Option(metavar="N", help="The budget of a held-out env.")] = None,
    held_out_sizes: Annotated[str | None, typer.Option(metavar="LIST", help="The sizes of a held-out task.")] = None,
    arms: Annotated[
        list[str] | None,
        typer.Option("--arm", metavar="NAME", help="Only this arm and what it needs. Repeat for more."),
    ] = None,
    contrasts: Annotated[
        list[str] | None, typer.Option("--contrast", metavar="ARM,BASELINE", help="Also test these two arms.")
    ] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="A DQN: dqn-plus or file.py:Class.")] = None,
    settings: options.Settings = None,
    family_arguments: Annotated[
        list[str] | None, typer.Option("--family-arg", metavar="KEY=VALUE", help="Such as relatedness=0.5.")
    ] = None,
    threshold: Annotated[float | None, typer.Option(metavar="SCORE", help="The score that speedups are for.")] = None,
    search_rates: Annotated[
        bool, typer.Option("--search-rates", help="Find each arm's learning rate, even where the family ships one.")
    ] = False,
    target: Annotated[str | None, typer.Option(metavar="COLUMN", help="The table's column to predict.")] = None,
    task: tables.Task = None,
    held_out: Annotated[
        str | None,
        typer.Option(metavar="N|LIST", help="How many of its tasks to hold out, or their names. [default: a fifth]"),
    ] = None,
    kind: Annotated[
        str | None, typer.Option("--kind", metavar="KIND", help="classification or regression. [default: infer]")
    ] = None,
    drop: tables.Drop = None,
    keep: tables.Keep = None,
    categories: tables.Categories = None,
    texts: tables.Texts = None,
    encoders: tables.Encoders = None,
    layers: tables.Layers = None,
    split_copies: tables.SplitCopies = False,
    header: tables.Header = None,
    separator: tables.Separator = None,
    decimal: tables.Decimal = None,
    encoding: tables.Encoding = None,
    sheet: tables.Sheet = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    accept_changes: options.AcceptChanges = False,
) -> None:
    """Measure whether sharing helps, and which way of it, against matched baselines and controls."""
    if not scheduler:
        start_workers_early(context, [family, agent, *(settings or ())], options.seeds_of(seeds), workers, out)
    from rlsandbox.agents.names import as_agent
    from rlsandbox.envs.families import Family
    from rlsandbox.studies.transfer.given_tasks import built_in_family
    from rlsandbox.studies.transfer.study import TransferStudy

    of_table: dict[str, Any] = {"held_out": _held_out(held_out), "kind": kind, "drop": drop, "keep": keep}
    of_table |= {"categories": categories, "header": header, "separator": separator, "decimal": decimal}
    of_table |= {"encoding": encoding, "sheet": sheet, "texts": texts, "split_copies": split_copies or None}
    of_table |= {"encoder": tables.encoder_of(encoders, layers)}
    of_table = {name: value for name, value in of_table.items() if value is not None}
    if target is None and task is None and not of_table:
        tasks: Family = built_in_family(family, **options.values("--family-arg", family_arguments))
    elif target is None or task is None or family_arguments:
        raise InputError("these options are for a table, which takes --target and --task, and no --family-arg.")
    else:
        from rlsandbox.studies.transfer.table_family import TableFamily

        tasks = TableFamily(family, target, task, **of_table)
    study = TransferStudy(
        tasks,
        agent=None if agent is None else as_agent(agent),
        settings=options.values("--set", settings),
        seeds=options.seeds_of(seeds),
        steps=options.count("--steps", steps),
        held_out_steps=options.count("--held-out-steps", held_out_steps),
        sizes=None if sizes is None else map(options.value_of, _items(sizes)),
        held_out_sizes=None if held_out_sizes is None else map(options.value_of, _items(held_out_sizes)),
        arms=arms,
        contrasts=[tuple(_items(pair)) for pair in contrasts or ()],  # type: ignore[misc]
        threshold=threshold,
        rates="search" if search_rates else None,
    )
    tables.describe_and_run(
        study, out, workers=workers, scheduler=scheduler, overwrite=overwrite, accept_changes=accept_changes
    )


def _items(text: str) -> list[str]:
    return [item.strip().strip("'\"") for item in options.split_list(text.removeprefix("[").removesuffix("]"))]


def _held_out(text: str | None) -> int | list[str] | None:
    """As for seeds, 3 is a count, and [3] the task of that name."""
    return None if text is None else int(text) if text.isdecimal() else _items(text)

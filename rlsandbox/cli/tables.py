"""`rlsandbox compare` and `rlsandbox explore`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rlsandbox.cli import options
from rlsandbox.cli.output import run_study
from rlsandbox.core.errors import InputError, printable

if TYPE_CHECKING:
    from rlsandbox.studies.table_study import TableStudy
    from rlsandbox.studies.transfer.study import TransferStudy

TablePath = Annotated[
    Path, typer.Argument(metavar="TABLE", help="A CSV, TSV or xlsx file, or a folder of images, sounds or texts.")
]
Drop = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Leave this column out. Repeat for more.")]
Keep = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Use this column, though it looks like an identifier.")
]
Categories = Annotated[
    list[str] | None, typer.Option("--category", metavar="COLUMN", help="This column's numbers are only names.")
]
Texts = Annotated[
    list[str] | None, typer.Option("--text", metavar="COLUMN", help="This column is free text, whatever it looks like.")
]
Encoders = Annotated[
    list[str] | None,
    typer.Option(
        "--encoder",
        metavar="MODEL",
        help="For images, sounds or text: a name on the Hugging Face Hub, a folder, or COLUMN=MODEL.",
    ),
]
Layers = Annotated[
    list[str] | None,
    typer.Option(
        "--layers", "--layer", metavar="LIST", help="The encoder's: numbers, last, middle or mean, or COLUMN=LIST."
    ),
]
SplitCopies = Annotated[bool, typer.Option("--split-copies", help="Take identical rows for separate observations.")]
Task = Annotated[str | None, typer.Option(metavar="COLUMN", help="The column that names each row's task.")]
Seed = Annotated[int, typer.Option(metavar="N", help="Decides all that is random.")]
Header = Annotated[
    bool | None, typer.Option("--header/--no-header", help="Whether the first row names the columns. [default: infer]")
]
Separator = Annotated[str | None, typer.Option(metavar="MARK", help="One character, tab or space. [default: infer]")]
Decimal = Annotated[str | None, typer.Option(metavar="MARK", help="A point or a comma. [default: infer]")]
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="Such as cp1251. [default: UTF-8, UTF-16, UTF-32 or Windows-1252]")
]
Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="Of a workbook. [default: the first with a table]")]


def compare(
    table: TablePath,
    targets: Annotated[
        list[str] | None,
        typer.Option(
            "--target", metavar="COLUMN", help="The column to predict. Repeat for more. [default: a folder's class]"
        ),
    ] = None,
    kinds: Annotated[
        list[str] | None,
        typer.Option("--kind", metavar="KIND", help="classification, regression or COLUMN=KIND. [default: infer]"),
    ] = None,
    models: Annotated[
        list[str] | None,
        typer.Option("--model", "--models", metavar="NAMES", help="Only these, such as lda,svm. [default: all]"),
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Rank by accuracy, log_loss, mae, mse, r2 or roc_auc. [default: accuracy, r2]"
        ),
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Rows that share its value stay in one fold.")
    ] = None,
    split_copies: SplitCopies = False,
    task: Task = None,
    drop: Drop = None,
    keep: Keep = None,
    categories: Categories = None,
    texts: Texts = None,
    encoders: Encoders = None,
    layers: Layers = None,
    folds: Annotated[int | None, typer.Option(metavar="N", help="[default: 10 up to 2,000 rows, then 5]")] = None,
    repeats: Annotated[int | None, typer.Option(metavar="N", help="[default: 3 up to 10,000 rows, then 1]")] = None,
    seed: Seed = 0,
    header: Header = None,
    separator: Separator = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    accept_changes: options.AcceptChanges = False,
) -> None:
    """Find which learner suits a table, by cross-validation."""
    from rlsandbox.studies.comparison.study import Comparison

    comparison = Comparison(
        table,
        targets,
        models=[name.strip() for text in models for name in options.split_list(text)] if models else None,
        metric=metric,
        kind=_by_column("--kind", kinds or []),
        group=group,
        split_copies=split_copies,
        task=task,
        categories=categories or (),
        texts=texts or (),
        encoder=encoder_of(encoders, layers),
        drop=drop or (),
        keep=keep or (),
        folds=folds,
        repeats=repeats,
        seed=seed,
        header=header,
        separator=separator,
        decimal=decimal,  # type: ignore[arg-type]
        encoding=encoding,
        sheet=sheet,
    )
    describe_and_run(
        comparison, out, workers=workers, scheduler=scheduler, overwrite=overwrite, accept_changes=accept_changes
    )


def explore(
    table: TablePath,
    max_clusters: Annotated[int, typer.Option(metavar="N", help="The largest k to try.")] = 10,
    drop: Drop = None,
    keep: Keep = None,
    categories: Categories = None,
    texts: Texts = None,
    encoders: Encoders = None,
    layers: Layers = None,
    seed: Seed = 0,
    header: Header = None,
    separator: Separator = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    accept_changes: options.AcceptChanges = False,
) -> None:
    """Cluster a table that has no target, and map it in two dimensions."""
    from rlsandbox.studies.exploration.study import Exploration

    exploration = Exploration(
        table,
        max_clusters=max_clusters,
        drop=drop or (),
        keep=keep or (),
        categories=categories or (),
        texts=texts or (),
        encoder=encoder_of(encoders, layers),
        seed=seed,
        header=header,
        separator=separator,
        decimal=decimal,  # type: ignore[arg-type]
        encoding=encoding,
        sheet=sheet,
    )
    describe_and_run(
        exploration, out, workers=workers, scheduler=scheduler, overwrite=overwrite, accept_changes=accept_changes
    )


def describe_and_run(study: "TableStudy[Any] | TransferStudy", out: Path | None, **how: Any) -> None:
    if plan := study.describe():
        print(*map(printable, plan.split("\n")), sep="\n", end="\n\n", flush=True)
    run_study(study, out, **how)


def encoder_of(models: list[str] | None, layers: list[str] | None) -> Any:
    from rlsandbox.encoders.kinds import Encoder

    chosen = [_by_column("--encoder", models or []) or None, _by_column("--layers", layers or []) or None]
    if columns := [column for each in chosen if isinstance(each, dict) for column in each]:
        if any(isinstance(each, str) for each in chosen):
            raise InputError("Give both --encoder and --layers by column, or neither.")
        return {column: Encoder(*((each or {}).get(column) for each in chosen)) for column in columns}
    return Encoder(*chosen) if any(chosen) else None


def _by_column(option: str, texts: list[str]) -> Any:
    """One value for all columns, or a dict. A folder's name may hold an equals sign."""
    if len(texts) == 1 and ("=" not in texts[0] or Path(texts[0]).is_dir()):
        return texts[0]
    if not all("=" in text for text in texts):
        raise InputError(f"Give {option} once for all columns, or as COLUMN=VALUE for each.")
    return {column: value for column, _, value in (text.rpartition("=") for text in texts)}

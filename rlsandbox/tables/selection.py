"""Which columns a learner may see, and as what."""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

import pandas as pd

from rlsandbox.core.errors import InputError, require_extra
from rlsandbox.encoders.kinds import SUFFIXES, ItemKind, resolved
from rlsandbox.tables.columns import MAX_CATEGORIES, Column, item_kind
from rlsandbox.tables.features import Features, describe_left_out
from rlsandbox.tables.identifiers import holds_serial_dates, is_identifier, is_repeating_identifier
from rlsandbox.tables.spelling import OBJECT, PATH, SOME_WORDS, plain_words
from rlsandbox.tables.table import Table

if TYPE_CHECKING:
    from rlsandbox.encoders.items import Items

Names = str | Iterable[str]


def find_columns(table: Table, names: Names) -> list[str]:
    """The table's own spelling of one name or several, each once."""
    return list(dict.fromkeys(map(table.find, [names] if isinstance(names, str | int) else names)))


def select_features(
    table: Table,
    *,
    drop: Names = (),
    keep: Names = (),
    categories: Names = (),
    texts: Names = (),
    reserved: Collection[str] = (),
    task: str | None = None,
) -> Features:
    """Every usable column but those dropped or reserved. `keep` spares one that looks like an identifier.

    The numbers in `categories` are only names. With a `task` column, so is an identifier that repeats.
    The columns in `texts` are free text, whatever they look like.
    """
    excluded, kept = {*find_columns(table, drop), *reserved, *table.labels, task}, find_columns(table, keep)
    named, prose = find_columns(table, categories), find_columns(table, texts)
    if name := next((name for name in named if name in prose), None):
        raise InputError(f"{name!r} is named as a category, but it is a text too. Choose one.")
    meant = [*(name for name in named if name != task), *prose, *(name for name in kept if name in table.labels)]
    if unused := [name for name in meant if name in excluded]:
        raise InputError(f"{unused[0]!r} is named as a category, as a text or to keep, but it is no feature.")
    values, left_out = {}, {}
    kinds: dict[str, ItemKind] = {}
    for name, column in table.columns.items():
        if name in excluded:
            continue
        if column.fault and name not in (*named, *prose):
            raise InputError(f"{table.source}, {column.fault}")
        if column.values.nunique(dropna=False) == 1 and not (task and column.written is not None):
            left_out[name] = "it is empty" if column.kind == "empty" else "it never varies"
        elif name in prose or (column.kind == "text" and name not in named):
            kinds[name] = "text"
        elif name in kept and column.kind == "category":
            values[name] = column.as_written
        elif name in named or (task and name not in kept and is_repeating_identifier(name, column)):
            values[name] = column.names
        elif column.kind in ("image", "sound"):
            kinds[name] = column.kind
        elif column.kind == "date":
            left_out[name] = "it holds dates; turn them into numbers to use them"
        elif name not in kept and (
            is_identifier(name, column) or (_names_files(column) and column.values.nunique() > MAX_CATEGORIES)
        ):
            left_out[name] = _why_no_feature(table, column)
        elif name not in kept and holds_serial_dates(name, column):
            left_out[name] = "it looks like dates saved as serial numbers; keep it by name (--keep) to use them"
        else:
            values[name] = column.values
    for name in [name for name in kinds if values and name not in prose and _holds_set_phrases(table.columns[name])]:
        values[name] = table.columns[name].values
        del kinds[name]
    values = {name: values[name] for name in table.columns if name in values}  # in the table's order again
    if not values and not kinds:  # then words that are too few or too capitalised to pass for prose are all there is
        kinds = {name: "text" for name in left_out if _may_be_text(table.columns[name])}
        left_out = {name: reason for name, reason in left_out.items() if name not in kinds}
    if not values and not kinds:
        raise InputError(" ".join(["No column is left to learn from.", *describe_left_out(left_out)]))
    if task:
        values[task] = _task_names(table, task)
    items = {name: _read_items(table, name, kind) for name, kind in kinds.items()}
    values |= {name: own.cells.fillna("") if own.kind == "text" else own.keys for name, own in items.items()}
    features = Features(pd.DataFrame(values).reset_index(drop=True), left_out, task, items)
    features.require_memory()
    return features


def _holds_set_phrases(column: Column) -> bool:
    """Such as diagnoses, or a survey's ticked boxes. Beside other features they are a category."""
    texts = column.values.dropna()
    return column.kind == "text" and len(texts) >= 3 * texts.nunique() and texts.map(plain_words).median() < 8


def _names_files(column: Column) -> bool:
    return column.kind == "category" and item_kind(column.values.dropna().unique(), len(column.values)) in SUFFIXES


def _may_be_text(column: Column) -> bool:
    has_words = column.kind == "category" and column.values.nunique() > 1 and column.mostly(SOME_WORDS)
    return has_words and not (column.mostly(PATH) or column.mostly(OBJECT))


def _why_no_feature(table: Table, identifier: Column) -> str:
    if _names_files(identifier):
        return f"none of its files is there, such as {resolved(table.root, identifier.as_written.dropna().iloc[0])}"
    if identifier.mostly(OBJECT):
        return "it holds objects; give images and sounds as the paths of files, and arrays as a column for each number"
    other = ", or name it as a text (--text)" if _may_be_text(identifier) else ""
    return f"it looks like an identifier; keep it by name (--keep) if it is not{other}"


def _read_items(table: Table, name: str, kind: ItemKind) -> "Items":
    require_extra(
        "encoders", ("huggingface_hub", "soundfile", "transformers"), f"The {kind} column {name!r}, unless you drop it,"
    )
    from rlsandbox.encoders.items import Items

    column = table.columns[name]
    if kind == "text" and not table.labels and column.mostly(PATH):  # a path often spells out its class
        raise InputError(f"{name!r} holds paths, not text. Put the texts in the table, or give a folder of .txt files.")
    return Items(kind, (column.names if column.kind == "number" else column.as_written).rename(name), table.root)


def _task_names(table: Table, task: str) -> pd.Series:
    names = table.columns[task].names
    if names.isna().any():
        place = f"{table.source}, {names.index.name} {names.isna().idxmax()}"
        raise InputError(f"{place}: the task {task!r} is missing. Fill it in on every row.")
    if not 1 < names.nunique() < len(names):
        found = "one value" if names.nunique() == 1 else "another value on every row"
        raise InputError(f"{task!r} has {found}, so it names no tasks. Choose a column whose values each have rows.")
    return names

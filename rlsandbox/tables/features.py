"""Which columns a learner may see, and how they become a matrix of numbers."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler, TargetEncoder

from rlsandbox.core.errors import InputError, require_extra, require_memory
from rlsandbox.core.kinds import Kind
from rlsandbox.encoders.kinds import ItemKind, resolved
from rlsandbox.tables.columns import MAX_CATEGORIES, Column
from rlsandbox.tables.identifiers import holds_serial_dates, is_identifier, is_repeating_identifier
from rlsandbox.tables.spelling import OBJECT, PATH, SOME_WORDS
from rlsandbox.tables.table import Table

if TYPE_CHECKING:
    from rlsandbox.encoders.items import Items

MAX_ONE_HOT_TASKS = 200
ITEM_WEIGHT = 10
"""An item's hundreds of columns together vary as much as this many others, so that they drown none of those."""

Names = str | Iterable[str]


@dataclass(frozen=True)
class Features:
    frame: pd.DataFrame
    """Floats and text as they were read: nothing here was learned from any row."""
    left_out: dict[str, str]
    """The reason for each column that was judged useless or misleading."""
    task: str | None = None
    """The column that names each row's task, if the table has tasks. Then no category is merged with others."""
    items: dict[str, "Items"] = field(default_factory=dict)
    """The columns of images, sounds and texts, until they are embedded. `frame` has a key to a file's content."""
    vectors: dict[str, list[str]] = field(default_factory=dict)
    """From then on: the columns of `frame` that stand for each. A text without any stands for itself, by TF-IDF."""

    @property
    def as_read(self) -> pd.DataFrame:
        return self.frame.drop(columns=[column for own in self.vectors.values() for column in own])

    @property
    def numbers(self) -> list[str]:
        return list(self.as_read.select_dtypes("number"))  # type: ignore[arg-type]

    @property
    def categories(self) -> list[str]:
        return list(self.as_read.columns.drop([*self.numbers, *self.items, *self.vectors]))

    @property
    def has_items(self) -> bool:
        return bool(self.items or self.vectors)

    @property
    def many_valued(self) -> list[str]:
        """The categories that are too many for a column each."""
        counts = self.frame[self.categories].nunique(dropna=False)
        return [name for name in self.categories if counts[name] > self._most_one_hot(name)]

    @property
    def width(self) -> int:
        """The most columns that one-hot encoding can give."""
        counts = self.frame[self.categories].nunique(dropna=False)
        one_hot = sum(min(int(counts[name]), self._most_one_hot(name)) for name in self.categories)
        return len(self.numbers) + sum(map(len, self.vectors.values())) + one_hot

    def require_memory(self) -> None:
        """Encoding and fitting hold a few copies of the matrix at once."""
        size = 4 * 8 * len(self.frame) * self.width
        require_memory(size, "Learning from the encoded table", "Drop some columns or rows.")

    @property
    def embedded(self) -> list[str]:
        return [name for name in self.many_valued if name != self.task] if self.task else []

    def encoder(self, kind: Kind = "regression") -> ColumnTransformer:
        """An unfitted transformer from `frame` to a dense, finite, standardised matrix.

        With tasks, it is fitted with a target of this `kind`, whose mean stands for a many-valued category.
        """
        if self.task is None:
            return self._columns(self.categories, max_categories=MAX_CATEGORIES)
        means = TargetEncoder(target_type="continuous" if kind == "regression" else "auto")
        many = self.many_valued
        few = [name for name in self.categories if name not in many]
        return self._columns(few, ("means", make_pipeline(means, StandardScaler()), many))

    def sparse_encoder(self) -> ColumnTransformer:
        """With a column for every category, however many."""
        return self._columns(self.categories, sparse_output=True)

    def network_encoder(self) -> ColumnTransformer:
        """For a network that is told the task apart. Its last columns are codes for the `embedded` categories."""
        codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2)
        few = [name for name in self.categories if name not in (self.task, *self.embedded)]
        return self._columns(few, ("codes", codes, self.embedded))

    def describe(self) -> str:
        embedded = f", {len(self.items or self.vectors)} embedded" if self.has_items else ""
        lines = [f"Features: {len(self.numbers)} numeric, {len(self.categories)} categorical{embedded}."]
        lines += [f"Left out {name!r}: {reason}." for name, reason in self.left_out.items()]
        if self.task is None:
            merged = f"keeps its {MAX_CATEGORIES - 1} commonest categories; the rest count as one."
            lines += [f"{name!r} {merged}" for name in self.many_valued]
        lines += [f"{name!r} has many values, so the networks learn an embedding of it." for name in self.embedded]
        return "\n".join(lines)

    def _most_one_hot(self, name: str) -> int:
        return MAX_ONE_HOT_TASKS if name == self.task else MAX_CATEGORIES

    def _columns(self, one_hot: list[str], *others: tuple[str, object, list[str]], **how: object) -> ColumnTransformer:
        scale = make_pipeline(SimpleImputer(strategy="median", keep_empty_features=True), StandardScaler())
        encoder = OneHotEncoder(**{"handle_unknown": "infrequent_if_exist", "sparse_output": False} | how)
        items, weights = [], {}
        for number, (name, columns) in enumerate(self.vectors.items()):
            standard = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler())
            words = TfidfVectorizer(sublinear_tf=True, token_pattern=r"\w+|[^\w\s]")  # its rows have length 1
            items.append((f"item {number}", standard if columns else words, columns or name))
            weights[f"item {number}"] = (ITEM_WEIGHT / max(1, len(columns))) ** 0.5
        parts = [("numbers", scale, self.numbers), ("categories", encoder, one_hot), *items, *others]
        return ColumnTransformer(parts, transformer_weights=weights or None)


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
    for name in [*named, *prose]:
        role = "a category" if name in named else "a text"
        if (name in excluded and (name != task or name in prose)) or (name in named and name in prose):
            raise InputError(
                f"{name!r} is named as {role}, but it is {'no feature' if name in excluded else 'a text too'}."
            )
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
            if (
                table.labels
                or name in kept
                or any(resolved(table.root, cell).exists() for cell in column.values.dropna())
            ):
                kinds[name] = column.kind
            else:  # such as the names of the files that a table of measurements was made from
                left_out[name] = (
                    f"none of its files is there, such as {resolved(table.root, column.values.dropna().iloc[0])}"
                )
        elif column.kind == "date":
            left_out[name] = "it holds dates; turn them into numbers to use them"
        elif name not in kept and is_identifier(name, column):
            left_out[name] = _why_no_feature(column)
        elif name not in kept and holds_serial_dates(name, column):
            left_out[name] = "it looks like dates saved as serial numbers; keep it by name (--keep) to use them"
        else:
            values[name] = column.values
    if not values and not kinds:  # then words that are too few or too capitalised to pass for prose are all there is
        kinds = {name: "text" for name in left_out if _may_be_text(table.columns[name])}
        left_out = {name: reason for name, reason in left_out.items() if name not in kinds}
    if not values and not kinds:
        reasons = "".join(f" Left out {name!r}: {reason}." for name, reason in left_out.items())
        raise InputError(f"No column is left to learn from.{reasons}")
    if task:
        values[task] = _task_names(table, task)
    items = {name: _read_items(table, name, kind) for name, kind in kinds.items()}
    values |= {name: own.cells.fillna("") if own.kind == "text" else own.keys for name, own in items.items()}
    features = Features(pd.DataFrame(values).reset_index(drop=True), left_out, task, items)
    features.require_memory()
    return features


def _may_be_text(column: Column) -> bool:
    has_words = column.kind == "category" and column.values.nunique() > 1 and column.mostly(SOME_WORDS)
    return has_words and not (column.mostly(PATH) or column.mostly(OBJECT))


def _why_no_feature(identifier: Column) -> str:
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


def rows_by_task(tasks: pd.Series) -> dict[str, np.ndarray]:
    """The positions of each task's rows, in the order in which the tasks first appear."""
    return cast(dict[str, np.ndarray], tasks.groupby(tasks.to_numpy(), sort=False).indices)


def describe_tasks(column: str, tasks: pd.Series) -> str:
    sizes = tasks.value_counts()
    span = f"{sizes.min():,} to {sizes.max():,} rows (median {sizes.median():,.0f})"
    return f"Tasks: {len(sizes):,} by {column!r}, with {span}."


def _task_names(table: Table, task: str) -> pd.Series:
    names = table.columns[task].names
    if names.isna().any():
        place = f"{table.source}, {names.index.name} {names.isna().idxmax()}"
        raise InputError(f"{place}: the task {task!r} is missing. Fill it in on every row.")
    if not 1 < names.nunique() < len(names):
        found = "one value" if names.nunique() == 1 else "another value on every row"
        raise InputError(f"{task!r} has {found}, so it names no tasks. Choose a column whose values each have rows.")
    return names

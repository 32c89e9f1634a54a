"""What the studies of a table share: an account of what was read, the data's identity, and previews of its items."""

import os
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypedDict

import pandas as pd

from rlsandbox.core.fingerprints import digest
from rlsandbox.records.run_folder import RunRecord
from rlsandbox.runner import Job, Launch
from rlsandbox.studies.previews import Previews
from rlsandbox.studies.study import ResultsT, Study
from rlsandbox.studies.table_results import TableDetails
from rlsandbox.tables.embedding import Embedded
from rlsandbox.tables.features import Features
from rlsandbox.tables.spelling import DecimalMark
from rlsandbox.tables.table import Table

TableLike = str | os.PathLike[str] | pd.DataFrame


class Reading(TypedDict, total=False):
    """Settles what a file leaves ambiguous."""

    header: bool | None
    separator: str | None
    decimal: DecimalMark | None
    encoding: str | None
    sheet: str | None


class TableStudy(Study[ResultsT]):
    """`features` are those that were read, before they were `embedded`."""

    def __init__(
        self, source: TableLike, table: Table, features: Features, embedded: Embedded, plan: list[str], jobs: list[Job]
    ) -> None:
        self.name = table_name(source)
        self._title = "a DataFrame" if isinstance(source, pd.DataFrame) else Path(source).absolute().name
        self._table, self._features, self._encoders, self._jobs = table, features, embedded.encoders, jobs
        self._plan = "\n".join([*plan, *embedded.account])

    @abstractmethod
    def rows_shown(self, run: RunRecord) -> Iterable[int]:
        """Those whose items a report may show for this finished run."""

    def describe(self) -> str:
        """What was read, and what will be done with it."""
        return f"{self._table.describe()}\n{self._plan}"

    def details(self) -> TableDetails:
        return TableDetails(
            table=self._title,
            account=[*self._table.overview(), *self._plan.split("\n")],
            columns={name: column.describe() for name, column in self._table.columns.items()},
            encoders=self._encoders,
        )

    def execute(self, launch: Launch) -> None:
        launch.ledger.manifest.details = self.details().model_dump()
        runs = [run for own in launch.execute(self._jobs).values() for run in own if run.status == "finished"]
        if self._features.items:
            rows = {row for run in runs for row in self.rows_shown(run)}
            Previews.store(launch.folder, features_digest(self._features), self._features.items, rows)


def table_name(source: TableLike) -> str:
    return "table" if isinstance(source, pd.DataFrame) else Path(source).absolute().stem


def features_digest(features: Features) -> str:
    """Of the values that were read, so the same table saved in another way is still the same."""
    frame = features.as_read
    return digest(list(frame), pd.util.hash_pandas_object(frame, index=False).to_numpy())


def encoder_settings(encoders: Mapping[str, Any]) -> dict[str, str]:
    """For a job's identity. A local folder may move, so its name is left out."""
    return {
        f"encoder of {column}": f"revision {each['revision']}, layers {each['layers']}"
        for column, each in encoders.items()
    }


def vectors_digest(features: Features) -> dict[str, object]:
    """For what a job is made of. After an upgrade they may differ, and a stored seed then tells if that matters."""
    vectors = [features.frame[columns].to_numpy() for columns in features.vectors.values()]
    return {"the embeddings": digest(vectors)} if vectors else {}

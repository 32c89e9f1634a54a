"""What the studies of a table share: an account of what was read, and the data's identity."""

import os
from pathlib import Path
from typing import TypedDict

import pandas as pd

from rlsandbox.core.fingerprints import digest
from rlsandbox.runner import Job, Launch
from rlsandbox.studies.study import ResultsT, Study
from rlsandbox.studies.table_results import TableDetails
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
    def __init__(self, source: TableLike, table: Table, plan: str, jobs: list[Job]) -> None:
        self.name = "table" if isinstance(source, pd.DataFrame) else Path(source).stem
        self._title = "a DataFrame" if isinstance(source, pd.DataFrame) else Path(source).name
        self._table, self._plan, self._jobs = table, plan, jobs

    def describe(self) -> str:
        """What was read, and what will be done with it."""
        return f"{self._table.describe()}\n{self._plan}"

    def details(self) -> TableDetails:
        return TableDetails(
            table=self._title,
            account=[*self._table.overview(), *self._plan.split("\n")],
            columns={name: column.describe() for name, column in self._table.columns.items()},
        )

    def execute(self, launch: Launch) -> None:
        launch.ledger.manifest.details = self.details().model_dump()
        launch.execute(self._jobs)


def features_digest(features: Features) -> str:
    """Of the values that were read, so the same table saved in another way is still the same."""
    return digest(list(features.frame), pd.util.hash_pandas_object(features.frame, index=False).to_numpy())

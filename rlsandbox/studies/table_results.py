"""What the results of the studies of a table share."""

from typing import Any

import pandas as pd

from rlsandbox.records.manifest import Details
from rlsandbox.reports.report import ReportTable
from rlsandbox.reports.study_results import StudyResults


class TableDetails(Details):
    table: str
    """Its name, for a title."""
    account: list[str]
    """What was read, and what was done with it."""
    columns: dict[str, str]
    """What each holds."""
    encoders: dict[str, dict[str, Any]] = {}  # noqa: RUF012 (pydantic copies it)
    """For each column of images, sounds or texts: the model, its revision and the layers."""


class TableResults(StudyResults):
    def accounts(self) -> list[ReportTable]:
        """What each folder's last launch read."""
        distinct = {tuple(each.account): each for each in map(TableDetails.of, self.manifests)}
        return [
            ReportTable(
                "What was read",
                " ".join(each.account),
                pd.DataFrame(list(each.columns.items()), columns=["column", "holds"]),
            )
            for each in distinct.values()
        ]

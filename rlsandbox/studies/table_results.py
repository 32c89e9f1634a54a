"""What the results of the studies of a table share."""

import pandas as pd

from rlsandbox.reports.report import ReportTable
from rlsandbox.reports.study_results import StudyResults


class TableResults(StudyResults):
    def accounts(self) -> list[ReportTable]:
        """What each folder's last launch read."""
        notes = {repr(manifest.notes["account"]): manifest.notes for manifest in self.manifests}
        return [
            ReportTable(
                "What was read",
                " ".join(each["account"]),
                pd.DataFrame(list(each["columns"].items()), columns=["column", "holds"]),
            )
            for each in notes.values()
        ]

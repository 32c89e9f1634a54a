"""The results of a search: the winner and the defaults on fresh seeds, with the trials beside them."""

from typing import Any

import pandas as pd

from rlsandbox.core.errors import InputError
from rlsandbox.reports import formatting
from rlsandbox.reports.learning_results import final_scores
from rlsandbox.reports.report import ReportTable
from rlsandbox.reports.series import Series
from rlsandbox.reports.statistics import t_interval
from rlsandbox.studies.experiment.results import Results
from rlsandbox.studies.tuning.stored import SearchDetails, WinnerDetails

DEFAULTS, TUNED = "defaults", "tuned"


class TuningResults(Results):
    study = "tuning"
    csv_names = (*Results.csv_names, "trials.csv")

    @property
    def best_settings(self) -> dict[str, Any]:
        """The winner's values for the settings that were searched."""
        if (winner := self._winner()) is None:
            raise InputError("the search has no winner yet.")
        return self._searched(winner)

    def trials(self) -> pd.DataFrame:
        """Each trial's settings and score. The best of these scores is too high: it was chosen for being so."""
        rows = [
            {
                "trial": series.learner,
                **self._searched(series),
                "score": t_interval(final_scores(series)).estimate,
                "failed": len(series.having("failed")),
            }
            for series in self.searches[: self._search.trials]
        ]
        return pd.DataFrame(rows, columns=["trial", *self._search.searched, "score", "failed"])

    def title(self) -> str:
        identity = self.series[0].group.identity
        return f"Tuning {identity['agent']} on {self.series[0].problem}"

    def findings(self) -> list[str]:
        if (winner := self._winner()) is None:
            return [f"There is no winner yet, after {len(self.searches)} trials.", *super().findings()]
        settings = " ".join(f"--set {name}={value}".replace(", ", ",") for name, value in self.best_settings.items())
        trials = self.trials()
        won, failed = WinnerDetails.of(winner.group), (trials.failed > 0).sum()
        return [
            f"Trial {won.trial} of {won.among or len(trials)} won{f' ({failed} failed)' if failed else ''}: {settings}",
            "The figures here come from seeds that no trial used.",
            *super().findings(),
        ]

    def other_tables(self) -> list[ReportTable]:
        trials = self.trials().sort_values("score", ascending=False, kind="stable")
        cells = trials.map(lambda cell: formatting.number(cell) if isinstance(cell, float) else cell)
        caption = "Best first, on the search's own seeds. The top scores are too high: they were chosen for being so."
        return [*super().other_tables(), ReportTable("Trials", caption, cells)]

    def csv_files(self) -> dict[str, pd.DataFrame]:
        return super().csv_files() | {"trials.csv": self.trials()}

    @property
    def _search(self) -> SearchDetails:
        return SearchDetails.of(self.manifest)

    def _winner(self) -> Series | None:
        return next((series for series in self.series if series.group.learner == TUNED), None)

    def _searched(self, series: Series) -> dict[str, Any]:
        return {name: series.group.identity["settings"].get(name) for name in self._search.searched}

"""How every study is run."""

import itertools
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Generic, TypeVar

from rlsandbox.reports.study_results import StudyResults
from rlsandbox.runner import Launch

ResultsT = TypeVar("ResultsT", bound=StudyResults)


class Study(ABC, Generic[ResultsT]):
    """A study checks all its input when it is made, so `run` starts only on what can work."""

    results_class: type[ResultsT]
    name: str
    """For the progress bar, and for the folder when none is given."""

    @abstractmethod
    def execute(self, launch: Launch) -> None:
        """Hand the study's jobs to the launch, in as many stages as it needs."""

    def read(self, folder: Path) -> ResultsT:
        return self.results_class(folder)

    def run(
        self,
        out: str | Path | None = None,
        *,
        workers: int | None = None,
        scheduler: Any = None,
        overwrite: bool = False,
        accept_changes: bool = False,
        progress: bool = True,
        report: bool = True,
    ) -> ResultsT:
        """Run what `out` does not hold yet. Without `out`, each call gets a new folder under runs/.

        `workers` defaults to one for each core; with 1, runs happen in this process. `scheduler` is a Dask
        address or client. Stored runs that differ from those asked for are refused, unless `overwrite` moves them
        aside, or `accept_changes` keeps them after an edit to code.
        """
        study, csv_names = self.results_class.study, self.results_class.csv_names
        options = {"workers": workers, "scheduler": scheduler, "progress": progress}
        options |= {"overwrite": overwrite, "accept_changes": accept_changes}
        with Launch(study, self.name, out, csv_names=csv_names, **options) as launch:
            self.execute(launch)
            launch.finish()
            results = self.read(launch.folder)
            results.succeeded = launch.succeeded
            results.write_csv_files()
            if report:
                results.report(for_papers=False)
        return results


def unreported_seeds(count: int, reported: list[int]) -> list[int]:
    """Seeds for choosing settings. A score on the seeds that chose it would be too high."""
    taken = set(reported)
    return list(itertools.islice((seed for seed in itertools.count(1_000_000) if seed not in taken), count))

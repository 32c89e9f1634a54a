"""The progress of a launch's runs."""

from collections.abc import Sequence

from rlsandbox.core.progress import Bar
from rlsandbox.runner.workers import Pending


class ProgressBar(Bar):
    def __init__(self, title: str, runs: Sequence[Pending], *, visible: bool) -> None:
        super().__init__(title, len(runs), "runs", work=sum(run.job.weight for run in runs), visible=visible)
        self._shares: dict[Pending, float] = {}

    def advance(self, run: Pending, share: float, ended: int = 0) -> None:
        self.step((share - self._shares.get(run, 0.0)) * run.job.weight, ended)
        self._shares[run] = share

    def end(self, run: Pending) -> None:
        self.advance(run, 1.0, ended=1)

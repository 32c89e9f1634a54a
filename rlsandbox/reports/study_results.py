"""What the results of every kind of study share: reading folders, counting failures, writing the report."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from rlsandbox.core.errors import InputError, printable, suggestion
from rlsandbox.core.plain import object_name
from rlsandbox.core.privacy import without_home
from rlsandbox.records.files import write_csv
from rlsandbox.records.manifest import Manifest
from rlsandbox.records.run_folder import RunRecord
from rlsandbox.reports import formatting
from rlsandbox.reports.report import Chart, Gallery, Report, ReportTable
from rlsandbox.reports.series import Series, read_series

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class StudyResults(ABC):
    """One or more results folders, finished or not."""

    study: ClassVar[str]
    """The name of the study's folder in rlsandbox/studies."""
    csv_names: ClassVar[tuple[str, ...]]
    """All that `csv_files` may give. A launch needs them beforehand, to spare a user's file of the same name."""

    def __init__(self, *folders: str | Path, accept_changes: bool = False) -> None:
        self.folders = list({Path(folder).resolve(): Path(folder) for folder in folders}.values())
        self.manifests = [Manifest.read(folder) for folder in self.folders]
        everything = read_series(self.folders, self.manifests, accept_changes=accept_changes)
        self.series = [series for series in everything if not series.group.search]
        self.searches = [series for series in everything if series.group.search]
        """Runs that only served to choose settings. They are never reported as results."""
        self.succeeded = True
        """False where these come from a launch that left a run of its own failed or unfinished."""

    @property
    def folder(self) -> Path:
        return self.folders[0]

    @property
    def manifest(self) -> Manifest:
        return self.manifests[0]

    @property
    def failures(self) -> list[RunRecord]:
        return [run for series in self.series for run in series.having("failed")]

    @property
    def incomplete(self) -> bool:
        return any(run.status != "finished" for series in self.series for run in series.runs)

    @abstractmethod
    def title(self) -> str: ...

    @abstractmethod
    def findings(self) -> list[str]:
        """What the numbers allow one to say, in sentences."""

    @abstractmethod
    def main_table(self) -> ReportTable: ...

    @abstractmethod
    def other_tables(self) -> list[ReportTable]: ...

    @abstractmethod
    def charts(self) -> list[Chart]: ...

    def galleries(self) -> list[Gallery]:
        return []

    @abstractmethod
    def csv_files(self) -> dict[str, pd.DataFrame]:
        """By file name. Each must be one of `csv_names`."""

    def metrics(self) -> pd.DataFrame:
        """A row for each number that a run has logged, unless that run failed.

        `step` counts env steps, samples or folds. A budget of episodes adds `episode`, by which seeds line up.
        """
        rows = [
            (series.problem, series.learner, run.seed, *row)
            for series in self.series
            for run in series.runs
            if run.status != "failed"
            for row in run.metrics.rows()
        ]
        frame = pd.DataFrame(rows, columns=["env", "agent", "seed", "step", "tag", "value", "episode"])
        return frame if any(series.group.unit == "episode" for series in self.series) else frame.drop(columns="episode")

    def plot(self) -> "Figure":
        """The study's main figure."""
        return self.charts()[0].figure

    def verdict(self) -> list[str]:
        problems = []
        for series in self.series:
            subject, total = f"{series.learner} on {series.problem}", len(series.runs)
            if failed := series.having("failed"):
                problems.append(
                    f"{subject}: {len(failed)} of {total} runs failed, so it has no score "
                    f"(seed {failed[0].seed}: {failed[0].error.rstrip('.')})."
                )
            elif unfinished := series.having("unfinished"):
                problems.append(f"{subject}: {len(unfinished)} of {total} runs have not finished and are not scored.")
        notes = self._said_once(lambda series: [note for run in series.runs for note in run.notes])
        return problems + self._said_once(lambda series: series.caveats) + self.findings() + notes

    def encodings(self) -> list[str]:
        """How the agents see each env's observations."""
        return self._said_once(lambda series: filter(None, [series.group.details.get("encoding")]))

    def _said_once(self, about: Callable[[Series], Iterable[str]]) -> list[str]:
        learners: dict[tuple[str, str], list[str]] = {}
        for series in self.series:
            for note in dict.fromkeys(about(series)):
                learners.setdefault((series.problem, note), []).append(series.learner)
        return [f"{formatting.listed(names)} on {problem}: {note}" for (problem, note), names in learners.items()]

    def write_csv_files(self) -> None:
        for name, table in self.csv_files().items():
            assert name in self.csv_names
            write_csv(self.folder / name, table)

    def report(self, out: str | Path | None = None, *, for_papers: bool = True) -> Path:
        """Write report.html, and `for_papers` also figures as PNG and PDF and the table as Markdown and LaTeX."""
        if out is None and len(self.folders) > 1:
            raise InputError("a report on several folders needs a folder of its own: report(out).")
        folder = self.folder if out is None else Path(out)
        launches = {launch.command: launch for manifest in self.manifests for launch in manifest.launches}
        settings = [(f"{s.learner} on {s.problem}", _described(s)) for s in self.series]
        all_tables = [self.main_table(), *self.other_tables()]
        verdict = list(map(without_home, self.verdict()))
        report = Report(
            self.title(), verdict, all_tables, self.charts(), settings, list(launches.values()), self.galleries()
        )
        return report.write(folder, for_papers=for_papers)

    def find(self, problem: str, learner: str) -> Series:
        for kind, label, known in (
            ("env", problem, [series.problem for series in self.series]),
            ("agent", learner, [series.learner for series in self.series if series.problem == problem]),
        ):
            if label not in known:
                raise InputError(f"no {kind} {label!r} in these results. {suggestion(label, known)}")
        return next(series for series in self.series if (series.problem, series.learner) == (problem, learner))

    def __repr__(self) -> str:
        return "\n".join([formatting.to_text(self.main_table().cells), "", *map(printable, self.verdict())])

    def _repr_html_(self) -> str:
        import html

        verdict = "".join(f"<p>{html.escape(sentence)}</p>" for sentence in self.verdict())
        table = self.main_table().cells.to_html(index=False)
        # Without this class, Jupyter would typeset whatever stands between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}{verdict}</div>'


def _described(series: Series) -> str:
    identity = series.group.identity
    span = formatting.spanned([run.seed for run in series.runs])
    facts: dict[str, Any] = {name: identity[name] for name in ("agent", "budget") if name in identity}
    facts |= {"engine": series.engine} if series.engine else {}
    facts |= {"observations": seen} if (seen := series.group.details.get("encoding")) else {}
    facts |= {"seeds": span, **identity.get("env", {}).get("arguments", {}), **identity.get("settings", {})}
    harmless = [
        f". On {change.launch[:10]} a rerun came out the same after this: {change.what}"
        for change in series.group.changes
        if change.kind == "harmless"
    ]
    return ", ".join(f"{name}={object_name(value) or value}" for name, value in facts.items()) + "".join(harmless)

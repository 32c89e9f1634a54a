"""What the results of every kind of study share: reading folders, counting failures, writing the report."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from rlsandbox.core.errors import InputError, printable, suggestion
from rlsandbox.core.plain import object_name
from rlsandbox.records.files import write_csv
from rlsandbox.records.manifest import Conditions, Group, Manifest
from rlsandbox.records.metrics import count_silence_as_failure
from rlsandbox.records.run_folder import RunFolder, RunRecord
from rlsandbox.reports import formatting
from rlsandbox.reports.report import Chart, Report, ReportTable

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass
class Series:
    """One learner on one problem, over its seeds."""

    problem: str
    learner: str
    group: Group
    root: Path
    runs: list[RunRecord] = field(default_factory=list)

    def having(self, status: str) -> list[RunRecord]:
        return [run for run in self.runs if run.status == status]

    @property
    def engine(self) -> str:
        """What ran it. Where the compiled engine stepped aside for some seeds, both are named."""
        engines = {run.engine for run in self.runs if run.engine} or {self.group.identity.get("engine", "")}
        return " and ".join(sorted(engines))

    @property
    def scored(self) -> list[RunRecord]:
        """The runs that may be averaged: none if any failed, as the survivors would flatter the learner."""
        return [] if self.having("failed") else self.having("finished")


class StudyResults(ABC):
    """One or more results folders, finished or not."""

    study: ClassVar[str]
    """The name of the study's folder in rlsandbox/studies."""
    csv_names: ClassVar[tuple[str, ...]]
    """All that `csv_files` may give. A launch needs them beforehand, to spare a user's file of the same name."""

    def __init__(self, *folders: str | Path) -> None:
        self.folders = list({Path(folder).resolve(): Path(folder) for folder in folders}.values())
        self.manifests = [Manifest.read(folder) for folder in self.folders]
        everything = _read_series(self.folders, self.manifests)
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

    @abstractmethod
    def csv_files(self) -> dict[str, pd.DataFrame]:
        """By file name. Each must be one of `csv_names`."""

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
        return problems + self.findings() + self._said_once(lambda s: [note for run in s.runs for note in run.notes])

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
        report = Report(self.title(), self.verdict(), all_tables, self.charts(), settings, list(launches.values()))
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


def _read_series(folders: list[Path], manifests: list[Manifest]) -> list[Series]:
    """The same job in several folders pools its seeds. Labels that hide a difference are told apart."""
    found: list[Series] = []
    by_label: dict[tuple[str, str], list[Series]] = {}
    for folder, manifest in zip(folders, manifests, strict=True):
        for group in manifest.groups:
            namesakes = by_label.setdefault(group.label, [])
            series = next((other for other in namesakes if other.group.identity == group.identity), None)
            if series is None:
                namesakes.append(series := Series(group.problem, group.learner, group, folder))
                found.append(series)
            runs = {run.seed: run for run in series.runs}
            for seed in group.seeds:
                if seed not in runs or runs[seed].status != "finished":
                    runs[seed] = RunFolder.of(folder, group, seed).read(group, seed)
            series.runs = [runs[seed] for seed in sorted(runs)]
    _tell_problems_apart(found)
    for problem in {series.problem for series in found}:
        count_silence_as_failure([run.metrics for series in found if series.problem == problem for run in series.runs])
    counts = Counter((series.problem, series.learner) for series in found)
    for series in found:
        if counts[series.problem, series.learner] > 1:
            names = [folder.resolve().name for folder in folders]
            series.learner += f" ({series.root.resolve().name if len(set(names)) == len(names) else series.root})"
    return found


def _tell_problems_apart(found: list[Series]) -> None:
    """Learners are only compared on one env with one budget."""
    protocols: dict[str, list[Conditions]] = {}
    for series in found:
        known = protocols.setdefault(series.problem, [])
        if series.group.protocol not in known:
            known.append(series.group.protocol)
    for series in found:
        known, own = protocols[series.problem], series.group.protocol
        if len(known) > 1:
            budgets = [protocol.budget for protocol in known]
            series.problem += (
                f" ({own.budget if len(set(budgets)) == len(known) else f'set-up {known.index(own) + 1}'})"
            )


def _described(series: Series) -> str:
    identity = series.group.identity
    seeds = [run.seed for run in series.runs]
    span = f"{seeds[0]} to {seeds[-1]}" if len(seeds) > 2 and seeds[-1] - seeds[0] == len(seeds) - 1 else seeds
    facts: dict[str, Any] = {name: identity[name] for name in ("agent", "budget") if name in identity}
    facts |= {"engine": series.engine} if series.engine else {}
    facts |= {"observations": seen} if (seen := series.group.details.get("encoding")) else {}
    facts |= {"seeds": span, **identity.get("env", {}).get("arguments", {}), **identity.get("settings", {})}
    return ", ".join(f"{name}={object_name(value) or value}" for name, value in facts.items())

"""The runs in one or more folders, by learner and problem. Only runs that are known to be alike are pooled."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from numpy.typing import ArrayLike

from rlsandbox.core.privacy import without_home
from rlsandbox.records.checksums import first_difference, of_finished_run
from rlsandbox.records.identity import differences
from rlsandbox.records.manifest import Conditions, Group, Manifest
from rlsandbox.records.metrics import count_silence_as_failure
from rlsandbox.records.run_folder import RunFolder, RunRecord
from rlsandbox.reports.bounds import bounds_of
from rlsandbox.reports.formatting import listed, spanned
from rlsandbox.reports.statistics import Interval, t_interval

_OTHER_SET_UP = (
    "its env or data was not the same as that of other runs here, so they are not compared. If the difference is "
    "harmless, one launch with all of them shows that."
)


@dataclass
class Series:
    """One learner on one problem, over its seeds."""

    problem: str
    learner: str
    group: Group
    root: Path
    runs: list[RunRecord] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    """Where its seeds may not all come from the same code."""

    def having(self, status: str) -> list[RunRecord]:
        return [run for run in self.runs if run.status == status]

    def interval(self, tag: str, values: ArrayLike) -> Interval:
        """The mean of one value of `tag` for each seed, with a t interval that stays within what is possible."""
        return t_interval(values, bounds_of(self.group, tag))

    @property
    def engine(self) -> str:
        """What ran it. Where the compiled engine stepped aside for some seeds, both are named."""
        engines = {run.engine for run in self.runs if run.engine} or {self.group.identity.get("engine", "")}
        return " and ".join(sorted(engines))

    @property
    def scored(self) -> list[RunRecord]:
        """The runs that may be averaged: none if any failed, as the survivors would flatter the learner."""
        return [] if self.having("failed") else self.having("finished")


def read_series(folders: list[Path], manifests: list[Manifest], *, accept_changes: bool) -> list[Series]:
    """The same job in several folders pools its seeds. Labels that hide a difference are told apart."""
    names = [folder.resolve().name for folder in folders]
    if len(set(names)) < len(names):
        names = [without_home(str(folder)) for folder in folders]
    titles = dict(zip(folders, names, strict=True))
    found: list[Series] = []
    by_label: dict[tuple[str, str], list[Series]] = {}
    alike: list[tuple[Conditions, Conditions]] = []
    for folder, manifest in zip(folders, manifests, strict=True):
        for group in manifest.groups:
            runs = [RunFolder.of(folder, group, seed).read(group, seed) for seed in group.seeds]
            new = Series(group.problem, group.learner, group, folder, runs, _caveats(group))
            if host := _host_for(new, by_label.setdefault(group.label, []), titles, accept_changes):
                _pool(host, new)
                alike += [(group.conditions, host.group.conditions)] if accept_changes else []
            else:
                by_label[group.label].append(new)
                found.append(new)
    _tell_problems_apart([series for series in found if not series.group.search], alike)
    for problem in {series.problem for series in found}:
        count_silence_as_failure([run.metrics for series in found if series.problem == problem for run in series.runs])
    counts = Counter((series.problem, series.learner) for series in found)
    for series in found:
        if counts[series.problem, series.learner] > 1:
            series.learner += f" ({titles[series.root]})"
    return found


def _caveats(group: Group) -> list[str]:
    accepted = [
        f"runs from before a change were accepted, and are pooled with any later ones: seeds "
        f"{spanned(change.seeds)} ({change.what})."
        for change in group.changes
        if change.kind == "accepted"
    ]
    return [*accepted, *([f"it {group.why_unchecked}"] if group.unrepeatable else [])]


def _host_for(new: Series, namesakes: list[Series], titles: dict[Path, str], accept_changes: bool) -> Series | None:
    """Nothing can be run here. The seeds that both have finished stand for a rerun, and else fingerprints decide."""
    doubted = []
    for series in namesakes:
        stated, doubts = differences(series.group, new.group)
        if stated:
            continue
        if twins := _finished_by_both(series, new):
            names = (
                (one.seed, first_difference(*map(of_finished_run, (one.folder, other.folder)))) for one, other in twins
            )
            doubts = next(([*doubts, f"seed {seed} differs in {name}"] for seed, name in names if name), [])
        if not doubts:
            return series
        doubted.append((series, f"in {titles[series.root]} and in {titles[new.root]}", listed(doubts)))
    for series, where, why in doubted[:1]:
        if accept_changes:
            series.caveats.append(f"its runs {where} are pooled, as a change was accepted ({why}).")
            return series
        new.caveats.append(f"its runs {where} are kept apart ({why}). --accept-changes pools them.")
    return None


def _finished_by_both(one: Series, other: Series) -> list[tuple[RunRecord, RunRecord]]:
    runs = {run.seed: run for run in one.having("finished")}
    return [(runs[run.seed], run) for run in other.having("finished") if run.seed in runs]


def _pool(host: Series, new: Series) -> None:
    runs = {run.seed: run for run in (*host.runs, *new.runs, *host.having("finished"))}
    host.runs, host.caveats = [runs[seed] for seed in sorted(runs)], host.caveats + new.caveats


def _tell_problems_apart(found: list[Series], alike: list[tuple[Conditions, Conditions]]) -> None:
    """Learners are only compared on one env with one budget. The user has accepted the pairs in `alike`."""
    protocols: dict[str, list[Conditions]] = {}
    places = []
    for series in found:
        known = protocols.setdefault(series.problem, [])
        own = series.group.conditions
        own = next((duplicate for conditions, duplicate in alike if conditions == own), own)
        if not any(map(own.agrees_with, known)):
            known.append(own)
        places.append([*map(own.agrees_with, known)].index(True))
    for series, place in zip(found, places, strict=True):
        budgets = [protocol.budget for protocol in protocols[series.problem]]
        if budgets.index(budgets[place]) < place:
            series.caveats.append(_OTHER_SET_UP)
        if len(budgets) > 1:
            series.problem += f" ({budgets[place] if len(set(budgets)) == len(budgets) else f'set-up {place + 1}'})"

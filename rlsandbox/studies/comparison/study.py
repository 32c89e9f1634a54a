"""Models x targets x repeats of cross-validation, on one table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Unpack

from sklearn.base import BaseEstimator

from rlsandbox.core.errors import InputError, suggestion
from rlsandbox.core.kinds import Kind
from rlsandbox.records.run_folder import RunRecord
from rlsandbox.reports.formatting import listed
from rlsandbox.studies.comparison.jobs import FoldJobs
from rlsandbox.studies.comparison.mistakes import worst_of
from rlsandbox.studies.comparison.networks import NETWORKS, choose_networks, network_names
from rlsandbox.studies.comparison.results import ComparisonResults
from rlsandbox.studies.comparison.scores import DUMMY
from rlsandbox.studies.comparison.stored import ComparisonDetails, RepeatOutputs
from rlsandbox.studies.labels import labelled
from rlsandbox.studies.table_study import Reading, TableLike, TableStudy
from rlsandbox.tables.embedding import Encoders, choose_encoders, embed, without_pretraining
from rlsandbox.tables.learners import Lineup, choose_learners, own_learner, with_raw_baselines
from rlsandbox.tables.metrics import metrics_for
from rlsandbox.tables.problem import Problem, make_problem
from rlsandbox.tables.selection import Names
from rlsandbox.tables.table import read_table

if TYPE_CHECKING:
    from rlsandbox.networks.estimator import MultiTaskNetwork


class Comparison(TableStudy[ComparisonResults]):
    """Cross-validates models on a table (a file, a folder or a DataFrame), all on the same folds, and recommends one.

    `models` names the built-in models to run, by default all that suit; the dummy always runs. `estimators` adds
    scikit-learn estimators: one, a list, or a dict of labels. Several targets add the shared-trunk network and
    separate networks, both with the settings of `network`. `metric` ranks the models, by default accuracy or r2.
    Rows that share a `group` stay in one fold, and so do copies of a row, unless `split_copies`. `keep` spares columns
    that look like identifiers, the numbers in `categories` are only names, and `texts` are free text. Images, sounds
    and texts are embedded here, by `encoder`: one for all, or a dict by column. With a `task` column, every way of
    sharing joins in, and the rest get it as a feature.
    """

    results_class = ComparisonResults

    def __init__(
        self,
        table: TableLike,
        target: Names | None = None,
        *,
        models: Names | None = None,
        estimators: BaseEstimator | Sequence[BaseEstimator] | Mapping[str, BaseEstimator] | None = None,
        network: "MultiTaskNetwork | None" = None,
        metric: str | None = None,
        kind: Kind | Mapping[str, Kind] | None = None,
        group: str | None = None,
        task: str | None = None,
        drop: Names = (),
        keep: Names = (),
        categories: Names = (),
        texts: Names = (),
        encoder: Encoders = None,
        folds: int | None = None,
        repeats: int | None = None,
        seed: int = 0,
        split_copies: bool = False,
        **reading: Unpack[Reading],
    ) -> None:
        read = read_table(table, **reading)
        problem = make_problem(
            read,
            target,
            group=group,
            task=task,
            drop=drop,
            keep=keep,
            categories=categories,
            texts=texts,
            kind=kind,
            folds=folds,
            repeats=repeats,
            seed=seed,
            split_copies=split_copies,
        )
        _check_metric(problem, metric)
        names, features = _model_names(models), problem.features
        own = {} if estimators is None else labelled(estimators, "estimator", lambda each: each, _default_label)
        networks, encoders = choose_networks(problem, names, network), choose_encoders(read, features, encoder)
        raw_name, raw_features = without_pretraining(features)
        if features.items:  # a slip in a name should not wait for the embedding
            _lineups(problem, names, own, raw_name)

        embedded = embed(features, encoders)
        problem = replace(problem, features=embedded.features)
        lineups = _lineups(problem, names, own, raw_name)
        maker = FoldJobs(problem, metric, embedded.encoders)
        raw_maker = FoldJobs(replace(problem, features=raw_features), metric, {}) if features.items else maker
        jobs = [
            (raw_maker if learner.is_raw else maker).for_learner(learner, name)
            for name, lineup in lineups.items()
            for learner in lineup.learners.values()
        ]
        jobs += map(maker.for_network, networks)
        self._metric, self._remarks = metric, [*problem.notes, *_remarks(lineups), *_task_remarks(problem, lineups)]
        super().__init__(table, read, features, embedded, [problem.describe(), *self._remarks], jobs)

    def rows_shown(self, run: RunRecord) -> Iterable[int]:
        by_target = zip(*RepeatOutputs.of(run).folds, strict=True)
        return [] if run.group.learner == DUMMY else [row for folds in by_target for row in worst_of(folds).index]

    def details(self) -> ComparisonDetails:
        return ComparisonDetails(**super().details().model_dump(), metric=self._metric, remarks=self._remarks)


def _check_metric(problem: Problem, metric: str | None) -> None:
    defined = [name for target in problem.targets.values() for name in metrics_for(len(target.classes))]
    if metric is not None and metric not in defined:
        targets = " or ".join(f"{name!r} ({target.kind})" for name, target in problem.targets.items())
        raise InputError(f"No metric {metric!r} for {targets}. {suggestion(str(metric), defined)}")


def _model_names(models: Names | None) -> list[str] | None:
    if models is None:
        return None
    names = list(models) if isinstance(models, Iterable) and not isinstance(models, str) else [models]
    if isinstance(models, Mapping) or not all(isinstance(name, str) for name in names):
        raise InputError("models takes the names of built-in models, such as 'lda'. Pass your own as estimators.")
    return names


def _lineups(problem: Problem, names: list[str] | None, own: dict[str, BaseEstimator], raw: str) -> dict[str, Lineup]:
    if problem.features.has_items:
        # A baseline's name stands for the model that it comes with.
        lineups = _built_in(problem, names and [name.removesuffix(f"-{raw}") for name in names])
        lineups = {target: with_raw_baselines(lineup, problem, target, raw) for target, lineup in lineups.items()}
    else:
        lineups = _built_in(problem, names)
    _add_estimators(problem, lineups, own)
    return lineups


def _built_in(problem: Problem, names: list[str] | None) -> dict[str, Lineup]:
    if names is None or not network_names(problem):
        return {target: choose_learners(problem, target, names) for target in problem.targets}
    everything = _built_in(problem, None)
    offered = {target: [*lineup.learners, *lineup.skipped] for target, lineup in everything.items()}
    known = [*(name for each in offered.values() for name in each), *NETWORKS]
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"No learner {unknown[0]!r} for any of the targets. {suggestion(unknown[0], known)}")
    return {
        target: choose_learners(problem, target, [name for name in names if name in offered[target]])
        for target in problem.targets
    }


def _default_label(estimator: BaseEstimator, _: object) -> str:
    return type(estimator).__name__


def _add_estimators(problem: Problem, lineups: dict[str, Lineup], estimators: dict[str, BaseEstimator]) -> None:
    """Each runs on the targets of its kind."""
    for label, estimator in estimators.items():
        if label in NETWORKS or any(label in lineup.learners for lineup in lineups.values()):
            raise InputError(f"{label!r} is already a built-in model here. Give your estimator another label.")
        refusals = []
        for name, target in problem.targets.items():
            try:
                lineups[name].learners[label] = own_learner(label, estimator, target)
            except InputError as refusal:
                refusals.append(refusal)
        if len(refusals) == len(problem.targets):
            raise refusals[0]


def _remarks(lineups: dict[str, Lineup]) -> list[str]:
    """What was swapped or skipped, and for which targets if not for all."""
    concerned: dict[str, list[str]] = {}
    for target, lineup in lineups.items():
        for line in lineup.describe().splitlines():
            concerned.setdefault(line, []).append(target)
    return [
        line if len(targets) == len(lineups) else f"For {', '.join(targets)}, {line}"
        for line, targets in concerned.items()
    ]


def _task_remarks(problem: Problem, lineups: dict[str, Lineup]) -> list[str]:
    task, lines = problem.features.task, []
    if task and (many := problem.features.many_valued):
        has_ridge = any("ridge" in lineup.learners for lineup in lineups.values())
        lines.append(
            f"For each value of {listed(list(map(repr, many)))}, the classic learners see the target's mean, from "
            f"other training rows.{' Ridge has a column for each value instead.' if has_ridge else ''}"
        )
    if few := problem.tasks_without_training():
        lines.append(
            f"Too few rows to both learn from and test in every fold: {listed(few, most=len(few))}. Those rows are "
            "scored all the same, and the networks answer with the average of all tasks."
        )
    return lines

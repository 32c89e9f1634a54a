"""Models x targets x repeats of cross-validation, on one table."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Unpack

from sklearn.base import BaseEstimator, clone

from rlsandbox.core.errors import InputError, suggestion
from rlsandbox.core.kinds import Kind
from rlsandbox.studies.comparison.jobs import FoldJobs
from rlsandbox.studies.comparison.results import ComparisonResults
from rlsandbox.studies.comparison.stored import ComparisonDetails
from rlsandbox.studies.labels import labelled
from rlsandbox.studies.table_study import Reading, TableLike, TableStudy
from rlsandbox.tables.features import Names
from rlsandbox.tables.learners import Lineup, TableLearner, choose_learners, own_learner
from rlsandbox.tables.metrics import metrics_for
from rlsandbox.tables.problem import Problem, make_problem
from rlsandbox.tables.table import read_table

if TYPE_CHECKING:
    from rlsandbox.networks.estimator import MultiTaskNetwork

SHARED, SEPARATE = "shared-network", "separate-networks"


class Comparison(TableStudy[ComparisonResults]):
    """Cross-validates models on a table (a path or a DataFrame), all on the same folds, and recommends one.

    `models` names the built-in models to run, by default all that suit; the dummy always runs. `estimators` adds
    scikit-learn estimators: one, a list, or a dict of labels. Several targets add the shared-trunk network and
    separate networks, both with the settings of `network`. `metric` ranks the models, by default accuracy or r2.
    Rows that share a `group` stay in one fold. `keep` spares columns that look like identifiers.
    """

    results_class = ComparisonResults

    def __init__(
        self,
        table: TableLike,
        target: Names,
        *,
        models: Names | None = None,
        estimators: BaseEstimator | Sequence[BaseEstimator] | Mapping[str, BaseEstimator] | None = None,
        network: "MultiTaskNetwork | None" = None,
        metric: str | None = None,
        kind: Kind | Mapping[str, Kind] | None = None,
        group: str | None = None,
        drop: Names = (),
        keep: Names = (),
        folds: int | None = None,
        repeats: int | None = None,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> None:
        read = read_table(table, **reading)
        problem = make_problem(
            read, target, group=group, drop=drop, keep=keep, kind=kind, folds=folds, repeats=repeats, seed=seed
        )
        _check_metric(problem, metric)
        names = _model_names(models)
        lineups = _built_in(problem, names)
        if estimators is not None:
            _add_estimators(problem, lineups, labelled(estimators, "estimator", lambda each: each, _default_label))
        networks = _networks(problem, names, network)

        maker = FoldJobs(problem, metric)
        jobs = [maker.for_learner(each, name) for name, lineup in lineups.items() for each in lineup.learners.values()]
        jobs += map(maker.for_network, networks)
        self._metric, self._remarks = metric, _remarks(lineups)
        super().__init__(table, read, "\n".join([problem.describe(), *self._remarks]), jobs)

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


def _built_in(problem: Problem, names: list[str] | None) -> dict[str, Lineup]:
    if names is None or len(problem.targets) == 1:
        return {target: choose_learners(problem, target, names) for target in problem.targets}
    everything = _built_in(problem, None)
    offered = {target: [*lineup.learners, *lineup.skipped] for target, lineup in everything.items()}
    known = [*(name for each in offered.values() for name in each), SHARED, SEPARATE]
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
        if label in (SHARED, SEPARATE) or any(label in lineup.learners for lineup in lineups.values()):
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


def _networks(problem: Problem, names: list[str] | None, network: "MultiTaskNetwork | None") -> list[TableLearner]:
    """Shared and separate networks differ in `shared` alone, so that their difference is the gain from sharing."""
    if len(problem.targets) == 1:
        if network is not None:
            raise InputError("network is for several targets. Name another target, or leave it out.")
        return []
    if network is None and names is not None and {SHARED, SEPARATE}.isdisjoint(names):
        return []
    from rlsandbox.networks.estimator import MultiTaskNetwork

    if not isinstance(network, MultiTaskNetwork | None):
        raise InputError(f"network must be a MultiTaskNetwork, not {network!r}. Pass other models as estimators.")
    kinds = {name: target.kind for name, target in problem.targets.items()}
    # The encoder has scaled the numbers already, and scaling a rare category's column would blow it up.
    template = clone(network or MultiTaskNetwork()).set_params(kinds=kinds, standardize=False)
    template.check_settings(len(kinds))
    return [
        TableLearner(SHARED, clone(template).set_params(shared=True), baseline=SEPARATE),
        TableLearner(SEPARATE, clone(template).set_params(shared=False)),
    ]

"""The catalogue of scikit-learn learners, fitted to the size of the problem at hand."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    BaggingClassifier,
    BaggingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifierCV, RidgeCV
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import SelfTrainingClassifier
from sklearn.svm import SVC, SVR, LinearSVC, LinearSVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from rlsandbox.core.errors import InputError, suggestion
from rlsandbox.tables.mixture import GaussianMixtureClassifier
from rlsandbox.tables.problem import Problem
from rlsandbox.tables.targets import Target
from rlsandbox.tables.transductive import TransductiveSVM

# In labelled rows, but for the last, which counts encoded columns.
MAX_KERNEL_ROWS = 5_000
MAX_WIDE_SVM_ROWS = 2_000
LARGE_ROWS = 10_000
MAX_NEIGHBOUR_ROWS = 100_000
MAX_MIXTURE_WIDTH = 300
# A rare category's one-hot column hardly varies within a class, and would decide a Gaussian's every vote.
ONE_HOT_VARIANCE = 0.1
LINEAR = ("logistic-regression", "linear-regression")
TREES = ("cart", "adaboost", "bagging", "boosted-trees")


@dataclass(frozen=True)
class TableLearner:
    name: str
    estimator: BaseEstimator
    """Unfitted. It sees encoded features, and classes as 0, 1, ..."""
    note: str = ""
    """How it differs from its usual form on this problem, for the user to read."""
    uses_unlabelled: bool = False
    baseline: str | None = None
    """For one that uses unlabelled rows: the name of the same learner on the labelled rows alone."""
    encodes_itself: bool = False
    """It sees the features as a DataFrame instead: by name, with their text and their gaps."""
    is_raw: bool = False
    """It sees pixels, spectra and TF-IDF, where the others see what a pretrained encoder makes of them."""


@dataclass(frozen=True)
class Lineup:
    learners: dict[str, TableLearner]
    skipped: dict[str, str]
    """The reason for each learner that will not run."""

    def describe(self) -> str:
        lines = [f"{name}: {learner.note}." for name, learner in self.learners.items() if learner.note]
        for reason in dict.fromkeys(self.skipped.values()):
            lines.append(
                f"{', '.join(name for name in self.skipped if self.skipped[name] == reason)}: skipped, as {reason}."
            )
        return "\n".join(lines)


def choose_learners(problem: Problem, target: str, names: Iterable[str] | None = None) -> Lineup:
    """The named learners, or all that suit the target. The dummy and any baselines always come along."""
    goal = problem.targets[target]
    rows, rarest = int(goal.labelled.sum()), _fewest_training_rows(problem, goal)
    smoothing = ONE_HOT_VARIANCE if problem.features.categories else 1e-9
    learners = _classifiers(rows, rarest, smoothing) if goal.classes else _regressors(rows)
    if problem.features.task:
        learners += _rivals_of_networks(problem, goal)
    if goal.classes and not goal.labelled.all():
        learners += _semi_supervised(smoothing)
    known = {learner.name: learner for learner in learners}
    known["knn"].estimator.set_params(n_neighbors=min(5, rarest * max(1, len(goal.classes))))
    if problem.features.has_items:
        known |= _for_many_columns(goal)

    wanted = list(known) if names is None else ["dummy", *([names] if isinstance(names, str) else names)]
    for name in wanted:
        if name not in known:
            labels = "fully" if goal.labelled.all() else "partly"
            raise InputError(
                f"No learner {name!r} for {target!r}, a {labels} labelled {goal.kind}. {suggestion(name, known)}"
            )
    wanted += [baseline for name in wanted if (baseline := known[name].baseline)]

    too_slow = {}
    if rows > MAX_NEIGHBOUR_ROWS:
        too_slow["knn"] = f"it is too slow above {MAX_NEIGHBOUR_ROWS:,} rows"
    if problem.features.width > MAX_MIXTURE_WIDTH:
        for name in ("gaussian-mixture", "gaussian-mixture-labelled-only"):
            too_slow[name] = f"it is too slow above {MAX_MIXTURE_WIDTH} encoded columns"
    features = problem.features
    if names is None and features.has_items:
        if not features.numbers and features.categories in ([], [features.task]):
            too_slow |= dict.fromkeys(TREES, "trees are slow and weak on embeddings. Name one to run it")
        if rows > MAX_WIDE_SVM_ROWS:
            too_slow["svm"] = f"it is slow on over {MAX_WIDE_SVM_ROWS:,} embeddings. Name it to run it"
    return Lineup(
        {name: known[name] for name in wanted if name not in too_slow},
        {name: too_slow[name] for name in wanted if name in too_slow},
    )


def with_raw_baselines(lineup: Lineup, problem: Problem, target: str, raw: str) -> Lineup:
    """The linear model runs on the `raw` inputs too, and so does any SVM, to show what pretraining bought."""
    linear = LINEAR[0] if problem.targets[target].classes else LINEAR[1]
    learners = lineup.learners | choose_learners(problem, target, linear).learners
    learners["dummy"] = replace(learners["dummy"], is_raw=True)  # so that it is the same one for every encoder
    for name in [name for name in (linear, "svm") if name in learners]:
        on_raw = replace(learners[name], name=f"{name}-{raw}", note="", is_raw=True)
        learners |= {name: replace(learners[name], baseline=on_raw.name), on_raw.name: on_raw}
    return Lineup(learners, lineup.skipped)


def own_learner(name: str, estimator: BaseEstimator, target: Target) -> TableLearner:
    """The user's own estimator, checked against the target before anything runs."""
    try:
        copy = clone(estimator)
        suits = is_classifier(copy) if target.classes else is_regressor(copy)
    except (TypeError, AttributeError) as error:
        raise InputError(
            f"{name}: {estimator!r} is not a scikit-learn estimator. Pass an instance, such as Ridge()."
        ) from error
    if not suits:
        raise InputError(
            f"{name}: {type(estimator).__name__} does not do {target.kind}, which {target.name!r} needs. "
            "Pass another estimator, or set the kind."
        )
    if any(isinstance(part, ColumnTransformer) for part in copy.get_params().values()):
        return TableLearner(
            name, copy, "gets the columns as they were read, for its ColumnTransformer", encodes_itself=True
        )
    return TableLearner(name, copy)


def _fewest_training_rows(problem: Problem, target: Target) -> int:
    """The fewest rows of one class (or, in a regression, with a label) that any fold trains on."""
    training = (problem.split(repeat, fold)[0] for repeat, fold in np.ndindex(problem.repeats, problem.folds))
    return min(int(np.bincount(target.codes[rows & target.labelled]).min()) for rows in training)


def _classifiers(rows: int, rarest: int, smoothing: float) -> list[TableLearner]:
    svm = _svm(SVC(), LinearSVC(dual=False), rows)
    if rarest >= 2:
        svm = replace(svm, estimator=CalibratedClassifierCV(svm.estimator, cv=min(5, rarest), ensemble=False))
    else:
        svm = replace(svm, note="gives no probabilities, as a class has too few rows to calibrate them")
    return [
        TableLearner("dummy", DummyClassifier()),
        TableLearner("logistic-regression", _logistic_regression()),
        # The default solver ignores, or fails on, a column that is constant within each class.
        TableLearner("lda", LinearDiscriminantAnalysis(solver="lsqr", shrinkage=1e-6)),
        TableLearner("knn", KNeighborsClassifier(algorithm="brute")),
        TableLearner("cart", DecisionTreeClassifier()),
        TableLearner("naive-bayes", GaussianNB(var_smoothing=smoothing)),
        svm,
        TableLearner("adaboost", AdaBoostClassifier()),
        _bagging(BaggingClassifier(), rows),
        _mlp(MLPClassifier(), rows),
    ]


def _regressors(rows: int) -> list[TableLearner]:
    linear_svm = LinearSVR(loss="squared_epsilon_insensitive", epsilon=0.1, dual=False)
    return [
        TableLearner("dummy", DummyRegressor()),
        TableLearner("linear-regression", LinearRegression()),
        TableLearner("knn", KNeighborsRegressor(algorithm="brute")),
        TableLearner("cart", DecisionTreeRegressor()),
        _on_scaled_target(_svm(SVR(), linear_svm, rows)),
        TableLearner("adaboost", AdaBoostRegressor()),
        _bagging(BaggingRegressor(), rows),
        _on_scaled_target(_mlp(MLPRegressor(), rows)),
    ]


def _for_many_columns(target: Target) -> dict[str, TableLearner]:
    """An embedding may have more columns than there are rows, and these two would then fit the noise."""
    if target.classes:
        return {"lda": TableLearner("lda", LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.3))}
    note = "with a ridge penalty, as an embedding has many columns"
    return {"linear-regression": TableLearner("linear-regression", ridge(target.kind), note)}


def _rivals_of_networks(problem: Problem, target: Target) -> list[TableLearner]:
    """What does best on many tables of tasks, so that a network's lead over them means something."""
    trees = HistGradientBoostingClassifier() if target.classes else HistGradientBoostingRegressor()
    linear = make_pipeline(problem.features.sparse_encoder(), ridge(target.kind))
    return [TableLearner("ridge", linear, encodes_itself=True), TableLearner("boosted-trees", trees)]


def ridge(kind: str) -> BaseEstimator:
    """For many sparse columns, where scikit-learn's own leave-one-out search would take their square in memory."""
    search = RidgeClassifierCV if kind == "classification" else RidgeCV
    return search(alphas=(0.1, 1, 3, 10, 30, 100), cv=KFold(3, shuffle=True, random_state=0))


def _semi_supervised(smoothing: float) -> list[TableLearner]:
    self_training = SelfTrainingClassifier(_logistic_regression())
    learners = [TableLearner("self-training", self_training, uses_unlabelled=True, baseline="logistic-regression")]
    own = {
        "gaussian-mixture": GaussianMixtureClassifier(reg_covar=smoothing),
        "transductive-svm": TransductiveSVM(),
    }
    for name, estimator in own.items():
        baseline = TableLearner(f"{name}-labelled-only", estimator)
        learners += [TableLearner(name, estimator, uses_unlabelled=True, baseline=baseline.name), baseline]
    return learners


def _logistic_regression() -> LogisticRegression:
    return LogisticRegression(max_iter=1_000)


def _svm(kernel: BaseEstimator, linear: BaseEstimator, rows: int) -> TableLearner:
    if rows <= MAX_KERNEL_ROWS:
        return TableLearner("svm", kernel)
    return TableLearner("svm", linear, f"linear, as a kernel is too slow above {MAX_KERNEL_ROWS:,} rows")


def _bagging(estimator: BaseEstimator, rows: int) -> TableLearner:
    if rows <= LARGE_ROWS:
        return TableLearner("bagging", estimator)
    estimator.set_params(max_samples=LARGE_ROWS / rows)
    return TableLearner("bagging", estimator, f"each tree sees at most {LARGE_ROWS:,} rows, to save time")


def _mlp(estimator: BaseEstimator, rows: int) -> TableLearner:
    if rows <= LARGE_ROWS:
        return TableLearner("mlp", estimator)
    epochs = max(10, estimator.max_iter * LARGE_ROWS // rows)
    return TableLearner("mlp", estimator.set_params(max_iter=epochs), f"at most {epochs} epochs, to save time")


def _on_scaled_target(learner: TableLearner) -> TableLearner:
    """Their default margins and step sizes assume a target of about unit size."""
    scaled = TransformedTargetRegressor(learner.estimator, transformer=StandardScaler(), check_inverse=False)
    return replace(learner, estimator=scaled)

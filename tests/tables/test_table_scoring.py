import math
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.tree import ExtraTreeRegressor

from rlsandbox.core.errors import InputError, NonFiniteError
from rlsandbox.tables.learners import TableLearner, choose_learners, own_learner
from rlsandbox.tables.problem import make_problem
from rlsandbox.tables.scoring import score_fold, score_predictions
from rlsandbox.tables.table import read_table
from rlsandbox.tables.targets import Target

ALL_FOUR = np.ones(4, dtype=bool)


def problem_of(y, folds=3, **columns):
    return make_problem(read_table(pd.DataFrame({"y": y, **columns})), "y", folds=folds, repeats=1)


def blobs(classes=2, rows=90, hide=0):
    codes = np.arange(rows) % classes
    noise = np.random.default_rng(0).normal(size=(2, rows))
    labels = np.where(np.arange(rows) < hide, np.nan, codes)
    return problem_of(labels, a=9 * (codes == 1) + noise[0], b=9 * (codes == 0) + noise[1])


def line(rows=90):
    x = np.random.default_rng(0).random(rows)
    return problem_of(1e6 + 1e4 * x, x=x)


def test_two_class_metrics_match_the_hand_values():
    target = Target("y", "classification", np.array([0.0, 0, 1, 1]), ("no", "yes"))
    yes = np.array([0.2, 0.6, 0.4, 0.8])
    score = score_predictions(target, ALL_FOUR, np.array([0, 1, 0, 1]), probabilities=np.c_[1 - yes, yes])
    loss = -(math.log(0.8) + math.log(0.4)) / 2
    assert score.metrics == pytest.approx(
        {"accuracy": 0.5, "log_loss": loss, "mae": 0.5, "mse": 0.5, "r2": -1, "roc_auc": 0.75}
    )
    assert score.roc[[0, 25, 75]].tolist() == [0.5, 0.5, 1]


def test_three_classes_have_no_distances_and_confusion_rows_are_the_truth():
    target = Target("y", "classification", np.array([0.0, 0, 1, 2]), ("a", "b", "c"))
    score = score_predictions(target, ALL_FOUR, np.array([0, 2, 1, 2]))
    assert score.metrics == {"accuracy": 0.75}
    assert score.confusion.tolist() == [[1, 0, 1], [0, 1, 0], [0, 0, 1]]


def test_regression_metrics_match_the_hand_values():
    target = Target("y", "regression", np.array([0.0, 0, 4, 4]))
    assert score_predictions(target, ALL_FOUR, np.array([0, 0, 4, 6])).metrics == {
        "mae": 0.5,
        "mse": 1,
        "r2": 0.75,
    }
    with pytest.raises(NonFiniteError, match="'y'"):
        score_predictions(target, ALL_FOUR, np.array([0, 0, 4, np.nan]))


def test_a_fold_with_one_class_omits_what_is_undefined():
    target = Target("y", "classification", np.zeros(4), ("no", "yes"))
    score = score_predictions(target, ALL_FOUR, np.zeros(4), probabilities=np.full((4, 2), 0.5))
    assert set(score.metrics) == {"accuracy", "log_loss", "mae", "mse"}


@pytest.mark.parametrize(
    ("problem", "metric", "count"),
    [(blobs(), "accuracy", 10), (blobs(3, hide=45), "accuracy", 15), (line(), "r2", 8)],
)
def test_every_learner_but_the_dummy_solves_an_easy_problem(problem, metric, count):
    learners = pickle.loads(pickle.dumps(choose_learners(problem, "y"))).learners
    scores = {name: score_fold(problem, each, "y", 0, 0).score.metrics[metric] for name, each in learners.items()}
    assert len(scores) == count
    assert [name for name, score in scores.items() if score < 0.85] == ["dummy"]


def test_every_learner_copes_with_the_smallest_table_that_the_folds_allow():
    problem = problem_of(list("aaaabb"), folds=2, x=[0.1, 0.2, 0.3, 0.4, 5.1, 5.2])
    for learner in choose_learners(problem, "y").learners.values():
        assert score_fold(problem, learner, "y", 0, 0).score.confusion.sum() == 3


@pytest.mark.parametrize(
    ("estimator", "expected"),
    [
        (RidgeClassifier(), {"accuracy": 1, "roc_auc": 1}),
        (VotingClassifier([("only", LogisticRegression())]), {"accuracy": 1}),
    ],
)
def test_an_estimator_without_probabilities_gets_the_metrics_it_can(estimator, expected):
    problem = blobs(3)
    learner = own_learner("mine", estimator, problem.targets["y"])
    assert score_fold(problem, learner, "y", 0, 0).score.metrics == expected


@pytest.mark.parametrize(
    ("estimator", "message"), [(Ridge(), "does not do classification"), (Ridge, "Pass an instance")]
)
def test_an_unsuitable_estimator_is_refused(estimator, message):
    with pytest.raises(InputError, match=message):
        own_learner("mine", estimator, blobs().targets["y"])


def test_a_category_seen_only_in_a_test_fold_is_still_predicted():
    colours = ["red", "blue"] * 14 + ["green", None]
    problem = problem_of([0, 1] * 15, colour=colours, rare=[None] * 29 + ["x"], dose=[np.nan] * 29 + [1.5])
    learner = choose_learners(problem, "y").learners["logistic-regression"]
    results = [score_fold(problem, learner, "y", 0, fold) for fold in range(3)]
    assert sum(result.score.confusion.sum() for result in results) == 30
    assert sum(result.score.confusion.trace() for result in results) >= 28


@pytest.mark.parametrize("name", ["naive-bayes", "gaussian-mixture"])
def test_rare_categories_do_not_blind_the_gaussian_learners(name):
    generator = np.random.default_rng(0)
    codes = np.arange(600) % 2
    towns = [f"town {number}" for number in generator.integers(200, size=600)]
    labels = np.where(np.arange(600) < 450, np.nan, codes)
    problem = problem_of(labels, x=4 * codes + generator.normal(size=600), town=towns)
    learner = choose_learners(problem, "y").learners[name]
    assert score_fold(problem, learner, "y", 0, 0).score.metrics["accuracy"] > 0.9


def test_lda_uses_a_column_that_is_constant_within_each_class():
    problem = problem_of([0, 1] * 15, copy=[0, 1] * 15, noise=np.random.default_rng(0).random(30))
    learner = choose_learners(problem, "y").learners["lda"]
    assert score_fold(problem, learner, "y", 0, 0).score.metrics["accuracy"] == 1


def test_test_rows_do_not_reach_the_encoder_or_the_fit():
    seen = []

    class Spy(RegressorMixin, BaseEstimator):
        def fit(self, rows, labels):
            seen.append(np.c_[rows, labels])
            return self

        def predict(self, rows):
            return rows[:, 0]

    problem = line()
    _, test = problem.split(0, 0)
    score_fold(problem, TableLearner("spy", Spy()), "y", 0, 0)
    problem.features.frame.loc[test, "x"] = 1e9
    changed = replace(problem.targets["y"], values=np.where(test, 0, problem.targets["y"].values))
    score_fold(replace(problem, targets={"y": changed}), TableLearner("spy", Spy()), "y", 0, 0)
    assert np.array_equal(*seen)


def test_a_random_learner_inside_a_pipeline_repeats_exactly():
    learner = TableLearner("mine", make_pipeline(ExtraTreeRegressor()))
    first, second = (score_fold(line(), learner, "y", 0, 1).score.metrics for _ in range(2))
    assert first == second


def test_failing_to_converge_is_recorded():
    assert not score_fold(blobs(), TableLearner("unconverged", LogisticRegression(max_iter=1)), "y", 0, 0).converged
    assert score_fold(blobs(), TableLearner("converged", LogisticRegression()), "y", 0, 0).converged


def test_a_large_table_swaps_or_skips_slow_learners_and_says_so():
    lineup = choose_learners(blobs(rows=100_002), "y")
    assert isinstance(lineup.learners["svm"].estimator.estimator, LinearSVC)
    assert "svm: linear, as a kernel is too slow above 5,000 rows." in lineup.describe()
    assert "knn: skipped" in lineup.describe()
    assert "knn" not in lineup.learners


def test_a_chosen_learner_brings_its_baseline_and_the_dummy():
    lineup = choose_learners(blobs(hide=30), "y", ["transductive-svm"])
    assert list(lineup.learners) == ["dummy", "transductive-svm", "transductive-svm-labelled-only"]
    with pytest.raises(InputError, match="Did you mean 'naive-bayes'"):
        choose_learners(blobs(), "y", ["naive_bayes"])

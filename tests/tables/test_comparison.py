import math
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rlsandbox import Comparison, InputError, load_results
from rlsandbox.runner import job
from rlsandbox.studies.comparison.fold_statistics import corrected_t_test
from rlsandbox.studies.comparison.scores import ModelScores, TargetScores
from rlsandbox.studies.comparison.stored import FoldScores

QUICK = {"workers": 1, "progress": False, "report": False}


def patients(rows=60, gap=10):
    sick = np.arange(rows) % 2
    noise = np.random.default_rng(0).normal(size=(2, rows))
    return pd.DataFrame({"fever": gap * sick + noise[0], "noise": noise[1], "sick": np.where(sick, "yes", "no")})


def compare(out, table=None, target="sick", overwrite=False, **options):
    options = {"models": ["lda"], "folds": 3, "repeats": 1} | options
    return Comparison(patients() if table is None else table, target, **options).run(out, overwrite=overwrite, **QUICK)


def means(results, metric="accuracy"):
    return results.summary().query("metric == @metric").set_index("model")["mean"].to_dict()


def untimed(results):
    return results.scores().query("not metric.str.endswith('seconds')").reset_index(drop=True)


def test_the_corrected_t_test_matches_a_hand_worked_value():
    # Mean 2 and variance 1, so t = 2 / sqrt(1/3 + 2/3) = 2. With 2 degrees of freedom, p = 1 - t / sqrt(t^2 + 2).
    found = corrected_t_test([1, 2, 3], test_to_train=2 / 3)
    assert found.p_value == pytest.approx(1 - 2 / math.sqrt(6))
    assert (found.low, found.high) == pytest.approx((2 - 4.3027, 2 + 4.3027), abs=1e-4)


def test_the_tie_test_pairs_folds_and_corrects_for_their_overlap(tmp_path):
    results = compare(tmp_path, patients(gap=1), repeats=2)
    by_model = results.scores().query("metric == 'accuracy'").groupby("model")["value"].apply(np.array)
    expected = corrected_t_test(by_model["lda"] - by_model["dummy"], test_to_train=20 / 40)
    assert results.recommendation().p_values == {"dummy": pytest.approx(expected.p_value)}


def test_equal_models_tie_and_the_faster_is_recommended(tmp_path):
    results = compare(tmp_path, models=["svm", "cart"])
    found = results.recommendation()
    assert (found.best, found.tied, found.fastest) == ("svm", ["cart"], "cart")
    assert "Recommended: cart, the fastest of these, at 1.00." in repr(results)
    stored = pd.read_csv(tmp_path / "comparison.csv").set_index(["model", "metric"])
    assert stored.loc[("dummy", "accuracy"), ["mean", "std", "folds"]].tolist() == [0.5, 0, 3]
    assert stored.loc[("svm", "fit_seconds"), "mean"] > 0
    assert results.confusion("cart").to_numpy().tolist() == [[30, 0], [0, 30]]


def test_a_difference_that_holms_correction_removes_is_neither_a_tie_nor_clear():
    def scored(*accuracies):
        times = {"fit_seconds": 1, "predict_seconds": 1}
        folds = {
            (0, fold): FoldScores(train_rows=30, test_rows=20, metrics={"accuracy": value, **times})
            for fold, value in enumerate(accuracies)
        }
        return ModelScores(None, folds)

    # Against a, b has t = 5 and p = 0.038, which Holm doubles; c has t = 1.
    models = {"a": scored(0.9, 0.9, 0.9), "b": scored(0.5, 0.4, 0.3), "c": scored(0.9, 0.8, 0.7)}
    found = TargetScores("y", ["no", "yes"], models).recommend("accuracy")
    assert (found.best, found.tied, found.clearly_worse) == ("a", ["c"], [])


def test_nothing_is_recommended_on_noise(tmp_path):
    assert "none is recommended" in repr(compare(tmp_path, patients(gap=0)))


def test_an_error_is_ranked_lowest_first_and_the_metric_may_change_without_new_runs(tmp_path):
    table = patients().assign(cost=lambda table: 3 * table.fever)
    first = compare(tmp_path, table, "cost", models=["knn", "linear-regression"])
    second = compare(tmp_path, table, "cost", models=["knn", "linear-regression"], metric="mae")
    assert (first.recommendation().metric, second.recommendation().metric) == ("r2", "mae")
    assert second.main_table().cells["model"].tolist() == ["linear-regression", "knn", "dummy"]
    assert first.scores().equals(second.scores())


def test_a_model_without_the_metric_is_not_ranked(tmp_path):
    results = compare(tmp_path, estimators=RidgeClassifier(), metric="log_loss")
    assert list(results.recommendation().p_values) == ["dummy"]
    assert "having no log_loss: RidgeClassifier" in repr(results)


def test_a_pipeline_may_select_columns_by_name(tmp_path):
    table = patients(gap=0).assign(ward=["east", "west"] * 30)
    by_name = make_pipeline(make_column_transformer((OneHotEncoder(), ["ward"])), LogisticRegression())
    assert means(compare(tmp_path, table, estimators={"mine": by_name}))["mine"] == 1


def test_a_group_cannot_be_memorised(tmp_path):
    people = patients(gap=0).assign(person=range(60))
    visits = pd.concat([people] * 6)
    assert means(compare(tmp_path / "leaky", visits, models="cart", drop="person", split_copies=True))["cart"] > 0.95
    assert means(compare(tmp_path / "grouped", visits, models="cart", group="person", split_copies=True))["cart"] < 0.7


def test_a_learner_that_raises_fails_alone(tmp_path):
    results = compare(tmp_path, estimators={"broken": LogisticRegression(C=-1)})
    assert results.incomplete
    assert results.recommendation().best == "lda"
    assert results.summary().query("model == 'broken'")[["folds", "failed"]].to_numpy().tolist() == [[0, 1]]
    assert "broken on sick: 1 of 1 runs failed" in repr(results)


def test_unlabelled_rows_are_measured_against_the_labelled_alone(tmp_path):
    table = patients(rows=120, gap=2)
    table.loc[24:, "sick"] = None
    results = compare(tmp_path, table, models=["self-training", "gaussian-mixture"], metric="log_loss")
    gains, losses = pd.read_csv(tmp_path / "gains.csv"), means(results, "log_loss")
    assert gains["baseline"].tolist() == ["logistic-regression", "gaussian-mixture-labelled-only"]
    assert gains["gain"].tolist() == pytest.approx(
        [losses[row.baseline] - losses[row.model] for row in gains.itertuples()]
    )
    assert gains["gain"].abs().min() > 0.001


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "auc"}, "Did you mean 'roc_auc'"),
        ({"target": "fever", "metric": "accuracy"}, r"No metric 'accuracy' for 'fever' \(regression\)"),
        ({"models": [Ridge()]}, "Pass your own as estimators"),
        ({"estimators": Ridge()}, "does not do classification"),
        ({"estimators": {"lda": RidgeClassifier()}}, "already a built-in"),
        ({"target": ["sick", "fever"], "models": ["lad"]}, "No learner 'lad' for any"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        compare(tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"table": patients(gap=9)}, "data features changed"),
        ({"table": patients().assign(sick=["yes", "no"] * 30)}, "data targets changed"),
        ({"folds": 2}, "was 3 folds and is now 2 folds"),
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"estimators": make_pipeline(Ridge(), RidgeClassifier(alpha=2))}, "alpha was 1.0 and is now 2"),
    ],
)
def test_old_results_do_not_pass_for_new(tmp_path, change, message):
    options = {"models": [], "estimators": make_pipeline(Ridge(), RidgeClassifier())}
    compare(tmp_path, **options)
    with pytest.raises(InputError, match=message):
        compare(tmp_path, **options | change)


def test_a_model_left_over_from_other_data_is_not_ranked_with_the_new(tmp_path):
    compare(tmp_path)
    results = compare(tmp_path, patients(gap=1), models="cart", overwrite=True)
    assert [set(target.models) for target in results.targets] == [{"dummy", "cart"}, {"lda"}]


class Interruptible(DecisionTreeClassifier):
    def fit(self, rows, labels):
        if next(self.fits):
            raise KeyboardInterrupt
        return super().fit(rows, labels)


def test_an_interrupted_run_goes_on_from_its_last_fold(tmp_path, monkeypatch):
    monkeypatch.setattr(job, "_CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(job, "_CHECKPOINT_SHARE", math.inf)
    options = {"table": patients(gap=1), "models": [], "estimators": {"mine": Interruptible(splitter="random")}}
    monkeypatch.setattr(Interruptible, "fits", iter([False, False, True, *[False] * 11]), raising=False)
    with pytest.raises(KeyboardInterrupt):
        compare(tmp_path / "stopped", **options)
    assert re.search("mine .* unfinished", repr(load_results(tmp_path / "stopped")))

    resumed = compare(tmp_path / "stopped", repeats=2, **options)
    assert untimed(resumed).equals(untimed(compare(tmp_path / "whole", repeats=2, **options)))
    assert next(Interruptible.fits, None) is None  # 1 fit to check, 1 + 3 to continue, 6 afresh, and no more
    events = EventAccumulator(str(tmp_path / "stopped/sick/mine/seed-0")).Reload()
    assert [event.step for event in events.Scalars("fold/accuracy")] == [1, 2, 3]
    mean_run = EventAccumulator(str(tmp_path / "stopped/sick/mine/mean")).Reload()
    assert mean_run.Scalars("score/accuracy")[-1].value == pytest.approx(means(resumed)["mine"])
    assert mean_run.PluginTagToContent("hparams")

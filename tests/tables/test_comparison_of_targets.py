from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from rlsandbox import Comparison, MultiTaskNetwork
from rlsandbox.tables.network_scoring import score_network_fold
from rlsandbox.tables.problem import make_problem
from rlsandbox.tables.table import read_table


def houses():
    size, noise = np.random.default_rng(0).normal(size=(2, 90))
    table = pd.DataFrame({"size": size, "price": 1e5 * size, "big": size > 0, "luck": noise, "same luck": noise})
    table.loc[:20, "price"] = np.nan
    return table


def test_several_targets_get_a_gain_each_and_never_see_one_another(tmp_path):
    targets = ["price", "big", "luck", "same luck"]
    network = MultiTaskNetwork(hidden=[16], max_epochs=8, learning_rate=0.02)
    study = Comparison(houses(), targets, models="lda", estimators=Ridge(), network=network, folds=3, repeats=1)
    results = study.run(tmp_path, workers=1, progress=False, report=False)

    scores = results.summary().set_index(["target", "metric", "model"])["mean"].sort_index()
    assert set(scores["big", "accuracy"].index) == {"dummy", "lda", "shared-network", "separate-networks"}
    assert scores["price", "r2"].drop("dummy").min() > 0.9
    assert scores["big", "accuracy"].drop("dummy").min() > 0.9
    assert scores["luck", "r2"].max() < 0.2
    gains = results.gains().set_index("target")
    assert set(gains.index) == set(targets)
    shared, separate = scores["price", "r2"][["shared-network", "separate-networks"]]
    assert gains.loc["price", "gain"] == pytest.approx(shared - separate) != 0


@pytest.mark.parametrize("shared", [True, False])
def test_shuffling_the_test_labels_changes_neither_the_epoch_nor_the_weights(shared):
    fitted = []

    class Watched(MultiTaskNetwork):
        def fit(self, rows, labels):
            super().fit(rows, labels)
            weights = [weight.tolist() for network in self.networks_ for weight in network.parameters()]
            fitted.append((self.get_params(), self.validation_losses_, weights))

    problem = make_problem(read_table(houses()), ["price", "luck"], drop="same luck", folds=3, repeats=1)
    _, test = problem.split(0, 0)
    order = np.arange(90)
    order[test] = np.random.default_rng(0).permutation(order[test])
    shuffled = {name: replace(target, values=target.values[order]) for name, target in problem.targets.items()}
    network = Watched(hidden=[8], max_epochs=15, patience=2, shared=shared)
    before, after = (score_network_fold(each, network, 0, 0) for each in (problem, replace(problem, targets=shuffled)))
    assert fitted[0] == fitted[1]
    assert before[0].score.metrics["mse"] < after[0].score.metrics["mse"]

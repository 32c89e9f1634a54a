import numpy as np
import pandas as pd
import pytest
import torch
from doubles import weights
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

from rlsandbox import InputError, MultiTaskNetwork, load_trunk

X = np.random.default_rng(0).normal(size=(200, 3))
Y = pd.DataFrame({"size": 1000 + 50 * X[:, 0], "side": np.where(X[:, 1] > 0, "left", "None")})


def small(**settings):
    return MultiTaskNetwork(**{"hidden": (16, 16), "max_epochs": 15, "learning_rate": 0.01} | settings)


@pytest.mark.parametrize("shared", [True, False])
def test_classification_and_regression_mix_with_labels_missing(shared):
    holes = Y.mask(np.random.default_rng(1).random(Y.shape) < 0.4)
    model = small(shared=shared).fit(X, holes)
    assert min(model.task_scores(X, Y).values()) > 0.9
    assert set(model.predict(X)["side"]) == {"left", "None"}
    assert model.predict_proba(X)["side"].sum(axis=1) == pytest.approx(1)
    assert len(model.networks_) == (1 if shared else 2)


def test_tasks_may_have_their_own_rows_and_widths():
    rows = {"a": X[:150], "b": X[100:, :2]}
    labels = {"a": X[:150, 2], "b": X[100:, 0] > 0}
    model = small().fit(rows, labels)
    assert min(model.task_scores(rows, labels).values()) > 0.9
    assert model.predict({"b": X[:5, :2]}).keys() == {"b"}


def test_it_follows_scikit_learns_conventions():
    assert cross_val_score(make_pipeline(StandardScaler(), small()), X, X[:, :2], cv=2).min() > 0.9
    first, second = (clone(small()).fit(X, Y["size"]).predict(X) for _ in range(2))
    assert first.shape == (200,)
    assert np.array_equal(first, second)
    with pytest.raises(ValueError, match="expecting 3 features"):
        small().fit(X, Y).predict(X[:, :2])


def test_validation_rows_choose_the_epoch_and_are_never_trained_on():
    noise = np.random.default_rng(1).normal(size=200)
    model = small(max_epochs=100, patience=3).fit(X, noise)
    (history,) = model.validation_losses_
    assert len(history) == np.argmin(history) + 1 + 3
    at_best = small(max_epochs=int(np.argmin(history)) + 1).fit(X, noise)
    assert np.array_equal(model.predict(X), at_best.predict(X))
    one_epoch = small(max_epochs=1).fit(X[:10], noise[:10]).predict(X)
    unheard = [
        np.array_equal(one_epoch, small(max_epochs=1).fit(X[:10], noise[:10] + np.eye(10)[row]).predict(X))
        for row in range(10)
    ]
    assert sum(unheard) == 2


def test_an_own_trunk_is_trained_as_a_copy():
    trunk = nn.Sequential(nn.Flatten(), nn.Linear(3, 16), nn.Tanh())
    before = trunk[1].weight.clone()
    model = small(trunk=trunk, balance="PCGrad", max_epochs=5).fit(X[:, :, None], Y)
    assert model.score(X[:, :, None], Y) > 0.8
    assert torch.equal(trunk[1].weight, before)


def test_a_frozen_trunk_keeps_its_weights_and_its_input_scaling(tmp_path):
    source = small().fit(X * 100, Y)
    source.fitted_trunk().save(tmp_path / "trunk.safetensors")
    model = small(pretrained=load_trunk(tmp_path / "trunk.safetensors"), frozen=True).fit(X[:30] * 100, -X[:30, 0])
    assert model.score(X * 100, -X[:, 0]) > 0.8
    assert torch.equal(model.networks_[0].trunk[0].weight, source.networks_[0].trunk[0].weight)


def test_a_task_of_weight_zero_leaves_the_trunk_to_the_other():
    def fitted(side):
        model = small(balance=[1, 0], validation_fraction=0, max_epochs=2).fit(X, Y.assign(side=side))
        model.network = model.networks_[0].trunk
        return weights(model)

    assert np.array_equal(fitted(Y.side), fitted(Y.side[::-1].to_numpy()))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (Y.assign(side=None), "task 'side' has no labels"),
        ({}, "no tasks"),
        ({"a": [1.5, 2.5]}, "2 labels for 200 rows"),
        (Y.assign(size=np.inf), "infinite label"),
    ],
)
def test_bad_labels_are_named(labels, message):
    with pytest.raises(InputError, match=message):
        small().fit(X, labels)

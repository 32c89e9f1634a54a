"""Supervised families, and the rules of the verdict."""

import numpy as np
import pytest
import torch
from doubles import QUIET
from torch import nn

from rlsandbox import Arm, DataFamily, DataTask, InputError, MultiTaskNetwork, TransferStudy
from rlsandbox.studies.transfer import rate_search
from rlsandbox.studies.transfer.data_families import Teacher

QUICK = {"max_epochs": 3, "hidden": [8]}


class Lines(DataFamily):
    """Tasks with one slope between them, or with none at all."""

    name, threshold, sizes = "lines", 0.5, (8, 16, 32)

    def __init__(self, rows=(32, 32), slope=1.0, roles=("training",)):
        self.rows, self.slope, self.roles = rows, slope, roles

    def tasks(self, role, seed):
        rng, tasks = np.random.default_rng(seed), []
        for number, count in enumerate(self.rows):
            x = rng.normal(size=(count + 99, 2))
            y = self.slope * x[:, 0] + 0.1 * rng.normal(size=len(x))
            tasks.append(DataTask(f"{role} {number}", x[99:], y[99:], x[:99], y[:99]))
        return tasks


class Scripted(MultiTaskNetwork):
    """Has set scores at the sizes of `Lines`, by its balance, and adds noise by its seed."""

    def fit(self, X, y):
        self.step_ = {8: 0, 16: 1, 32: 2}[len(next(iter(X.values())))]
        return super().fit(X, y)

    def predict(self, X):
        scores = {"equal": [10, 60, 90], (1, 1): [25, 45, 50], (1, 2): [40, 80, 95]}[self.balance]
        score = scores[self.step_] / 100 + 0.004 * np.sin(self.random_state * sum(scores))
        return {name: (1 - (1 - score) ** 0.5) * x[:, 0] for name, x in X.items()}


def scripted(tmp_path, threshold):
    study = TransferStudy(
        Lines(),
        agent=Scripted(hidden=[2], max_epochs=1),
        arms=[Arm(name, {"balance": (1, number)}) for number, name in enumerate(["early", "good"], start=1)],
        seeds=4,
        rates=0.01,
        threshold=threshold,
    )
    return study.run(tmp_path, **QUIET)


def test_the_area_decides_whatever_the_threshold_and_a_speedup_that_disagrees_is_named(tmp_path):
    for threshold in (0.05, 0.9, 0.3):
        results = scripted(tmp_path, threshold)
        assert results.transfer().verdict.tolist() == ["hurt", "helped", "helped"]
    assert results.transfer().area[0] == pytest.approx((15 - 2 * 15 - 40) / 400, abs=0.01)
    overall, best, relatedness, *rest = results.verdict()
    assert overall.startswith("Sharing helped: good did better than separate")
    assert best.startswith("The best scheme was good")
    assert best.endswith("ahead of early.")
    assert "not tested" in relatedness
    assert any(sentence.startswith("The measures disagree on early: it reached 0.3 sooner") for sentence in rest)


def test_arms_below_a_constant_have_not_learned(tmp_path):
    results = TransferStudy(Lines(slope=0), arms="shared", seeds=3, rates=0.1, settings=QUICK).run(tmp_path, **QUIET)
    assert results.summary()["mean"].max() < 0
    assert results.transfer().verdict[0] == "neither learned"
    assert results.arms[0].floors["a constant"].tolist() == [0, 0, 0]


@pytest.mark.parametrize("relatedness", [1, 0])
def test_relatedness_helps_only_related_teachers(relatedness, tmp_path):
    study = TransferStudy(Teacher(relatedness), arms=["shared", "unrelated-shared"], sizes=[96], seeds=4, rates=0.03)
    overall, control, *_ = study.run(tmp_path, **QUIET).verdict()
    assert overall.startswith("Sharing helped") == control.startswith("Relatedness helped") == bool(relatedness)


def test_a_short_task_is_named_and_the_true_count_is_logged(tmp_path):
    study = TransferStudy(Lines((10, 40)), sizes=[8, 20, 100, 1000], arms="auto", seeds=1, rates=0.01, settings=QUICK)
    results = study.run(tmp_path, **QUIET)
    assert results.curves().step.unique().tolist() == [8, 15, 25]
    assert results.arms[0].floors["a linear model"] == pytest.approx(0.99, abs=0.02)
    assert "fewer than 1,000 rows to learn from, and gave all that they had: training 0 and training 1" in str(results)
    assert "auto chose" in str(results)


def test_held_out_tasks_must_be_new():
    with pytest.raises(InputError, match="'held-out 0' is also the training task 'training 0'"):
        TransferStudy(Lines(roles=("training", "held-out")))


def test_each_seed_gets_its_own_trunk_from_a_function(tmp_path):
    first_weights = set()

    def trunk():
        layer = nn.Linear(2, 4)
        first_weights.add(layer.weight.sum().item())
        return nn.Sequential(layer, nn.ReLU())

    torch.manual_seed(0)
    study = TransferStudy(Lines(), agent=MultiTaskNetwork(trunk=trunk, max_epochs=1), arms="shared", seeds=3, rates=0.1)
    study.run(tmp_path, **QUIET)
    assert len(first_weights) == 3 * 2  # the second of the separate networks has its own too
    assert "same trunk weights" in TransferStudy(Lines(), agent=MultiTaskNetwork(trunk=trunk())).describe()


def test_a_setting_that_equals_the_default_is_still_the_users(tmp_path):
    agent = MultiTaskNetwork(hidden=(64, 64), max_epochs=1)
    results = TransferStudy("digits", agent=agent, arms="shared", sizes=[9], seeds=1, rates=0.1).run(tmp_path, **QUIET)
    assert results.series[0].group.identity["settings"]["hidden"] == [64, 64]


@pytest.mark.parametrize(
    ("candidates", "peak", "tried"),
    [
        ([1e-3, 3e-3, 1e-2], 0.1, [1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3]),
        ([1e-3, 3e-3, 1e-2], 3e-4, [1e-3, 3e-3, 1e-2, 3e-4, 1e-4]),
        ([0.03, 0.1, 0.3], 1, [0.03, 0.1, 0.3, 1]),
        ([1e-3, 1e-2], 1e-2, [1e-3, 1e-2]),
    ],
)
def test_a_search_widens_until_its_best_rate_is_inside(candidates, peak, tried, monkeypatch):
    monkeypatch.setattr(rate_search, "_mean_area", lambda runs: -abs(np.log(runs[0] / peak)))
    asked = []
    found = rate_search.search(
        {"arm": candidates}, lambda pending: [asked.append(rate) or [rate] for _, rate in pending]
    )
    assert (asked, found["arm"].value) == (tried, peak)
    assert ("edge" in found["arm"].origin) == (peak == tried[-1])

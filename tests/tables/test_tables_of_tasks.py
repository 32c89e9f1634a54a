import numpy as np
import pandas as pd
import pytest
from doubles import QUIET
from hypothesis import given
from hypothesis import strategies as st

from rlsandbox import Comparison, InputError, MultiTaskNetwork, TableFamily, TransferStudy
from rlsandbox.tables.folds import assign_folds_within
from rlsandbox.tables.targets import Target

QUICK = MultiTaskNetwork(hidden=[8], max_epochs=4, learning_rate=0.02, weight_decay=0, refit=False)


def ratings(users=40, items=35):
    """Each user's mood plus each item's merit. User 999 has rated once."""
    rng = np.random.default_rng(0)
    user = np.append(np.repeat(np.arange(users), rng.integers(12, 30, users)), 999)
    item = rng.integers(items, size=len(user))
    stars = rng.normal(size=1000)[user] + rng.normal(size=items)[item] + 0.1 * rng.normal(size=len(user))
    return pd.DataFrame({"user": user, "itemId": item, "stars": stars})


def test_a_ratings_table_becomes_a_recommender(tmp_path):
    models = ["ridge", "linear-regression", "conditioned-network", "auto-network"]
    study = Comparison(ratings(), "stars", task="user", models=models, network=QUICK, folds=3, repeats=1)
    assert "'itemId' has many values, so the networks learn an embedding" in study.describe()
    results = study.run(tmp_path, **QUIET)
    scores = results.summary().query("metric == 'r2'").set_index("model")["mean"]
    assert scores[models].min() > 0.85
    assert scores["separate-networks"] < 0.7
    assert results.gains().baseline.tolist() == ["separate-networks"] * 2
    assert "to both learn from and test in every fold: 999." in str(results)
    assert "auto-network chose" in str(results)
    assert sum(fold.test_rows for fold in results.targets[0].models["auto-network"].folds.values()) == len(ratings())


def test_the_target_does_not_leak_through_a_categorys_mean(tmp_path):
    noise = ratings(items=250).assign(stars=lambda table: np.random.default_rng(1).random(len(table)) > 0.5)
    study = Comparison(
        noise, "stars", task="user", models=["cart", "pooled-network"], network=QUICK, folds=3, repeats=1
    )
    assert study.run(tmp_path, **QUIET).summary().query("metric == 'accuracy'")["mean"].max() < 0.57


@given(sizes=st.lists(st.integers(1, 30), min_size=2, max_size=20), folds=st.integers(2, 5))
def test_every_task_is_spread_evenly_over_the_folds(sizes, folds):
    tasks = pd.Series(np.repeat(np.arange(len(sizes) + 1), [*sizes, 10]))
    target = Target("y", "regression", np.arange(len(tasks), dtype=float))
    counts = pd.crosstab(tasks, assign_folds_within(tasks, target, None, folds=folds, repeats=1, seed=0)[0])
    assert (counts.max(axis=1) - counts.min(axis=1)).max() <= 1


def test_a_family_tests_on_other_rows_and_holds_out_other_tasks():
    family = TableFamily(ratings(), "stars", "user")
    training, unrelated, held_out = (family.tasks(role, 3) for role in family.roles)
    assert (len(training), len(held_out), family.sizes) == (32, 8, (4, 8, 16))
    labels = np.concatenate([part for task in (*training, *held_out) for part in (task.y, task.test_y)])
    assert sorted(labels) == sorted(ratings().stars[:-1])
    assert np.array_equal(training[0].y, unrelated[0].y)
    assert np.mean([np.array_equal(own.x, other.x) for own, other in zip(training, unrelated, strict=True)]) < 0.2
    assert [task.name for task in TableFamily(ratings(), "stars", "user", held_out=[7]).tasks("held-out", 0)] == ["7"]


@pytest.mark.parametrize("names", [["1.1", "1.10", "01", "1"], [10**17 + number for number in range(4)]])
def test_names_that_look_like_numbers_stay_apart(names, tmp_path):
    table = pd.DataFrame({"task": names * 10, "x": np.arange(40) % 7, "y": np.arange(40) / 3})
    table.to_csv(tmp_path / "table.csv", index=False)
    for source in (table, tmp_path / "table.csv"):
        assert [task.name for task in TableFamily(source, "y", "task", held_out=0).tasks("training", 0)] == list(
            map(str, names)
        )


def test_to_know_each_tasks_level_is_not_to_have_learned(tmp_path):
    rng, levels = np.random.default_rng(0), np.arange(240) % 6
    table = pd.DataFrame({"task": levels, "noise": rng.random(240), "y": levels + rng.normal(0, 0.5, 240)})
    study = TransferStudy(
        table, 0, target="y", task="task", agent=QUICK, arms="pooled", sizes=[16], seeds=2, rates=0.01
    )
    assert study.run(tmp_path, **QUIET).transfer().verdict[0] == "neither learned"


def test_the_command_gives_curves_over_samples_for_a_table(cli, in_tmp):
    ratings(users=30).to_csv("ratings.csv", index=False)
    code, out, _ = cli(
        "transfer ratings.csv --target stars --task user --arm pooled --arm frozen --contrast shared,pooled --seeds 1 "
        "--sizes 4,8 --held-out 2 --held-out-sizes 3 --set max_epochs=1 --set hidden=[4] --workers 1 --out o"
    )
    assert (code, "Left out, with fewer than 4 labelled rows: 999." in out) == (0, True)
    steps = pd.read_csv("o/curves.csv").groupby("agent").step.apply(list)
    assert (steps["pooled"], steps["frozen"]) == ([4, 8], [3])
    assert pd.read_csv("o/transfer.csv").baseline.tolist() == ["separate", "separate", "scratch", "pooled"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda table: Comparison(table, "stars", task="stars"), "both the task and a target"),
        (lambda table: Comparison(table, "stars", task="user", group="user"), "both the task and the group"),
        (lambda table: Comparison(table, ["stars", "itemId"], task="user"), "name one target"),
        (lambda table: Comparison(table.assign(user=table.user.shift()), "stars", task="user"), "row 0: the task"),
        (lambda table: Comparison(table.assign(user=table.index), "stars", task="user"), "another value on every row"),
        (lambda table: TransferStudy(table, target="stars"), "both its target column and its task column"),
        (lambda table: TransferStudy(table, ["999"], target="stars", task="user"), "too few rows"),
        (lambda table: TransferStudy(table, 40, target="stars", task="user"), "too few tasks"),
        (lambda table: TransferStudy(table, target="stars", task="user", sizes=[8, 4]), "that rise"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(InputError, match=message):
        make(ratings())

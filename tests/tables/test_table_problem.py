import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlsandbox.core.errors import InputError
from rlsandbox.tables.problem import make_problem
from rlsandbox.tables.table import read_table


def table(rows=40, **columns):
    usual = {"x": np.linspace(0.5, 1.5, rows), "y": np.resize(["no", "yes"], rows)}
    return read_table(pd.DataFrame(usual | {name: np.resize(cells, rows) for name, cells in columns.items()}))


@pytest.mark.parametrize(
    ("values", "classes"),
    [
        (["None", "Mild"], ("Mild", "None")),
        ([10, 2, 1], ("1", "2", "10")),
        ([0.5, 1.5], ("0.5", "1.5")),
        ([0.5, 1.5, 2.5], ()),
        (range(11), ()),
    ],
)
def test_text_and_a_few_whole_numbers_are_classes(values, classes):
    target = make_problem(table(y=values), "y").targets["y"]
    assert target.classes == classes
    assert target.kind == ("classification" if classes else "regression")


def test_the_kind_can_be_set_for_one_target():
    problem = make_problem(table(stars=[1, 2, 3]), ["y", "stars"], kind={"Stars": "regression"})
    assert [target.kind for target in problem.targets.values()] == ["classification", "regression"]


def test_no_target_group_or_dropped_column_is_a_feature():
    data = table(other=[1, 2, 3], ward=range(7), leak=[0, 1])
    problem = make_problem(data, ["Y", "other"], group=" ward", drop="LEAK")
    assert list(problem.features.frame) == ["x"]


def test_identifiers_constants_and_dates_are_left_out_and_reported():
    data = table(
        PatientId=np.arange(40) * 7,
        row=range(1, 41),
        name=[f"person {n}" for n in range(40)],
        constant=[3],
        day=["31/01/2024", "01/02/2024"],
        paid=np.arange(40) * 7,
    )
    problem = make_problem(data, "y")
    assert list(problem.features.frame) == ["x", "paid"]
    assert "Left out 'PatientId': it looks like an identifier" in problem.describe()
    assert "row" in make_problem(data, "y", keep="row").features.frame


def test_an_unreadable_column_stops_the_study_unless_it_is_dropped():
    data = table(dose=[*map(str, range(39)), "1O"])
    with pytest.raises(InputError, match="row 39, column 'dose': '1O'"):
        make_problem(data, "y")
    assert list(make_problem(data, "y", drop="dose").features.frame) == ["x"]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"y": ["a"] * 38 + ["rare"] * 2}, {"folds": 5}, "Class 'rare' of 'y' occurs in only 2 rows"),
        ({"g": [1, 1, 2, 2]}, {"group": "g"}, "only 2 groups, too few for 5 folds. Use 2 folds"),
        ({"y": [1.5, 2.5, 3.5] + [np.nan] * 37}, {}, "labels in only 3 rows"),
        ({"y": ["a"]}, {}, "only the value 'a'"),
        ({"y": ["Yes", "yes", "no"]}, {}, "both 'Yes' and 'yes'"),
        ({"g": [1, 2, np.nan]}, {"group": "g"}, "row 2: the group 'g' is missing"),
        ({}, {"kind": "regression"}, "holds text such as 'no'"),
        ({}, {"kind": "regresion"}, "Did you mean 'regression'"),
        ({}, {"group": "y"}, "both a target and the group"),
        ({}, {"drop": "x"}, "No column is left"),
        ({}, {"folds": 1}, "folds must be a whole number, 2 or more"),
    ],
)
def test_an_impossible_problem_is_refused_with_its_cause(columns, options, message):
    with pytest.raises(InputError, match=message):
        make_problem(table(**columns), "y", **options)


def test_each_fold_gets_its_share_of_each_class():
    problem = make_problem(table(y=["a", "a", "a", "b"]), "y", folds=5)
    codes = problem.targets["y"].codes
    for fold in range(5):
        assert np.bincount(codes[problem.split(2, fold)[1]]).tolist() == [6, 2]


@pytest.mark.parametrize("group", [None, "g"])
def test_folds_differ_between_repeats_and_seeds_and_survive_pickling(group):
    data = table(g=np.arange(40) // 2)
    first, again, other = (make_problem(data, "y", group=group, seed=seed) for seed in (0, 0, 1))
    assert np.array_equal(pickle.loads(pickle.dumps(first)).fold_of_row, again.fold_of_row)
    assert not np.array_equal(first.fold_of_row, other.fold_of_row)
    together = [folds[:, None] == folds for folds in first.fold_of_row]
    assert not np.array_equal(together[0], together[1])


@given(st.integers(0, 10_000))
def test_targets_with_different_gaps_share_folds_that_suit_them_all(seed):
    generator = np.random.default_rng(seed)
    rare = generator.permutation([1.0] * 5 + [0.0] * 20 + [np.nan] * 55)
    amount = generator.permutation([*generator.random(20), *[np.nan] * 60])
    problem = make_problem(table(80, rare=rare, amount=amount), ["y", "rare", "amount"], folds=5, seed=seed)
    for fold in range(5):
        _, test = problem.split(0, fold)
        assert (rare[test] == 1).sum() == 1
        assert np.isfinite(amount[test]).sum() >= 2
        assert 14 <= test.sum() <= 18


@given(st.integers(0, 10_000))
def test_a_group_is_never_on_both_sides(seed):
    groups = np.random.default_rng(seed).integers(15, size=90)
    problem = make_problem(table(90, g=groups, y=["a", "b", "?"]), "y", group="g", folds=3, seed=seed)
    for fold in range(3):
        train, test = problem.split(1, fold)
        assert test.any()
        assert not set(groups[train]) & set(groups[test])


def test_thousands_of_categories_become_thirty_columns():
    features = make_problem(table(6_000, town=[f"t{n}" for n in range(2_000)]), "y").features
    assert features.encoder().fit_transform(features.frame).shape == (6_000, 31) == (6_000, features.width)

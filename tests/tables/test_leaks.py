import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_breast_cancer, load_diabetes, load_iris, load_wine

from rlsandbox import Comparison, InputError, TableFamily
from rlsandbox.tables.problem import make_problem
from rlsandbox.tables.table import read_table


def noise(rows=150, columns=5, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x").assign(y=rng.choice(["no", "yes"], rows))


def problem_of(frame, **options):
    return make_problem(read_table(frame), "y", **{"folds": 3, "repeats": 2} | options)


def cart(table, out, **options):
    results = Comparison(table, "y", models="cart", folds=5, repeats=2, **options).run(out, workers=1, report=False)
    return results.summary().set_index(["model", "metric"])["mean"]["cart", "accuracy"], " ".join(results.verdict())


def test_noise_with_every_row_twice_cannot_be_learned(tmp_path):
    twice = pd.concat([noise()] * 2).assign(id=range(300))
    score, verdict = cart(twice, tmp_path / "together")
    assert score == pytest.approx(0.5, abs=0.1)
    assert "Copies: 150 rows" in verdict
    assert "none is recommended" in verdict
    score, verdict = cart(twice, tmp_path / "apart", split_copies=True)
    assert score > 0.8
    assert "may be too high" in verdict
    with pytest.raises(InputError, match="changed"):
        cart(twice, tmp_path / "apart")


@given(st.integers(0, 1_000), st.sampled_from([{}, {"task": "site"}, {"group": "site"}, {"group": "batch"}]))
def test_no_model_learns_from_a_copy_of_a_test_row(seed, options):
    rng = np.random.default_rng(seed)
    once = noise(60, seed=seed).assign(site=rng.integers(6, size=60))
    once.loc[rng.random(60) < 0.2, "x1"] = np.nan
    frame = once.iloc[np.r_[:60, rng.integers(60, size=30)]].reset_index(drop=True)
    frame.loc[80:, "y"] = rng.choice(["no", "yes", "?"], 10)
    frame = frame.assign(batch=rng.integers(9, size=90)) if options == {"group": "batch"} else frame
    problem = problem_of(frame, seed=seed, **options)
    for repeat, fold in np.ndindex(2, 3):
        train, test = problem.split(repeat, fold)
        assert set(frame.x0[train]) == set(frame.x0) - set(frame.x0[test])


ONCE, RNG = noise(100, 3), np.random.default_rng(0)
COPIED = {
    "a few, many times": (ONCE, lambda frame: frame.iloc[np.r_[:100, np.arange(100) % 5]]),
    "of yes-or-no answers": (
        pd.DataFrame([list(f"{n:010b}") for n in RNG.choice(1024, 100, False)]).assign(y=ONCE.y),
        lambda frame: pd.concat([frame] * 5),
    ),
    "in numbered exports": (ONCE, lambda frame: pd.concat([frame.assign(export=month) for month in "abc"])),
    "under random numbers": (ONCE, lambda frame: pd.concat([frame] * 2).assign(ref=RNG.integers(10**6, size=200))),
    "through float32": (
        ONCE,
        lambda frame: pd.concat([frame, frame.astype(dict.fromkeys(["x0", "x1", "x2"], "float32"))]),
    ),
}


@pytest.mark.parametrize("way", COPIED)
def test_copies_are_found(way):
    once, copy = COPIED[way]
    assert problem_of(copied := copy(once)).original.tolist() == copied.index.tolist()


def test_rows_that_few_features_make_alike_are_split_as_any_others():
    rng = np.random.default_rng(0)
    survey = pd.DataFrame(rng.integers(3, size=(300, 3))).assign(y=lambda frame: frame[0] + frame[1] > 2)
    towns = noise(12).drop(columns="y").iloc[rng.integers(12, size=300)].assign(y=rng.normal(size=300))
    for frame, natural in [(survey, 300 - 27), (towns, 300 - 12)]:
        problem = problem_of(frame)
        assert problem.original is None
        assert problem.notes[0].startswith(f"{natural} rows have the same features")


@pytest.mark.parametrize(("filler", "label"), [(0, "no"), (np.nan, "no"), (-999, None)])
def test_rows_that_say_nothing_are_no_copies(filler, label):
    frame = noise()
    frame.loc[:29, "x0":"x4"], frame.loc[:29, "y"] = filler, label or frame.y[:30]
    assert problem_of(frame).original is None


def test_one_subjects_rows_stay_together_though_their_labels_differ():
    visits = pd.concat([noise()] * 3).assign(y=np.random.default_rng(1).normal(size=450))
    assert problem_of(visits).original.tolist() == list(range(150)) * 3


def test_copies_that_leave_too_little_are_named_as_the_cause():
    with pytest.raises(InputError, match=r"only 2 groups.*36 rows duplicate another \(row 4 is like row 0"):
        problem_of(pd.concat([noise(4, columns=8).assign(y=["a", "b"] * 2)] * 10))
    with pytest.raises(InputError, match="copies in another 'site'"):
        problem_of(pd.concat([noise().assign(site=site) for site in "abc"]), group="site")


def test_a_transfer_study_tests_no_row_that_it_trains_on():
    family = TableFamily(pd.concat([noise(80).assign(site=np.arange(80) % 2)] * 2), "y", "site")
    assert "Copies: 80 rows" in family.remarks[0]
    for task in family.tasks("training", seed=3):
        assert (len(task.x), len(task.test_x), len(np.unique([*task.x[:, 0], *task.test_x[:, 0]]))) == (30, 10, 40)


SORTED = noise(200).sort_values("y", ignore_index=True).drop([20, 150])
INDEXED = {
    "unnamed": lambda path: SORTED.to_csv(path),
    "shuffled": lambda path: SORTED.sample(frac=1, random_state=0).to_csv(path),
    "a small sample": lambda path: SORTED.set_axis(SORTED.index**2).to_csv(path),
    "stacked frames": lambda path: SORTED.set_axis(SORTED.index % 120).to_csv(path),
    "two levels": lambda path: SORTED.set_index([SORTED.index // 50, SORTED.index]).to_csv(path),
    "saved twice": lambda path: SORTED.rename_axis("Unnamed: 0.1").reset_index().to_csv(path),
    "reset": lambda path: SORTED.set_axis(SORTED.index**2).reset_index().to_csv(path, index=False),
    "any name and start": lambda path: SORTED.assign(case=SORTED.index + 5001).to_csv(path, index=False),
    "printed": lambda path: path.write(SORTED.to_string().encode()),
    "starting again": lambda path: SORTED.assign(index=SORTED.groupby("y").cumcount()).to_csv(path, index=False),
    "a workbook": lambda path: SORTED.to_excel(path, engine="openpyxl"),
}


@pytest.mark.parametrize("way", INDEXED)
def test_a_saved_index_is_left_out(way, tmp_path):
    with (tmp_path / "table.csv").open("wb") as file:
        INDEXED[way](file)
    assert list(problem_of(tmp_path / "table.csv").features.frame) == ["x0", "x1", "x2", "x3", "x4"]


def test_years_steps_and_measured_whole_numbers_are_no_counters():
    rng = np.random.default_rng(0)
    frame = noise(100, 1).assign(
        year=range(1920, 2020), heat=range(20, 120), dose=range(0, 200, 2), price=rng.choice(10**5, 100, False)
    )
    assert not problem_of(frame).features.left_out


CLASSES, AMOUNTS = noise().y, np.exp(noise(seed=1).x0)
RESTATED = {
    "the same": (CLASSES, CLASSES),
    "coded": (CLASSES, (CLASSES == "yes") * 7),
    "with a slip": (CLASSES, (CLASSES == "yes") ^ (CLASSES.index == 9)),
    "finer classes": (CLASSES, CLASSES + (CLASSES.index % 9).astype(str)),
    "only by its gaps": (CLASSES, AMOUNTS.where(CLASSES == "yes")),
    "what the class was cut from": (AMOUNTS > 1, AMOUNTS),
    "on another scale": (AMOUNTS, np.log(AMOUNTS).round(1)),
    "with gaps": (AMOUNTS, AMOUNTS.mask(AMOUNTS.index % 5 == 0)),
    "in bands": (AMOUNTS, pd.qcut(AMOUNTS, 3, ["low", "middle", "high"])),
}


@pytest.mark.parametrize("way", RESTATED)
def test_a_column_that_restates_the_target_is_named(way):
    target, column = RESTATED[way]
    (note,) = problem_of(noise(seed=2).assign(y=target, outcome=column)).notes
    assert note.startswith("Likely leak: 'outcome' alone predicts 'y'")


@pytest.mark.parametrize("load", [load_breast_cancer, load_diabetes, load_iris, load_wine])
def test_honest_tables_have_no_likely_leak_though_they_are_sorted_by_class(load):
    assert "leak" not in str(problem_of(load(as_frame=True).frame.rename(columns={"target": "y"})).notes)


def test_too_few_folds_are_blamed_and_a_rare_class_only_if_there_is_one(tmp_path):
    frame = noise(90).assign(y=lambda frame: frame.x0 + frame.x1 + frame.x2 > 0.3).drop(columns=["x1", "x2"])
    study = Comparison(frame, "y", models="lda", folds=3, repeats=1)
    (advice,) = study.run(tmp_path / "few", workers=1, report=False).findings()
    assert "3 folds are too few" in advice
    assert "rare" not in advice
    assert "'True' is rare" in cart(noise().assign(y=np.arange(150) < 15), tmp_path / "rare")[1]


def test_a_name_that_the_console_cannot_show_is_spelled_out(tmp_path):
    noise(30).rename(columns={"y": "Δ"}).to_csv(tmp_path / "table.csv", index=False)
    command = "-m rlsandbox compare table.csv --target Δ --model lda --folds 2 --repeats 1 --workers 1"
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([sys.executable, *command.split()], cwd=tmp_path, env=environment, capture_output=True)
    assert done.returncode == 0
    assert rb"Target '\u0394'" in done.stdout

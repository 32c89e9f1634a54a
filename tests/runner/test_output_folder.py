"""A study names its own CSV files, and the runner keeps them apart from the user's files and from runs."""

import pandas as pd
import pytest
from doubles import QUIET

from rlsandbox import Comparison, Experiment, InputError
from rlsandbox.runner import Launch

TABLE = pd.DataFrame({"x": [0.1, 0.9, 0.2, 0.8] * 5, "y": ["no", "yes"] * 10})


def comparison(seed=0):
    return Comparison(TABLE, "y", models=["cart"], folds=2, repeats=1, seed=seed)


def test_a_users_file_with_the_name_of_one_of_the_studys_is_refused(tmp_path):
    (tmp_path / "gains.csv").write_text("mine")
    with pytest.raises(InputError, match=r"has a gains\.csv that rlsandbox did not write"):
        comparison().run(tmp_path, **QUIET)


def test_overwriting_first_removes_the_studys_files_and_no_others(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    (tmp_path / "summary.csv").write_text("mine")
    comparison().run(tmp_path, **QUIET)
    monkeypatch.setattr(Launch, "_execute_stage", interrupt)
    with pytest.raises(KeyboardInterrupt):
        comparison(seed=1).run(tmp_path, overwrite=True, **QUIET)
    assert {path.name: path.read_text() for path in tmp_path.glob("*.csv")} == {"summary.csv": "mine"}


def test_an_env_may_bear_the_name_of_one_of_the_studys_files(tmp_path):
    Experiment({"curves.csv": "FrozenLake-v1"}, "sarsa", steps=10, seeds=1).run(tmp_path, **QUIET)
    assert pd.read_csv(tmp_path / "curves.csv").env.unique().tolist() == ["curves.csv"]

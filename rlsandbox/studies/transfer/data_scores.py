"""Scores of supervised tasks on their test rows, and the floors that a network should rise above."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import RidgeClassifierCV, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from rlsandbox.core.errors import InputError
from rlsandbox.studies.transfer.data_families import DataTask
from rlsandbox.tables.learners import ridge

_ALPHAS = np.logspace(-3, 3, 7)
_FEWEST_TO_CROSS_VALIDATE = 30


class Scorer:
    """Accuracy, or R2. Tasks with the same target are measured by its variance over all, as each has few test rows."""

    def __init__(
        self, tasks: Sequence[DataTask], kinds: str | Mapping[str, str], embed: Sequence[int], *, same_target: bool
    ) -> None:
        self._embed, self._tasks = list(embed), tasks
        self._kinds = {task.name: kinds if isinstance(kinds, str) else kinds[task.name] for task in tasks}
        self._teams = [list(tasks)] if same_target else [[task] for task in tasks]
        self._variances: dict[str, float] = {}
        for team in (team for team in self._teams if self._kinds[team[0].name] == "regression"):
            if not (variance := np.concatenate([task.test_y for task in team]).var()) > 0:
                raise InputError(f"the test labels of {team[0].name!r} must be numbers that vary, or R2 means nothing.")
            self._variances |= {task.name: variance for task in team}

    def scores(self, predicted: Mapping[str, np.ndarray]) -> dict[str, float]:
        return {
            name: float(
                1 - np.mean((predicted[name] - truth) ** 2) / self._variances[name]
                if name in self._variances
                else np.mean(predicted[name] == truth)
            )
            for name, *_, truth in self._tasks
        }

    def floors(self, sizes: Iterable[int]) -> dict[str, np.ndarray]:
        """Tasks with the same target have one linear model that is told the task, and may have one constant."""
        constants, lines = [], []
        for size in sizes:
            common = {
                task.name: guess for team in self._teams for guess in [self._constant(team, size)] for task in team
            }
            own = {task.name: self._constant([task], size) for task in self._tasks}
            # The mean of a few rows scores below 0, and to beat that is not to have learned.
            constants.append(max(0.0, fmean(self.scores(common).values()), fmean(self.scores(own).values())))
            linear = {name: guesses for team in self._teams for name, guesses in self._linear(team, size).items()}
            lines.append(fmean(self.scores(common | linear).values()))
        return {"a constant": np.array(constants), "a linear model": np.array(lines)}

    def _constant(self, team: Sequence[DataTask], size: int) -> Any:
        y = np.concatenate([task.y[:size] for task in team])
        values, counts = np.unique(y, return_counts=True)
        return y.mean() if team[0].name in self._variances else values[counts.argmax()]

    def _linear(self, team: Sequence[DataTask], size: int) -> dict[str, np.ndarray]:
        kind, y = self._kinds[team[0].name], np.concatenate([task.y[:size] for task in team])
        if len(np.unique(y)) == 1:
            return {}
        x, test_x = _with_task([task.x[:size] for task in team]), _with_task([task.test_x for task in team])
        one_hot = ("categories", OneHotEncoder(handle_unknown="ignore"), [*self._embed, x.shape[1] - 1])
        is_wide = len(y) >= _FEWEST_TO_CROSS_VALIDATE and (len(team) > 1 or self._embed)
        model = ridge(kind) if is_wide else (RidgeCV if kind == "regression" else RidgeClassifierCV)(_ALPHAS)
        with warnings.catch_warnings(action="ignore"):  # of rare classes
            guesses = (
                make_pipeline(ColumnTransformer([one_hot], remainder="passthrough"), model).fit(x, y).predict(test_x)
            )
        ends = np.cumsum([len(task.test_x) for task in team])[:-1]
        return {task.name: own for task, own in zip(team, np.split(guesses, ends), strict=True)}


def _with_task(by_task: list[np.ndarray]) -> Any:
    """All rows, flat, with the task's number as the last column."""
    numbers = np.repeat(np.arange(len(by_task)), list(map(len, by_task)))
    return np.column_stack([np.concatenate(by_task).reshape(len(numbers), -1), numbers])

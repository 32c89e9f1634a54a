"""Families of supervised tasks, for transfer studies."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from rlsandbox.core.errors import InputError
from rlsandbox.core.randomness import Stream, derive_seed
from rlsandbox.envs.families import Family, Role


class DataTask(NamedTuple):
    """A learner with n samples gets the first n training rows, or all that there are."""

    name: str
    x: np.ndarray
    y: np.ndarray
    test_x: np.ndarray
    test_y: np.ndarray


class DataFamily(Family):
    """Supervised tasks. A subclass needs `name`, `threshold`, `sizes` and `tasks`."""

    sizes: tuple[int, ...]
    """The numbers of samples for each task at which the learner is fitted and scored."""
    held_out_sizes: tuple[int, ...] | None = None
    """The same for held-out tasks, where they differ."""
    roles: tuple[Role, ...] = ("training",)
    same_target: bool = False
    """Whether all tasks predict one thing. They then share its classes or its scale, and R2 its variance."""
    candidate_rates = (3e-3, 1e-2, 3e-2)

    @abstractmethod
    def tasks(self, role: Role, seed: int) -> Sequence[DataTask]:
        """The same tasks for the same seed, and as many rows for every seed."""

    def learner_settings(self) -> dict[str, Any]:
        return {**self.settings, "same_target": self.same_target}


class Teacher(DataFamily):
    """Regression on random teacher networks, with a dial for how much they have in common.

    y = relu(x U A) v, standardised, plus noise. A is shared, v is the task's own, and
    U = sqrt(relatedness) U0 + sqrt(1 - relatedness) E has a shared part U0 and an own part E.
    """

    name = "teacher"
    roles = ("training", "unrelated", "held-out")
    score_bounds = (None, 1)
    threshold = 0.7
    sizes: tuple[int, ...] = (8, 16, 32, 64, 128, 256)
    settings: ClassVar[Mapping[str, Any]] = {"hidden": (32,), "kinds": "regression", "standardize": False}
    rates: ClassVar[Mapping[str, float]] = {
        "separate": 0.03,
        "shared": 0.001,
        "pooled": 0.001,
        "conditioned": 0.03,
        "unrelated-separate": 0.03,
        "unrelated-shared": 0.003,
        "scratch": 0.03,
        "one-task": 0.001,
        "fine-tuned": 0.03,
        "frozen": 0.01,
        "unrelated-fine-tuned": 0.03,
        "one-task-fine-tuned": 0.03,
    }

    def __init__(self, relatedness: float = 1.0) -> None:
        if not isinstance(relatedness, int | float) or not 0 <= relatedness <= 1:
            raise InputError(f"relatedness must be a number from 0 to 1, not {relatedness!r}.")
        self.relatedness = float(relatedness)

    def shipped_rates(self) -> Mapping[str, float]:
        return super().shipped_rates() if self.relatedness == 1 else {}

    def tasks(self, role: Role, seed: int) -> list[DataTask]:
        rng = np.random.default_rng(derive_seed(seed, Stream.TASKS))
        shared, mixing = rng.standard_normal((32, 4)), rng.standard_normal((4, 8))
        relatedness = 0.0 if role == "unrelated" else self.relatedness
        tasks = []
        for number in range(16, 20) if role == "held-out" else range(16):
            own = np.random.default_rng(derive_seed(seed, Stream.TASKS, number + 1))
            directions = relatedness**0.5 * shared + (1 - relatedness) ** 0.5 * own.standard_normal((32, 4))
            directions /= np.linalg.norm(directions, axis=0)
            readout, x = (
                own.standard_normal(8),
                own.standard_normal((1000 + self.sizes[-1] * (16 if number == 0 else 1), 32)),
            )
            clean = np.maximum(x @ directions @ mixing, 0) @ readout
            y = (clean - clean.mean()) / clean.std() + 0.1 * own.standard_normal(len(x))
            tasks.append(DataTask(f"teacher {number + 1}", x[1000:], y[1000:], x[:1000], y[:1000]))
        return tasks


class Digits(DataFamily):
    """Handwritten digits: each task tells a random five from the other five, on images of its own."""

    name = "digits"
    roles = ("training", "unrelated", "held-out")
    score_bounds = (0, 1)
    threshold = 0.8
    sizes: tuple[int, ...] = (12, 18, 27, 40, 64, 100)
    settings: ClassVar[Mapping[str, Any]] = {"hidden": (64,), "kinds": "classification", "standardize": False}
    rates: ClassVar[Mapping[str, float]] = {
        "separate": 0.01,
        "shared": 0.03,
        "pooled": 0.01,
        "conditioned": 0.01,
        "unrelated-separate": 0.03,
        "unrelated-shared": 0.03,
        "scratch": 0.01,
        "one-task": 0.001,
        "fine-tuned": 0.03,
        "frozen": 0.03,
        "unrelated-fine-tuned": 0.03,
        "one-task-fine-tuned": 0.03,
    }

    def tasks(self, role: Role, seed: int) -> list[DataTask]:
        from sklearn.datasets import load_digits

        images, digits = load_digits(return_X_y=True)
        rng = np.random.default_rng(derive_seed(seed, Stream.TASKS))
        order, size = rng.permutation(len(digits)), self.sizes[-1]
        test = order[12 * size :]
        splits: dict[frozenset[int], None] = {}
        while len(splits) < 12:  # each by the half that holds 0, so that no task repeats or mirrors another
            splits[frozenset([0, *rng.choice(np.arange(1, 10), 4, replace=False).tolist()])] = None
        tasks = []
        for number in range(8, 12) if role == "held-out" else range(8):
            x = images[:, rng.permutation(64)] / 16 if role == "unrelated" else images / 16
            y = np.isin(digits, list(list(splits)[number])).astype(int)
            rows = order[number * size : (number + (8 if number == 0 else 1)) * size]
            tasks.append(DataTask(f"split {number + 1}", x[rows], y[rows], x[test], y[test]))
        return tasks

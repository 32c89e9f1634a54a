"""Evaluation episodes, and the measures that are taken of them beside the return."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rlsandbox.core.errors import EnvError, InputError, as_number

_IN_CURVES = ("env", "agent", "seed", "step", "episode", "seconds", "return", "eval_return", "regret", "capped")
_TAKEN = (*_IN_CURVES, "seeds", "mean", "median", "train", "train_return", "failed", "unfinished", "engine")


@dataclass
class Episode:
    """`observations` and `infos` begin with the reset's, so they are one longer than `actions` and `rewards`."""

    observations: list[Any] = field(default_factory=list)
    infos: list[Mapping[str, Any]] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    """Those that make up the score."""
    terminated: bool = False
    truncated: bool = False
    """By the env, or by the cap."""

    def __len__(self) -> int:
        return len(self.rewards)


EvalMetrics = Callable[[Episode], Mapping[str, Any]]


def success_after(info: Mapping[str, Any], so_far: float | None) -> float | None:
    """`is_success` goes by its last value, and `success` by its highest, as Meta-World's does.

    NaN where it is there, but not as one number.
    """
    for key in ("is_success", "success"):
        if info.get(key) is not None:
            try:
                now = as_number(info[key], key)
            except EnvError:
                return math.nan
            return now if key == "is_success" or so_far is None else max(so_far, now)
    return so_far


def checked_eval_metrics(given: Any) -> EvalMetrics | None:
    if given is not None and not callable(given):
        raise InputError(f"eval_metrics must be a function from an episode to a dict of numbers, not {given!r}.")
    return given  # type: ignore[no-any-return]


def measure(episode: Episode, eval_metrics: EvalMetrics) -> dict[str, float]:
    given = eval_metrics(episode)
    if not isinstance(given, Mapping):
        raise InputError(f'eval_metrics must return a dict of numbers, such as {{"length": 12}}, not {given!r}.')
    for name in given:
        if not (isinstance(name, str) and name.strip()) or name in _TAKEN or name.endswith(("ci_low", "ci_high")):
            raise InputError(f"eval_metrics cannot call a number {name!r}, as results use that name. Rename it.")
    return {name: as_number(value, f"{name!r} from eval_metrics") for name, value in given.items() if value is not None}


def means(measures: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Each over the episodes that have it."""
    values: dict[str, list[float]] = {}
    for episode in measures:
        for name, value in episode.items():
            if not math.isnan(value):
                values.setdefault(name, []).append(value)
    return {name: sum(each) / len(each) for name, each in values.items()}

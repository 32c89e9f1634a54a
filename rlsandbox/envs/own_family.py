"""A task family from the user's own envs."""

from collections.abc import Mapping, Sequence

import numpy as np

from rlsandbox.core.errors import InputError, suggestion
from rlsandbox.envs import exact
from rlsandbox.envs.families import EnvFamily, Role, Task
from rlsandbox.envs.sources import EnvSource

ScoreRange = tuple[float, float] | Mapping[str, tuple[float, float]] | None


class OwnFamily(EnvFamily):
    """A task's score runs from 0 to 1 over its `score_range`, or from random play to a known optimum.

    If any task has neither, all scores are plain returns, and the threshold must be given as one.
    """

    name = "tasks"
    evaluations = 20

    def __init__(
        self, envs: Mapping[Role, Mapping[str, EnvSource]], threshold: float | None, score_range: ScoreRange, cap: int
    ) -> None:
        self.roles = tuple(envs)
        for name in envs.get("held-out", {}).keys() & envs["training"].keys():
            raise InputError(
                f"the held-out task {name!r} has the label of a training task. Leave it out, or rename it."
            )
        names = [name for sources in envs.values() for name in sources]
        for name in score_range if isinstance(score_range, Mapping) else ():
            if name not in names:
                raise InputError(f"score_range names {name!r}, which is no task. {suggestion(name, names)}")
        ranges = {
            (role, name): _range(name, source, score_range, cap) for role in envs for name, source in envs[role].items()
        }
        unscaled = [name for (_, name), found in ranges.items() if found is None]
        if unscaled and (threshold is None or score_range is not None):
            raise InputError(
                f"no optimum is known for {unscaled[0]!r}. Give it a score_range of (low, high) returns, "
                "or give only a threshold, as a return."
            )
        self.threshold = 0.8 if threshold is None else threshold
        self._tasks = {
            role: [
                Task(name, source, (0, 1) if unscaled else ranges[role, name] or (0, 1))
                for name, source in sources.items()
            ]
            for role, sources in envs.items()
        }

    def tasks(self, role: Role, seed: int) -> Sequence[Task]:
        return self._tasks[role]

    def fingerprint(self) -> object:
        return {role: [(t.name, t.env.as_made(), t.score_range) for t in tasks] for role, tasks in self._tasks.items()}


def _range(name: str, source: EnvSource, given: ScoreRange, cap: int) -> tuple[float, float] | None:
    found = given.get(name) if isinstance(given, Mapping) else given
    if found is None and (table := source.table):
        horizon, (n_states, n_actions, _) = source.time_limit or cap, table.probability.shape
        at_random = np.full((n_states, n_actions), 1 / n_actions)
        found = exact.policy_return(table, at_random, horizon), exact.optimal_return(table, horizon)
    if found is not None and not (np.shape(found) == (2,) and np.isfinite(found).all() and found[0] < found[1]):
        raise InputError(f"the score range of {name!r} must be (low, high) with low below high, not {found}.")
    return found

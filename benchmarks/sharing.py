"""What each way of sharing costs beside the plain trunk, and how a fit's time grows with the tasks."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from rlsandbox import MultiTaskNetwork, train
from rlsandbox.agents import DQN
from rlsandbox.envs.rooms import Rooms

SCHEMES = ("trunk", "pooled", "conditioned", "experts")


def fastest(works: dict[Any, Callable[[], object]], rounds: int = 3) -> dict[Any, float]:
    """Seconds for each. They take turns, and the first round also pays for compiling."""
    times = []
    for work in [*works.values()] * (rounds + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return dict(zip(works, np.reshape(times, (rounds + 1, -1))[1:].min(axis=0), strict=True))


def fit(n_tasks: int, rows: int, **settings: Any) -> Callable[[], object]:
    """For a fixed number of epochs, so that the luck of early stopping is left out. The tasks differ in size."""
    rng = np.random.default_rng(0)
    inputs = {task: rng.normal(size=(rng.integers(rows // 2, 3 * rows // 2), 20)) for task in range(n_tasks)}
    labels = {task: own[:, 0] for task, own in inputs.items()}
    return partial(MultiTaskNetwork(max_epochs=20, patience=20, **settings).fit, inputs, labels)


def show(title: str, seconds: dict[Any, float]) -> None:
    first = next(iter(seconds.values()))
    print(f"{title} ({first:.2f} s):", ", ".join(f"{name} {each / first:.2f}x" for name, each in seconds.items()))


if __name__ == "__main__":
    envs = [task.env for task in Rooms().tasks("training", 0)]
    agents = {sharing: DQN(**Rooms.settings, sharing=sharing) for sharing in SCHEMES[:3]}
    show("DQN on rooms", fastest({name: partial(train, agent, envs, steps=4_000) for name, agent in agents.items()}))
    show("The estimator on 16 tasks", fastest({sharing: fit(16, 500, sharing=sharing) for sharing in SCHEMES}))
    learners: dict[str, dict[str, Any]] = {sharing: {"sharing": sharing} for sharing in SCHEMES}
    for name, settings in (learners | {"separate": {"shared": False}}).items():
        show(
            f"{name}, by tasks of about 50 rows",
            fastest({count: fit(count, 50, **settings) for count in (300, 3_000)}, 1),
        )

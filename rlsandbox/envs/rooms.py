"""Four rooms seen through a random projection: perception is the hard part, and the part that tasks share."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import gymnasium
import numpy as np

from rlsandbox.core.randomness import Stream, derive_seed
from rlsandbox.envs import exact
from rlsandbox.envs.families import EnvFamily, Role, Task
from rlsandbox.envs.gridworld import GridWorld
from rlsandbox.envs.simulator import Simulator
from rlsandbox.envs.sources import EnvSource
from rlsandbox.envs.table import TransitionTable

_LAYOUT = """
    ...#...
    .......
    ...#...
    #.###.#
    ...#...
    .......
    ...#...
"""
_CELLS = "".join(_LAYOUT.split())
_WIDTH, _TIME_LIMIT, _GAMMA, _STEP_REWARD = 7, 30, 0.9, -0.01
_FREE = np.flatnonzero([cell == "." for cell in _CELLS])
_TRAINING_GOALS, _HELD_OUT_GOALS = 8, 4
_DISTRACTORS, _FEATURES = 4, 32
_VIEWS_PER_CELL = 16


def _positions() -> np.ndarray:
    """Each cell's x and y, standardised over the free cells."""
    xy = np.column_stack(np.divmod(np.arange(len(_CELLS)), _WIDTH)[::-1])
    return np.asarray((xy - xy[_FREE].mean(axis=0)) / xy[_FREE].std(axis=0))


@functools.cache
def _table(goal: int) -> TransitionTable:
    cells = f"{_CELLS[:goal]}G{_CELLS[goal + 1 :]}"
    rows = [cells[start : start + _WIDTH] for start in range(0, len(cells), _WIDTH)]
    return GridWorld(rows, step_reward=_STEP_REWARD).table


class RoomsEnv(Simulator):
    """Reach `goal` from a random cell. The observation is tanh([x, y, four distractors] @ projection)."""

    time_limit = _TIME_LIMIT

    def __init__(self, goal: int, projection: np.ndarray) -> None:
        self.observation_space = gymnasium.spaces.Box(-1, 1, (_FEATURES,))
        self.action_space = gymnasium.spaces.Discrete(4)
        self.goal, self.cell = goal, 0
        self.moves = _table(goal).next_state[:, :, 0].copy()
        self.starts = _FREE[goal != _FREE]
        self.signal, self.noise = _positions() @ projection[:2], projection[2:].copy()

    def start(self) -> None:
        self.cell = self.rng.choice(self.starts)

    def move(self, action: int) -> tuple[float, bool]:
        self.cell = self.moves[self.cell, action]
        return 1.0 if self.cell == self.goal else _STEP_REWARD, self.cell == self.goal

    def observe(self) -> np.ndarray:
        return self.sight(self.cell, self.rng.standard_normal(_DISTRACTORS))

    def sight(self, cells: Any, distractors: np.ndarray) -> np.ndarray:
        inputs = self.signal[cells] + distractors @ self.noise
        return 1 - 2 / (np.exp(2 * inputs) + 1)  # type: ignore[no-any-return]  # tanh, in a third of the time


class _Score:
    """The greedy policy's discounted value over all starts: 0 for never arriving, 1 for the optimum.

    The distractors make the policy random, so its action probabilities are taken over fixed views of each cell.
    """

    def __init__(self, env: RoomsEnv, rng: np.random.Generator) -> None:
        cells = _FREE.repeat(_VIEWS_PER_CELL)
        self._views = env.sight(cells, rng.standard_normal((len(cells), _DISTRACTORS))).astype(np.float32)
        self._table = _table(env.goal)
        self._never = _STEP_REWARD * (1 - _GAMMA**_TIME_LIMIT) / (1 - _GAMMA)
        self._best = exact.optimal_return(self._table, _TIME_LIMIT, _GAMMA)

    def __call__(self, greedy: Callable[[np.ndarray], np.ndarray]) -> float:
        policy = np.zeros((len(_CELLS), 4))
        policy[_FREE] = np.eye(4)[greedy(self._views)].reshape(len(_FREE), -1, 4).mean(axis=1)
        value = exact.policy_return(self._table, policy, _TIME_LIMIT, _GAMMA)
        return (value - self._never) / (self._best - self._never)


class Rooms(EnvFamily):
    """Goals in four rooms, all seen through one random projection."""

    name = "rooms"
    score_bounds = (0, 1)
    threshold = 0.8
    steps = 8_000
    evaluations = 80
    settings: ClassVar[Mapping[str, Any]] = {
        "learning_rate": 1e-3,
        "gamma": _GAMMA,
        "epsilon": "linear:1:0.2:0.125",
        "loss": "huber",
        "head_scale": 0.1,
        "max_grad_norm": 10,
        "batch_size": 32,
        "buffer_size": 64_000,
        "train_freq": 2,
        "target_update_interval": 40,
        "learning_starts": 100,
    }
    rates: ClassVar[Mapping[str, float]] = {
        "separate": 0.001,
        "shared": 0.003,
        "pooled": 0.003,
        "conditioned": 0.003,
        "unrelated-separate": 0.001,
        "unrelated-shared": 0.003,
        "scratch": 0.001,
        "one-task": 0.001,
        "fine-tuned": 0.001,
        "frozen": 0.003,
        "unrelated-fine-tuned": 0.001,
        "one-task-fine-tuned": 0.001,
    }

    def tasks(self, role: Role, seed: int) -> list[Task]:
        rng = np.random.default_rng(derive_seed(seed, Stream.TASKS))
        drawn = rng.choice(_FREE, _TRAINING_GOALS + _HELD_OUT_GOALS, replace=False).tolist()
        shared, *own = rng.normal(0, (2 + _DISTRACTORS) ** -0.5, (1 + _TRAINING_GOALS, 2 + _DISTRACTORS, _FEATURES))
        first = _TRAINING_GOALS if role == "held-out" else 0
        tasks = []
        # In reading order, so that goals with close numbers tend to lie close together for every seed.
        for index, goal in enumerate(sorted(drawn[first:] if first else drawn[:_TRAINING_GOALS])):
            projection = own[index] if role == "unrelated" else shared
            source = EnvSource(RoomsEnv, goal=goal, projection=projection)
            tasks.append(Task(f"goal {first + index + 1}", source, score=_Score(RoomsEnv(goal, projection), rng)))
        return tasks

"""Do the default settings learn? For each row, counts the seeds whose last evaluation reaches the mark.

Usage: python benchmarks/learning.py [WORD ...] runs the rows whose agent and env contain every word.
"""

import sys
import tempfile

from envs.badly_scaled import PickLargest, Trading
from envs.catch import Catch
from envs.shaped_grid import ShapedGrid
from rlsandbox import Experiment
from rlsandbox.envs.sources import EnvLike

SEEDS = 20  # the defaults were chosen on seeds from 100 up
TABULAR, DEEP = ("q-learning", "sarsa"), ("dqn", "dqn-plus")
ROWS: list[tuple[str, EnvLike, int, float, int]] = [
    *((agent, "Taxi-v4", 1_000_000, 7.93 - 0.05, SEEDS) for agent in TABULAR),
    *((agent, "FrozenLake-v1", 1_000_000, 0.72, SEEDS) for agent in TABULAR),
    ("tile-sarsa", "MountainCar-v0", 200_000, -110, SEEDS),
    ("tile-sarsa", "Acrobot-v1", 1_000_000, -100, SEEDS),
    *((agent, "CartPole-v1", 100_000, 475, SEEDS) for agent in DEEP),
    *((agent, "Acrobot-v1", 100_000, -100, SEEDS) for agent in DEEP),
    ("dqn-plus", "MountainCar-v0", 150_000, -110, SEEDS),
    ("dqn-plus", "LunarLander-v3", 300_000, 200, SEEDS),
    *((agent, Catch, 5_000, 1, SEEDS) for agent in DEEP),
    *((agent, PickLargest, 10_000, 0.95, SEEDS) for agent in DEEP),
    *((agent, Trading, 30_000, 7_000, SEEDS) for agent in DEEP),
    *((agent, ShapedGrid, 30_000, 700, SEEDS) for agent in DEEP),
    ("dqn-plus", "MiniGrid-Empty-Random-6x6-v0", 40_000, 0.95, 10),
    ("dqn-plus", "MiniGrid-LavaGapS5-v0", 40_000, 0.9, 10),
    ("dqn-plus", "MinAtar/Breakout-v1", 100_000, 5, 5),
]

print("| agent | env | steps | mark | seeds that reach it | median |\n|---|---|---|---|---|---|")
for agent, env, steps, mark, seeds in ROWS:
    name = getattr(env, "__name__", env)
    if all(word in f"{agent} {name}" for word in sys.argv[1:]):
        with tempfile.TemporaryDirectory() as folder:
            experiment = Experiment(env, agent, steps=steps, seeds=seeds, evaluations=0)
            scores = experiment.run(folder, report=False).curves()["eval_return"]
        reached = f"{(scores >= mark).sum()} of {seeds}"
        print(f"| {agent} | {name} | {steps:,} | {mark:g} | {reached} | {scores.median():.4g} |", flush=True)

"""Do the default settings learn? For each row, counts the seeds whose last evaluation reaches the mark.

Usage: python benchmarks/learning.py [WORD ...] runs the rows whose agent and env contain every word.
"""

import sys
import tempfile

from rlsandbox import Experiment

SEEDS = range(20)  # the defaults were chosen on seeds from 100 up
TABULAR = ("q-learning", "sarsa")
ROWS = [
    *((agent, "Taxi-v4", 1_000_000, 7.93 - 0.05) for agent in TABULAR),
    *((agent, "FrozenLake-v1", 1_000_000, 0.72) for agent in TABULAR),
    ("tile-sarsa", "MountainCar-v0", 200_000, -110),
    ("tile-sarsa", "Acrobot-v1", 1_000_000, -100),
    ("dqn", "CartPole-v1", 100_000, 475),
    ("dqn", "Acrobot-v1", 100_000, -100),
    ("dqn-plus", "CartPole-v1", 100_000, 475),
    ("dqn-plus", "Acrobot-v1", 100_000, -100),
    ("dqn-plus", "MountainCar-v0", 150_000, -110),
    ("dqn-plus", "LunarLander-v3", 300_000, 200),
]

print("| agent | env | steps | mark | seeds that reach it | median |\n|---|---|---|---|---|---|")
for agent, env, steps, mark in ROWS:
    if all(word in f"{agent} {env}" for word in sys.argv[1:]):
        with tempfile.TemporaryDirectory() as folder:
            experiment = Experiment(env, agent, steps=steps, seeds=SEEDS, evaluations=0)
            scores = experiment.run(folder, report=False).curves()["eval_return"]
        reached = f"{(scores >= mark).sum()} of {len(SEEDS)}"
        print(f"| {agent} | {env} | {steps:,} | {mark:g} | {reached} | {scores.median():.4g} |", flush=True)

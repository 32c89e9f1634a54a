"""Who finds the new way first when the old one is blocked? Sutton and Barto (2018), figure 8.4."""

import numpy as np
from matplotlib.figure import Figure

from agents.dyna_q_plus import DynaQPlus
from envs.blocking_maze import BlockingMaze
from rlsandbox import Experiment
from rlsandbox.agents import DynaQ

SEEDS, STEPS = 100, 3_000

settings = {"learning_rate": 1.0, "epsilon": 0.1, "gamma": 0.95, "planning_steps": 50}  # the book gives none
agents = {"dyna-q": DynaQ(**settings), "dyna-q+": DynaQPlus(**settings)}
results = Experiment(BlockingMaze, agents, steps=STEPS, seeds=SEEDS, evaluations=30, eval_episodes=1).run()

# Only the goal pays, so the reward so far is the number of finished episodes.
goals = results.episodes().groupby(["step", "agent"]).size().unstack(fill_value=0)
rewards = goals.reindex(np.arange(STEPS + 1), fill_value=0).cumsum()[list(agents)] / SEEDS
print(results, "\n\nMean reward so far", rewards.loc[[1000, 2000, 3000]].round(1).to_string(), sep="\n")

figure = Figure(figsize=(6.4, 3.6), layout="constrained")
axes = rewards.plot(ax=figure.add_subplot(), ylabel="reward so far")
axes.axvline(1000, color="grey", linestyle=":")
figure.savefig(results.folder / "blocking_maze.png", dpi=200)
print(f"\nFigure: {results.folder / 'blocking_maze.png'}")

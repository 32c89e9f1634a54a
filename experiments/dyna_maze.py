"""How many episodes does planning save? Sutton and Barto (2018), example 8.1."""

from envs.dyna_maze import DynaMaze
from rlsandbox import Experiment, grid
from rlsandbox.agents import DynaQ

NEAR_OPTIMAL = 30  # steps; exploration keeps episodes a few steps above the shortest way's 14

agents = grid(DynaQ(learning_rate=0.1, epsilon=0.1, gamma=0.95), planning_steps=[0, 5, 50])
results = Experiment(DynaMaze, agents, episodes=50, seeds=100).run()

lengths = results.episodes().pivot_table("length", "episode", "agent")
print("Mean steps in an episode", lengths.loc[[1, 2, 3, 5, 10, 25, 50]].round().to_string(), sep="\n")
print(
    f"\nFirst episode with a mean under {NEAR_OPTIMAL} steps", (lengths < NEAR_OPTIMAL).idxmax().to_string(), sep="\n"
)

results.plot("train/episode_length").savefig(results.folder / "dyna_maze.png", dpi=200)
print(f"\nFigure: {results.folder / 'dyna_maze.png'}")

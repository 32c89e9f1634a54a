"""Does the convolutional trunk learn from images? Needs: pip install minatar"""

from minatar.gym import BaseEnv

from rlsandbox import Experiment
from rlsandbox.agents import DQNPlus, RandomAgent

agents = [DQNPlus(hidden=[128], batch_size=32), RandomAgent()]
envs = {"MinAtar Breakout": lambda: BaseEnv("breakout", use_minimal_action_set=True)}
results = Experiment(envs, agents, steps=100_000, seeds=4, evaluations=10).run()

print(results)
results.plot().savefig(results.folder / "minatar_breakout.png", dpi=200)
print(f"\nFigure: {results.folder / 'minatar_breakout.png'}")

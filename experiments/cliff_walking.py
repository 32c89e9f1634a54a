"""Who earns more while learning beside a cliff? Sutton and Barto (2018), example 6.6."""

from rlsandbox import Experiment
from rlsandbox.agents import ExpectedSarsa, QLearning, Sarsa

agents = [kind(learning_rate=0.5, epsilon=0.1, gamma=1.0) for kind in (QLearning, Sarsa, ExpectedSarsa)]
results = Experiment("CliffWalking-v1", agents, episodes=500, seeds=100).run()

settled = results.episodes().query("episode > 100").groupby(["agent", "seed"], sort=False)["return"].mean()
print(results, "\n\nReturn of episodes 101 to 500, over seeds")
print(settled.groupby("agent", sort=False).agg(["mean", "std"]).round(1))

figure = results.plot("train/episode_return")
figure.axes[0].set_ylim(-100, 0)
figure.savefig(results.folder / "cliff_walking.png", dpi=200)
print(f"\nFigure: {results.folder / 'cliff_walking.png'}")

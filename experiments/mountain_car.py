"""How fast does tile coding learn to rock a car up a hill? Sutton and Barto (2018), figure 10.2."""

from rlsandbox import Experiment
from rlsandbox.agents import TileSarsa
from rlsandbox.envs import EnvSource

book = {"tilings": 8, "tiles": 8, "epsilon": 0.0, "gamma": 1.0}  # values of 0 are hopeful enough to explore
agents = {f"rate {rate}/8": TileSarsa(learning_rate=rate, **book) for rate in (0.1, 0.2, 0.5)}
agents["rate 0.5/8, lambda 0.9"] = TileSarsa(learning_rate=0.5, trace_decay=0.9, **book)
env = EnvSource("MountainCar-v0", max_episode_steps=10_000)  # the book's has no time limit
results = Experiment(env, agents, episodes=500, seeds=100, evaluations=0).run()

episodes = results.episodes()
lengths = episodes.pivot_table("length", (episodes["episode"] - 1) // 50 * 50 + 1, "agent")[list(agents)]
print("Mean steps in the 50 episodes from", lengths.loc[[1, 101, 451]].round().to_string(), sep="\n")

figure = results.plot("train/episode_length")
figure.axes[0].set(yscale="log", ylim=(100, 1000))
figure.axes[0].minorticks_off()
figure.axes[0].set_yticks([100, 200, 400, 1000], ["100", "200", "400", "1000"])
figure.savefig(results.folder / "mountain_car.png", dpi=200)
print(f"\nFigure: {results.folder / 'mountain_car.png'}")

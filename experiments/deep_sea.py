"""Does a random prior make exploration deep? Osband et al. (2018), on seas of growing size."""

import numpy as np
from matplotlib.figure import Figure

from agents.randomised_priors import RandomisedPriors
from envs.deep_sea import DeepSea
from rlsandbox import Experiment
from rlsandbox.agents import DQN

SIZES, SEEDS, EPISODES = (6, 10, 14, 18), 5, 2_000
BEST, LEARNED_BELOW = 0.99, 0.9

seas = {f"size {size}": DeepSea(size) for size in SIZES}
agents = {"priors": RandomisedPriors(), "dqn": DQN()}
results = Experiment(seas, agents, episodes=EPISODES, seeds=SEEDS, eval_episodes=1).run()

# A run has learned once its regret, averaged over all episodes so far, is under the mark and stays there.
returns = results.episodes().pivot_table("return", "episode", ["agent", "env", "seed"])
is_behind = (BEST - returns.expanding().mean()) >= LEARNED_BELOW
learned_at = (is_behind.mul(is_behind.index, axis=0).max() + 1).mask(is_behind.iloc[-1], np.inf)
table = learned_at.groupby(["agent", "env"]).agg(seeds=lambda runs: np.isfinite(runs).sum(), median="median")
print(
    results,
    "\n\nSeeds that learn, and the median episode at which they have",
    table.unstack(0).loc[list(seas)],
    sep="\n",
)

figure = Figure(figsize=(6.4, 3.6), layout="constrained")
axes = figure.add_subplot(xlabel="size of the sea", ylabel="episodes to learn", yscale="log", xticks=SIZES)
axes.plot(SIZES, 2.0 ** np.array(SIZES), ":", color="grey", label="random play's first find")
for shift, (agent, colour) in enumerate(zip(agents, ("C0", "C1"), strict=True)):
    runs = learned_at[agent].unstack().loc[list(seas)].to_numpy()
    places = np.array(SIZES)[:, None] + 0.9 * (shift - 0.5) + np.linspace(-0.3, 0.3, SEEDS)
    axes.scatter(places, runs, s=14, color=colour, label=agent)
    axes.scatter(places, np.where(np.isinf(runs), EPISODES, np.nan), s=14, color=colour, marker="x")
axes.legend(title=f"x: not within {EPISODES:,} episodes")
figure.savefig(results.folder / "deep_sea.png", dpi=200)
print(f"\nFigure: {results.folder / 'deep_sea.png'}")

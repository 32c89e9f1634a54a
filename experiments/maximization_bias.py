"""Does Q-learning fall for noise, and Double Q-learning not? Sutton and Barto (2018), example 6.7."""

import numpy as np
from matplotlib.figure import Figure

from envs.maximization_bias import START, MaximizationBias
from rlsandbox import Experiment
from rlsandbox.agents import DoubleQLearning, QLearning, TabularAgent


class TwoWaysAtStart(TabularAgent):
    """Epsilon-greedy over the book's actions: left and right at the start, and all of them after."""

    learning_rate, epsilon, gamma = 0.1, 0.1, 1.0

    def choose(self, state: int) -> int:
        values = self.q[state, :2] if state == START else self.q[state]
        if self.rng.random() < self.epsilon:
            return self.random_index(len(values))
        best = np.flatnonzero(values == values.max())
        return int(best[self.random_index(len(best))])


class Single(TwoWaysAtStart, QLearning): ...


class Double(TwoWaysAtStart, DoubleQLearning): ...


if __name__ == "__main__":
    agents = {"q-learning": Single(), "double-q-learning": Double()}
    results = Experiment(MaximizationBias, agents, episodes=300, seeds=1000).run()

    episodes = results.episodes()
    went_left = episodes.assign(percent=100 * (episodes["length"] == 2)).pivot_table("percent", "episode", "agent")
    print("Runs that went left, in percent", went_left.loc[[1, 20, 100, 300]].round(1), sep="\n")

    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    went_left[list(agents)].plot(ax=figure.add_subplot(), ylabel="runs that went left (%)", ylim=(0, 100))
    figure.savefig(results.folder / "maximization_bias.png", dpi=200)
    print(f"\nFigure: {results.folder / 'maximization_bias.png'}")

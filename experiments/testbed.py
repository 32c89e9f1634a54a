"""What is a little exploration worth on ten arms? Sutton and Barto (2018), figure 2.2."""

import numpy as np
from matplotlib.figure import Figure

from envs.testbed import TenArmedTestbed
from rlsandbox import Experiment
from rlsandbox.agents import QLearning


class SampleAverage(QLearning):
    def setup(self) -> None:
        super().setup()
        self.pulls = np.zeros_like(self.q)

    def update(self, state: int, action: int, target: float) -> None:
        self.pulls[state, action] += 1
        self.q[state, action] += (target - self.q[state, action]) / self.pulls[state, action]


if __name__ == "__main__":
    agents = {f"epsilon {epsilon}": SampleAverage(epsilon=epsilon) for epsilon in (0.1, 0.01, 0)}
    study = Experiment(TenArmedTestbed, agents, episodes=1_000, seeds=2_000, evaluations=10, eval_episodes=1)
    results = study.run(report=False)

    rewards = results.episodes().pivot_table("return", "episode", "agent")[list(agents)]
    greedy_is_best = results.metrics().query("tag == 'eval/success'").pivot_table("value", "step", "agent")
    epsilons = np.array([agent.epsilon for agent in agents.values()])
    best_pulls = 100 * ((1 - epsilons) * greedy_is_best[list(agents)] + epsilons / 10)
    print("Mean reward of the last 100 pulls", rewards[-100:].mean().round(2).to_string(), sep="\n")
    print("\nPulls of the best arm at the end, in percent", best_pulls.iloc[-1].round().to_string(), sep="\n")

    figure = Figure(figsize=(6.4, 6), layout="constrained")
    above, below = figure.subplots(2, sharex=True)
    rewards.plot(ax=above, ylabel="mean reward", linewidth=0.7)
    best_pulls.plot(ax=below, xlabel="pulls", ylabel="best arm (%)", ylim=(0, 100), legend=False)
    figure.savefig(results.folder / "testbed.png", dpi=200)
    print(f"\nFigure: {results.folder / 'testbed.png'}")

"""How near does Monte Carlo control come to the best way to play Blackjack? Sutton and Barto (2018), figure 5.2."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from agents.monte_carlo import MonteCarlo
from envs.blackjack_table import NATURAL, BlackjackTable
from rlsandbox import Experiment
from rlsandbox.envs.exact import policy_return

SEEDS, EPISODES = 20, 5_000_000
SHOWN = np.s_[12:22, 1:]  # the book's 200 states: below 12 there is no risk in a card


def exact_return(table: BlackjackTable, hits: np.ndarray) -> float:
    """`hits` is [sum, dealer's card, ace]."""
    actions = np.concatenate([hits.ravel(), hits[21, :, 1]])
    return policy_return(table.table, np.eye(2)[actions], horizon=25)


if __name__ == "__main__":
    table = BlackjackTable()
    best = table.optimal_q(gamma=1, horizon=25)[:NATURAL].argmax(axis=1).reshape(32, 11, 2)
    results = Experiment("Blackjack-v1", {"monte-carlo": MonteCarlo()}, episodes=EPISODES, seeds=SEEDS).run()
    agents: list[Any] = [results.agent("Blackjack-v1", "monte-carlo", seed) for seed in range(SEEDS)]
    learned = np.array([agent.q.argmax(axis=1).reshape(best.shape) for agent in agents])

    returns = [exact_return(table, hits) for hits in learned]
    wrong = [(hits != best)[SHOWN].sum() for hits in learned]
    print(f"Exact return: {exact_return(table, best):.4f} at best, and {np.mean(returns):.4f} as learned")
    print(f"States of 200 with another action than the best: {np.mean(wrong):.1f}, from {min(wrong)} to {max(wrong)}")

    figure = Figure(figsize=(7, 3.6), layout="constrained")
    for axes, ace in zip(figure.subplots(1, 2, sharey=True), (1, 0), strict=True):
        shares = learned.mean(axis=0)[SHOWN][..., ace]
        mesh = axes.pcolormesh(range(1, 11), range(12, 22), shares, cmap="Blues", vmin=0, vmax=1)
        axes.stairs(11.5 + best[SHOWN][..., ace].sum(axis=0), np.arange(11) + 0.5, baseline=None, color="C1", lw=2)
        axes.set(title="usable ace" if ace else "no usable ace", xlabel="dealer's card", xticks=range(1, 11))
    figure.axes[0].set_ylabel("player's sum")
    figure.colorbar(mesh, ax=figure.axes, label="share of seeds that hit")
    figure.suptitle("The best policy hits below the line", fontsize="medium")
    figure.savefig(results.folder / "blackjack.png", dpi=200)
    print(f"\nFigure: {results.folder / 'blackjack.png'}")

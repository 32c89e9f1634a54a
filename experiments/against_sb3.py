"""Our DQN beside Stable-Baselines3's DQN and PPO on CartPole, by steps and by seconds.

The two DQNs get equal settings, loss and input scaling, so their curves should agree. That is an outside
check on ours.
"""

from scipy import stats

from rlsandbox import Experiment, Linear
from rlsandbox.agents import DQN, SB3

same = {
    "learning_rate": Linear(2e-3, 0),
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1_000,
    "train_freq": 4,
    "target_update_interval": 500,
    "max_grad_norm": 10,
}
agents = {
    "dqn": DQN(**same, hidden=[64, 64], epsilon=Linear(1, 0.05, 0.15), loss="huber", stretch_inputs=False),
    "sb3:DQN": SB3("DQN", **same, exploration_fraction=0.15, exploration_final_eps=0.05),
    "sb3:PPO": SB3("PPO"),
}
results = Experiment("CartPole-v1", agents, steps=30_000, seeds=10, evaluations=10, eval_episodes=10).run()

curves = results.curves(seconds=True)
returns = curves.groupby(["agent", "step"])["eval_return"]
mean, margin = returns.mean(), returns.sem() * stats.t.ppf(0.975, returns.count() - 1)
overlap = (mean["dqn"] - mean["sb3:DQN"]).abs() <= margin["dqn"] + margin["sb3:DQN"]
print(results, f"\nThe two DQNs' 95% intervals overlap at {overlap.sum()} of {len(overlap)} evaluations.", sep="\n")
print("\nSeconds of training", curves.groupby(["agent", "seed"])["seconds"].max().groupby("agent").median(), sep="\n")

results.plot().savefig(results.folder / "by_steps.png", dpi=200)
results.plot(seconds=True).savefig(results.folder / "by_seconds.png", dpi=200)
print(f"\nFigures: by_steps.png and by_seconds.png in {results.folder}")

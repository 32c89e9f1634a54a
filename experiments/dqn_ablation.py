"""Which of DQN's additions matter? Each alone, and all together."""

from rlsandbox import Experiment
from rlsandbox.agents import DQN

agents = {
    "dqn": DQN(),
    "double": DQN(double=True),
    "dueling": DQN(dueling=True),
    "5-step": DQN(n_steps=5),
    "prioritized": DQN(prioritized=True),
    "all four": DQN(double=True, dueling=True, n_steps=5, prioritized=True),
}
results = Experiment(["CartPole-v1", "Acrobot-v1"], agents, steps=50_000, seeds=10, evaluations=10).run()

print(results, results.aggregate().round(2).to_string(index=False), sep="\n\n")
results.plot().savefig(results.folder / "dqn_ablation.png", dpi=200)
print(f"\nFigure: {results.folder / 'dqn_ablation.png'}")

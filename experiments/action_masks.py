"""How much does an action mask help? Taxi marks the actions that would change nothing."""

from rlsandbox import Experiment
from rlsandbox.agents import DQN, QLearning

SOLVED = 7.0  # the optimum is 7.93

agents = {
    f"{name} {'with' if masks else 'without'} mask": kind(action_masks=masks)
    for name, kind in (("q-learning", QLearning), ("dqn", DQN))
    for masks in (False, True)
}
results = Experiment("Taxi-v4", agents, steps=200_000, seeds=10).run()
print(results)

curves = results.curves()
solved = curves[curves.eval_return >= SOLVED].groupby(["agent", "seed"]).step.min().groupby("agent")
print(f"\nSeeds that reach a return of {SOLVED}, and the median step at which those first do")
print(solved.agg(["count", "median"]).reindex(list(agents)).fillna({"count": 0}).to_string())
print(f"\nFigures: {results.report()}")

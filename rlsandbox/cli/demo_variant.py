"""The demo's own variant. It is apart so that the command line starts without importing the agents."""

from rlsandbox.agents import QLearning


class Cautious(QLearning):
    caution: float = 0.1

    def next_value(self, state: int, action: int) -> float:
        values = self.q[state]
        return float((1 - self.caution) * values.max() + self.caution * values.min())

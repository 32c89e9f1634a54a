"""An env given by its transitions."""

from rlsandbox.envs import FiniteMDP, Outcome

START, GAMBLE, END = range(3)
LEFT = 0


class MaximizationBias(FiniteMDP):
    """Sutton and Barto (2018), example 6.7. Left leads to gambles that lose on average; right ends at once.

    The book's start has two actions. Here every state has all of them, and at the start all but 0 go right.
    """

    def __init__(self, gambles: int = 10) -> None:
        stop = [Outcome(1.0, END, terminated=True)]
        gamble = [Outcome(1.0, END, reward=-0.1, terminated=True, reward_std=1.0)]
        at_start = [[Outcome(1.0, GAMBLE)] if action == LEFT else stop for action in range(gambles)]
        super().__init__([at_start, [gamble] * gambles, [stop] * gambles], start=START)

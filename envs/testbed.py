"""A simulator that draws a world for each seed."""

from typing import Any

from gymnasium.spaces import Discrete

from rlsandbox.envs import Simulator


class TenArmedTestbed(Simulator):
    """Sutton and Barto (2018), section 2.3. An episode is one pull, and it is a success if the arm is the best."""

    def __init__(self, arms: int = 10) -> None:
        self.observation_space, self.action_space, self.arms = Discrete(1), Discrete(arms), arms

    def setup(self) -> None:
        self.means = self.rng.standard_normal(self.arms)

    def start(self) -> None:
        self.pulled = -1

    def move(self, action: int) -> tuple[float, bool]:
        self.pulled = action
        return self.means[action] + self.rng.standard_normal(), True

    def observe(self) -> int:
        return 0

    def info(self) -> dict[str, Any]:
        return {"success": self.pulled == self.means.argmax()}

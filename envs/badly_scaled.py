"""Two simulators whose observations are in the thousands: one with bounds, and one without."""

import numpy as np
from gymnasium.spaces import Box, Discrete

from rlsandbox.envs import Simulator


class PickLargest(Simulator):
    """Name the largest of four numbers, for a reward of 1."""

    action_space = Discrete(4)

    def __init__(self, low: float = 0.0, high: float = 10_000.0) -> None:
        self.low, self.high = low, high
        self.observation_space = Box(low, high, (4,))

    def start(self) -> None:
        self.numbers = self.rng.uniform(self.low, self.high, 4)

    def move(self, action: int) -> tuple[float, bool]:
        return 1.0 if action == self.numbers.argmax() else 0.0, True

    def observe(self) -> np.ndarray:
        return self.numbers


class Trading(Simulator):
    """Hold, buy all or sell all of a share whose price swings from 90 to 110. Each change in wealth is the reward.

    The observation is the price, the cash and the shares.
    """

    observation_space, action_space, time_limit = Box(-np.inf, np.inf, (3,)), Discrete(3), 200

    def start(self) -> None:
        self.phase, self.cash, self.shares = self.rng.uniform(0, 2 * np.pi), 10_000.0, 0.0

    def price(self) -> float:
        return float(100 + 10 * np.sin(self.phase))

    def move(self, action: int) -> tuple[float, bool]:
        price = self.price()
        if action == 1:
            self.cash, self.shares = 0.0, self.shares + self.cash / price
        elif action == 2:
            self.cash, self.shares = self.cash + self.shares * price, 0.0
        self.phase += 2 * np.pi / 40
        return self.shares * (self.price() - price), False

    def observe(self) -> tuple[float, float, float]:
        return self.price(), self.cash, self.shares

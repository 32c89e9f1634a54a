"""Simulators that stand in for Gymnasium's own envs in compiled code.

The real env keeps the constants, the state and the generator. A twin reads them before it takes any steps, and
writes the state back afterwards. Sums are in the real env's order, as Acrobot would magnify a last bit.
"""

import copy
import math
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from gymnasium.envs.classic_control import AcrobotEnv, CartPoleEnv, MountainCarEnv
from gymnasium.envs.toy_text import blackjack

from rlsandbox.envs.simulator import Simulator
from rlsandbox.envs.table import TransitionTable


class Twin(Simulator):
    state: Any
    numbers: ClassVar[dict[str, str]] = {}
    """Its constants, each with the real env's name for it."""

    def __init__(self, real: Any) -> None:
        self.real, self.observation_space, self.action_space = real, real.observation_space, real.action_space
        self.read_constants()

    def read_constants(self) -> None:
        vars(self).update({name: _number(getattr(self.real, theirs)) for name, theirs in self.numbers.items()})

    def read(self) -> None:
        """All that it needs to go on from where the real env stands."""
        self.read_constants()
        self.read_state()
        self.np_random = self.real.np_random

    def read_state(self) -> None:
        self.state = np.array(self.real.state, float)

    def write_state(self) -> None:
        self.real.state = self.state.copy()

    def observe(self) -> Any:
        return self.state

    def state_dict(self) -> dict[str, Any]:
        self.read_state()
        return {"state": self.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.state = copy.copy(state["state"])
        self.write_state()

    if TYPE_CHECKING:

        def __getattr__(self, number: str) -> float: ...


def _number(constant: object) -> float:
    if not isinstance(constant, Real):
        raise TypeError(f"{constant!r} is no plain number")
    return float(constant)


class CartPoleTwin(Twin):
    """Barto, Sutton and Anderson (1983), without friction."""

    numbers: ClassVar = {
        "gravity": "gravity",
        "pole_mass": "masspole",
        "total_mass": "total_mass",
        "half_length": "length",
        "moment": "polemass_length",
        "force": "force_mag",
        "seconds": "tau",
        "most_angle": "theta_threshold_radians",
        "most_distance": "x_threshold",
    }

    def read_constants(self) -> None:
        super().read_constants()
        self.is_euler = self.real.kinematics_integrator == "euler"
        self.only_punishes = bool(self.real._sutton_barto_reward)

    def write_state(self) -> None:
        super().write_state()
        self.real.steps_beyond_terminated = None

    def start(self) -> None:
        for index in range(4):
            self.state[index] = self.rng.uniform(-0.05, 0.05)

    def move(self, action: int) -> tuple[float, bool]:
        state = self.state
        speed, angle, spin = state[1], state[2], state[3]
        cos, sin = math.cos(angle), math.sin(angle)
        push = ((self.force if action == 1 else -self.force) + self.moment * (spin * spin) * sin) / self.total_mass
        inertia = self.half_length * (4 / 3 - self.pole_mass * (cos * cos) / self.total_mass)
        spin_gain = (self.gravity * sin - cos * push) / inertia
        state[1] += self.seconds * (push - self.moment * spin_gain * cos / self.total_mass)
        state[3] += self.seconds * spin_gain
        state[0] += self.seconds * (speed if self.is_euler else state[1])
        state[2] += self.seconds * (spin if self.is_euler else state[3])
        has_failed = abs(state[0]) > self.most_distance or abs(state[2]) > self.most_angle
        if self.only_punishes:
            return -1.0 if has_failed else 0.0, has_failed
        return 1.0, has_failed


class MountainCarTwin(Twin):
    """Moore (1990)."""

    numbers: ClassVar = {
        name: name
        for name in ("min_position", "max_position", "max_speed", "goal_position", "goal_velocity", "force", "gravity")
    }

    def start(self) -> None:
        self.state[0], self.state[1] = self.rng.uniform(-0.6, -0.4), 0.0

    def move(self, action: int) -> tuple[float, bool]:
        pull = (action - 1) * self.force - self.gravity * math.cos(3 * self.state[0])
        velocity = min(max(self.state[1] + pull, -self.max_speed), self.max_speed)
        position = min(max(self.state[0] + velocity, self.min_position), self.max_position)
        if position == self.min_position:
            velocity = max(velocity, 0.0)
        self.state[0], self.state[1] = position, velocity
        return -1.0, position >= self.goal_position and velocity >= self.goal_velocity


class AcrobotTwin(Twin):
    """Sutton (1996), by one step of the classic Runge-Kutta method. The state is both angles and then both spins."""

    numbers: ClassVar = {
        "seconds": "dt",
        "length1": "LINK_LENGTH_1",
        "mass1": "LINK_MASS_1",
        "mass2": "LINK_MASS_2",
        "centre1": "LINK_COM_POS_1",
        "centre2": "LINK_COM_POS_2",
        "inertia": "LINK_MOI",
        "most_spin1": "MAX_VEL_1",
        "most_spin2": "MAX_VEL_2",
        "noise": "torque_noise_max",
    }

    def read_constants(self) -> None:
        super().read_constants()
        self.torques, self.follows_book = np.array(self.real.AVAIL_TORQUE, float), self.real.book_or_nips != "nips"

    def start(self) -> None:
        for index in range(4):
            self.state[index] = np.float32(self.rng.uniform(-0.1, 0.1))

    def move(self, action: int) -> tuple[float, bool]:
        state, torque = self.state, self.torques[action]
        if self.noise > 0:
            torque += self.rng.uniform(-self.noise, self.noise)
        first = self.slopes(torque, 0.0, (0.0, 0.0, 0.0, 0.0))
        second = self.slopes(torque, self.seconds / 2, first)
        third = self.slopes(torque, self.seconds / 2, second)
        fourth = self.slopes(torque, self.seconds, third)
        for k in range(4):
            state[k] += self.seconds / 6 * (first[k] + 2 * second[k] + 2 * third[k] + fourth[k])
        for k in range(2):
            while abs(state[k]) > math.pi:
                state[k] -= math.copysign(2 * math.pi, state[k])
        state[2] = min(max(state[2], -self.most_spin1), self.most_spin1)
        state[3] = min(max(state[3], -self.most_spin2), self.most_spin2)
        is_up = -math.cos(state[0]) - math.cos(state[1] + state[0]) > 1
        return 0.0 if is_up else -1.0, is_up

    def slopes(self, torque: float, ahead: float, along: tuple[float, ...]) -> tuple[float, ...]:
        """How the state changes, `ahead` seconds further `along` earlier slopes."""
        angle1, angle2 = self.state[0] + ahead * along[0], self.state[1] + ahead * along[1]
        spin1, spin2 = self.state[2] + ahead * along[2], self.state[3] + ahead * along[3]
        mass1, mass2, length, centre1, centre2 = self.mass1, self.mass2, self.length1, self.centre1, self.centre2
        cos, sin, coupling = math.cos(angle2), math.sin(angle2), mass2 * length * centre2
        whole = mass1 * centre1**2 + mass2 * (length**2 + centre2**2 + 2 * length * centre2 * cos)
        whole = whole + self.inertia + self.inertia
        mixed = mass2 * (centre2**2 + length * centre2 * cos) + self.inertia
        load2 = mass2 * centre2 * 9.8 * math.cos(angle1 + angle2 - math.pi / 2)
        load1 = -coupling * spin2**2 * sin - 2 * coupling * spin2 * spin1 * sin
        load1 = load1 + (mass1 * centre1 + mass2 * length) * 9.8 * math.cos(angle1 - math.pi / 2) + load2
        drive = torque + mixed / whole * load1
        if self.follows_book:
            drive -= coupling * spin1**2 * sin
        gain2 = (drive - load2) / (mass2 * centre2**2 + self.inertia - mixed**2 / whole)
        return spin1, spin2, -(mixed * gain2 + load1) / whole, gain2

    def observe(self) -> tuple[float, ...]:
        one, two = self.state[0], self.state[1]
        return math.cos(one), math.sin(one), math.cos(two), math.sin(two), self.state[2], self.state[3]


_DEALER, _PLAYER = range(2)
_MOST_CARDS = 22


class BlackjackTwin(Twin):
    """Sutton and Barto (2018), example 5.1. The state has a row for each hand: its number of cards, and then those."""

    def read_constants(self) -> None:
        self.deck, self.follows_book = np.array(blackjack.deck, np.int64), bool(self.real.sab)
        self.pays_naturals = bool(self.real.natural)

    def read_state(self) -> None:
        hands = self.real.dealer, self.real.player
        self.state = np.array([[len(hand), *hand] + [0] * (_MOST_CARDS - len(hand)) for hand in hands])

    def write_state(self) -> None:
        self.real.dealer, self.real.player = (cards[:count] for count, *cards in self.state.tolist())

    def start(self) -> None:
        for hand in range(2):
            self.state[hand, 0] = 0
            self.deal(hand)
            self.deal(hand)
        # The real env draws a suit and a face to show, from the same generator.
        self.rng.integers(4)
        if self.state[_DEALER, 1] == 10:
            self.rng.integers(3)

    def move(self, action: int) -> tuple[float, bool]:
        if action:
            self.deal(_PLAYER)
            is_bust = self.worth(_PLAYER)[0] > 21
            return -1.0 if is_bust else 0.0, is_bust
        while self.worth(_DEALER)[0] < 17:
            self.deal(_DEALER)
        lead = self.score(_PLAYER) - self.score(_DEALER)
        if self.is_natural(_PLAYER):
            if self.follows_book and not self.is_natural(_DEALER):
                return 1.0, True
            if self.pays_naturals and not self.follows_book and lead > 0:
                return 1.5, True
        return float(np.sign(lead)), True

    def observe(self) -> tuple[int, int, int]:
        total, has_usable_ace = self.worth(_PLAYER)
        return total, self.state[_DEALER, 1], int(has_usable_ace)

    def deal(self, hand: int) -> None:
        self.state[hand, 0] += 1
        self.state[hand, self.state[hand, 0]] = self.deck[self.rng.integers(len(self.deck))]

    def worth(self, hand: int) -> tuple[int, bool]:
        """Its sum, and whether an ace counts as 11 in that."""
        total, has_ace = 0, False
        for place in range(1, self.state[hand, 0] + 1):
            total, has_ace = total + self.state[hand, place], has_ace or self.state[hand, place] == 1
        return (total + 10, True) if has_ace and total <= 11 else (total, False)

    def score(self, hand: int) -> int:
        total = self.worth(hand)[0]
        return total if total <= 21 else 0

    def is_natural(self, hand: int) -> bool:
        total, has_usable_ace = self.worth(hand)
        return bool(self.state[hand, 0] == 2 and total == 21 and has_usable_ace)


_CUMULATIVE, _NEXT_STATE, _REWARD, _REWARD_STD, _TERMINATED = range(5)


class TableTwin(Twin):
    """For any env whose table is known. It draws as `FiniteMDP` and Gymnasium's toy-text envs do."""

    def __init__(self, real: Any, table: TransitionTable) -> None:
        super().__init__(real)
        columns = table.probability.cumsum(axis=2), table.next_state, table.reward, table.reward_std, table.terminated
        self.outcomes, self.starts, self.legal = np.stack(columns, axis=-1), table.start.cumsum(), table.legal

    def info(self) -> dict[str, Any]:
        return {} if self.legal is None else {"action_mask": self.legal[self.state]}

    def read_state(self) -> None:
        self.state = int(self.real.s)

    def write_state(self) -> None:
        self.real.s = self.state

    def start(self) -> None:
        state = np.searchsorted(self.starts, self.rng.random(), side="right")
        self.state = state if state < len(self.starts) else 0

    def move(self, action: int) -> tuple[float, bool]:
        outcomes, draw, index = self.outcomes[self.state, action], self.rng.random(), 0
        for other in range(len(outcomes)):
            index += outcomes[other, _CUMULATIVE] <= draw
        outcome = outcomes[index if index < len(outcomes) else 0]
        self.state, reward = int(outcome[_NEXT_STATE]), outcome[_REWARD]
        if outcome[_REWARD_STD] > 0:
            reward += outcome[_REWARD_STD] * self.rng.standard_normal()
        return reward, outcome[_TERMINATED] != 0


TWINS: dict[type, type[Twin]] = {
    CartPoleEnv: CartPoleTwin,
    MountainCarEnv: MountainCarTwin,
    AcrobotEnv: AcrobotTwin,
    blackjack.BlackjackEnv: BlackjackTwin,
}

"""Exact expected returns of a finite MDP within a horizon, by dynamic programming.

Compiled, because a run is evaluated many times, and each evaluation sweeps the table once per step of horizon.
"""

import numpy as np
from numba import njit

from rlsandbox.envs.table import TransitionTable


def optimal_return(table: TransitionTable, horizon: int, gamma: float = 1.0) -> float:
    """The best that any policy can expect, even one that knows how much time is left."""
    return _expected(table, table.reward, np.empty((0, 0)), 0.0, horizon, gamma)


def policy_return(table: TransitionTable, policy: np.ndarray, horizon: int, gamma: float = 1.0) -> float:
    """`policy` holds the probability of each action in each state."""
    return _expected(table, table.reward, policy, 0.0, horizon, gamma)


def chance_of_outlasting(table: TransitionTable, policy: np.ndarray, horizon: int) -> float:
    """The probability that an episode has not ended after `horizon` steps."""
    return _expected(table, np.zeros_like(table.reward), policy, 1.0, horizon, 1.0)


def _expected(
    table: TransitionTable, reward: np.ndarray, policy: np.ndarray, final: float, horizon: int, gamma: float
) -> float:
    discount = gamma * ~table.terminated
    values = _state_values(table.probability, table.next_state, reward, discount, policy, final, horizon)
    return round(float((table.start * values).sum()), 12)  # 7.93, not 7.929999999999999


@njit(cache=True)
def _state_values(
    probability: np.ndarray,
    next_state: np.ndarray,
    reward: np.ndarray,
    discount: np.ndarray,
    policy: np.ndarray,
    final_value: float,
    horizon: int,
) -> np.ndarray:
    """Backward induction. An empty `policy` stands for the best action at every step."""
    n_states, n_actions, n_outcomes = probability.shape
    optimal = policy.size == 0
    later, values = np.full(n_states, final_value), np.empty(n_states)
    for _ in range(horizon):
        settled = True
        for s in range(n_states):
            value = -np.inf if optimal else 0.0
            for a in range(n_actions):
                if optimal or policy[s, a] > 0:
                    q = 0.0
                    for k in range(n_outcomes):
                        q += probability[s, a, k] * (reward[s, a, k] + discount[s, a, k] * later[next_state[s, a, k]])
                    value = max(value, q) if optimal else value + policy[s, a] * q
            settled = settled and value == later[s]
            values[s] = value
        later, values = values, later
        if settled:
            break
    return later

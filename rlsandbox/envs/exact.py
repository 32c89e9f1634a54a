"""Exact expected returns of a finite MDP within a horizon, by dynamic programming."""

import functools

import numpy as np

from rlsandbox.core.accelerator import lazy_njit
from rlsandbox.core.errors import InputError, whole_number
from rlsandbox.envs.table import TransitionTable

_NEARLY_NONE = 2.0**-30
_LONG_HORIZON = 1_000


def optimal_return(table: TransitionTable, horizon: int, gamma: float = 1.0) -> float:
    """The best that any policy can expect, even one that knows how much time is left."""
    return _expected(table, table.probability, table.reward, 0.0, horizon, gamma)


def optimal_q(table: TransitionTable, gamma: float, horizon: int | None) -> np.ndarray:
    """[states, actions], with `horizon` steps to go, or with no end to them."""
    if not 0 <= gamma <= 1:
        raise InputError(f"gamma must lie between 0 and 1, not {gamma!r}.")
    if horizon is not None:
        values = _values(table, table.probability, table.reward, 0.0, whole_number("horizon", horizon) - 1, gamma)
        return _one_step_before(values, table, gamma)
    if gamma < 1:
        return _policy_iteration(table, gamma)
    # With no discount, a horizon would pay for grabbing a reward just before it. So take the limit of discounts.
    near, nearer = (_policy_iteration(table, 1 - gap) for gap in (2 * _NEARLY_NONE, _NEARLY_NONE))
    if not np.allclose(near, nearer, rtol=0.01, atol=1e-3 * abs(table.reward).max()):
        raise InputError("with gamma=1 some of these values are infinite. Give a lower gamma, or a horizon.")
    return np.asarray(np.round(2 * nearer - near, 9) + 0.0)


def _policy_iteration(table: TransitionTable, gamma: float) -> np.ndarray:
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    n_states, _, width = table.probability.shape
    states, chances = np.arange(n_states), table.probability * ~table.terminated
    rewards = (table.probability * table.reward).sum(axis=2)
    policy = optimal_q(table, gamma, horizon=min(n_states, 1_000)).argmax(axis=1)  # a head start
    while True:
        places = states.repeat(width), table.next_state[states, policy].ravel()
        onward = sparse.csc_array((chances[states, policy].ravel(), places), shape=(n_states, n_states))
        values = spsolve(sparse.eye_array(n_states, format="csc") - gamma * onward, rewards[states, policy])
        q = _one_step_before(np.atleast_1d(values), table, gamma)
        gains = q.max(axis=1) - q[states, policy]
        if not (is_better := gains > 1e-12 * abs(q).max()).any():
            return q
        policy = np.where(is_better, q.argmax(axis=1), policy)


def _one_step_before(values: np.ndarray, table: TransitionTable, gamma: float) -> np.ndarray:
    returns = table.reward + gamma * values[table.next_state] * ~table.terminated
    return np.asarray((table.probability * returns).sum(axis=2))


def return_range(table: TransitionTable, horizon: int) -> tuple[float, float]:
    """The least and the most that any policy can expect."""
    return 0.0 - optimal_return(table._replace(reward=-table.reward), horizon), optimal_return(table, horizon)


def policy_return(table: TransitionTable, policy: np.ndarray, horizon: int, gamma: float = 1.0) -> float:
    """`policy` holds the probability of each action in each state."""
    return _expected(table, _following(policy, table), table.reward, 0.0, horizon, gamma)


def chance_of_outlasting(table: TransitionTable, policy: np.ndarray, horizon: int) -> float:
    """The probability that an episode has not ended after `horizon` steps."""
    return _expected(table, _following(policy, table), np.zeros_like(table.reward), 1.0, horizon, 1.0)


def _following(policy: np.ndarray, table: TransitionTable) -> np.ndarray:
    """Under a policy each state has a single choice, whose outcomes are those of all its actions."""
    return np.reshape(policy[:, :, None] * table.probability, (len(policy), 1, -1))


def _expected(
    table: TransitionTable, chances: np.ndarray, reward: np.ndarray, final_value: float, horizon: int, gamma: float
) -> float:
    values = _values(table, chances, reward, final_value, horizon, gamma)
    return round(float((table.start * values).sum()), 12)  # 7.93, not 7.929999999999999


def _values(
    table: TransitionTable, chances: np.ndarray, reward: np.ndarray, final_value: float, horizon: int, gamma: float
) -> np.ndarray:
    """`chances` is [states, choices, outcomes], and the best choice is made at every step."""
    rewards = (chances * reward.reshape(chances.shape)).sum(axis=2)
    weights = gamma * chances.ravel() * ~table.terminated.ravel()
    onward = np.flatnonzero(weights)
    edges = onward // chances.shape[2], table.next_state.ravel()[onward], weights[onward]
    if chances.shape[1] == 1 and horizon > max(_LONG_HORIZON, len(chances) ** 2 // 4):
        return _by_squaring(rewards[:, 0], *edges, final_value, horizon)
    return _backward_induction(rewards, *edges, np.full(len(chances), final_value), horizon)


def _by_squaring(
    rewards: np.ndarray, states: np.ndarray, successors: np.ndarray, weights: np.ndarray, final: float, horizon: int
) -> np.ndarray:
    """With no choice to make, a step is a matrix. A policy that walks in circles would never settle in sweeps."""
    step = np.zeros((len(rewards) + 1, len(rewards) + 1))
    np.add.at(step, (states, successors), weights)
    step[:, -1] = *rewards, 1
    return np.asarray(np.linalg.matrix_power(step, horizon)[:-1] @ np.append(np.full(len(rewards), final), 1))


# Each of a run's evaluations sweeps the table once for each step of the horizon. A table has checked its own indices.
@functools.partial(lazy_njit, checks_indices=False)
def _backward_induction(
    rewards: np.ndarray,
    choices: np.ndarray,
    successors: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    horizon: int,
) -> np.ndarray:
    """Edge i adds `weights[i]` times the value of `successors[i]` to the flat choice number `choices[i]`."""
    n_states, n_choices = rewards.shape
    for _ in range(horizon):
        worth = rewards.flatten()
        for edge in range(len(weights)):
            worth[choices[edge]] += weights[edge] * values[successors[edge]]
        settled = True
        for state in range(n_states):
            best = worth[state * n_choices]
            for choice in range(1, n_choices):
                best = max(best, worth[state * n_choices + choice])
            settled &= best == values[state]
            values[state] = best
        if settled:
            break
    return values

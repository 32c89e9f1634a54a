"""The returns that are possible on an env, as far as its table or its documented rewards tell."""

from gymnasium.envs.classic_control import AcrobotEnv, CartPoleEnv, MountainCarEnv

from rlsandbox.envs import exact
from rlsandbox.envs.sources import EnvSource
from rlsandbox.training.evaluation import EPISODE_CAP

Range = tuple[float | None, float | None]

_REWARDS: dict[object, tuple[int, int]] = {CartPoleEnv: (0, 1), AcrobotEnv: (-1, 0), MountainCarEnv: (-1, 0)}


def known_bounds(source: EnvSource, eval_source: EnvSource, cap: int | None) -> dict[str, Range]:
    """Of expected values, by tag. Luck can take a sampled mean beyond them."""
    low, high = _returns(eval_source, eval_source.time_limit or cap)
    bounds: dict[str, Range] = {"eval/return": (low, high)}
    if eval_source.table and low is not None and high is not None:
        bounds["eval/regret"] = 0.0, high - low
    return bounds | {"train/episode_return": _returns(source, source.time_limit)}


def _returns(source: EnvSource, horizon: int | None) -> Range:
    if (table := source.table) and horizon:
        return exact.return_range(table, horizon)
    if table:  # an episode may outlast the least cap, and add more of the same sign
        low, high = exact.return_range(table, EPISODE_CAP)
        return low if table.reward.min() >= 0 else None, high if table.reward.max() <= 0 else None
    is_plain = source.is_as_shipped and source.arguments.keys() <= {"max_episode_steps", "render_mode"}
    if is_plain and source.time_limit and (rewards := _REWARDS.get(source.code[-1])):
        return rewards[0] * source.time_limit, rewards[1] * source.time_limit
    return None, None

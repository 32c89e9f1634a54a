"""The returns that are possible on an env, as far as its table or its documented rewards tell."""

from gymnasium.envs.classic_control import AcrobotEnv, CartPoleEnv, MountainCarEnv

from rlsandbox.envs import exact
from rlsandbox.envs.sources import EnvSource

Range = tuple[float | None, float | None]

_REWARDS: dict[object, tuple[int, int]] = {CartPoleEnv: (0, 1), AcrobotEnv: (-1, 0), MountainCarEnv: (-1, 0)}


def known_bounds(source: EnvSource, eval_source: EnvSource, cap: int) -> dict[str, Range]:
    """Of expected values, by tag. Luck can take a sampled mean beyond them."""
    low, high = _returns(eval_source, eval_source.time_limit or cap)
    bounds: dict[str, Range] = {"eval/return": (low, high)}
    if eval_source.table and low is not None and high is not None:
        bounds["eval/regret"] = 0.0, high - low
    low, high = _returns(source, source.time_limit or cap)
    if source.table and not source.time_limit:  # an episode may outlast the cap, and add more of the same sign
        low, high = low if source.table.reward.min() >= 0 else None, high if source.table.reward.max() <= 0 else None
    return bounds | {"train/episode_return": (low, high)}


def _returns(source: EnvSource, horizon: int) -> Range:
    if source.table:
        return exact.return_range(source.table, horizon)
    is_plain = source.is_as_shipped and source.arguments.keys() <= {"max_episode_steps", "render_mode"}
    if is_plain and source.time_limit and (rewards := _REWARDS.get(source.code[-1])):
        return rewards[0] * horizon, rewards[1] * horizon
    return None, None

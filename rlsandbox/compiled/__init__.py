"""The compiled engine: all that uses Numba or PyTorch's compiler. `core.accelerator` is the only way in.

For any agent, it gives the reference engine's result within rounding, or steps aside and says why. `deep` is
imported only where it is needed, as it imports torch.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from rlsandbox.agents.base import Agent
from rlsandbox.compiled.audits import NotCompilableError
from rlsandbox.compiled.caches import cached_njit
from rlsandbox.compiled.compiled_env import spare_driver
from rlsandbox.core.errors import EnginesDisagreeError
from rlsandbox.envs.driver import Driver
from rlsandbox.envs.sources import EnvSource
from rlsandbox.training.budget import Budget
from rlsandbox.training.loop import Loop
from rlsandbox.training.playing import Game, Played


def why_not(agent: Agent, sources: Sequence[EnvSource], budget: Budget, *, insist: bool) -> str | None:
    """Compiles what `agent` needs and puts it on trial, which spoils it. To `insist` is to wait for any compiler."""
    try:
        if _is_dqn(agent):
            return "it has a network"
        if agent.trained_by:
            return f"it trains in the loop of {agent.trained_by}"
        from rlsandbox.compiled.loop import put_on_trial

        put_on_trial(agent, sources)
    except (NotCompilableError, EnginesDisagreeError) as error:
        return str(error)
    return None


def start_loop(
    agent: Any,
    sources: Sequence[EnvSource],
    env_seeds: Sequence[int],
    make_envs: Callable[[], list[Driver]],
    budget: Budget,
) -> Loop:
    """For an agent like one that has passed `why_not`."""
    from rlsandbox.compiled.loop import NumpyLoop

    (source,), (seed,) = sources, env_seeds
    try:
        return NumpyLoop(agent, spare_driver(agent, source, seed) if source.table else make_envs()[0], budget)
    except NotCompilableError as error:  # this seed has built another agent or env than the trial's
        raise EnginesDisagreeError(str(error)) from None


def play(game: Game, first: Any, episodes: int) -> list[Played] | None:
    """What `game.play` would give, from the `first` observation on. None where it must play them itself."""
    from rlsandbox.compiled.playing import play_compiled

    return None if _is_dqn(game.player) else play_compiled(game, game.player, first, episodes)


def acts_without_effect(agent: Agent) -> bool:
    return False


def speed_up(player: Any) -> None:
    pass


def quick_steps(fitter: Any) -> Any:
    return None


def compile_loops(function: Callable[..., Any]) -> Callable[..., Any]:
    return cached_njit()(function)


def _is_dqn(agent: Agent) -> bool:
    module = sys.modules.get("rlsandbox.agents.deep.dqn")
    return module is not None and isinstance(agent, module.DQN)

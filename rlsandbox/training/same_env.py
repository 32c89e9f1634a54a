"""A trained agent keeps its replay on the env that filled it. On another env, those steps would teach it wrongly."""

import contextlib
from collections.abc import Iterator

from rlsandbox.agents.base import Agent
from rlsandbox.core.stock import is_stock
from rlsandbox.envs.attributes import Digests, named_digests
from rlsandbox.envs.encoders import ArrayEncoder
from rlsandbox.envs.simulator import Simulator
from rlsandbox.envs.sources import EnvSource, reset_alike
from rlsandbox.envs.trust import Env

_WORLD = "the world that its seed draws"


def drop_foreign_replay(agent: Agent, task: int, env: Env, seed: int) -> str:
    """Returns a note, if it has emptied that task's replay. `seed` is the one that the env is about to get."""
    replay = agent.replay_of(task)
    if replay is None or not len(replay) or (known := replay.env_constants) is None:
        return ""
    changed = _changed(known, _described(env, seed))
    # An instance may have been played on since, and a reset takes away what that left.
    if changed and reset_alike(env):
        changed = [name for name in _changed(known, _described(env, seed)) if name in changed]
    if not changed:
        return ""
    replay.clear()
    return f"its replay came from an env that differs in {changed[0]}, so it starts with an empty one."


def doubt_about_scaling(agent: Agent, task: int, source: EnvSource) -> str:
    """A trained network needs the scaling that it learned under, even on an env whose numbers lie far outside it."""
    encoder = agent.encoders[task]
    if isinstance(encoder, ArrayEncoder) and encoder.misses(lambda: source.spreads):
        return (
            "it keeps the input scaling of its earlier training, and this env's observations lie far outside that, "
            "so it may not learn. Bring them to the same units, or start a new agent from its trunk."
        )
    return ""


@contextlib.contextmanager
def noting_env_constants(agent: Agent, task: int, env: Env, seed: int) -> Iterator[None]:
    """Around training. Whatever the env holds afterwards as it did before is what the env is."""
    if (replay := agent.replay_of(task)) is None:
        yield
        return
    before = _described(env, seed)
    yield
    replay.env_constants = dict(item for item in _described(env, seed).items() if item in before.items())


def _described(env: Env, seed: int) -> Digests:
    draws_a_world = isinstance(env.unwrapped, Simulator) and not is_stock(env.unwrapped, "Simulator.setup")
    return named_digests(env) | ({_WORLD: str(seed)} if draws_a_world else {})


def _changed(known: Digests, now: Digests) -> list[str]:
    new_layers = [name for name in now if "." not in name and name not in known]
    return [name for name, value in known.items() if now.get(name) != value] + new_layers

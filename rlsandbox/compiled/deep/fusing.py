"""Decides whether a `FusedDQN` does all that a DQN's own methods would, as that agent is now."""

from typing import Any

import numpy as np

from rlsandbox.agents.deep.replay import Replay
from rlsandbox.compiled.deep.crew import Crew
from rlsandbox.compiled.deep.fused_dqn import FusedDQN
from rlsandbox.compiled.deep.gathering import KernelDraw
from rlsandbox.compiled.deep.layers import copy_table
from rlsandbox.compiled.deep.on_kernels import KernelBackward, KernelStep, KernelValues
from rlsandbox.compiled.methods.layout import Layout
from rlsandbox.core.stock import is_stock

_layouts: dict[np.dtype[Any], Layout] = {}


def fuse(crew: Crew) -> FusedDQN | None:
    """It is good until any of the agent's own methods runs."""
    agent = crew.agent
    match crew.members:
        case [KernelBackward() as backward, KernelValues(), KernelStep() as step, KernelDraw()]:
            if crew.runs_users_code() or not _is_mirrored(agent):
                return None
            with crew.at_work():
                if not (backward.is_ready() and backward.has_stock_next_value):
                    return None
                backward.gradients.hand_out()
                is_ready = step.is_ready() and len({table.shape for table in (*backward.online, *backward.target)}) == 1
            copies = copy_table(agent.network, agent.target_network) if is_ready else None
            return None if copies is None else FusedDQN(agent, backward, step, copies)
    return None


def layout_of(fused: FusedDQN) -> Layout:
    """Its attributes differ in type only by what the replays store."""
    if fused.stored.dtype not in _layouts:
        _layouts[fused.stored.dtype] = Layout.of(fused, "act", "learn", "enter_episode")
    return _layouts[fused.stored.dtype]


def _is_mirrored(agent: Any) -> bool:
    return is_stock(agent._tally, "Tally.add_update") and all(
        _is_plain(replay, encoder) and encoder.dtype == agent.encoders[0].dtype
        for replay, encoder in zip(agent.replays, agent.encoders, strict=True)
    )


def _is_plain(replay: Replay, encoder: Any) -> bool:
    """Compiled code finds its arrays by their addresses, and checks nothing."""
    if type(replay) is not Replay or replay.columns or replay.masks is not None or replay.seen_masks.count:
        return False
    wanted = dict.fromkeys(("states", "next_states"), (encoder.shape, encoder.dtype))
    wanted |= {"actions": ((), np.int64), "rewards": ((), np.float32), "endings": ((), np.uint8)}
    return is_stock(encoder, "ArrayEncoder.__call__") and all(
        (array := getattr(replay, name)).flags.carray
        and (array.shape, array.dtype) == ((replay.capacity, *shape), dtype)
        for name, (shape, dtype) in wanted.items()
    )

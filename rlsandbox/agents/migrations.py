"""Brings the state of an agent that an earlier format saved into today's shape."""

from typing import Any

from rlsandbox.agents.base import Agent
from rlsandbox.agents.readings import Reading
from rlsandbox.agents.settings import settings_of
from rlsandbox.agents.tabular.table import TabularAgent
from rlsandbox.envs.encoders import ArrayEncoder
from rlsandbox.envs.scaling import Scaling
from rlsandbox.records.snapshots import capture, restore


def settings_from_format_1(settings: dict[str, Any], kind: type[Agent]) -> dict[str, Any]:
    """Its network was built for the states of that time."""
    has_a_network = "detect_images" in settings_of(kind)
    return {"detect_images": False} | settings if has_a_network else settings


def settings_from_format_2(settings: dict[str, Any], kind: type[Agent]) -> dict[str, Any]:
    """No stock trunk had a LayerNorm or a leaky ReLU."""
    return {"layer_norms": 0, "negative_slope": 0.0} | settings if "layer_norms" in settings_of(kind) else settings


def scaling_of_format_2(encoder: ArrayEncoder, *_: object) -> Scaling:
    """Formats 1 and 2 stretched each float dimension narrower than 2 to [-1, 1], except in a lone image."""
    scaling = Scaling.none(encoder.size)
    for piece, place in zip(encoder.pieces, encoder.places, strict=True):
        if not piece.part.is_whole and len(encoder.shape) == 1:
            low, high = piece.part.low, piece.part.high
            narrow = (low < high) & (high < low + 2)
            scaling.centre[place][narrow] = (high[narrow] + low[narrow]) / 2
            scaling.scale[place][narrow] = 2 / (high[narrow] - low[narrow])
    return scaling


def from_format_1(state: dict[str, Any], agent: Agent) -> dict[str, Any]:
    """`agent` is the one that will load it, fresh from `setup`."""
    if isinstance(agent, TabularAgent):
        return _without(state, agent, "squared_errors", "backups")
    return _dqn_from_format_1(state, agent) if {"target_network", "learner", "totals"} <= state.keys() else state


def from_format_2(state: Any) -> Any:
    """A replay kept the masks of all recent states, to look them up. Its rows have their own."""
    if isinstance(state, list):
        return list(map(from_format_2, state))
    if not isinstance(state, dict):
        return state
    is_replay = {"seen_masks", "added", "endings"} <= state.keys()
    return {name: from_format_2(each) for name, each in state.items() if not (is_replay and name == "seen_masks")}


def _dqn_from_format_1(state: dict[str, Any], agent: Any) -> dict[str, Any]:
    frozen = restore(state.get("frozen", ()))
    state = state | {name: _with_each_tasks_statistics(state[name], agent) for name in ("network", "target_network")}
    learner = restore(state["learner"]["state_dict"])
    # The optimizer numbered only the parameters that were trainable when it was made. It now numbers all.
    trainable = [p.requires_grad and name not in frozen for name, p in agent.network.named_parameters()]
    trainable += [True for _ in agent.learner.balancer.parameters()] if agent.learner.balancer else []
    places = [index for index, is_trainable in enumerate(trainable) if is_trainable]
    if max(learner["optimizer"], default=0) < len(places):
        learner["optimizer"] = {places[index]: moments for index, moments in learner["optimizer"].items()}
    learner |= {"frozen": [index for index, is_trainable in enumerate(trainable) if not is_trainable], "thawed": []}
    updates = max((int(moments.get("step", 0)) for moments in learner["optimizer"].values()), default=0)
    return _without(state, agent, "steps", "updates", "totals", "frozen") | {
        "learner": {"state_dict": capture(learner, "learner")},
        "_tally": {"state_dict": capture({"steps": state.get("steps", 0), "updates": updates}, "tally")},
    }


def _with_each_tasks_statistics(stored: dict[str, Any], agent: Any) -> dict[str, Any]:
    """The tasks had one set of running statistics between them."""
    weights = restore(stored["state_dict"])
    for name in agent.network.state_dict().keys() - weights.keys():
        if name.startswith("statistics."):
            weights[name] = weights[f"trunk.{name.split('.', 2)[2]}"]
    return stored | {"state_dict": capture(weights, "network")}


def _without(state: dict[str, Any], agent: Agent, *names: str) -> dict[str, Any]:
    """Drops what was the library's bookkeeping, but not what a subclass keeps under the same name."""

    def is_own(name: str) -> bool:
        return name in vars(agent) or not isinstance(getattr(type(agent), name, None), Reading | None)

    return {name: value for name, value in state.items() if name not in names or is_own(name)}

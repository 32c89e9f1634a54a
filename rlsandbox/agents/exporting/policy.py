"""Joins an agent's encoder and its action values into one module, which acts as `predict` does."""

import copy
import functools
from typing import Any

import torch
from torch import Tensor, nn

from rlsandbox.agents.base import Agent
from rlsandbox.agents.deep.dqn import DQN
from rlsandbox.agents.exporting.encoders import Constants, encoder_module
from rlsandbox.agents.tabular.linear import TileSarsa
from rlsandbox.agents.tabular.table import TabularAgent
from rlsandbox.core.errors import InputError
from rlsandbox.core.stock import first_changed


class Policy(nn.Module):
    """Takes the action that `scores` rates highest. Ties go to the lowest action."""

    def __init__(self, encoder: nn.Module, scores: nn.Module, first_action: int) -> None:
        super().__init__()
        self.encoder, self.scores, self.first_action = encoder, scores, first_action

    def forward(self, observations: Any, action_mask: Any = None) -> Tensor:
        states = self.encoder(observations)
        scores: Tensor = self.scores(states)
        if action_mask is None and isinstance(self.scores, _Table):
            action_mask = self.scores.legal[states]
        if action_mask is not None:
            scores = scores.masked_fill(~torch.as_tensor(action_mask).bool(), -torch.inf)
        return scores.argmax(dim=1) + self.first_action


def as_module(agent: Agent, task: int) -> nn.Module:
    view = copy.copy(agent.without_replay())
    view.task = task
    try:
        _require_stock(view, "Agent.predict", "Agent.env_action")
        scores = copy.deepcopy(view.score_module() or _stock_scores(view))
        policy = Policy(encoder_module(view.encoders[task]), scores, int(view.spaces[task].actions.start))  # type: ignore[attr-defined]
    except InputError as error:
        raise InputError(f"{agent.name} cannot become a module: {error}.") from None
    return policy.cpu().eval().requires_grad_(False)


def _stock_scores(agent: Agent) -> nn.Module:
    match agent:
        case TabularAgent():
            _require_stock(agent, "TabularAgent.greedy", "TabularAgent.legal_in")
            return _Table(q=agent.q, legal=agent.legal_values() > -torch.inf)
        case TileSarsa():
            _require_stock(agent, "TileSarsa.greedy", "TileSarsa.value")
            return _TileWeights(weights=agent.weights)
        case DQN():
            _require_stock(agent, "DQN.greedy", "DQN._best_actions", "DQN.values")
            return _ActionValues(agent)
    raise _own_hook("greedy")


def _require_stock(agent: Agent, *methods: str) -> None:
    if hook := first_changed(agent, *methods):
        raise _own_hook(hook)


def _own_hook(hook: str) -> InputError:
    remedy = ". Write score_module, which gives a module from states to a score for each action"
    return InputError(f"its own {hook} is Python{'' if hook in ('predict', 'env_action') else remedy}")


class _Table(Constants):
    def forward(self, rows: Tensor) -> Tensor:
        return self.q[rows]  # type: ignore[no-any-return]


class _TileWeights(Constants):
    def forward(self, tiles: Tensor) -> Tensor:
        # In the agent's own order, so that values that are equal there are equal here.
        weights: Tensor = self.weights[tiles]
        return functools.reduce(torch.add, weights.unbind(dim=1))


class _ActionValues(nn.Module):
    """An own `action_values` may read any setting or tensor, so it keeps a bare copy of the agent for that."""

    def __init__(self, agent: DQN) -> None:
        super().__init__()
        self.network, self.task, self.takes_task = agent.network, agent.task, agent.online is not agent.network
        self.agent = None
        if first_changed(agent, "DQN.action_values"):
            for name in ("learner", "target_network", "_target_paths"):
                vars(agent).pop(name, None)
            self.agent = agent
            self.others = nn.ModuleList(each for each in vars(agent).values() if isinstance(each, nn.Module))

    def forward(self, states: Tensor) -> Tensor:
        outputs: Tensor = self.network(states, self.task) if self.takes_task else self.network(states)
        return self.agent.action_values(outputs) if self.agent else outputs

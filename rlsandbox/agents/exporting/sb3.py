"""A Stable-Baselines3 policy as a module that takes the env's own observations."""

import copy
from typing import Any
from unittest import mock

import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlsandbox.agents.exporting.encoders import Constants, encoder_module
from rlsandbox.agents.sb3 import SB3
from rlsandbox.agents.sb3_views import ArrayView
from rlsandbox.core.errors import InputError


def as_module(agent: SB3) -> nn.Module:
    agent = copy.deepcopy(agent)
    policy, view = agent.model.policy, agent.encoders[0]
    if hasattr(policy, "lstm_actor") or not isinstance(view, ArrayView):
        raise InputError(
            f"{agent.name} cannot become a module, as its policy has a memory or takes a Dict apart. "
            "Export agent.model.policy yourself, with agent.encode for its inputs."
        )
    return _Policy(policy, view, agent.spaces[0].actions).cpu().eval().requires_grad_(False)


class _Policy(Constants):
    def __init__(self, policy: Any, view: ArrayView, actions: Any) -> None:
        self.is_continuous = isinstance(actions, spaces.Box)
        limits = {"low": actions.low, "high": actions.high} if self.is_continuous else {}
        super().__init__(**limits or {"start": getattr(actions, "start", 0)})
        self.encoder, self.policy, self.shape = encoder_module(view), policy, actions.shape
        self.moves_channels = policy.observation_space.shape != view.shape

    def forward(self, observations: Any, action_mask: Any = None) -> Tensor:
        states = self.encoder(observations)
        states = states.permute(0, 3, 1, 2) if self.moves_channels else states
        masks = {} if action_mask is None else {"action_masks": action_mask}
        # A distribution checks its arguments by their values, which an export cannot follow.
        with mock.patch.object(torch.distributions.Distribution, "_validate_args", False):
            actions: Tensor = self.policy._predict(states, deterministic=True, **masks).reshape(-1, *self.shape)
        if not self.is_continuous:
            return actions + self.start  # type: ignore[no-any-return]
        if self.policy.squash_output:
            return self.low + 0.5 * (actions + 1) * (self.high - self.low)  # type: ignore[no-any-return]
        return actions.clamp(self.low, self.high)

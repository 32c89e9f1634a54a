"""The variants of DQN whose speed is measured, each with the settings in which it differs. None leaves one out."""

from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import nn

from agents.layer_norm_dqn import LayerNormDQN
from agents.munchausen import Munchausen
from agents.noisy_dqn import NoisyDQN
from agents.polyak_dqn import PolyakDQN
from agents.qr_dqn import QRDQN
from agents.resetting_dqn import ResettingDQN
from agents.soft_dqn import SoftDQN
from rlsandbox.agents import DQN as DQN


class LayerNormMunchausen(Munchausen, LayerNormDQN):
    pass


class WithAdamW(DQN):
    def make_optimizer(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        return torch.optim.AdamW(parameters, weight_decay=0.01)


class Counting(DQN):
    """A dict does not compile."""

    def setup(self) -> None:
        super().setup()
        self.counts: Counter[int] = Counter()

    def learn(self, state: np.ndarray, action: int, *rest: Any) -> None:
        self.counts[action] += 1
        super().learn(state, action, *rest)


VARIANTS: dict[str, tuple[type[DQN], dict[str, Any]]] = {
    "LayerNorm with Munchausen": (LayerNormMunchausen, {}),
    "SoftDQN": (SoftDQN, {}),
    "PolyakDQN": (PolyakDQN, {"target_update_interval": None}),
    "AdamW": (WithAdamW, {}),
    "ResettingDQN": (ResettingDQN, {}),
    "NoisyDQN": (NoisyDQN, {"epsilon": None}),
    "Prioritized replay": (DQN, {"prioritized": True}),
    "QRDQN": (QRDQN, {"loss": None}),
    "An own learn in Python": (Counting, {}),
    "DQN, 256x256": (DQN, {"hidden": [256, 256]}),
}

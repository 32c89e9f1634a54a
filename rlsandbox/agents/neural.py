"""The network side of DQN: its online and target networks, and the learner that each engine uses."""

import copy
from collections.abc import Callable
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box
from torch import Tensor, nn

from rlsandbox.agents.base import Agent
from rlsandbox.agents.hooks import overrides
from rlsandbox.agents.settings import Count, Learned, Positive
from rlsandbox.envs.spaces import ArrayEncoder
from rlsandbox.networks import kernels
from rlsandbox.networks.balancing import fixed_weights, hides_state
from rlsandbox.networks.compiled_learner import CompiledLearner, FlatNetwork
from rlsandbox.networks.learner import Learner
from rlsandbox.networks.losses import point_loss
from rlsandbox.networks.pretrained import Trunk
from rlsandbox.networks.shared_trunk import MLP, ConvTrunk, DuelingHead, Shape, SharedTrunk, needs_input_layers
from rlsandbox.networks.torch_learner import TorchLearner, adam, require_device

_TORCH_HOOKS = ("make_trunk", "make_head", "td_loss", "make_optimizer")


class QNetworkAgent(Agent):
    hidden: tuple[Count, ...] = (64, 64)
    dueling: bool = False
    head_scale: Positive = 1.0
    """Multiplies the heads' initial weights."""
    stretch_inputs: bool = True
    """Stretch observation dimensions that are narrower than [-1, 1] to that range."""
    loss: Literal["squared", "huber"] = "squared"
    max_grad_norm: Positive = 1000.0
    """Loose, since clipping at every step mutes the rare large errors that end an episode."""
    balance: str | tuple[float, ...] | nn.Module = "equal"
    device: str = "cpu"

    multi_task = True
    setting_hooks: ClassVar[dict[str, str]] = {"hidden": "make_trunk", "dueling": "make_head", "loss": "td_loss"}
    built_in_setup = frozenset(
        {"hidden", "dueling", "head_scale", "stretch_inputs", "loss", "max_grad_norm", "balance", "device"}
    )
    rebuilt = Agent.rebuilt | {"engine", "flat_target", "_paths", "_pretrained"}

    network: Learned[SharedTrunk]
    target_network: Learned[SharedTrunk]
    learner: Learned[Learner]
    engine: Learned[str] = ""
    flat_target: Learned[FlatNetwork | None] = None
    frozen: Learned[tuple[str, ...]] = ()
    _pretrained: tuple[Trunk, bool] | None = None

    # Hooks

    def make_trunk(self, shape: Shape) -> nn.Module:
        """A module from [batch, *shape] to [batch, features]."""
        space = self.spaces[0].observations
        if isinstance(space, Box) and len(shape) == 3:
            is_pixels = space.dtype == np.uint8 and space.high.max() > 0
            return ConvTrunk(shape, self.hidden, brightest=float(space.high.max()) if is_pixels else 1.0)
        # The tasks' own input layers take the place of the first hidden layer.
        return MLP(shape[0], *(self.hidden[1:] if needs_input_layers(self._shapes()) else self.hidden))

    def make_head(self, features: int, actions: int) -> nn.Module:
        head = DuelingHead(features, actions) if self.dueling else nn.Linear(features, actions)
        for parameter in head.parameters():
            parameter.data *= self.head_scale
        return head

    def td_loss(self, values: Tensor, targets: Tensor) -> Tensor:
        """[batch] and [batch] to a loss for each row."""
        return point_loss(self.loss, values, targets)

    def make_optimizer(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        """Its rate is set from `learning_rate` before every step."""
        return adam(parameters)

    def update_target(self) -> None:
        if self.flat_target is not None and isinstance(self.learner, CompiledLearner):
            self.flat_target.parameters[:] = self.learner.flat.parameters
        else:
            self.target_network.load_state_dict(self.network.state_dict())

    # For users

    @property
    def online(self) -> nn.Module:
        """The current task's trunk and head."""
        return self._paths[self.task][0]

    @property
    def target(self) -> nn.Module:
        return self._paths[self.task][1]

    def values(self, states: np.ndarray) -> np.ndarray:
        """The current task's action values: [batch, ...] to [batch, actions]."""
        return self.learner.outputs(self.task, states)

    def greedy(self, state: np.ndarray) -> int:
        return int(self.values(state[None]).argmax())

    def trunk(self) -> Trunk:
        self.require_trained()
        return Trunk.of(self.network)

    def with_trunk(self, trunk: Trunk, *, frozen: bool = False) -> Self:
        """An untrained agent like this one that starts from `trunk`, with new heads and a new optimizer."""
        agent = self.replace()
        agent._pretrained = trunk, frozen
        return agent

    # For loops and studies

    def check_settings(self) -> None:
        super().check_settings()
        require_device(self.device, self.name)

    def make_encoder(self, observations: Space[Any]) -> Callable[[Any], np.ndarray]:
        return ArrayEncoder(observations, stretch=self.stretch_inputs)

    def setup(self) -> None:
        outputs = [int(task.actions.n) for task in self.spaces]  # type: ignore[attr-defined]
        width = self.hidden[0] if self.hidden else 64
        self.network = SharedTrunk(self._shapes(), outputs, self.make_trunk, self.make_head, width).to(self.device)
        if self._pretrained:
            trunk, frozen = self._pretrained
            loaded = trunk.put_into(self.network)
            self.frozen = tuple(loaded) if frozen else ()
        self.target_network = copy.deepcopy(self.network).requires_grad_(False)
        self._paths = [(self.network.task(task), self.target_network.task(task)) for task in range(len(outputs))]
        self._make_learner("reference" if self.why_not_compiled() else "compiled")

    def why_not_compiled(self) -> str | None:
        if own := [hook for hook in _TORCH_HOOKS if overrides(type(self), hook)]:
            return f"it has its own {own[0]}"
        if self.device != "cpu":
            return f"its device is {self.device}"
        if any(len(shape) > 1 for shape in self._shapes()):
            return "its observations are images"
        if not fixed_weights(self.balance, len(self.spaces)):
            return f"its balance is {self.balance}"
        return None

    def start_training(self, engine: str) -> None:
        if engine != self.engine:
            optimizer_state = self.learner.state_dict()
            self._make_learner(engine)
            self.learner.load_state_dict(optimizer_state)

    def can_resume(self) -> bool:
        learner = self.learner
        return not (isinstance(learner, TorchLearner) and not learner.weights and hides_state(learner.balancer))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "frozen" in state:  # it decides which parameters the optimizer's state belongs to
            super().load_state_dict({"frozen": state["frozen"]})
            self._make_learner(self.engine)
        super().load_state_dict(state)

    def compiled_next_values(self, next_states: np.ndarray, double: bool) -> np.ndarray:
        """What `DQN.next_value` gives, without a call into torch."""
        assert self.flat_target is not None
        values = self.flat_target.outputs(self.task, next_states)
        return kernels.value_of_best(self.values(next_states) if double else values, values)

    def _make_learner(self, engine: str) -> None:
        n_tasks = len(self.spaces)
        for name in self.frozen:
            self.network.get_parameter(name).requires_grad_(False)
        if engine == "compiled":
            weights = fixed_weights(self.balance, n_tasks) or []
            self.learner = CompiledLearner(self.network, [self.loss] * n_tasks, self.max_grad_norm, weights)
        else:
            losses = [self.td_loss] * n_tasks
            self.learner = TorchLearner(
                self.network, losses, self.max_grad_norm, self.balance, self.make_optimizer, self.device
            )
        self.flat_target = FlatNetwork(self.target_network) if engine == "compiled" else None
        self.engine = engine

    def _shapes(self) -> list[Shape]:
        return [encoder.shape for encoder in self.encoders]  # type: ignore[attr-defined]

"""How DQN's online network, target network and optimizer are built."""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, TypeVar, cast

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box
from torch import Tensor, nn

from rlsandbox.agents.base import Agent, TaskSpaces
from rlsandbox.agents.own_code import leaving_no_mark, own_code
from rlsandbox.agents.scalers import Scaler, by_bounds
from rlsandbox.agents.settings import CountFromZero, Learned, NonNegative, Positive, Size
from rlsandbox.agents.state import learned_attributes, note_what_setup_made
from rlsandbox.core.errors import InputError
from rlsandbox.envs.encoders import ArrayEncoder, brightest
from rlsandbox.envs.scaling import Scaling
from rlsandbox.networks.balancing import hides_state
from rlsandbox.networks.devices import require_device
from rlsandbox.networks.learner import Learner, adam
from rlsandbox.networks.pretrained import Trunk, freeze
from rlsandbox.networks.shared_trunk import (
    MLP,
    ConvTrunk,
    DuelingHead,
    MixedTrunk,
    Shape,
    SharedTrunk,
    TaskPath,
    has_channels_last,
    mlp_trunk,
    needs_input_layers,
)
from rlsandbox.networks.sharing import build_network, check_sharing

ArrayT = TypeVar("ArrayT", Tensor, np.ndarray)

# The bases of all PyTorch's batch norms, instance norms and dropouts.
_ACT_AS_EVALUATED = (nn.modules.batchnorm._NormBase, nn.modules.dropout._DropoutNd)


class _StockTrunkReached(BaseException):
    """Ends a probe of `setup`. It is no Exception, so that a hook does not catch it."""


class QNetworkAgent(Agent):
    hidden: tuple[Size, ...] = (64, 64)
    layer_norms: CountFromZero = 0
    """So many of the trunk's `hidden` layers, from the first, have a LayerNorm before their ReLU (Ba et al., 2016)."""
    negative_slope: NonNegative = 0.0
    """Of the ReLUs in the trunk's other layers. At 0, most of their units can die while rewards are rare."""
    dueling: bool = False
    head_scale: Positive = 1.0
    """Multiplies the heads' initial weights."""
    stretch_inputs: bool = True
    """Scale narrow, wide, offset and unbounded observations to about [-1, 1]."""
    detect_images: bool = True
    """Give stacked frames and images inside a Dict or a Tuple convolutions, and make MiniGrid's codes one-hot."""
    sharing: str | Callable[..., nn.Module] = "trunk"
    """How several tasks share the network: trunk, pooled, conditioned, experts, or a class of your own."""
    shared_layers: Size | None = None
    """Share only so many layers of `hidden`, and give each task the rest."""
    balance: str | tuple[float, ...] | nn.Module = "equal"
    device: str = "cpu"

    multi_task = True
    fixed_after_setup = frozenset(
        {"hidden", "dueling", "head_scale", "stretch_inputs", "detect_images", "balance", "device"}
    ) | {"sharing", "shared_layers", "layer_norms", "negative_slope"}
    not_saved = Agent.not_saved | {"_online_paths", "_target_paths", "_pretrained", "_has_stock_trunk"}

    network: Learned[nn.Module]
    _pretrained: tuple[Trunk, bool] | None = None
    _is_probe = False
    _scaler: Scaler | None = None

    # Hooks

    def make_network(self, shapes: list[Shape], actions: list[int]) -> nn.Module:
        """The whole network, for each task's states and actions. With several, it is called as `network(obs, task)`."""
        # Only the trunk, or a scheme of the user's, gives these two effect, so a rehearsal must not see them read here.
        hidden, shared = self.hidden if callable(self.sharing) else vars(self)["hidden"], vars(self)["shared_layers"]
        network = build_network(self.sharing, shapes, actions, self.make_trunk, self.make_head, hidden, shared)
        for first_layer in network.inputs if isinstance(network, SharedTrunk) else ():
            cast(MLP, first_layer).keep_units_alive(self.layer_norms, self.negative_slope)
        return network

    def make_trunk(self, shape: Shape) -> nn.Module:
        """A module from [batch, *shape] to [batch, features]."""
        if self._is_probe:
            raise _StockTrunkReached
        trunk = self._plain_trunk(shape)
        below = int(needs_input_layers(self._task_shapes()))  # each task then has the first layer to itself
        dense = trunk if isinstance(trunk, MLP) else trunk.dense
        dense.keep_units_alive(self.layer_norms - below, self.negative_slope)
        return trunk

    def make_head(self, features: int, actions: int) -> nn.Module:
        head = DuelingHead(features, actions) if self.dueling else nn.Linear(features, actions)
        for parameter in head.parameters():
            parameter.data *= self.head_scale
        return head

    def make_optimizer(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        """Its highest rate is set from `learning_rate` before every step, and other groups keep their share of it."""
        return adam(parameters)

    # For users

    @property
    def online(self) -> nn.Module:
        """The network as the current task uses it: the trunk and that task's head."""
        return self._task_path(self._online_paths, self.network)

    @property
    def target(self) -> nn.Module:
        return self._task_path(self._target_paths, self.target_network)

    # These two are made once `setup` is over, unless it asks for them, so they see all that it did.

    @functools.cached_property
    def target_network(self) -> nn.Module:
        return copy.deepcopy(self.network).requires_grad_(False).eval()

    @functools.cached_property
    def learner(self) -> Learner:
        own = [value for name, value in learned_attributes(self).items() if name != "target_network"]
        have_an_optimizer = {each for optimizer in self._own_optimizers().values() for each in _trained_by(optimizer)}
        others = [parameter for parameter in _parameters_in(own) if parameter not in have_an_optimizer]
        rate = vars(self)["learning_rate"]  # a check, which a rehearsal must not take for a use
        return Learner(self.network, len(self.spaces), self.balance, self.make_optimizer, others, rate)

    def trunk(self) -> Trunk:
        self.require_trained()
        trunk, scaling = Trunk.of(self._shared_trunk()), self.input_scalings[0] if self.input_scalings else None
        if scaling is None or not scaling.standardises.any():
            return trunk
        return dataclasses.replace(trunk, input_scaling=np.stack([scaling.centre, 1 / scaling.scale]))

    def with_trunk(self, trunk: Trunk, *, frozen: bool = False) -> Self:
        """An untrained agent like this one that starts from `trunk`, with new heads and a new optimizer."""
        agent = self.replace()
        agent._pretrained = trunk, frozen
        return agent

    # For loops and studies

    def check_settings(self) -> None:
        super().check_settings()
        require_device(self.device, self.name)
        check_sharing(self.sharing, self.shared_layers, self.hidden)

    def make_encoder(self, observations: Space[Any]) -> Callable[[Any], np.ndarray]:
        def encoder(detect: bool) -> ArrayEncoder:
            # An own trunk gets a lone grid in its shape, as it may well begin with a convolution.
            codes = detect or (self.detect_images and not isinstance(observations, Box))
            return ArrayEncoder(observations, codes=codes, images=detect)

        for_stock, for_own = encoder(self.detect_images), encoder(False)
        chosen = for_stock if str(for_stock) == str(for_own) or self._has_stock_trunk else for_own
        if self.stretch_inputs and not self._is_probe:
            scaling = (self._scaler or by_bounds)(chosen, observations, self.task, self._trunks_scaling())
            self.input_scalings += (scaling,)
            chosen.scale_by(scaling)
        return chosen

    def _trunks_scaling(self) -> Scaling | None:
        """The trunk should get like states for like observations, whichever task they come from."""
        if self._pretrained and (known := self._pretrained[0].input_scaling) is not None:
            return Scaling.none(known.shape[1])._replace(centre=known[0], scale=1 / known[1])
        return self.input_scalings[0] if self.input_scalings else None

    @functools.cached_property
    def _has_stock_trunk(self) -> bool:
        """Whether `setup` reaches the stock `make_trunk`, under either encoding."""
        if own_code(self).keys().isdisjoint({"setup", "make_network", "make_trunk"}):
            return True
        try:
            for guess in (True, False):
                with contextlib.suppress(Exception), leaving_no_mark(self):  # an own trunk may suit only one of them
                    probe = copy.deepcopy(self)
                    vars(probe).update(_is_probe=True, _has_stock_trunk=guess)
                    probe.encoders = [probe.make_encoder(task.observations) for task in probe.spaces]
                    probe.setup()
        except _StockTrunkReached:
            return True
        return False

    def setup(self) -> None:
        actions = [int(task.actions.n) for task in self.spaces]  # type: ignore[attr-defined]
        network = self.make_network(self._task_shapes(), actions)
        if not isinstance(network, nn.Module):
            raise InputError(f"make_network must return an nn.Module, not {network!r}.")
        self.network = network.to(self.device).eval()
        self._online_paths: dict[int, TaskPath] = {}
        self._target_paths: dict[int, TaskPath] = {}
        if self._pretrained:
            trunk, frozen = self._pretrained
            loaded = trunk.put_into(self._shared_trunk())
            freeze(self.network, loaded if frozen else ())

    def attach(self, spaces: Sequence[TaskSpaces], rng: np.random.Generator, scaler: Scaler | None = None) -> None:
        self._scaler = scaler
        super().attach(spaces, rng)
        del self._scaler  # it holds the envs
        self.network.to(self.device).eval()
        _ = self.target_network, self.learner
        note_what_setup_made(self)

    def watched_parts(self) -> dict[str, object]:
        return dict(self._own_optimizers())

    def required_reads(self) -> dict[str, str]:
        parameters = set(self.network.parameters())
        return {
            f"{name}.step": f"self.{name} would never take a step. Return it from make_optimizer."
            for name, optimizer in self._own_optimizers().items()
            if optimizer is not self.learner.optimizer and not parameters.isdisjoint(_trained_by(optimizer))
        }

    def start_training(self) -> None:
        if (rate := self.learner.ignored_rate) is not None:
            raise InputError(
                f"{self.name}: make_optimizer's lr={rate:g} would be replaced by learning_rate. "
                f"Set learning_rate={rate:g}, and leave lr out or pass lr=self.learning_rate."
            )
        self._set_exploring_mode()

    def adopt_changes(self) -> None:
        """Add parameters that were created after `setup` to the optimizer."""
        if not set(self.network.parameters()) <= set(self.learner.parameters):
            earlier = vars(self).pop("learner")
            self.learner.take_over(earlier)

    def stop_training(self) -> None:
        self.network.eval()

    def _set_exploring_mode(self) -> None:
        """The mode between updates: a noisy layer draws, while batch norm, given one state, uses what it has seen."""
        for module in self.network.train().modules():
            if isinstance(module, _ACT_AS_EVALUATED):
                module.eval()

    def can_resume(self) -> bool:
        return self.learner.balancer is None or not hides_state(self.learner.balancer)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        duplicate = memo[id(self)] = object.__new__(type(self))
        vars(duplicate).update(copy.deepcopy(vars(self), memo))
        for parameter in self.learner.parameters if "learner" in vars(self) else ():
            for hook in (parameter._backward_hooks or {}).values():  # torch's own copy of a parameter drops them
                memo[id(parameter)].register_hook(hook)
        return duplicate

    def _plain_trunk(self, shape: Shape) -> MLP | ConvTrunk | MixedTrunk:
        space, hidden = self.spaces[0].observations, self.hidden[: self.shared_layers]
        if isinstance(space, Box) and len(shape) == 3:
            channels_last = has_channels_last(shape) if self.detect_images else None
            return ConvTrunk(shape, hidden, brightest(space), channels_last=channels_last)
        images = [getattr(encoder, "images", []) for encoder in self.encoders]
        if any(images):
            if any(each != images[0] for each in images) or len(set(self._task_shapes())) > 1:
                raise InputError("tasks with image inputs must all have one layout. Or set detect_images=False.")
            return MixedTrunk(shape[0], images[0], hidden)
        return mlp_trunk(shape, hidden, self._task_shapes())

    def _own_optimizers(self) -> dict[str, torch.optim.Optimizer]:
        return {name: value for name, value in vars(self).items() if isinstance(value, torch.optim.Optimizer)}

    def _task_path(self, paths: dict[int, TaskPath], network: nn.Module) -> nn.Module:
        if len(self.spaces) == 1 and not isinstance(network, SharedTrunk):
            return network
        path = paths.get(self.task)
        if path is None or path.network is not network:
            path = paths[self.task] = TaskPath(network, self.task)
        return path

    def _task_shapes(self) -> list[Shape]:
        return [encoder.shape for encoder in self.encoders]  # type: ignore[attr-defined]

    def _shared_trunk(self) -> SharedTrunk:
        if not isinstance(self.network, SharedTrunk):
            raise InputError(f"{self.name}'s own network has no trunk to reuse. Write make_trunk, not make_network.")
        return self.network

    def _require_shape(self, hook: str, result: ArrayT, shape: Sequence[int]) -> ArrayT:
        """A wrong shape would be broadcast, and learned from, without an error."""
        if getattr(result, "shape", None) != tuple(shape):
            given = f"shape {list(result.shape)}" if hasattr(result, "shape") else f"a {type(result).__name__}"
            each = "a value for each row and action" if len(shape) > 1 else "one number for each row"
            raise InputError(f"{self.name}: {hook} must give {each}, shape {list(shape)}, not {given}.")
        return result


def _trained_by(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _parameters_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, nn.Module):
        yield from value.parameters()
    elif isinstance(value, Tensor) and value.is_leaf and (value.requires_grad or isinstance(value, nn.Parameter)):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _parameters_in(item)

"""Stand-ins that need no compiler at run time: the parts of DQN that are stock, on the Numba kernels."""

import functools
from collections.abc import Sequence
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn

from rlsandbox.agents.deep.dqn import DQN
from rlsandbox.agents.deep.replay import Batch
from rlsandbox.compiled.audits import NotCompilableError
from rlsandbox.compiled.deep import kernels, stock_parts
from rlsandbox.compiled.deep.layers import layer_table, leaves, linear_layers, trainable
from rlsandbox.compiled.deep.stand_in import StandIn
from rlsandbox.compiled.deep.stock_parts import Gradients
from rlsandbox.compiled.deep.watch import Watch
from rlsandbox.core.stock import first_changed, is_stock
from rlsandbox.networks.shared_trunk import TaskPath

_PATHS = ("QNetworkAgent.online", "QNetworkAgent.target")
_LOSS = ("DQN.batch_loss", "DQN.td_loss", "DQN.action_values", "DQN._weighted_loss")


def task_paths(agent: DQN, name: str) -> list[nn.Module]:
    """Each task's `online` or `target`."""
    current = agent.task
    paths = [getattr(agent, name) for agent.task in range(len(agent.spaces))]
    agent.task = current
    return paths


def require_stock(owner: object, *methods: str) -> None:
    if name := first_changed(owner, *methods):
        raise NotCompilableError(f"it has its own {name}")


class ValuesStandIn(StandIn):
    """For `values`. Where only the network's pass is compiled, an own `action_values` then runs in Python."""

    method = "values"
    gives_values: bool
    """Whether `fast` gives the action values, or only the network's outputs."""

    def __call__(self, states: np.ndarray) -> np.ndarray:
        agent = self.agent
        if states.shape != self._state_shapes[agent.task] or not self.is_ready():
            return self.replaced(states)  # type: ignore[no-any-return]
        result: np.ndarray = self.run(np.ascontiguousarray(states, np.float32))
        if self.gives_values:
            return result
        with torch.no_grad():
            result = agent._checked_values(torch.as_tensor(result)).numpy(force=True)
        self.alert_all()
        return result

    @functools.cached_property
    def _state_shapes(self) -> list[tuple[int, ...]]:
        return [(1, *shape) for shape in self.agent._task_shapes()]

    def reference(self, states: Any) -> Tensor:
        with torch.no_grad():
            outputs: Tensor = self.agent.online(torch.as_tensor(states))
            return self.agent._checked_values(outputs) if self.gives_values else outputs


def value_tables(agent: DQN) -> tuple[list[np.ndarray], bool]:
    """Each task's layers, and whether their outputs are the action values."""
    require_stock(agent, *_PATHS)
    tables = [layer_table(linear_layers(leaves(path))) for path in task_paths(agent, "online")]
    if any(len(shape) > 1 for shape in agent._task_shapes()):
        raise NotCompilableError("its observations are images")
    is_plain = is_stock(agent, "DQN.action_values", "DQN._checked_values")
    return tables, is_plain and _have_an_output_for_each_action(tables, agent)


class KernelValues(ValuesStandIn):
    def prepare(self) -> None:
        self.tables, self.gives_values = value_tables(self.agent)
        self.watch = _renewed(self, ["network"], task_paths(self.agent, "online"), hooks=["action_values"])

    def fast(self, states: np.ndarray) -> np.ndarray:
        return kernels.forward(self.tables[self.agent.task], states)


class KernelBackward(StandIn):
    """For `_set_gradients`. An own `next_value` runs in Python, once, and audits reuse what it gave."""

    method = "_set_gradients"
    gradients: Gradients
    is_in_next_value = False

    def __init__(self, agent: DQN) -> None:
        super().__init__(agent)
        self._replaces_stock = is_stock(agent, "DQN._set_gradients")  # to be asked before it takes that method's place

    def __call__(self, batches: list[Batch]) -> Any:
        if not all(map(_has_plain_fields, batches, self.agent.spaces)) or not self.is_ready():
            return self.replaced(batches)
        if self.has_stock_next_value:
            return self.run(batches, None)
        next_values = [self._own_next_values(task, batch) for task, batch in enumerate(batches)]
        return (self.run if self.is_ready() else self.reference)(batches, next_values)

    def prepare(self) -> None:
        agent, learner = self.agent, self.agent.learner
        require_stock(agent, *_LOSS, *_PATHS)
        require_stock(learner, "Learner.backward")
        if not self._replaces_stock:
            raise NotCompilableError("it has its own _set_gradients")
        if not learner.weights:
            raise NotCompilableError(f"its balance is {agent.balance}")
        online, target = (
            [linear_layers(leaves(path)) for path in task_paths(agent, name)] for name in ("online", "target")
        )
        trained = dict.fromkeys(tensor for layers in online for tensor in trainable(layers))
        if not trained or trained.keys() - set(learner.parameters):
            raise NotCompilableError("its network has new parameters")
        if not hasattr(self, "gradients") or not self.gradients.serves(learner.parameters, trained):
            self.gradients = Gradients(learner.parameters, trained)
        self.online = [layer_table(layers, self.gradients.views) for layers in online]
        self.target = [layer_table(layers) for layers in target]
        if not all(_have_an_output_for_each_action(tables, agent) for tables in (self.online, self.target)):
            raise NotCompilableError("its network does not give a value for each action")
        self.has_stock_next_value = is_stock(agent, "DQN.next_value", "DQN.mask_next")
        hooks = [method.rpartition(".")[2] for method in ("next_value", "mask_next", *_LOSS)]
        self.watch = _renewed(self, ["network", "target_network", "_task_paths", "learner"], hooks=hooks)

    def is_up_to_date(self) -> bool:
        return not self.gradients.are_kept() and self.watch.is_unchanged()

    def fast(self, batches: list[Batch], next_values: list[Tensor] | None) -> list[Any]:
        agent = self.agent
        kind = kernels.HUBER if agent.loss == "huber" else kernels.SQUARED
        self.gradients.array.fill(0)
        self.gradients.hand_out()
        loss_sum, value_sum, errors = 0.0, 0.0, []
        for task, (batch, scale) in enumerate(zip(batches, agent.learner.weights or (), strict=True)):
            if next_values is None:
                legal = None if batch.next_action_mask is None else batch.next_action_mask.numpy()
                networks = self.online[task], self.target[task]
                future = kernels.next_values(*networks, agent.double, batch.next_obs.numpy(), legal)
            else:
                future = next_values[task].numpy()
            rows = batch.obs.numpy(), batch.actions.numpy(), batch.returns.numpy(), batch.discounts.numpy()
            weights = batch.weights.numpy()
            loss, value, sizes = kernels.add_td_gradient(self.online[task], kind, scale, *rows, weights, future)
            loss_sum, value_sum = loss_sum + loss, value_sum + value
            errors.append(torch.from_numpy(sizes))
        return [np.float64(loss_sum / len(batches)), np.float64(value_sum / len(batches)), *errors]

    def reference(self, batches: list[Batch], next_values: list[Tensor] | None) -> Any:
        given = {"next_value": lambda _: next_values[self.agent.task]} if next_values else {}
        with mock.patch.dict(vars(self.agent), given):
            return self.replaced(batches)

    def _own_next_values(self, task: int, batch: Batch) -> Tensor:
        agent = self.agent
        agent.task, agent._in_hand.batches[task], self.is_in_next_value = task, batch, True
        try:
            with torch.no_grad():
                values = agent.next_value(batch.next_obs.clone())
        finally:
            self.is_in_next_value = False
        self.alert_all()
        return agent._require_shape("next_value", values, batch.returns.shape).detach().to(batch.returns).contiguous()


class KernelForward(StandIn):
    """For `self.online` and `self.target`, while an own `next_value` calls them."""

    method = "forward"

    def __init__(self, backward: KernelBackward, path: TaskPath) -> None:
        super().__init__(backward.agent, path)
        self._set_gradients, self._path = backward, path

    def __call__(self, input: Tensor) -> Tensor:
        self.must_check = True  # the hook that calls it may have changed the network a line earlier
        if self._set_gradients.is_in_next_value and not torch.is_grad_enabled():
            is_plain = type(input) is Tensor and input.dtype is torch.float32 and input.dim() == 2 and len(input) > 0
            if is_plain and self.is_ready() and input.shape[1] == self._table[0, kernels.INPUTS]:
                return self.run(input.detach())  # type: ignore[no-any-return]
        return self.replaced(input)  # type: ignore[no-any-return]

    def prepare(self) -> None:
        self._table = layer_table(linear_layers(leaves(self._path)))
        self.watch = _renewed(self, [], [self._path])

    def fast(self, inputs: Tensor) -> Tensor:
        return torch.from_numpy(kernels.forward(self._table, inputs.contiguous().numpy()))


class KernelStep(StandIn):
    """For the learner's `step`."""

    method = "step"

    def __init__(self, agent: DQN) -> None:
        super().__init__(agent, agent.learner)
        self._learner = agent.learner

    def prepare(self, *_: float) -> None:
        self.adam, self.moments = stock_parts.adam_settings(self._learner), stock_parts.moment_table(self._learner)
        self._gradients = self._gradient_addresses()
        self.watch = Watch(self.agent, objects=[self._learner, self._learner.optimizer])

    def is_up_to_date(self, *_: float) -> bool:
        return self._gradient_addresses() == self._gradients and self.watch.is_unchanged()

    def fast(self, learning_rate: float, max_grad_norm: float) -> float:
        return kernels.clip_and_adam(self.moments, *self.adam, float(learning_rate), float(max_grad_norm))

    def _gradient_addresses(self) -> list[int]:
        return [0 if each.grad is None else each.grad.data_ptr() for each in self._learner.parameters]


def _renewed(
    stand_in: StandIn, names: Sequence[str], objects: Sequence[object] = (), hooks: Sequence[str] = ()
) -> Watch:
    """Where tensors have only moved, as in a Polyak update by `.data =`, the old watch will do, and is quicker."""
    if (watch := getattr(stand_in, "watch", None)) and watch.holds_same_objects():
        watch.settle()
        return watch  # type: ignore[no-any-return]
    return Watch(stand_in.agent, names, objects, bare_names=hooks)


def _have_an_output_for_each_action(tables: list[np.ndarray], agent: DQN) -> bool:
    outputs = [table[-1, kernels.OUTPUTS] - table[-1, kernels.DUELING] for table in tables]
    return outputs == [task.actions.n for task in agent.spaces]  # type: ignore[attr-defined]


def _has_plain_fields(batch: Batch, spaces: Any) -> bool:
    """An own `draw_batch` or replay may give anything, and the kernels check no index."""
    rows = batch.actions.shape
    numbers = all(
        each.shape == rows and each.dtype is torch.float32 for each in (batch.returns, batch.discounts, batch.weights)
    )
    states = all(each.shape[:-1] == rows and each.dtype is torch.float32 for each in (batch.obs, batch.next_obs))
    if (mask := batch.next_action_mask) is not None and (mask.shape, mask.dtype) != (
        (*rows, spaces.actions.n),
        torch.bool,
    ):
        return False
    return numbers and states and len(rows) == 1 and batch.actions.dtype is torch.int64

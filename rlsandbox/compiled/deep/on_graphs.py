"""Stand-ins for any network and any loss: the user's own code, traced, and compiled by PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlsandbox.agents.deep.dqn import DQN
from rlsandbox.agents.deep.replay import Batch
from rlsandbox.compiled.audits import NotCompilableError
from rlsandbox.compiled.deep.inductor import signature
from rlsandbox.compiled.deep.on_kernels import ValuesStandIn, task_paths
from rlsandbox.compiled.deep.stand_in import StandIn
from rlsandbox.compiled.deep.stock_parts import Gradients
from rlsandbox.compiled.deep.tracing import Function, Traced
from rlsandbox.compiled.deep.watch import Watch

_FREE_RETRACES = 10
_UPDATES_PER_RETRACE = 100


@dataclass
class Graphs:
    """A run has one graph for each job, so that it never waits for the compiler twice. This is checkpointed."""

    digests: dict[str, str] = field(default_factory=dict)
    retraces: int = 0
    traces_action_values: bool = True
    """Until it turns out to need Python, as it does where it picks a head by a number that changes."""

    def trace(
        self,
        agent: DQN,
        job: str,
        function: Function,
        arguments: Sequence[Tensor],
        old: Traced | None,
        *,
        may_freeze: bool = True,
    ) -> Traced:
        for name in ("online", "target"):
            task_paths(agent, name)  # or the trace would make them, as a side effect
        changed = [change.name for change in old.watch.changes()] + old.watch.changed_arrays() if old else []
        what = changed[0] if changed else "its network or its batch"
        self.retraces += old is not None
        if self.retraces > _FREE_RETRACES + agent._tally.updates // _UPDATES_PER_RETRACE:
            raise NotCompilableError(f"{what} keeps changing, and a trace freezes it. Keep it in a tensor")
        traced = Traced(agent, function, arguments, may_freeze=may_freeze)
        if self.digests.setdefault(job, traced.graph.digest) != traced.graph.digest:
            raise NotCompilableError(f"{what} has changed since it was compiled. Keep it in a tensor")
        traced.compile(f"{agent.name}'s {job.partition(',')[0]}")
        return traced


class TracedValues(ValuesStandIn):
    def __init__(self, agent: DQN, graphs: Graphs) -> None:
        super().__init__(agent)
        self._graphs, self._traces = graphs, dict[int, Traced]()

    def prepare(self) -> None:
        self._inputs = [torch.zeros(shape) for shape in self._state_shapes]
        self._input_arrays = [tensor.numpy() for tensor in self._inputs]
        self.gives_values = self._graphs.traces_action_values
        try:
            self._trace_each_task()
        except NotCompilableError:
            if not self.gives_values:
                raise
            self.gives_values = self._graphs.traces_action_values = False
            self._traces.clear()
            self._trace_each_task()
        self.watch = Watch(self.agent, [name for traced in self._traces.values() for name in traced.watch.names])

    def is_up_to_date(self) -> bool:
        traces = [self._traces[self.agent.task]] if self.is_wary else self._traces.values()
        return all(traced.catch_up() for traced in traces)

    def fast(self, states: np.ndarray) -> Any:
        task = self.agent.task
        self._input_arrays[task][...] = states
        (result,) = self._traces[task]([self._inputs[task]])
        if self._traces[task].stores_tensors:
            self.alert_all()
        return result.numpy() if self.gives_values else result

    def _trace_each_task(self) -> None:
        agent, current = self.agent, self.agent.task
        try:
            for task, example in enumerate(self._inputs):
                agent.task, job = task, f"{'action values' if self.gives_values else 'network'}, task {task}"
                self._traces[task] = self._graphs.trace(
                    agent, job, self._traceable, [example], self._traces.get(task), may_freeze=not self.gives_values
                )
        finally:
            agent.task = current

    def _traceable(self, states: Tensor) -> list[Tensor]:
        return [self.reference(states)]


class TracedBackward(StandIn):
    """For `_set_gradients`: the losses of all tasks and their gradients, as one graph."""

    method = "_set_gradients"

    def __init__(self, agent: DQN, graphs: Graphs) -> None:
        super().__init__(agent)
        self._graphs = graphs
        self._traced: Traced | None = None

    def prepare(self, batches: list[Batch]) -> None:
        if not all(isinstance(each, Tensor) for each in _fields(batches)):
            raise NotCompilableError("its batch holds something other than tensors")
        self._names, self._signatures = [list(vars(batch)) for batch in batches], _signatures(batches)
        self._traced = self._graphs.trace(self.agent, "loss", self._with_gradients, _fields(batches), self._traced)
        if any(parameter.dtype != torch.float32 for parameter in self._trained):
            raise NotCompilableError("its parameters are not all float32")
        self.watch = self._traced.watch
        self._gradients = Gradients(self.agent.learner.parameters, self._trained)

    def is_up_to_date(self, batches: list[Batch]) -> bool:
        if self._gradients.are_kept():
            self._gradients = Gradients(self.agent.learner.parameters, self._trained)
            self.alert_all()
        return self._traced is not None and _signatures(batches) == self._signatures and self._traced.catch_up()

    def fast(self, batches: list[Batch]) -> list[Tensor]:
        assert self._traced is not None
        gradient, *results = self._traced(_fields(batches))
        self._gradients.flat.copy_(gradient)
        self._gradients.hand_out()
        if self._traced.stores_tensors:
            self.alert_all()
        return results

    def _with_gradients(self, *fields: Tensor) -> list[Tensor]:
        remaining = iter(fields)
        results = self.replaced([Batch(**{name: next(remaining) for name in names}) for names in self._names])
        self._trained = [each for each in self.agent.learner.parameters if each.grad is not None]
        return [Gradients.flatten(self._trained), *results]


def _fields(batches: list[Batch]) -> list[Any]:
    return [each for batch in batches for each in vars(batch).values()]


def _signatures(batches: list[Batch]) -> list[Any]:
    return [signature(each) if isinstance(each, Tensor) else None for each in _fields(batches)]

"""A stand-in takes the place of one method of an agent while a compiled loop runs, and is audited against it."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch

from rlsandbox.agents.deep.dqn import DQN
from rlsandbox.compiled.audits import NotCompilableError
from rlsandbox.compiled.deep.backup import Backup
from rlsandbox.compiled.deep.watch import Opaque, Watch
from rlsandbox.training.loop import EnginesDisagreeError

STRIKES = 3
"""Rounding can tip an argmax or a ReLU and so move one result far. A fault shows in this many calls in a row."""
_TOLERANCE = 1e-5
_AS_GOOD_AS_ZERO = 1e-25  # the kernels flush the moments of a dead layer, where PyTorch lets them fade on
_NUDGE = 1e-6

Outcome = dict[str, np.ndarray]


class StandIn(Opaque, ABC):
    method: ClassVar[str]
    """The name of the method that it replaces."""
    watch: Watch

    def __init__(self, agent: DQN, owner: object | None = None) -> None:
        self.agent, self.owner = agent, owner or agent
        self.replaced = getattr(self.owner, self.method)
        self.step_aside: Callable[[str], None] = lambda reason: None
        self.alert_all: Callable[[], None] = lambda: None
        """To be called after running the user's code: every stand-in then checks before it acts again."""
        self.is_wary = True
        """Whether the user's code may run between any two calls, so that each must begin with a check."""
        self.must_check = self.audit_is_due = True
        self._is_prepared, self._strikes = False, 0

    @abstractmethod
    def prepare(self, *arguments: Any) -> None:
        """Get ready for the agent as it is now, and set `watch` on all that this takes for granted."""

    @abstractmethod
    def fast(self, *arguments: Any) -> Any: ...

    def reference(self, *arguments: Any) -> Any:
        """What `fast` must give."""
        return self.replaced(*arguments)

    def is_up_to_date(self, *arguments: Any) -> bool:
        return self.watch.is_unchanged()

    def __call__(self, *arguments: Any) -> Any:
        return self.run(*arguments) if self.is_ready(*arguments) else self.replaced(*arguments)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self.replaced, memo)  # a copy that a hook makes of the agent is a plain agent

    def is_ready(self, *arguments: Any) -> bool:
        if self.must_check:
            try:
                if not (self._is_prepared and self.is_up_to_date(*arguments)):
                    self.prepare(*arguments)
                    self.alert_all()  # it may have made anew what another one reads
            except NotCompilableError as error:
                self.step_aside(str(error))
                return False
            self._is_prepared, self.must_check = True, self.is_wary
        return True

    def run(self, *arguments: Any) -> Any:
        if not self.audit_is_due:
            return self.fast(*arguments)
        before, spare_arguments = self._backup(), copy.deepcopy(arguments)
        result = self.fast(*arguments)
        after = self._backup()
        try:
            difference = self._difference(_outcome(result, after), before, spare_arguments)
        finally:
            after.restore()
        self._strikes = self._strikes + 1 if difference else 0
        self.audit_is_due = bool(difference)
        if self._strikes == STRIKES:
            raise EnginesDisagreeError(f"at step {self.agent._tally.steps:,}, {difference}")
        return result

    def _difference(self, actual: Outcome, before: Backup, arguments: Sequence[Any]) -> str | None:
        try:
            expected = self._reference_outcome(before, arguments)
            if not _differing(actual, expected, expected):
                return None
            # Where much cancels, rounding counts for more. Moving the weights by their last bits shows how much.
            differing = _differing(actual, expected, self._reference_outcome(before, arguments, _NUDGE))
        except Exception as error:
            raise EnginesDisagreeError(f"Python raises {type(error).__name__} where compiled code does not") from error
        return f"compiled code gives another {differing[0]} than Python" if differing else None

    def _reference_outcome(self, before: Backup, arguments: Sequence[Any], nudge: float = 0.0) -> Outcome:
        before.restore()
        generator = torch.Generator().manual_seed(0)
        for _, tensor in before.tensors if nudge else ():
            if isinstance(tensor, torch.nn.Parameter) and tensor.is_floating_point():
                tensor.data.mul_(1 + nudge * torch.randn(tensor.shape, generator=generator))
        return _outcome(self.reference(*copy.deepcopy(arguments)), self._backup())

    def _backup(self) -> Backup:
        return Backup(self.agent, self.watch.names, self.watch.objects)


def _outcome(result: Any, state: Backup) -> Outcome:
    parts = result if isinstance(result, list) else [result]
    gradients = [value for _, _, value in state.gradients if value is not None]
    # Small gradients may be rounding and nothing else, so all are measured as one.
    named = {"gradient": torch.cat([torch.zeros(1), *(gradient.reshape(-1) for gradient in gradients)])}
    named |= {f"result {index}": torch.as_tensor(part) for index, part in enumerate(parts)}
    named |= {label: value for (label, _), value in zip(state.tensors, state.values, strict=True)}
    outcome = {name: tensor.detach().to(torch.float64, copy=True).numpy() for name, tensor in named.items()}
    return outcome | {"random draw": state.global_randomness["torch"].astype(float)}


def _differing(actual: Outcome, expected: Outcome, nudged: Outcome) -> list[str]:
    def agrees(name: str) -> bool:
        if name not in actual or name not in expected or actual[name].shape != expected[name].shape:
            return False
        finite = np.isfinite(expected[name])
        given, wanted, moved = (outcome[name][finite] for outcome in (actual, expected, nudged))
        allowed = _TOLERANCE * _norm(wanted) + 10 * _norm(moved - wanted) + _AS_GOOD_AS_ZERO
        return _norm(given - wanted) <= allowed and not np.isfinite(actual[name][~finite]).any()

    return [name for name in expected | actual if not agrees(name)]


def _norm(values: np.ndarray) -> float:
    return math.sqrt(values @ values)

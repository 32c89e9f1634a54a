"""How the tasks' losses or gradients are combined. All but plain weights come from TorchJD."""

import copy
from collections.abc import Sequence
from typing import Any

from torch import nn

from rlsandbox.core.errors import InputError, import_extra, suggestion

Balance = str | Sequence[float] | nn.Module
"""`"equal"`, `"rows"`, a weight for each task, `"uncertainty"`, or a TorchJD aggregator or its name."""

_AGGREGATOR_ARGUMENTS: dict[str, dict[str, Any]] = {"CAGrad": {"c": 0.5}}


def fixed_weights(balance: Balance, n_tasks: int) -> list[float] | None:
    """The tasks' weights, summing to 1, or None where TorchJD decides. A DQN's tasks have equally many rows."""
    if isinstance(balance, str | nn.Module):
        return [1 / n_tasks] * n_tasks if balance in ("equal", "rows") else None
    if len(balance) != n_tasks or min(balance) < 0 or not 0 < sum(balance) < float("inf"):
        raise InputError(f"balance needs a weight of 0 or more for each of the {n_tasks} tasks, not {balance}.")
    return [weight / sum(balance) for weight in balance]


def make_balancer(balance: Balance, n_tasks: int) -> Any:
    """A TorchJD module: a scalarizer of losses, or an aggregator of gradients."""
    aggregation = import_extra("torchjd.aggregation", "torchjd", f"balance={balance!r}")
    if isinstance(balance, aggregation.Aggregator):
        return copy.deepcopy(balance)
    if balance == "uncertainty":
        return import_extra("torchjd.scalarization", "torchjd", "uncertainty weighting").UW(n_tasks)
    kinds = {
        name.lower(): kind
        for name, kind in vars(aggregation).items()
        if isinstance(kind, type) and issubclass(kind, aggregation.Aggregator) and "Aggregator" not in name
    }
    if (kind := kinds.get(str(balance).lower())) is None:
        names = ["equal", "rows", "uncertainty", *(kind.__name__ for kind in kinds.values())]
        raise InputError(f"no balance {balance!r}. {suggestion(str(balance), names)}")
    try:
        return kind(**_AGGREGATOR_ARGUMENTS.get(kind.__name__, {}))
    except (TypeError, ImportError) as error:
        raise InputError(f"balance {balance!r}: {error}. Pass a torchjd.aggregation.{kind.__name__}(...).") from error


def is_aggregator(balancer: nn.Module) -> bool:
    from torchjd.aggregation import Aggregator

    return isinstance(balancer, Aggregator)


def hides_state(balancer: nn.Module) -> bool:
    """Some aggregators remember earlier steps outside their state_dict, so a checkpoint would miss that."""
    from torchjd import Stateful

    return is_aggregator(balancer) and any(isinstance(part, Stateful) for part in balancer.modules())

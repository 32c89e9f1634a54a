"""What a transfer study stores for its results."""

from typing import Any

import numpy as np

from rlsandbox.envs.families import Role
from rlsandbox.records.manifest import Details
from rlsandbox.records.run_folder import Outputs


def task_tag(name: str) -> str:
    return f"task/{name}"


class TransferDetails(Details):
    account: list[str] = []  # noqa: RUF012 (pydantic copies it)
    """What was read, where the tasks come from a table."""
    encoders: dict[str, Any] = {}  # noqa: RUF012
    remarks: list[str] = []  # noqa: RUF012
    """Which tasks or arms were left out, and the like."""


class ArmDetails(Details):
    role: Role
    tasks: list[str]
    baseline: str | None
    """The arm that it is held against."""
    rivals: list[str]
    """Those that the user asked to hold it against as well."""
    shares: bool
    """Whether its tasks train one network."""
    threshold: float
    """The score that counts as learned."""
    log_axis: bool
    """Whether its area is taken over the logarithm of the samples."""
    rate: float
    rate_origin: str
    """Completes "The rates were chosen by"."""
    pretraining: int
    """The samples that went into the trunk that it starts from, over all tasks."""
    pretraining_only: bool
    """Whether it is run only for its trunk."""


class ArmOutputs(Outputs):
    cosines: np.ndarray | None = None
    """[tasks, tasks]: the cosines between the tasks' gradients, where they share a trunk."""
    features: np.ndarray | None = None
    """[points, 3]: a task's number, and where the trunk puts one of its inputs, by two principal components."""
    floors: dict[str, np.ndarray] = {}  # noqa: RUF012
    """Of a baseline: the scores of what hardly learns, on the same tasks and at each of its evaluations."""
    chosen: str = ""
    """The way of sharing at the largest size, where the network chose it."""

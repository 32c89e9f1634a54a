"""What a transfer study stores for its results."""

import numpy as np

from rlsandbox.envs.families import Role
from rlsandbox.records.manifest import Details
from rlsandbox.records.run_folder import Outputs


class ArmDetails(Details):
    role: Role
    tasks: list[str]
    baseline: str | None
    """The arm that it is held against."""
    threshold: float
    """The score that counts as learned."""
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

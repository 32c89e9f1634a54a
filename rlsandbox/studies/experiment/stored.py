"""What an experiment stores for its results."""

from typing import Any

import numpy as np
from pydantic import BaseModel

from rlsandbox.records.manifest import Details
from rlsandbox.records.run_folder import Outputs


class GridPlace(BaseModel):
    base: str
    """The label of the agent that the grid varies."""
    point: dict[str, Any]
    """The values of the settings that it varies."""


class AgentDetails(Details):
    grid: GridPlace | None = None
    encoding: str = ""
    """How the agent sees observations."""
    evaluated_on: str = ""
    """The name of the `eval_env`, if there is one."""


class ValueMap(BaseModel, arbitrary_types_allowed=True):
    rows: list[str]
    """A character for each cell of a grid env."""
    closed: str
    """The characters of the cells that are never acted in."""
    moves: list[tuple[int, int]]
    """Each action's step down and to the right."""
    q: np.ndarray
    """[cells, actions]."""


class AgentOutputs(Outputs):
    optimum: float | None
    """The best expected return on the env, where that is known."""
    cap: int | None = None
    """On the steps of an episode in the last evaluation."""
    value_map: ValueMap | None = None

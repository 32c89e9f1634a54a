"""Making and checking envs, finite MDPs and their exact solution, and task families."""

from rlsandbox.envs.families import EnvFamily, Task
from rlsandbox.envs.finite import FiniteMDP, Outcome
from rlsandbox.envs.gridworld import GridWorld
from rlsandbox.envs.sources import EnvSource, as_finite_mdp

__all__ = ["EnvFamily", "EnvSource", "FiniteMDP", "GridWorld", "Outcome", "Task", "as_finite_mdp"]

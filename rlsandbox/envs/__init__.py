"""Making and checking envs, simulators, finite MDPs and their exact solution, and task families."""

from rlsandbox.envs.families import EnvFamily, Task
from rlsandbox.envs.finite import FiniteMDP, Outcome
from rlsandbox.envs.gridworld import GridWorld
from rlsandbox.envs.simulator import Simulator
from rlsandbox.envs.sources import EnvSource, as_finite_mdp

__all__ = ["EnvFamily", "EnvSource", "FiniteMDP", "GridWorld", "Outcome", "Simulator", "Task", "as_finite_mdp"]

"""Small envs and short cuts that several test files use."""

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rlsandbox.agents.base import TaskSpaces
from rlsandbox.compiled.tensors.calls import CompiledMethods
from rlsandbox.core.traced import run_by

QUIET = {"workers": 1, "progress": False, "report": False}
SMALL_DQN = {"hidden": [8, 8], "learning_starts": 20, "batch_size": 8, "target_update_interval": 25}


class Scripted(gymnasium.Env):
    """Any spaces, episodes of 5 steps, and a record of the actions. `fault` replaces step 7's results."""

    def __init__(self, observations=None, actions=None, fault=None):
        self.observation_space = Box(-1, 1, (2,)) if observations is None else observations
        self.action_space = Discrete(2) if actions is None else actions
        self.fault = fault or {}
        self.received = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        self.received.append(action)
        results = {"observation": self.observation_space.sample(), "reward": 1.0}
        results |= self.fault if len(self.received) == 7 else {}
        return results["observation"], results["reward"], len(self.received) % 5 == 0, False, {}


def attached(agent, observations, actions):
    agent.attach([TaskSpaces(observations, actions)], np.random.default_rng(0))
    return agent


def agent_with(kind, q, **settings):
    q = np.array(q, dtype=float)
    agent = attached(kind(**settings), Discrete(len(q)), Discrete(q.shape[1]))
    agent.q[...] = q
    return agent


def weights(agent):
    if hasattr(agent, "q") or hasattr(agent, "weights"):
        return (agent.q if hasattr(agent, "q") else agent.weights).ravel()
    network = agent.model.policy if hasattr(agent, "model") else getattr(agent, "network", None) or agent.policy
    return np.concatenate([value.numpy().ravel() for value in network.state_dict().values()])


def scalars(folder):
    """Each tag's (step, value) pairs, as a reader that purges nothing sees them."""
    events = EventAccumulator(str(folder), size_guidance={"scalars": 0}, purge_orphaned_data=False).Reload()
    return {tag: [(point.step, point.value) for point in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def contents(folder):
    """Every file in a folder, with its bytes and when it was written."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def sampled(replay, rows, n_steps, gamma):
    return {name: field.numpy() for name, field in replay.sample(torch.tensor(rows), n_steps, gamma).items()}


def on(engine, owner):
    """A block in which the owner's traced methods run on that engine."""
    return run_by(CompiledMethods(owner) if engine == "compiled" else None)

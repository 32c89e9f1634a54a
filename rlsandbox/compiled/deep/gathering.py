"""The stand-in that gathers a batch from the replay."""

import numpy as np
import torch
from torch import Tensor

from rlsandbox.agents.deep.replay import Batch, Replay
from rlsandbox.compiled.deep import kernels
from rlsandbox.compiled.deep.on_kernels import KernelBackward
from rlsandbox.compiled.deep.stand_in import StandIn
from rlsandbox.compiled.deep.watch import Watch
from rlsandbox.core.stock import is_stock


class KernelDraw(StandIn):
    """For `draw_batch`. The replay picks the rows, and a kernel gathers them, into the same tensors each time."""

    method = "draw_batch"

    def __call__(self, task: int) -> Batch:
        agent = self.agent
        agent.task, replay = task, agent.replays[task]
        is_in_use = getattr(vars(agent).get(KernelBackward.method), "is_in_next_value", False)
        is_plain = replay.masks is None and (not self.is_wary or self.can_gather(replay))
        if is_in_use or not is_plain or not self.is_ready():
            return self.replaced(task)  # type: ignore[no-any-return]
        rows = agent._require_shape(
            "replay's draw", np.asarray(replay.draw(agent.batch_size, agent.rng)), [agent.batch_size]
        )
        fields = self.run(task, rows)
        # Where the caller may be a hook, it must get tensors that the next draw does not overwrite.
        obs, next_obs, actions, returns, discounts = map(Tensor.clone, fields) if self.is_wary else fields
        weights = torch.from_numpy(replay.weights(rows, agent.priority_correction))
        return Batch(
            obs=obs,
            actions=actions,
            returns=returns,
            discounts=discounts,
            next_obs=next_obs,
            rows=torch.from_numpy(rows),
            weights=weights,
        )

    @staticmethod
    def can_gather(replay: Replay) -> bool:
        return is_stock(replay, "Replay.sample") and not replay.columns and replay.states.dtype != np.float16

    def prepare(self) -> None:
        count = self.agent.batch_size
        self._tensors, self._arrays = [], []
        for replay in self.agent.replays:
            states = [torch.zeros(count, *replay.states.shape[1:]) for _ in range(2)]
            numbers = [torch.zeros(count, dtype=torch.int64), torch.zeros(count), torch.zeros(count)]
            self._tensors.append(states + numbers)
            self._arrays.append(tuple(tensor.numpy() for tensor in [each.flatten(1) for each in states] + numbers))
        self.watch = Watch(self.agent, ["batch_size"])

    def fast(self, task: int, rows: np.ndarray) -> list[Tensor]:
        agent, replay = self.agent, self.agent.replays[task]
        kernels.fill_batch(columns_of(replay), replay.added, agent.n_steps, agent.gamma, rows, self._arrays[task])
        return self._tensors[task]

    def reference(self, task: int, rows: np.ndarray) -> list[np.ndarray]:
        fields = self.agent.replays[task].sample(rows, self.agent.n_steps, self.agent.gamma)
        return [fields[name] for name in ("obs", "next_obs", "actions", "returns", "discounts")]


def columns_of(replay: Replay) -> tuple[np.ndarray, ...]:
    states = (array.reshape(len(array), -1) for array in (replay.states, replay.next_states))
    return *states, replay.actions, replay.rewards, replay.endings

"""Overrides how the target network follows the online one."""

from rlsandbox.agents import DQN, Probability


class PolyakDQN(DQN):
    """Moves the target a little before every update, instead of copying it now and then (Lillicrap et al., 2016)."""

    tau: Probability = 0.01
    target_update_interval = 4

    def update_target(self) -> None:
        for target, online in zip(self.target_network.parameters(), self.network.parameters(), strict=True):
            target.lerp_(online.detach(), self.tau)

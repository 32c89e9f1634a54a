"""Do the deep examples in agents/ learn, and how do they compare with plain DQN? None of them was tuned."""

from agents.auxiliary_dqn import AuxiliaryDQN
from agents.bootstrapped_dqn import BootstrappedDQN
from agents.c51 import C51
from agents.combined_replay import CombinedReplayDQN
from agents.layer_norm_dqn import LayerNormDQN
from agents.munchausen import Munchausen
from agents.noisy_dqn import NoisyDQN
from agents.polyak_dqn import PolyakDQN
from agents.qr_dqn import QRDQN
from rlsandbox import Experiment
from rlsandbox.agents import DQN, RandomAgent


class LayerNormMunchausen(Munchausen, LayerNormDQN):
    pass


kinds = DQN, Munchausen, LayerNormMunchausen, QRDQN, C51, BootstrappedDQN, NoisyDQN, PolyakDQN, AuxiliaryDQN
agents = [RandomAgent, *kinds, CombinedReplayDQN]
results = Experiment("CartPole-v1", agents, steps=100_000, seeds=10, evaluations=10).run()

print(results)
results.plot().savefig(results.folder / "deep_variants.png", dpi=200)
print(f"\nFigure: {results.folder / 'deep_variants.png'}")

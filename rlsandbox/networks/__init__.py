"""The multi-task networks and what trains them, in plain PyTorch. Importing this imports torch."""

from rlsandbox.networks.pretrained import Trunk, load_trunk
from rlsandbox.networks.shared_trunk import SharedTrunk
from rlsandbox.networks.sharing import Conditioned, Experts, Pooled

__all__ = ["Conditioned", "Experts", "Pooled", "SharedTrunk", "Trunk", "load_trunk"]

"""The shared-trunk network and what trains it, in plain PyTorch. Importing this imports torch."""

from rlsandbox.networks.pretrained import Trunk, load_trunk
from rlsandbox.networks.shared_trunk import SharedTrunk

__all__ = ["SharedTrunk", "Trunk", "load_trunk"]

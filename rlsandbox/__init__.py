"""A sandbox for reinforcement learning and multi-task research.

__init__.pyi lists the names. Each is imported on first use, so that a tabular run never pays for torch or scikit-learn.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

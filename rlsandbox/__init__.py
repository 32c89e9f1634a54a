"""A sandbox for reinforcement learning and multi-task research.

Names are imported on first use, so that a tabular run never pays for torch or scikit-learn.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlsandbox.agents.schedules import Exponential, Linear
    from rlsandbox.agents.storage import load_agent
    from rlsandbox.core.errors import InputError
    from rlsandbox.networks.estimator import MultiTaskNetwork
    from rlsandbox.networks.pretrained import load_trunk
    from rlsandbox.studies.comparison.study import Comparison
    from rlsandbox.studies.experiment.gifs import play
    from rlsandbox.studies.experiment.grids import grid
    from rlsandbox.studies.experiment.study import Experiment
    from rlsandbox.studies.exploration.study import Exploration
    from rlsandbox.studies.loading import load_results
    from rlsandbox.studies.transfer.study import TransferStudy
    from rlsandbox.studies.tuning.study import tune
    from rlsandbox.training.evaluation import evaluate
    from rlsandbox.training.train import train

_HOMES = {
    "Comparison": "studies.comparison.study",
    "Experiment": "studies.experiment.study",
    "Exploration": "studies.exploration.study",
    "Exponential": "agents.schedules",
    "InputError": "core.errors",
    "Linear": "agents.schedules",
    "MultiTaskNetwork": "networks.estimator",
    "TransferStudy": "studies.transfer.study",
    "evaluate": "training.evaluation",
    "grid": "studies.experiment.grids",
    "load_agent": "agents.storage",
    "load_results": "studies.loading",
    "load_trunk": "networks.pretrained",
    "play": "studies.experiment.gifs",
    "train": "training.train",
    "tune": "studies.tuning.study",
}

__all__ = [
    "Comparison",
    "Experiment",
    "Exploration",
    "Exponential",
    "InputError",
    "Linear",
    "MultiTaskNetwork",
    "TransferStudy",
    "evaluate",
    "grid",
    "load_agent",
    "load_results",
    "load_trunk",
    "play",
    "train",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

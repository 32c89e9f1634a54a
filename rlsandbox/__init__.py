"""A sandbox for reinforcement learning and multi-task research.

Names are imported on first use, so that a tabular run never pays for torch or scikit-learn.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlsandbox.agents.schedules import Exponential, Linear
    from rlsandbox.agents.storage import load_agent
    from rlsandbox.analysis.replays import play
    from rlsandbox.errors import InputError
    from rlsandbox.networks.pretrained import load_trunk
    from rlsandbox.studies.comparison import Comparison
    from rlsandbox.studies.experiment import Experiment
    from rlsandbox.studies.exploration import Exploration
    from rlsandbox.studies.grids import grid
    from rlsandbox.studies.loading import load_results
    from rlsandbox.studies.transfer import TransferStudy
    from rlsandbox.studies.tuning import tune
    from rlsandbox.supervised.multitask import MultiTaskNetwork
    from rlsandbox.training.evaluation import evaluate
    from rlsandbox.training.train import train

_HOMES = {
    "Comparison": "studies.comparison",
    "Experiment": "studies.experiment",
    "Exploration": "studies.exploration",
    "Exponential": "agents.schedules",
    "InputError": "errors",
    "Linear": "agents.schedules",
    "MultiTaskNetwork": "supervised.multitask",
    "TransferStudy": "studies.transfer",
    "evaluate": "training.evaluation",
    "grid": "studies.grids",
    "load_agent": "agents.storage",
    "load_results": "studies.loading",
    "load_trunk": "networks.pretrained",
    "play": "analysis.replays",
    "train": "training.train",
    "tune": "studies.tuning",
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

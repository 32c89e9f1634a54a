"""Opens results folders, whichever study wrote them."""

import importlib
from pathlib import Path
from typing import Any

from rlsandbox.errors import InputError
from rlsandbox.records.manifest import Manifest

_READERS = {
    "comparison": ("comparison_results", "ComparisonResults"),
    "experiment": ("experiment_results", "Results"),
    "exploration": ("exploration_results", "ExplorationResults"),
    "transfer": ("transfer_results", "TransferResults"),
    "tuning": ("tuning_results", "TuningResults"),
}


def load_results(folder: str | Path, *more: str | Path) -> Any:
    """The results that the study's `run` returned. Folders may be unfinished, and several are read as one."""
    folders = [Path(each).expanduser() for each in (folder, *more)]
    studies = sorted({Manifest.read(each).study for each in folders})
    if len(studies) > 1:
        raise InputError(f"these folders hold different kinds of study ({', '.join(studies)}). Read them apart.")
    if studies[0] not in _READERS:
        raise InputError(f"{folder} holds a {studies[0]!r} study, which this rlsandbox does not know. Upgrade it.")
    module, name = _READERS[studies[0]]
    return getattr(importlib.import_module(f"rlsandbox.analysis.{module}"), name)(*folders)

"""Opens results folders, whichever study wrote them."""

import importlib
from pathlib import Path
from typing import Any

from rlsandbox.core.errors import InputError
from rlsandbox.records.manifest import Manifest

_READERS = {
    "comparison": "ComparisonResults",
    "experiment": "Results",
    "exploration": "ExplorationResults",
    "transfer": "TransferResults",
    "tuning": "TuningResults",
}


def load_results(folder: str | Path, *more: str | Path) -> Any:
    """The results that the study's `run` returned. Folders may be unfinished, and several are read as one."""
    folders = [Path(each).expanduser() for each in (folder, *more)]
    studies = sorted({Manifest.read(each).study for each in folders})
    if len(studies) > 1:
        raise InputError(f"these folders hold different kinds of study ({', '.join(studies)}). Read them apart.")
    if studies[0] not in _READERS:
        raise InputError(f"{folder} holds a {studies[0]!r} study, which this rlsandbox does not know. Upgrade it.")
    return getattr(importlib.import_module(f"rlsandbox.studies.{studies[0]}.results"), _READERS[studies[0]])(*folders)

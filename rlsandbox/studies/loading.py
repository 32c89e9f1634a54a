"""Opens results folders, whichever study wrote them."""

import importlib
import pkgutil
from pathlib import Path
from typing import Any

from rlsandbox import studies
from rlsandbox.core.errors import InputError
from rlsandbox.records.manifest import Manifest


def load_results(folder: str | Path, *more: str | Path, accept_changes: bool = False) -> Any:
    """The results that the study's `run` returned. Folders may be unfinished, and several are read as one.

    `accept_changes` pools a job's runs from several folders even where its code has changed between them.
    """
    folders = [Path(each).expanduser() for each in (folder, *more)]
    kinds = sorted({Manifest.read(each).study for each in folders})
    if len(kinds) > 1:
        raise InputError(f"these folders hold different kinds of study ({', '.join(kinds)}). Read them apart.")
    if kinds[0] not in _known_studies():  # a file must never choose what else is imported
        raise InputError(f"{folder} holds a {kinds[0]!r} study, which this rlsandbox does not know. Upgrade it.")
    return _results_class(kinds[0])(*folders, accept_changes=accept_changes)


def _known_studies() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(studies.__path__) if module.ispkg]


def _results_class(study: str) -> type:
    """The class in the study's results.py that names it as its `study`."""
    module = importlib.import_module(f"{studies.__name__}.{study}.results")
    classes = [value for value in vars(module).values() if isinstance(value, type)]
    return next(each for each in classes if getattr(each, "study", None) == study)

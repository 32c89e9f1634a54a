"""What a comparison stores for its results."""

import numpy as np
from pydantic import BaseModel

from rlsandbox.records.manifest import Details
from rlsandbox.records.run_folder import Outputs
from rlsandbox.studies.table_results import TableDetails


class ComparisonDetails(TableDetails):
    metric: str | None
    """The one that ranks the models, if the user chose one."""
    remarks: list[str]
    """Which models were swapped or skipped."""


class TargetDetails(BaseModel):
    name: str
    classes: list[str]
    """Empty for a quantity."""


class ModelDetails(Details):
    targets: list[TargetDetails]
    baseline: str | None
    """The same model without the shared trunk, the unlabelled rows or the pretraining."""


class FoldScores(BaseModel, arbitrary_types_allowed=True):
    """One model on one target in one fold: a `FoldResult`, flattened, with its times among the metrics."""

    train_rows: int
    test_rows: int
    converged: bool = True
    chosen: str = ""
    metrics: dict[str, float]
    confusion: np.ndarray | None = None
    roc: np.ndarray | None = None
    mistakes: np.ndarray | None = None
    """Only where the table has images, sounds or texts to show."""


class RepeatOutputs(Outputs):
    folds: list[list[FoldScores]]
    """By fold, and then by target."""

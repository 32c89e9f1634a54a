"""The metrics' names and directions. Reading results needs these, and should not pay for scikit-learn."""

import numpy as np

HIGHER_IS_BETTER = {
    "accuracy": True,
    "log_loss": False,
    "mae": False,
    "mse": False,
    "r2": True,
    "roc_auc": True,
}
FALSE_POSITIVE_RATES = np.linspace(0, 1, 101)
MOST_MISTAKES = 12


def metrics_for(classes: int) -> list[str]:
    """Those defined for a target with this many classes (0 for a quantity). The first is the default."""
    errors = ["r2", "mae", "mse"]
    return ["accuracy", "roc_auc", "log_loss", *(errors if classes == 2 else [])] if classes else errors

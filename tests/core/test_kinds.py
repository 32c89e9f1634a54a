import numpy as np
import pandas as pd
import pytest

from rlsandbox import MultiTaskNetwork
from rlsandbox.tables.table import read_table
from rlsandbox.tables.targets import read_target


@pytest.mark.parametrize(
    ("labels", "kind"),
    [
        (["a", "b", "c", "d"], "classification"),
        ([0.5, 1.5, 0.5, 1.5], "classification"),
        ([0.5, 1.5, 2.5] * 2, "regression"),
        ([1, 2, 3] * 2, "classification"),
        ([1, 2, 3, 1, 2], "regression"),
        (list(range(10)) * 2, "classification"),
        (list(range(11)) * 2, "regression"),
    ],
)
def test_a_table_and_a_network_give_a_target_the_same_kind(labels, kind):
    frame = pd.DataFrame({"x": np.linspace(0, 1, len(labels)), "y": labels})
    network = MultiTaskNetwork(hidden=(2,), max_epochs=1).fit(frame[["x"]], frame[["y"]])
    assert read_target(read_table(frame), "y", None).kind == kind
    assert ("y" in network.classes_) == (kind == "classification")

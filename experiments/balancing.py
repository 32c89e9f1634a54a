"""Does any way of balancing tasks beat equal weights? Each at its own best rate. Needs the torchjd extra."""

import time
from pathlib import Path

from rlsandbox import MultiTaskNetwork, TransferStudy, load_results
from rlsandbox.studies.transfer.data_families import Digits


class FewDigits(Digits):
    """Two sample sizes are enough here, as an aggregator takes milliseconds for each update."""

    sizes = (25, 100)


folder = Path("runs", time.strftime("balancing-%Y%m%d-%H%M%S"))
methods = ["equal", "uncertainty", "PCGrad", "MGDA", "UPGrad", "CAGrad"]
for method in methods:
    learner = MultiTaskNetwork(balance=method, max_epochs=15, patience=3)
    study = TransferStudy(FewDigits(), agent=learner, arms=["shared"], seeds=5, rates=[3e-3, 1e-2], search_seeds=1)
    study.run(folder / method, report=False)

results = load_results(*(folder / method for method in methods))
print(results)
results.plot().savefig(folder / "balancing.png", dpi=200)
print(f"\nFigure: {folder / 'balancing.png'}")

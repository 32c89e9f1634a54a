"""How related must tasks be for sharing to help? `teacher`, with the learning rates searched at each setting."""

import time
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from rlsandbox import TransferStudy
from rlsandbox.studies.transfer.data_families import Teacher

folder = Path("runs", time.strftime("relatedness-%Y%m%d-%H%M%S"))
studies = {
    relatedness: TransferStudy(Teacher(relatedness), arms=["shared"], seeds=10, rates="search", search_seeds=2)
    for relatedness in (0.0, 0.5, 0.9, 1.0)
}
gains = pd.concat({key: study.run(folder / str(key)).transfer() for key, study in studies.items()}).droplevel(1)
shown = ["speedup", "ci_low", "ci_high", "bound", "area", "area_low", "area_high", "verdict"]
print(gains[shown].rename_axis("relatedness").round(3).to_string())

figure = Figure(figsize=(6.4, 3.6), layout="constrained")
axes = figure.add_subplot(xlabel="relatedness", ylabel="gain in area: shared less separate")
axes.errorbar(gains.index, gains["area"], gains["area_high"] - gains["area"], marker="o", capsize=3)
axes.axhline(0, color="black", linewidth=0.8)
figure.savefig(folder / "relatedness.png", dpi=200)
print(f"\nFigure: {folder / 'relatedness.png'}")

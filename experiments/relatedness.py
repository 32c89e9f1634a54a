"""How related must tasks be for sharing to help, and does `auto` notice? `teacher`, with rates searched each time."""

import time
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from rlsandbox import TransferStudy
from rlsandbox.studies.transfer.data_families import Teacher

folder = Path("runs", time.strftime("relatedness-%Y%m%d-%H%M%S"))
arms = ["shared", "pooled", "conditioned", "experts", "auto"]
studies = {
    relatedness: TransferStudy(Teacher(relatedness), arms=arms, seeds=10, rates="search")
    for relatedness in (0.0, 0.5, 0.9, 1.0)
}
tables = {key: study.run(folder / str(key)).transfer() for key, study in studies.items()}
gains = pd.concat(tables, names=["relatedness", None]).droplevel(1).query("baseline == 'separate'")
print(gains[["arm", "area", "area_low", "area_high", "verdict"]].round(3).to_string())

figure = Figure(figsize=(6.4, 3.6), layout="constrained")
axes = figure.add_subplot(xlabel="relatedness", ylabel="gain in area over separate networks")
for arm, rows in gains.groupby("arm", sort=False):
    axes.errorbar(rows.index, rows["area"], rows["area_high"] - rows["area"], marker="o", capsize=3, label=arm)
figure.legend(loc="outside right upper")
axes.axhline(0, color="black", linewidth=0.8)
figure.savefig(folder / "relatedness.png", dpi=200)
print(f"\nFigure: {folder / 'relatedness.png'}")

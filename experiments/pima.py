"""Which classic learner best predicts diabetes in the Pima data (Smith et al., 1988)?

python experiments/pima.py [TABLE] [--out DIR]
"""

import argparse
from pathlib import Path

import pandas as pd
from sklearn.datasets import fetch_openml

from rlsandbox import Comparison
from rlsandbox.tables.table import read_table

MODELS = ["logistic-regression", "lda", "svm", "naive-bayes", "knn", "cart"]
OPENML_ID = 37


def main(path: Path | None = None, out: Path | None = None, workers: int | None = None) -> None:
    table: pd.DataFrame = read_table(path).frame if path else fetch_openml(data_id=OPENML_ID, as_frame=True).frame
    results = Comparison(table, table.columns[-1], models=MODELS, folds=10, repeats=3).run(out, workers=workers)
    results.plot().savefig(figure := results.folder / "pima.png", dpi=150)
    print(results, f"Figure: {figure}", sep="\n\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", type=Path, help="A table with the outcome last. Default: from OpenML.")
    parser.add_argument("--out", type=Path)
    parser.add_argument("--workers", type=int)
    main(**vars(parser.parse_args()))

"""Which classic learner best reads handwritten digits? Each of an image's 8 x 8 pixels is a column.

python experiments/digits.py [--out DIR]
"""

import argparse
from pathlib import Path

from sklearn.datasets import load_digits

from rlsandbox import Comparison


def main(out: Path | None = None, workers: int | None = None) -> None:
    images = load_digits(as_frame=True).frame.rename(columns={"target": "digit"})
    results = Comparison(images, "digit", folds=5, repeats=2).run(out, workers=workers)
    results.plot().savefig(figure := results.folder / "digits.png", dpi=150)
    print(results, f"Figure: {figure}", sep="\n\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--workers", type=int)
    main(**vars(parser.parse_args()))

"""What does pretraining buy on your photos? Small heads on a pretrained trunk, against the same on raw pixels.

Give a folder with a subfolder for each class, or one of files named class_123.jpg, such as `images` of the Oxford-IIIT
Pet photos: https://www.robots.ox.ac.uk/~vgg/data/pets/.
"""

import argparse
from pathlib import Path

from rlsandbox import Comparison, Exploration


def main(folder: Path, encoder: str | None = None, out: Path | None = None, workers: int | None = None) -> None:
    heads = Comparison(folder, encoder=encoder, models=["logistic-regression", "knn"], folds=5)
    clusters = Exploration(folder, encoder=encoder)  # from the same embeddings, which are now in the cache
    for results in (
        heads.run(out and out / "heads", workers=workers),
        clusters.run(out and out / "clusters", workers=workers),
    ):
        print(results, f"Report: {results.folder / 'report.html'}", sep="\n\n", end="\n\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--encoder")
    parser.add_argument("--out", type=Path)
    parser.add_argument("--workers", type=int)
    main(**vars(parser.parse_args()))

"""Spoken digits through a pretrained speech model: how well on new voices, and do speakers help each other?

The data are the Free Spoken Digit Dataset (Zohar Jackson and contributors, CC BY-SA 4.0):
https://github.com/Jakobovski/free-spoken-digit-dataset. Give its folder of recordings, whose files are named
DIGIT_SPEAKER_TAKE.wav, or a table with the columns clip, speaker and digit.
"""

import argparse
from pathlib import Path

import pandas as pd

from rlsandbox import Comparison, TableFamily, TransferStudy


def table_of(recordings: Path) -> Path | pd.DataFrame:
    if (recordings / "clips.csv").exists():
        return recordings / "clips.csv"
    rows = [(str(path), *path.stem.split("_")[:2]) for path in sorted(recordings.glob("*_*_*.wav"))]
    return pd.DataFrame(rows, columns=["clip", "digit", "speaker"])


def main(path: Path, encoder: str | None = None, out: Path | None = None, workers: int | None = None) -> None:
    clips = table_of(path) if path.is_dir() else path

    new_voices = Comparison(clips, "digit", group="speaker", encoder=encoder).run(
        out and out / "voices", workers=workers
    )
    print(new_voices, f"Report: {new_voices.folder / 'report.html'}", sep="\n\n", end="\n\n")

    speakers = TableFamily(clips, "digit", "speaker", encoder=encoder)
    study = TransferStudy(speakers, arms=["shared", "pooled", "conditioned", "fine-tuned"], search_seeds=1)
    curves = study.run(out and out / "speakers", workers=workers)
    print(curves, f"Report: {curves.folder / 'report.html'}", sep="\n\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", type=Path, help="the folder of recordings, or clips.csv")
    parser.add_argument("--encoder")
    parser.add_argument("--out", type=Path)
    parser.add_argument("--workers", type=int)
    main(**vars(parser.parse_args()))

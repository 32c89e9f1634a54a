"""Embedding against a plain batched transformers loop on the same items, model and cores.

python benchmarks/embedding.py TABLE_OR_FOLDER COLUMN [--items 200]

Both sides read the files and load the model. The plain loop takes its quickest batch size.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from typing import Any

os.environ["HF_ASSETS_CACHE"] = (empty_cache := tempfile.TemporaryDirectory()).name

import soundfile
import torch
import transformers
from PIL import Image
from scipy.signal import resample_poly

from rlsandbox.encoders.hub import find_model
from rlsandbox.encoders.items import MEDIA, Items
from rlsandbox.encoders.kinds import DEFAULTS, Encoder, ItemKind
from rlsandbox.tables.table import read_table


def inputs_of(kind: ItemKind, processor: Any, root: Path, cells: list[str]) -> Any:
    if kind == "image":
        return processor([Image.open(root / cell).convert("RGB") for cell in cells], return_tensors="pt")
    if kind == "sound":
        waves = [resample_poly(wave, 16_000, rate) for wave, rate in (soundfile.read(root / cell) for cell in cells)]
        return processor(waves, sampling_rate=16_000, padding=True, return_tensors="pt")
    return processor(cells, padding=True, truncation=True, return_tensors="pt")


def plain_seconds(kind: ItemKind, folder: Path, root: Path, cells: list[str], batch: int) -> float:
    start = time.perf_counter()
    model = transformers.AutoModel.from_pretrained(folder)
    processor = getattr(transformers, MEDIA[kind].processor_class).from_pretrained(folder)
    with torch.inference_mode():
        for first in range(0, len(cells), batch):
            model(**inputs_of(kind, processor, root, cells[first : first + batch])).last_hidden_state.mean(dim=1)
    return time.perf_counter() - start


def main(table: Path, column: str, items: int) -> None:
    read = read_table(table)
    kind: Any = read.columns[column].kind
    cells = read.columns[column].values.dropna().sample(items, random_state=0).rename(column)
    folder = find_model(str(DEFAULTS[kind].model)).folder
    plain_seconds(kind, folder, read.root, list(cells[:2]), 2)  # the imports
    plain = {batch: plain_seconds(kind, folder, read.root, list(cells), batch) for batch in (8, 32)}
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        Items(kind, cells, read.root).embedded(Encoder())
        seconds.append(time.perf_counter() - start)
    print(*(f"plain, batches of {batch}: {taken:.1f} s" for batch, taken in plain.items()), sep="\n")
    print(f"rlsandbox: {seconds[0]:.1f} s, {seconds[0] / min(plain.values()):.2f}x. Again: {seconds[1]:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("column")
    parser.add_argument("--items", type=int, default=200)
    main(**vars(parser.parse_args()))

"""Features whose images, sounds and texts have become numbers: by pretrained encoders, or without, as a baseline."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rlsandbox.core.errors import InputError
from rlsandbox.encoders.kinds import RAW_NAMES, Encoder
from rlsandbox.tables.features import Features, describe_left_out
from rlsandbox.tables.table import Table

EncoderLike = str | os.PathLike[str] | Encoder
Encoders = EncoderLike | Mapping[str, EncoderLike] | None


@dataclass(frozen=True)
class Embedded:
    features: Features
    encoders: dict[str, dict[str, Any]]
    """For each column of items: the model, its revision and the layers."""
    account: list[str]


def choose_encoders(table: Table, features: Features, given: Encoders) -> dict[str, Encoder]:
    """One for each column of items. None that was given goes unused."""
    if isinstance(given, Mapping):
        chosen = {table.find(name): _as_encoder(each) for name, each in given.items()}
    else:
        chosen = {} if given is None else dict.fromkeys(features.items, _as_encoder(given))
        kinds = {items.kind for items in features.items.values()}
        if len(kinds) > 1 and any(each.model for each in chosen.values()):
            raise InputError(f"One model cannot embed {' and '.join(sorted(kinds))} columns. Give each column its own.")
    unused = [name for name in chosen if name not in features.items]
    if unused or (given and not chosen):
        which = f"{unused[0]!r} is no feature of" if unused else "no feature holds"
        cause = f"An encoder is set, but {which} images, sounds or free text."
        remedy = "Name a column as a text (--text) if it is one."
        raise InputError(" ".join([cause, remedy, *describe_left_out(features.left_out)]))
    return {name: chosen.get(name, Encoder()) for name in features.items}


def embed(features: Features, encoders: dict[str, Encoder]) -> Embedded:
    found = {name: items.embedded(encoders[name]) for name, items in features.items.items()}
    embedded = _with_vectors(features, {name: each.vectors for name, each in found.items()})
    return Embedded(
        embedded, {name: each.encoder for name, each in found.items()}, [each.account for each in found.values()]
    )


def without_pretraining(features: Features) -> tuple[str, Features]:
    """Pixels, spectra and TF-IDF in place of the items, and a name for that."""
    texts = [name for name, items in features.items.items() if items.kind == "text"]
    nothing = np.empty((len(features.frame), 0))
    raw = {name: nothing if name in texts else items.raw() for name, items in features.items.items()}
    names = {RAW_NAMES[items.kind] for items in features.items.values()}
    return names.pop() if len(names) == 1 else "raw-inputs", _with_vectors(features, raw)


def _with_vectors(features: Features, vectors: dict[str, np.ndarray]) -> Features:
    if not vectors:
        return features
    columns = {name: [f"{name}[{place}]" for place in range(own.shape[1])] for name, own in vectors.items()}
    frames = [pd.DataFrame(own, columns=columns[name], copy=False) for name, own in vectors.items()]
    frame = pd.concat([features.frame, *frames], axis="columns")
    if frame.columns.has_duplicates:
        raise InputError(
            f"{frame.columns[frame.columns.duplicated()][0]!r} is a name that an embedding needs. Rename it."
        )
    done = replace(features, frame=frame, items={}, vectors=columns)
    done.require_memory()
    return done


def _as_encoder(given: object) -> Encoder:
    if isinstance(given, str | os.PathLike):
        return Encoder(os.fsdecode(given))
    if not isinstance(given, Encoder):
        raise InputError(f"An encoder is a model's name, its folder or an Encoder, not {type(given).__name__}.")
    return given

"""Clusters and maps of a table that has no target."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, Unpack

import numpy as np
import pandas as pd

from rlsandbox.core.errors import whole_number
from rlsandbox.core.fingerprints import digest
from rlsandbox.core.limits import LIMITS
from rlsandbox.core.randomness import repeatable
from rlsandbox.records.manifest import Conditions, Group
from rlsandbox.records.run_folder import RunRecord
from rlsandbox.runner import Job, Run
from rlsandbox.studies.exploration.methods import (
    Floats,
    autoencoder_map,
    encode_for_exploring,
    find_clusters,
    find_examples,
    pca_map,
)
from rlsandbox.studies.exploration.results import AUTOENCODER, K_MEANS, PCA, ExplorationResults
from rlsandbox.studies.exploration.stored import Clusters, Map
from rlsandbox.studies.table_study import (
    Reading,
    TableLike,
    TableStudy,
    encoder_settings,
    features_digest,
    vectors_digest,
)
from rlsandbox.tables.embedding import Encoders, choose_encoders, embed
from rlsandbox.tables.selection import Names, select_features
from rlsandbox.tables.table import read_table

_OPENING_ROWS = np.random.default_rng(0).normal(size=(20, 3))
"""A run opens on these, as its table may take minutes. The table itself is told by its digest."""


class Exploration(TableStudy[ExplorationResults]):
    """Clusters a table (a file, a folder or a DataFrame) by k-means, and maps it by PCA and by an autoencoder.

    k is the one from 2 to `max_clusters` with the best silhouette. The other arguments are those of `Comparison`.
    """

    results_class = ExplorationResults

    def __init__(
        self,
        table: TableLike,
        *,
        max_clusters: int = 10,
        drop: Names = (),
        keep: Names = (),
        categories: Names = (),
        texts: Names = (),
        encoder: Encoders = None,
        seed: int = 0,
        **reading: Unpack[Reading],
    ) -> None:
        max_clusters = whole_number("max_clusters", max_clusters, 2)
        seed = whole_number("seed", seed, 0, LIMITS["table_seed"])
        read = read_table(table, **reading)
        features = select_features(read, drop=drop, keep=keep, categories=categories, texts=texts)
        embedded = embed(features, choose_encoders(read, features, encoder))
        rows = encode_for_exploring(embedded.features)
        labels = read.frame[list(read.labels)].reset_index(drop=True)
        inputs = {"data": features_digest(features)} | ({"labels": digest(labels.to_numpy())} if read.labels else {})
        protocol = Conditions(budget=f"{len(rows):,} rows", inputs=inputs)
        made_of = vectors_digest(embedded.features)
        described = features.frame[features.numbers + features.categories].join(labels)

        def job(method: str, work: Callable[..., dict[str, Any]], *arguments: Any, **settings: int) -> Job:
            group = Group(
                problem="table",
                learner=method,
                identity={
                    **protocol.inputs,
                    "budget": protocol.budget,
                    "settings": settings | encoder_settings(embedded.encoders),
                },
                protocol=protocol,
                headline="clusters/silhouette" if method == K_MEANS else "map/explained_variance",
                seeds=[0],
            )
            return Job(group, functools.partial(work, rows, *arguments, **settings), made_of)

        jobs = [
            job(K_MEANS, _cluster, described, features.has_items, max_clusters=max_clusters, seed=seed),
            job(PCA, _map, pca_map, seed=seed),
            job(AUTOENCODER, _map, autoencoder_map, seed=seed),
        ]
        super().__init__(table, read, features, embedded, [features.describe()], jobs)

    def rows_shown(self, run: RunRecord) -> Iterable[int]:
        return [row for own in Clusters.of(run).examples for row in own] if run.group.learner == K_MEANS else []


def _cluster(
    rows: Floats, described: pd.DataFrame, has_items: bool, run: Run, *, max_clusters: int, seed: int
) -> dict[str, Any]:
    with repeatable(seed):
        run.mark("on made-up rows", {"the silhouettes": find_clusters(_OPENING_ROWS, 3, seed).silhouettes})
        found = find_clusters(rows, max_clusters, seed)
    for k, silhouette in found.silhouettes.items():
        run.log(k, {"clusters/silhouette": silhouette})
    members = [described[found.labels == cluster] for cluster in np.unique(found.labels)]
    typical = {name: [_typical(each[name]) for each in members] for name in described.columns}
    examples = find_examples(rows, found.labels) if has_items else []
    return Clusters(labels=found.labels, typical=[*typical.items()], examples=examples).model_dump()


def _typical(cells: pd.Series) -> float | str:
    return float(cells.mean()) if pd.api.types.is_numeric_dtype(cells) else str(cells.fillna("").mode()[0])


def _map(rows: Floats, method: Callable[[Floats, int], Map], run: Run, *, seed: int) -> dict[str, Any]:
    with repeatable(seed):
        run.mark("on made-up rows", {"the map": method(_OPENING_ROWS, seed).points})
        found = method(rows, seed)
    scores = {
        "map/explained_variance": found.explained_variance,
        "map/reconstruction_error": found.reconstruction_error,
    }
    run.log(0, scores)
    return found.model_dump()

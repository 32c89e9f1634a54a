import numpy as np
import pandas as pd
import pytest

from rlsandbox.core.errors import InputError
from rlsandbox.studies.exploration.methods import autoencoder_map, encode_for_exploring, find_clusters, pca_map
from rlsandbox.tables.selection import select_features
from rlsandbox.tables.table import read_table


def features_of(**columns):
    return select_features(read_table(pd.DataFrame(columns)))


def test_three_blobs_give_three_clusters():
    blob = np.arange(45) % 3
    noise = np.random.default_rng(0).normal(size=(2, 45))
    rows = encode_for_exploring(features_of(a=20 * (blob == 1) + noise[0], b=20 * (blob == 2) + noise[1]))
    found = find_clusters(rows, max_clusters=5, seed=0)
    assert found.k == 3
    assert len(set(zip(blob, found.labels, strict=True))) == 3


def test_k_stops_at_the_number_of_distinct_rows():
    assert find_clusters(np.array([[0.0, 0], [1, 1]] * 5), 10, seed=0).silhouettes == {2: 1.0}


def test_pca_loses_the_shortest_axis():
    axes = np.diag([3.0, 2, 1])
    found = pca_map(np.vstack([axes, -axes]), seed=0)
    assert found.explained_variance == pytest.approx(13 / 14)
    assert found.reconstruction_error == pytest.approx(2 / 18)


def test_the_autoencoder_follows_a_curve_that_pca_cannot():
    angle = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    rows = np.c_[np.cos(angle), np.sin(angle), np.cos(2 * angle), np.sin(2 * angle)]
    assert pca_map(rows, seed=0).explained_variance == pytest.approx(0.5)
    assert autoencoder_map(rows, seed=0).explained_variance > 0.9


def test_one_column_cannot_be_mapped():
    with pytest.raises(InputError, match="2 columns that vary"):
        encode_for_exploring(features_of(a=[0.5, 1.5, 4.5]))

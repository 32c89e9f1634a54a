import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

from rlsandbox.tables.mixture import GaussianMixtureClassifier
from rlsandbox.tables.transductive import TransductiveSVM

BOTH = pytest.mark.parametrize("make", [GaussianMixtureClassifier, TransductiveSVM])


@BOTH
def test_scikit_learns_estimator_checks_pass(make):
    check_estimator(make(), on_skip=None)


@BOTH
def test_unlabelled_rows_move_the_boundary_into_the_gap(make):
    # Two bands, at y = -2 and y = 2. The few labels sit at opposite ends and suggest a slanted boundary.
    generator = np.random.default_rng(0)
    truth = np.arange(400) % 2
    rows = np.c_[generator.normal(0, 2, 400), 4 * truth - 2 + generator.normal(0, 0.3, 400)]
    known_rows, known = np.array([[-3, -2], [-2, -2.2], [3, 2], [2, 2.2]]), np.array([0, 0, 1, 1])
    alone = make().fit(known_rows, known)
    helped = make().fit(np.vstack([known_rows, rows]), np.r_[known, np.full(400, -1)])
    assert alone.score(rows, truth) < 0.95
    assert helped.score(rows, truth) == 1


@BOTH
def test_minus_one_marks_no_label_among_text_classes(make):
    labels = np.array(["low", -1, "high", -1], dtype=object)
    model = make().fit([[0], [1], [10], [11]], labels)
    assert model.predict([[1], [11]]).tolist() == ["low", "high"]


def test_the_mixture_matches_the_hand_values():
    model = GaussianMixtureClassifier().fit([[0], [2], [10], [12]], [0, 0, 1, 1])
    assert model.means_.ravel().tolist() == [1, 11]
    # A scatter of 2 from two rows, and one prior row with the overall variance of 26.
    assert model.covariances_.ravel() == pytest.approx([28 / 3, 28 / 3])
    assert model.predict_proba([[6]])[0] == pytest.approx([0.5, 0.5])

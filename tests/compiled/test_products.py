import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlsandbox.compiled.deep.products import column_sums, multiply, multiply_rows, transposed

SIDES = st.integers(1, 70)
ZERO, NO_FLOOR = np.float32(0), np.float32(-np.inf)


def whole_numbers(*shape):
    """Their sums are exact in any order."""
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(np.float32)


@given(SIDES, SIDES, SIDES)
def test_products_of_any_size_are_numpys_and_stay_within_their_output(rows, depth, columns):
    a, b, bias = whole_numbers(rows, depth), whole_numbers(depth, columns), whole_numbers(1, columns)
    memory = np.full((rows + 9, columns), 7, np.float32)
    out = memory[1 : rows + 1]
    multiply(a, b, bias, ZERO, out)
    assert np.array_equal(out, np.maximum(0, bias + a @ b))
    multiply(a, b, None, NO_FLOOR, out)
    multiply(np.asfortranarray(a), b, out, NO_FLOOR, out)
    assert np.array_equal(out, 2 * a @ b)
    multiply_rows(a, transposed(b), bias[0], ZERO, out)
    assert np.array_equal(out, np.maximum(0, bias + a @ b))
    assert (np.delete(memory, slice(1, rows + 1), axis=0) == 7).all()
    assert np.array_equal(column_sums(a), a.sum(axis=0))


def test_a_relu_lets_a_nan_through():
    a, out = np.full((2, 1), np.nan, np.float32), np.zeros((2, 40), np.float32)
    multiply(a, whole_numbers(1, 40), None, ZERO, out)
    assert np.isnan(out).all()


def test_matrices_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="do not fit"):
        multiply(whole_numbers(2, 3), whole_numbers(4, 2), None, ZERO, whole_numbers(2, 2))

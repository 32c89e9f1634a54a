import numpy as np
import pytest
from doubles import sampled
from hypothesis import given
from hypothesis import strategies as st

from rlsandbox import InputError
from rlsandbox.agents import Batch, PrioritizedReplay, Replay


def filled(endings, replay=None):
    """Step i goes from state i to i + 1 and pays 10**i. T is termination, and L a time limit."""
    replay = Replay(8, (1,), np.dtype("f4")) if replay is None else replay
    for i, ending in enumerate(endings):
        replay.add(np.array([i]), 0, 10.0 ** (i % 4), np.array([i + 1]), ending == "T", ending == "L")
    return replay


@pytest.mark.parametrize(
    ("endings", "total", "next_state", "discount"),
    [("....", 1 + 5 + 25, 3, 0.125), (".T..", 1 + 5, 2, 0), (".L..", 1 + 5, 2, 0.25), ("..", 1 + 5, 2, 0.25)],
)
def test_a_three_step_return(endings, total, next_state, discount):
    sample = Batch(**sampled(filled(endings), np.array([0]), n_steps=3, gamma=0.5))
    assert (sample.returns[0], sample.next_obs[0, 0], sample.discounts[0]) == (total, next_state, discount)


@given(st.text(".TL", min_size=1, max_size=30), st.integers(1, 6))
def test_returns_match_a_plain_sum_after_the_buffer_wraps(endings, n_steps):
    replay = filled(endings)
    sample = Batch(**sampled(replay, np.arange(len(replay)), n_steps, 0.5))
    for first, total, next_state in zip(
        sample.obs[:, 0].astype(int), sample.returns, sample.next_obs[:, 0], strict=True
    ):
        window = endings[first : first + n_steps]
        length = min(len(window), len(window) - len(window.lstrip(".")) + 1)
        assert total == pytest.approx(sum(0.5**k * 10 ** ((first + k) % 4) for k in range(length)))
        assert next_state == first + length


def test_a_return_does_not_run_on_into_later_training():
    replay = filled("..")
    replay.close_episode()
    assert sampled(filled("..", replay), np.array([1]), 3, 0.5)["returns"][0] == 10


def test_a_return_stops_where_one_row_does_not_follow_from_the_last():
    replay = filled("")
    for step in range(1, 6):
        replay.add(np.array([100 * step]), 0, float(step), np.array([10 * step]), False, False)
    sample = sampled(replay, np.array([0]), 5, 1.0)
    assert (sample["returns"][0], sample["next_obs"][0, 0], sample["discounts"][0]) == (1, 10, 1)


def test_prioritized_rows_come_in_proportion_and_are_weighted_back():
    replay = filled("...", PrioritizedReplay(5, (1,), np.dtype("f4")))
    replay.report_errors(np.arange(3), np.array([1.0, 4.0, 25.0]), exponent=0.5)
    rows = replay.draw(8, np.random.default_rng(0))
    assert rows.tolist() == [0, 1, 1, 2, 2, 2, 2, 2]
    assert replay.weights(rows, correction=1.0)[[0, 1, 3]] == pytest.approx([1, 1 / 2, 1 / 5], rel=1e-5)
    assert filled(".", replay).block_sums.sum() == pytest.approx(1 + 2 + 5 + 5, rel=1e-5)  # a new row gets the highest


@given(st.lists(st.integers(1, 9), min_size=1, max_size=300), st.integers(0, 99))
def test_each_row_is_drawn_as_often_as_its_share_across_blocks(errors, seed):
    replay = filled("." * len(errors), PrioritizedReplay(300, (1,), np.dtype("f4")))
    replay.report_errors(np.arange(len(errors)), np.array(errors) - 1e-6, exponent=1)
    assert np.bincount(replay.draw(sum(errors), np.random.default_rng(seed))).tolist() == errors


def test_a_column_cannot_hide_a_field():
    with pytest.raises(InputError, match="cannot be called 'weights'"):
        filled("").add_column("weights")

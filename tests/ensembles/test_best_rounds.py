"""The rule by which early stopping and `best_iteration_` choose a round."""

from math import inf, isnan, nan

from hypothesis import given
from hypothesis import strategies as st

from torch_boost.ensembles.validation import best_rounds


@given(st.lists(st.sampled_from([0.0, 1.0, 2.0, inf, -inf, nan]), max_size=12), st.integers(0, 14))
def test_the_best_round_is_the_earliest_lowest_error_from_min_rounds_on(errors, min_rounds):
    comparable = [inf if isnan(error) else error for error in errors]
    expected = []
    for n_rounds in range(1, len(errors) + 1):
        candidates = range(max(min_rounds, 1), n_rounds + 1)
        expected.append(min(candidates, key=lambda number: comparable[number - 1], default=n_rounds))
    assert best_rounds({"error": errors}, min_rounds).tolist() == expected


def test_a_score_decides_in_place_of_the_error():
    curves = {"error": [3.0, 2.0, 1.0], "score": [0.5, 0.9, 0.7]}
    assert best_rounds(curves, 0).tolist() == [1, 2, 2]

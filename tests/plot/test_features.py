"""The bars of importances and contributions are as long as their numbers."""

import pytest

from tests.plot.pages import bar_lengths
from torch_boost import plot


def test_the_bars_are_the_largest_importances(boosted):
    model, _, _ = boosted
    largest = sorted(model.feature_importances_, reverse=True)[:3]
    assert bar_lengths(plot.importances(model, 3)) == pytest.approx(largest)


def test_the_bars_of_contributions_add_up_to_the_score(boosted):
    model, X, _ = boosted
    lengths = bar_lengths(plot.contributions(model, X, 7, n=2))
    assert sum(lengths) == pytest.approx(model.decision_function(X)[7])


def test_a_row_beyond_the_table_is_refused(boosted):
    model, X, _ = boosted
    with pytest.raises(ValueError, match="one of the 100 rows"):
        plot.contributions(model, X, 100)

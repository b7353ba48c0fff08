"""A drawn tree has the rules of the fitted one."""

import numpy as np
import pandas as pd
import pytest

import torch_boost as tb
from tests.plot.pages import figure_words
from tests.tables import noisy
from torch_boost import plot


def test_a_drawn_tree_has_the_rules_of_its_text_and_counts_what_is_cut_off():
    X = np.arange(8)[:, None]
    y = [0, 1, 2, 3, 10, 11, 12, 13]
    model = tb.DecisionTreeRegressor().fit(X, y)
    rules = [line.strip().removesuffix(".0") for line in model.export_text().splitlines()]
    assert sorted(text.get_text() for text in plot.tree(model, max_depth=None).axes[0].texts) == sorted(rules)
    assert {"4 leaves, 0 to 3", "4 leaves, 10 to 13"} <= set(figure_words(plot.tree(model, max_depth=1)))


def test_a_stump_is_drawn_as_a_split_or_as_one_leaf():
    split = tb.DecisionStumpClassifier().fit([[0], [1]], ["a", "b"])
    constant = tb.DecisionStumpClassifier().fit([[0], [0]], ["a", "b"])
    assert {"a (100%)", "b (100%)"} < set(figure_words(plot.tree(split)))
    assert figure_words(plot.tree(constant)) == ["a (50%)"]


def test_a_long_set_of_categories_is_counted_rather_than_cut_in_a_word():
    X = pd.DataFrame({"town": [f"town-{number:02}" for number in range(40)]})
    drawn = " ".join(figure_words(plot.tree(tb.DecisionTreeClassifier().fit(X, np.arange(40) < 10))))
    assert "town in {town-00, town-01, town-02 and 7 more}" in drawn


def test_an_ensemble_is_refused(boosted):
    model, _, _ = boosted
    with pytest.raises(ValueError, match="one of its estimators_"):
        plot.tree(model)


def test_too_many_branches_are_refused():
    model = tb.DecisionTreeRegressor().fit(*noisy(300, n_features=2, n_classes=300))
    with pytest.raises(ValueError, match="smaller max_depth"):
        plot.tree(model, max_depth=None)

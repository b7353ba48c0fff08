"""The drawn step functions, against the model's own score."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from torch_boost import plot


def test_a_drawn_step_function_moves_as_the_score_does(boosted):
    model, X, _ = boosted
    edges, heights = plot.shape_functions(model, X, features=0).axes[0].lines[0].get_data()
    rows = np.zeros((len(edges) - 1, 4))
    rows[:, 0] = (edges[1:] + edges[:-1]) / 2
    assert len(rows) > 2
    np.testing.assert_allclose(np.diff(heights[:-1]), np.diff(model.decision_function(rows)), atol=1e-12)


def test_mistaken_features_are_named(boosted):
    model, _, _ = boosted
    with pytest.raises(ValueError, match="no feature 'age'"):
        plot.shape_functions(model, features="age")
    with pytest.raises(ValueError, match="exactly one"):
        plot.shape_functions(model, features=[0, 1], ax=Figure().add_subplot())

"""The decision boundary, against the model's own predictions, on every kind of table."""

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import torch_boost as tb
from tests.tables import noisy
from torch_boost import plot


@pytest.mark.parametrize("form", [np.asarray, torch.tensor, pd.DataFrame, sparse.coo_array, np.ndarray.tolist])
def test_the_boundary_is_the_prediction_with_the_other_features_at_their_medians(form):
    X, _ = noisy(101)
    y = X @ [1, 2, 3, 4]
    model = tb.RandomForestRegressor(2, max_depth=5, random_state=0).fit(form(X), y)
    ax = plot.decision_boundary(model, form(X), y, features=(3, 1), resolution=10).axes[0]

    left, right, bottom, top = ax.images[0].get_extent()
    x_centres = np.linspace(left, right, 21)[1::2]
    y_centres = np.linspace(bottom, top, 21)[1::2]
    grid = np.tile(np.median(X, 0), (10, 10, 1))
    grid[..., 3], grid[..., 1] = np.meshgrid(x_centres, y_centres)
    np.testing.assert_allclose(ax.images[0].get_array().ravel(), model.predict(grid.reshape(100, 4)))
    np.testing.assert_allclose(ax.collections[0].get_offsets(), X[:, [3, 1]])


def test_the_boundary_names_the_categories_of_an_encoded_table():
    X = pd.DataFrame({"kind": ["b", "b", "b", "a", "a", None], "size": np.arange(6.0) % 2})
    model = tb.DecisionTreeClassifier().fit(X, [0, 0, 0, 1, 1, 2])
    for table in (X, model.encode(X)):
        ax = plot.decision_boundary(model, table, resolution=2).axes[0]
        assert [label.get_text() for label in ax.get_xticklabels()] == ["b", "a", "missing"]
        assert ax.images[0].get_array().tolist() == [[0, 1, 2]] * 2


def test_the_boundary_hands_a_third_party_member_its_text():
    X = pd.DataFrame({"kind": list("aaaabb"), "size": np.arange(6.0)})
    member = make_pipeline(make_column_transformer((OneHotEncoder(), ["kind"])), LinearRegression())
    model = tb.BaggingRegressor(member, 1, bootstrap=False).fit(X, [1, 1, 1, 1, 5, 5])
    image = plot.decision_boundary(model, X, resolution=2).axes[0].images[0]
    np.testing.assert_allclose(image.get_array(), [[1, 5]] * 2)


def test_two_categorical_axes_keep_their_labels_and_dots_apart():
    rng = np.random.default_rng(0)
    names = [f"a long name, {n}, and the same end" for n in range(3)]
    X = pd.DataFrame({"a": rng.choice(names, 200), "b": rng.choice(["u", "v"], 200)})
    y = (X["a"] == names[0]) | (X["b"] == "u")
    model = tb.AdaBoostClassifier().fit(X, y)
    (ax,) = plot.decision_boundary(model, X, y, features=("a", "b"), ax=Figure()).axes
    assert len({label.get_text() for label in ax.get_xticklabels()}) == 3

    dots = np.asarray(ax.collections[0].get_offsets())
    jitter = dots - dots.round()
    assert abs(np.corrcoef(jitter.T)[0, 1]) < 0.3


def test_a_boundary_is_drawn_over_a_column_of_durations():
    X = pd.DataFrame({"wait": pd.to_timedelta(np.arange(20), "s"), "size": np.arange(20) % 3})
    model = tb.DecisionStumpClassifier().fit(X, np.arange(20) > 9)
    drawn = plot.decision_boundary(model, X, features=(0, 1), ax=Figure()).axes[0].images[0].get_array()
    assert (drawn[:, 0] == 0).all()
    assert (drawn[:, -1] == 1).all()


def test_the_two_features_must_differ(boosted):
    model, X, _ = boosted
    with pytest.raises(ValueError, match="two different"):
        plot.decision_boundary(model, X, features=(1, 1))

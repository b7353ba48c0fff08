"""Step functions and contributions, against the model's own score."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone

import torch_boost as tb
from tests import zoo
from tests.tables import noisy, samples
from torch_boost import analysis
from torch_boost.analysis.labelled import encode_rows

DEPTH_1_TREE = tb.DecisionTreeClassifier(max_depth=1)
SUMS_OF_STUMPS = [
    tb.AdaBoostClassifier(n_estimators=12),
    tb.AdaBoostClassifier(n_estimators=6, algorithm="real"),
    tb.AdaBoostClassifier(DEPTH_1_TREE, n_estimators=6, algorithm="gentle"),
    tb.BaggingClassifier(tb.DecisionStumpClassifier(), 6, voting="hard", max_features=1, random_state=0),
    tb.RandomForestClassifier(6, max_depth=1, max_samples=3, random_state=0),
    tb.RandomForestRegressor(6, max_depth=1, max_features=1, random_state=0),
    tb.DecisionStumpClassifier(),
]


def look_up(shape, value):
    """Evaluate a step function as its docstring says."""
    if shape.categories is not None:
        return dict(zip(shape.categories, shape.values, strict=True)).get(value, shape.missing)
    return shape.missing if np.isnan(value) else shape.values[np.searchsorted(shape.thresholds, float(value))]


@pytest.mark.filterwarnings("ignore:No split beats chance")
@settings(max_examples=120)
@given(samples(), st.sampled_from(SUMS_OF_STUMPS))
def test_contributions_are_the_step_functions_and_add_up_to_the_score(sample, model):
    model = clone(model).set_params(categorical_features=sample.categorical).fit(sample.X, sample.y, sample.w)
    odd_rows = [np.full_like(sample.X[:1], value) for value in (np.nan, np.inf, -np.inf, 4)]
    X = np.vstack([sample.X[:20], *odd_rows])
    parts = analysis.contributions(model, X)
    shapes = analysis.shape_functions(model)
    np.testing.assert_allclose(parts.sum(1), zoo.outputs(model, X), atol=1e-11)
    for feature, shape in shapes.items():
        np.testing.assert_array_equal(parts[:, feature], [look_up(shape, value) for value in X[:, feature]])
    assert (parts[:, -1] == parts[0, -1]).all()


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("model", SUMS_OF_STUMPS, ids=repr)
def test_changing_one_column_moves_the_score_by_its_contribution(model, n_classes):
    model = zoo.fit(model, *zoo.table(n_classes))
    X, _ = zoo.table(n_classes, seed=1)
    X.loc[1, "kind"] = "unseen"
    parts = analysis.contributions(model, X)
    shapes = analysis.shape_functions(model)
    assert list(shapes) == list(X.columns)
    for index, name in enumerate(X.columns):
        with_column_reversed = X.assign(**{name: X[name].array[::-1]})
        moved = zoo.outputs(model, with_column_reversed) - zoo.outputs(model, X)
        np.testing.assert_allclose(moved, parts[::-1, index] - parts[:, index], atol=1e-12)
        np.testing.assert_array_equal(parts[:, index], [look_up(shapes[name], value) for value in X[name]])


def test_a_constant_stump_belongs_to_no_feature():
    X = np.array([[7, 0], [7, 1], [7, 2], [7, 3]])
    y = [0, 1, 1, 0]
    model = tb.AdaBoostClassifier(n_estimators=3).fit(X, y)
    (constant,) = [index for index, stump in enumerate(model.estimators_) if stump.sign_ == 0]
    parts = analysis.contributions(model, X)
    shapes = analysis.shape_functions(model)
    assert not parts[:, 0].any()
    assert parts[0, -1] == pytest.approx(-model.estimator_weights_[constant])
    assert [shape.thresholds.tolist() for shape in shapes.values()] == [[], [0.5, 2.5]]


def test_a_reference_centres_each_feature_and_keeps_the_sum(device):
    X, y = noisy(100, n_classes=3)
    X = torch.tensor(X, device=device)
    y = torch.tensor(y, device=device)
    model = tb.AdaBoostClassifier(n_estimators=10).fit(X, y)
    parts = analysis.contributions(model, X, reference=X[:40])
    torch.testing.assert_close(parts.sum(1), model.decision_function(X))
    torch.testing.assert_close(parts[:40, :-1].mean(0), X.new_zeros(4, 3))


def test_a_dates_thresholds_are_microseconds():
    X = pd.DataFrame({"day": pd.to_datetime(["2020-01-01", "2020-01-03"])})
    (threshold,) = analysis.shape_functions(tb.AdaBoostClassifier().fit(X, [0, 1]))["day"].thresholds
    assert pd.Timestamp(threshold, unit="us").floor("h") == pd.Timestamp("2020-01-02")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("gentle trees", "sum of stumps"), ("boosted values", "takes a median"), ("bagged boosting", "sum of stumps")],
)
def test_a_model_that_is_no_sum_of_stumps_is_refused(name, cause):
    with pytest.raises(analysis.NotApplicableError, match=cause):
        analysis.shape_functions(zoo.fitted(name))


def test_the_unused_columns_of_a_wide_table_cost_no_arrays_and_no_chunks(monkeypatch):
    X, y = noisy(60)
    X = sparse.hstack([sparse.csr_array(X), sparse.csr_array((60, 2000))], "csr")
    model = tb.AdaBoostClassifier(n_estimators=3).fit(X, y)
    shapes = analysis.shape_functions(model)
    assert len(shapes) == X.shape[1]
    assert len({id(shape.values) for shape in shapes.values()}) <= 4

    unused = shapes[2000]
    assert unused.values.tolist() == [0]
    assert unused.missing == 0
    assert not unused.values.flags.writeable

    monkeypatch.setattr("torch_boost.models.chunks.CHUNK_CELLS", 2000)
    assert len(list(encode_rows(model, X, y).chunks(2))) == 1
    assert len(list(encode_rows(model, X.toarray(), y).chunks(2))) == 60

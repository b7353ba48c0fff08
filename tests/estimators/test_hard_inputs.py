"""The hard values, labels, weights and sizes, in every estimator beyond the stump and its boosting."""

import cProfile

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.base import clone, is_regressor

import torch_boost as tb
from tests.tables import noisy
from torch_boost.data import limits

pytestmark = pytest.mark.filterwarnings(
    "ignore:No split beats chance", "ignore:The first learner's average", "ignore:No tree has a split"
)

SHALLOW = tb.DecisionTreeClassifier(max_depth=2)
# With these, a round fits a tiny table as a plain tree does, and a weight counts as repeated rows.
UNGUARDED = {"min_samples_leaf": 1, "min_child_weight": 0, "l2_regularization": 0, "max_depth": 2}
UNGUARDED |= {"min_samples_category": 1, "category_smoothing": 0}
UNDRAWN = {
    "tree": tb.DecisionTreeClassifier(),
    "regression tree": tb.DecisionTreeRegressor(),
    "boosted trees": tb.AdaBoostClassifier(SHALLOW, n_estimators=4),
    "gentle trees": tb.AdaBoostClassifier(SHALLOW, n_estimators=3, algorithm="gentle"),
    "boosted values": tb.AdaBoostRegressor(n_estimators=4),
    "gradient boosting": tb.GradientBoostingClassifier(n_estimators=3, learning_rate=0.5, **UNGUARDED),
    "gradient values": tb.GradientBoostingRegressor(n_estimators=3, learning_rate=1, **UNGUARDED),
}
TREES = UNDRAWN | {
    "real trees": tb.AdaBoostClassifier(SHALLOW, n_estimators=3, algorithm="real"),
    "bagged stumps": tb.BaggingClassifier(tb.DecisionStumpClassifier(), 3, max_samples=4.0),
    "bagged boosting": tb.BaggingClassifier(tb.AdaBoostClassifier(n_estimators=3), 2, max_samples=4.0),
    "forest": tb.RandomForestClassifier(3, max_samples=4.0),
    "regression forest": tb.RandomForestRegressor(3, max_samples=4.0),
}
ALL = TREES | {"net": tb.NetClassifier(epochs=1), "bagged nets": tb.BaggingRegressor(tb.NetRegressor(epochs=1), 2)}
CLASSIFIERS = [name for name in ALL if not is_regressor(ALL[name])]
REGRESSORS = [name for name in TREES if is_regressor(ALL[name])]
BIG = np.finfo(np.float64).max


def make(name, **options):
    return clone(ALL[name]).set_params(random_state=0, **options)


def outputs(model, X):
    return model.predict(X) if is_regressor(model) else model.predict_proba(X)


@pytest.mark.parametrize("name", TREES)
def test_any_two_distinct_values_can_be_split_and_both_zeros_are_one(on, name):
    pairs = [
        np.array([1e-8, 2e-8], np.float32),
        np.array([1_700_000_000, 1_700_000_001]) * 10**9,
        np.array([1 + 2**-23, 1 + 2**-22], np.float32),
        np.array([1 + 2**-52, 1 + 2**-51]),
        np.array([0.9 * BIG, BIG]),
        np.array([-np.inf, np.inf]),
        np.array([np.inf, np.nan]),
    ]
    for pair in pairs:
        X = pair.repeat(3)[:, None]
        assert make(name, **on).fit(X, [0, 0, 0, 1, 1, 1]).predict(X[2:4]).tolist() == [0, 1]
    zeros = np.array([[-0.0], [0.0]])
    np.testing.assert_array_equal(*outputs(make(name, **on).fit(zeros, [0, 1]), zeros))


@pytest.mark.parametrize("name", TREES)
def test_missing_values_and_unseen_categories_take_the_learned_side_else_the_heavier(on, name):
    for side in (0, 1):
        X = pd.DataFrame({"kind": pd.Categorical(["a", "b", None] * 4, ["c", "b", "a"])})
        later = pd.DataFrame({"kind": pd.Categorical(["a", "b", "c", None], ["a", "b", "c"])})
        assert make(name, **on).fit(X, [0, 1, side] * 4).predict(later).tolist() == [0, 1, side, side]
        unseen = make(name, **on).fit([[0], [1]] * 4, [0, 1] * 4, [9 - 8 * side, 1 + 8 * side] * 4)
        assert unseen.predict([[np.nan]]) == pytest.approx(side, abs=1e-30)


@pytest.mark.parametrize("name", [name for name in TREES if name != "forest"])
def test_a_column_of_nan_and_duplicated_columns_change_nothing(name):
    X, y = noisy(80, n_classes=3)
    model = make(name).fit(np.hstack([np.nan * X[:, :1], X, X]), y)
    np.testing.assert_array_equal(
        outputs(model, np.hstack([X[:, :1], X, X * np.nan])), outputs(make(name).fit(X, y), X)
    )


@pytest.mark.parametrize("name", ALL)
def test_every_kind_of_table_gives_the_same_model_and_is_left_alone(name):
    X, y = noisy(60)
    X = (X > 0).astype(np.float64)
    w = torch.linspace(0, 1, 60, dtype=torch.float64)
    expected = outputs(make(name).fit(X, y, w.numpy().copy()), X)
    given = torch.tensor(X, requires_grad=True)
    X.flags.writeable = y.flags.writeable = False
    for table in (X, given, given.half(), given.bool(), given.repeat_interleave(2, 1)[:, ::2], sparse.csc_array(X)):
        np.testing.assert_allclose(outputs(make(name).fit(table, y, w), table), expected, rtol=1e-6)
    assert (given.tolist(), given.grad, w.tolist()) == (
        X.tolist(),
        None,
        torch.linspace(0, 1, 60, dtype=w.dtype).tolist(),
    )
    frame = pd.DataFrame(X, columns=list("abcd"))
    with pytest.raises(ValueError, match="Out of order:\n- a\n- b"):
        make(name).fit(frame, y).predict(frame[list("bacd")])


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_labels_come_back_as_given_and_one_class_is_a_constant(name):
    X, y = noisy(40)
    codes = make(name).fit(X, y).predict(X)
    for labels in map(np.array, ([1, 2], [-1, 1], [False, True], ["no", "yes"])):
        np.testing.assert_array_equal(make(name).fit(X, labels[y]).predict(X), labels[codes], strict=True)
    constant = make(name).fit(X, ["only"] * 40)
    assert (constant.predict(X[:1]).tolist(), constant.predict_proba(X[:1]).tolist()) == (["only"], [[1]])


@pytest.mark.parametrize("name", ALL)
def test_bad_targets_and_weights_are_refused_with_their_cause(name):
    for y, w, named in [
        ([0, np.nan], None, "missing"),
        ([0, 1, 1], None, "2 rows and 3 labels"),
        (["a", "b"] if is_regressor(ALL[name]) else [0.5, 1], None, "needs numbers|continuous"),
        ([0, 1], [1, -1], "negative in row 1"),
        ([0, 1], [np.nan, 1], "NaN in row 0"),
        ([0, 1], [0, 0], "Every sample_weight is zero"),
    ]:
        with pytest.raises(ValueError, match=named):
            make(name).fit([[0], [1]], y, w)


@pytest.mark.parametrize("name", ALL)
def test_a_row_of_weight_zero_is_absent_however_extreme(on, name):
    X, y = noisy(80, n_classes=3)
    X[:, 1] = X[:, 0].round()
    w = np.arange(80) % 4 > 0
    X[0] = np.inf
    X[4] = np.nan
    y[8] = 10**18
    weighted = make(name, categorical_features=[1], **on).fit(X, y, w)
    dropped = make(name, categorical_features=[1], **on).fit(X[w], y[w])
    np.testing.assert_allclose(outputs(weighted, X[1:]), outputs(dropped, X[1:]), atol=1e-12)


@pytest.mark.parametrize("name", UNDRAWN)
def test_integer_weights_are_repeated_rows(on, name):
    (X, y) = noisy(80, n_classes=3)
    counts = np.random.default_rng(0).integers(0, 4, 80)
    repeated = make(name, **on).fit(X.repeat(counts, 0), y.repeat(counts))
    np.testing.assert_allclose(outputs(make(name, **on).fit(X, y, counts), X), outputs(repeated, X), atol=1e-12)


@pytest.mark.parametrize("name", ALL)
def test_weights_of_any_size_give_finite_results(on, name):
    X, y = noisy(12)
    plain = outputs(make(name, **on).fit(X, y), X)
    for size in (1e-300, 1e308):
        np.testing.assert_allclose(outputs(make(name, **on).fit(X, y, np.full(12, size)), X), plain, atol=1e-9)
    model = make(name, **on).fit(X, y, np.logspace(-300, 300, 12))
    assert np.isfinite(outputs(model, X)).all()
    assert np.isfinite(getattr(model, "feature_importances_", 0)).all()


@pytest.mark.parametrize("name", REGRESSORS)
@pytest.mark.parametrize(("scale", "shift"), [(2.0**-1000, 0), (2.0**1023, 0), (1, 2.0**40)])
def test_targets_of_any_size_give_the_same_trees(on, name, scale, shift):
    X, y = noisy(60, n_classes=8)
    scale = np.clip(scale, 2.0**-490, 2.0**490) if name == "gradient values" else scale  # whose loss is a square
    y = (y - 3.5) / 2
    plain = make(name, **on).fit(X, y)
    model = make(name, **on).fit(X, y * scale + shift)
    np.testing.assert_allclose((model.predict(X) - shift) / scale, plain.predict(X), atol=1e-9 + 0.01 * bool(shift))
    np.testing.assert_allclose(model.feature_importances_, plain.feature_importances_, atol=1e-9 + 0.01 * bool(shift))


@pytest.mark.parametrize("name", ["boosted trees", "gentle trees", "real trees", "boosted values"])
def test_boosting_stops_at_a_perfect_tree_and_survives_a_rate_of_30(on, name):
    xor = [[0, 0], [0, 1], [1, 0], [1, 1]]
    model = make(name, **on).fit(xor, [0, 1, 1, 0])
    assert (model.stop_reason_, len(model.estimators_), model.predict(xor).tolist()) == ("perfect", 1, [0, 1, 1, 0])
    X, y = noisy(60)
    model.set_params(learning_rate=30, n_estimators=25).fit(X, y)
    for found in (outputs(model, X), model.estimator_weights_, model.feature_importances_, model.loss_curve_):
        assert np.isfinite(found).all()


@pytest.mark.parametrize("name", ["boosted trees", "gentle trees", "real trees"])
def test_boosted_trees_on_constant_features_give_the_majority_and_a_warning(name):
    with pytest.warns(UserWarning, match="chance"):
        model = make(name, n_estimators=50).fit(np.ones((5, 2)), list("abbbc"))
    assert model.predict([[0, 9]]).tolist() == ["b"]


@pytest.mark.parametrize(
    "name", ["boosted trees", "gentle trees", "real trees", "boosted values", "gradient boosting", "gradient values"]
)
def test_warm_starts_and_stages_are_the_shorter_and_longer_fits(on, name):
    X, y = noisy(80, n_classes=3)
    short, whole = (make(name, n_estimators=n, **on).fit(X, y) for n in (2, 5))
    stages = list(whole.staged_predict(X) if is_regressor(whole) else whole.staged_predict_proba(X))
    np.testing.assert_allclose(stages[1], outputs(short, X), atol=1e-12)
    short.set_params(n_estimators=5, warm_start=True).fit(X, y)
    np.testing.assert_allclose(outputs(short, X), outputs(whole, X), atol=1e-9)


@pytest.mark.parametrize("name", ALL)
def test_a_large_table_is_predicted_in_chunks(name, monkeypatch):
    X, y = noisy(60, n_classes=3)
    model = make(name).fit(X, y)
    part = model._model.ensemble if name.startswith("gradient") else model._model  # an offset precedes their link
    expected = outputs(model, X)
    sizes = []
    scores = part.scores
    monkeypatch.setattr("torch_boost.models.chunks.CHUNK_CELLS", 100)
    monkeypatch.setattr(part, "scores", lambda rows: sizes.append(len(rows)) or scores(rows))
    np.testing.assert_allclose(outputs(model, X), expected, atol=1e-6)
    assert (sum(sizes), max(sizes) <= 20) == (60, True)


@pytest.mark.parametrize("name", [name for name in TREES if "n_estimators" in ALL[name].get_params()])
def test_one_row_takes_no_python_call_per_tree(name):
    (X, y) = noisy(60)
    counts = []
    for n_members in (2, 30):
        model = make(name, n_estimators=n_members).fit(X, y)
        model.predict(X[:1])
        with cProfile.Profile() as profile:
            model.predict(X[:1])
        counts.append(sum(entry.callcount for entry in profile.getstats()))
    assert counts[1] <= counts[0] + 28 * 150 * (name == "bagged boosting")  # whose members are models of their own


@pytest.mark.parametrize("name", ALL)
def test_more_than_fits_in_memory_is_refused_with_the_estimate(name, monkeypatch):
    monkeypatch.setattr(limits, "free_bytes", lambda device: 10**9)
    with pytest.raises(MemoryError, match=r"needs about .* GB of memory, but .* has 1\.00 GB free"):
        make(name).fit(torch.zeros(1).expand(10**5, 10**4), np.arange(10**5) % 2)

"""Ordered categories and intervals are split by their order."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

import torch_boost as tb
from tests import zoo
from torch_boost import analysis

pytestmark = pytest.mark.filterwarnings("error:Column", "ignore:.*drawn by every member")
SIZES = ["tiny", "small", "medium", "large", "huge"]
CODES = np.repeat([0, 1, 2, 3], [60, 20, 20, 20])  # no row is huge, and missing values go with the tiny
ALL = np.arange(5)


def frame(column):
    return pd.DataFrame({"size": column})


def ordered(codes, levels=SIZES):
    return frame(pd.Categorical.from_codes(codes, levels, ordered=True))


def texts(codes):
    return frame(np.array(SIZES)[codes])


def dictionary(codes, levels):
    return pa.DictionaryArray.from_arrays(pa.array(codes), levels, ordered=True)


def in_chunks(codes):
    """The first chunk lists only its own levels."""
    return pa.table({"size": pa.chunked_array([dictionary([0], ["tiny", "large"]), dictionary(codes[1:], SIZES)])})


def bands(codes):
    return frame(pd.cut(np.array([1, 3, 7, 20, 200])[codes], [0, 2, 5, 10, 100, np.inf]))


DECLARED = {
    "pandas": ordered,
    "arrow": lambda codes: pa.table({"size": dictionary(codes, SIZES)}),
    "arrow with null": lambda codes: pa.table({"size": dictionary(codes, [*SIZES, None])}),
    "arrow in chunks": in_chunks,
    "polars": lambda codes: pl.DataFrame({"size": pl.Series(np.array(SIZES)[codes], dtype=pl.Enum(SIZES))}),
    "cut": bands,
    "ascending numbers": lambda codes: ordered(codes, [1, 2, 5, 10, 20]),
    "descending numbers": lambda codes: ordered(codes, [20, 10, 5, 2, 1]),
}


def tree(X, codes=CODES):
    return tb.DecisionTreeRegressor().fit(X, 10.0 * codes)


@pytest.mark.parametrize("form", DECLARED)
def test_an_unseen_top_level_is_predicted_like_its_neighbour(form, tmp_path):
    model = tree(DECLARED[form](CODES))
    model.save(tmp_path / "model")
    for copy in (model, tb.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.predict(DECLARED[form](ALL)).tolist() == [0, 10, 20, 30, 30]


@pytest.mark.parametrize("kind", ["interval", object, str, "category"])
def test_intervals_of_any_type_are_ordered_by_their_bounds(kind):
    X = bands(CODES[::-1]).astype(object).astype(kind)
    assert tree(X, CODES[::-1]).encode(bands(ALL[:4]))[:, 0].tolist() == [0, 1, 2, 3]


def test_later_rows_are_matched_by_value():
    model = tree(ordered(CODES))
    for later in (texts(ALL), texts(ALL).astype("category"), ordered(4 - ALL, SIZES[::-1]), DECLARED["polars"](ALL)):
        assert model.predict(later).tolist() == [0, 10, 20, 30, 30]
    with pytest.warns(UserWarning, match="did not see, such as 'vast'"):
        assert model.predict(frame(["vast", None])).tolist() == [0, 0]


@pytest.mark.parametrize("name", zoo.NATIVE)
def test_every_estimator_gives_the_model_of_the_codes(name):
    X, y = zoo.table()
    codes = (y + (X["size"] > 0)).to_numpy()
    model = zoo.fit(zoo.NATIVE[name], X.assign(size=ordered(codes)["size"]), y)
    expected = zoo.fit(zoo.NATIVE[name], X.assign(size=codes), y)
    assert (model.categories_[0].tolist(), model.ordered_features_) == (SIZES, (0,))

    later = np.arange(len(X)) % 5
    found = zoo.outputs(model, X.assign(size=texts(later)["size"]))
    np.testing.assert_array_equal(found, zoo.outputs(expected, X.assign(size=later)))


@pytest.mark.parametrize("form", ["pandas", "cut", "ascending numbers"])
def test_a_monotone_constraint_follows_the_order(form):
    y = np.array([0.0, 20, 10, 30])[CODES]
    model = tb.GradientBoostingRegressor(n_estimators=30, learning_rate=0.5, monotonic_cst={"size": 1})
    predictions = model.fit(DECLARED[form](CODES), y).predict(DECLARED[form](ALL))
    assert (np.diff(predictions) >= 0).all()
    np.testing.assert_allclose(predictions, [0, 15, 15, 30, 30], atol=0.5)


def test_explanations_name_the_levels():
    X = ordered(CODES)
    text = tb.DecisionTreeClassifier().fit(X, CODES > 1).export_text()
    assert "size in {tiny, small} or missing" in text
    assert "size in {medium, large, huge}" in text
    assert tb.DecisionStumpClassifier().fit(X, CODES > 1).left_categories_.tolist() == SIZES[:2]

    model = tb.GradientBoostingRegressor(n_estimators=5, max_depth=1).fit(X, 10.0 * CODES)
    shape = analysis.shape_functions(model)["size"]
    assert shape.categories.tolist() == SIZES
    np.testing.assert_allclose(np.diff(shape.values), np.diff(model.predict(texts(ALL))), atol=1e-12)


def test_xgboost_predicts_alike_from_any_ordering(tmp_path):
    xgboost = pytest.importorskip("xgboost")
    model = tb.GradientBoostingRegressor(n_estimators=5).fit(ordered(CODES), 10.0 * CODES)
    tb.to_xgboost(model, tmp_path / "model.json")
    booster = xgboost.Booster(model_file=tmp_path / "model.json")
    for later in (ordered([*ALL, -1]), texts(ALL).astype("category")):
        found = booster.predict(xgboost.DMatrix(later, enable_categorical=True))
        np.testing.assert_allclose(found, model.predict(later), rtol=1e-5)


@pytest.mark.parametrize("later", [ordered(CODES), texts(CODES), ordered(4 - CODES, SIZES[::-1])])
def test_a_warm_start_keeps_the_order_of_the_first_fit(later):
    whole = tb.GradientBoostingRegressor(n_estimators=4, monotonic_cst=[1])
    model = clone(whole).set_params(n_estimators=2, warm_start=True).fit(ordered(CODES), 10.0 * CODES)
    model.set_params(n_estimators=4).fit(later, 10.0 * CODES)
    np.testing.assert_allclose(model.predict(texts(ALL)), whole.fit(ordered(CODES), 10.0 * CODES).predict(texts(ALL)))


def test_a_warm_start_puts_new_levels_in_their_places(tmp_path):
    model = tb.RandomForestRegressor(1, bootstrap=False, warm_start=True)
    model.fit(ordered([0, 1], ["small", "large"]), [10.0, 30.0])
    model.set_params(n_estimators=2).fit(ordered(ALL), 10.0 * ALL).save(tmp_path / "model")

    model = tb.load(tmp_path / "model")
    assert model.categories_[0].tolist() == SIZES
    first, second = (member.predict(texts(ALL)).tolist() for member in model.estimators_)
    assert (first, second) == ([10, 10, 10, 30, 30], [0, 10, 20, 30, 40])
    with pytest.raises(ValueError, match="new level 'big', whose position"):
        model.set_params(n_estimators=3).fit(ordered([0, 1], ["small", "big"]), [0.0, 1.0])


def test_a_warm_start_keeps_unordered_categories_so():
    model = tb.RandomForestRegressor(1, bootstrap=False, warm_start=True).fit(texts(CODES), 10.0 * CODES)
    model.set_params(n_estimators=2).fit(ordered(CODES), 10.0 * CODES)
    assert model.ordered_features_ == ()
    assert model.predict(ordered(ALL[:4])).tolist() == [0, 10, 20, 30]


def descending(codes):
    return DECLARED["descending numbers"](codes)


@pytest.mark.parametrize(
    ("for_member", "for_blend"),
    [
        (ordered, ordered),
        (ordered, texts),
        (texts, ordered),
        (ordered, lambda codes: ordered(4 - codes, SIZES[::-1])),
        (ordered, lambda codes: frame(ordered(codes)["size"].cat.remove_unused_categories())),
        (descending, lambda codes: descending(codes).astype(int)),
        (lambda codes: descending(codes).astype(int), descending),
    ],
)
def test_a_frozen_member_predicts_as_it_does_alone(for_member, for_blend):
    member = tree(for_member(ALL), ALL)
    blend = tb.VotingRegressor([("frozen", FrozenEstimator(member))]).fit(for_blend(CODES), 10.0 * CODES)
    assert blend.predict(for_blend(ALL)).tolist() == [0, 10, 20, 30, 40]


def test_chunks_in_conflicting_orders_are_refused():
    chunks = [dictionary([0, 1], ["low", "high"]), dictionary([0, 1], ["high", "low"])]
    with pytest.raises(ValueError, match="Column 'size' is ordered, but"):
        tree(pa.table({"size": pa.chunked_array(chunks)}), ALL[:4])

"""Columns whose type differs between fit and predict, and the types of Arrow, Polars and binary files."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from scipy import sparse
from sklearn.base import clone, is_regressor

import torch_boost as tb
from tests import zoo

CODES = np.arange(60) % 3
Y = (CODES == 1).astype(int)
DATES = pd.Series(pd.Timestamp("2021-03-01") + pd.to_timedelta(CODES, "D"))
DURATIONS = DATES - DATES[0]
WORDS = np.array(["east", "north", "wést"])[CODES]
LEVELS = pd.Series(np.array([0.1, 0.2, 1 / 3])[CODES])
EMPTY = pd.Series(np.full(60, np.nan))
HUGE = 2**53 + 1
ESTIMATORS = zoo.NATIVE | {
    "gradient classes": tb.GradientBoostingClassifier(n_estimators=2),
    "gradient regression": tb.GradientBoostingRegressor(n_estimators=2),
}


def frame(column):
    return pd.DataFrame({"c": column})


def tree(X, **arguments):
    return tb.DecisionTreeClassifier(**arguments).fit(X, Y)


def bands(kind):
    return pd.cut(pd.Series(CODES + 0.5), np.arange(4, dtype=kind))


SAME_VALUES = {
    "units": (DATES.dt.as_unit("s"), DATES.dt.as_unit("ns")),
    "date objects": (DATES, DATES.dt.date),
    "arrow dates": (DATES, DATES.astype("date32[pyarrow]")),
    "date categories": (DATES.astype("category"), DATES.dt.date),
    "iso text": (DATES.dt.strftime("%Y-%m-%dT%H:%M"), DATES),
    "microseconds": (DATES, DATES.dt.as_unit("us").astype("int64")),
    "durations": (DURATIONS, DURATIONS.astype(object)),
    "to float64": (LEVELS.astype("float32").astype("category"), LEVELS),
    "to float32": (LEVELS.astype("category"), LEVELS.astype("float32").astype("category")),
    "float edges": (bands(int), bands(float)),
    "whole edges": (bands(float), bands(int).astype(str)),
    "digits": (pd.Series(CODES).astype(str), CODES.astype(float)),
    "padded digits": (pd.Series(CODES).map("{:02}".format), CODES),
    "to bytes": (WORDS, pd.Series(WORDS).str.encode("utf-8")),
    "from bytes": (pd.Series(WORDS).str.encode("utf-8").astype("category"), WORDS),
}


@pytest.mark.filterwarnings("error:Column")
@pytest.mark.parametrize("name", SAME_VALUES)
def test_the_same_values_in_another_type_predict_the_same(name):
    at_fit, later = map(frame, SAME_VALUES[name])
    np.testing.assert_array_equal(tree(at_fit).predict(later), Y)


@pytest.mark.parametrize(
    ("at_fit", "later"),
    [
        *((DATES, DATES.dt.as_unit(unit).astype("int64")) for unit in ("s", "ms", "ns")),
        (DATES, CODES.astype(float)),
        (DATES, DATES.dt.tz_localize("UTC")),
        (DATES, DURATIONS),
        (CODES, DATES),
        (CODES, DATES.astype("category")),
        (CODES, DURATIONS),
        (DURATIONS, CODES),
        (DATES.dt.strftime("%d/%m/%Y").astype("category"), DATES),
        (WORDS, CODES),
        (CODES, WORDS),
        (pd.Categorical(CODES), CODES.astype(str)),
    ],
)
def test_a_column_of_another_kind_is_refused_by_name_also_after_saving(at_fit, later, tmp_path):
    model = tree(frame(at_fit))
    model.save(tmp_path / "model")
    for copy in (model, tb.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        with pytest.raises(ValueError, match="Column 'c'"):
            copy.predict(frame(later))
    np.testing.assert_array_equal(model.predict(frame(EMPTY)), model.predict(frame([None] * 60)))


@pytest.mark.parametrize("empty", [EMPTY, EMPTY.astype("category"), EMPTY.astype("string"), [None] * 60, pd.NaT])
@pytest.mark.parametrize("later", [WORDS, CODES, DATES, DURATIONS], ids=["text", "numbers", "dates", "durations"])
@pytest.mark.filterwarnings("ignore:Column 'c' has categories")
def test_a_column_that_was_empty_takes_anything(empty, later):
    model = tree(pd.DataFrame({"x": CODES, "c": empty}))
    np.testing.assert_array_equal(model.predict(pd.DataFrame({"x": CODES, "c": later})), Y)


@pytest.mark.parametrize("wrap", [np.asarray, torch.tensor])
def test_numeric_categories_of_a_matrix_match_in_either_precision_and_new_ones_warn(wrap):
    X = LEVELS.to_numpy()[:, None]
    narrow = wrap(X.astype(np.float32))
    wide = wrap(X.copy())
    assert tree(wide, categorical_features=[0]).predict(narrow).tolist() == Y.tolist()
    assert tree(narrow, categorical_features=[0]).predict(wide).tolist() == Y.tolist()
    assert wide.tolist() == X.tolist()

    model = tree(wrap(2.0**24 * CODES[:, None]), categorical_features=[0])
    with pytest.warns(UserWarning, match="Column 0 has categories that training did not see, such as 16777217"):
        model.predict(wrap(np.array([[2.0**24 + 1]])))


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.filterwarnings("ignore:.*out.of.bag", "error:Column")
def test_every_estimator_checks_types_and_warns_of_unseen_categories(name):
    X = pd.DataFrame({"day": DATES, "shop": WORDS, "level": LEVELS.astype("category")})
    model = clone(ESTIMATORS[name]).set_params(random_state=0)
    model.fit(X, Y + 0.5 if is_regressor(model) else Y)

    other = pl.DataFrame({"day": DATES.dt.date.tolist(), "shop": np.char.encode(WORDS), "level": np.float32(LEVELS)})
    np.testing.assert_array_equal(zoo.outputs(model, other), zoo.outputs(model, X))

    with pytest.raises(ValueError, match="Column 'day' held dates in training, but now holds numbers"):
        model.predict(X.assign(day=CODES))

    with pytest.warns(UserWarning, match="Column 'shop' has categories that training did not see, such as 'south'"):
        unseen = zoo.outputs(model, X.assign(shop="south"))
    np.testing.assert_array_equal(unseen, zoo.outputs(model, X.assign(shop=None)))


def in_arrow(values):
    """Return one column as a table of Arrow, of pandas with Arrow's types, and of Polars."""
    table = pa.table({"c": values})
    return [table, table.to_pandas(types_mapper=pd.ArrowDtype), pl.from_arrow(table)]


def with_null(values):
    return [None, *values.tolist()[1:]]


@pytest.mark.parametrize(
    ("values", "plain"),
    [
        (pa.array(with_null(WORDS)).dictionary_encode(), with_null(WORDS)),
        (pa.array(with_null(WORDS)).dictionary_encode("encode"), with_null(WORDS)),
        (pa.chunked_array([pa.array(part).dictionary_encode() for part in (WORDS[:7], WORDS[7:])]), WORDS),
        (pa.array(with_null(WORDS), pa.large_string()), with_null(WORDS)),
        (pa.array(with_null(WORDS), pa.string_view()), with_null(WORDS)),
        (pa.array(with_null(np.char.encode(WORDS))), with_null(WORDS)),
        (pa.array(np.char.encode(WORDS).tolist()).dictionary_encode(), WORDS),
        (pa.array(with_null(CODES + 2**40), pa.uint64()), with_null(CODES + 2.0**40)),
        (pa.array(with_null(CODES == 1)), with_null(1.0 * Y)),
        (pa.array([Decimal(int(code)) / 4 for code in CODES]), CODES / 4),
        (pa.array(DATES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")), DATES.dt.tz_localize("UTC")),
        (pa.array(DURATIONS), DURATIONS),
    ],
    ids=lambda values: str(getattr(values, "type", "")),
)
def test_arrow_and_polars_columns_are_read_as_their_plain_type(values, plain):
    expected = tree(frame(plain))
    for X in in_arrow(values):
        model = tree(X)
        np.testing.assert_equal(model.categories_, expected.categories_)
        np.testing.assert_array_equal(model.encode(X), expected.encode(frame(plain)))
        np.testing.assert_array_equal(expected.encode(X), expected.encode(frame(plain)))


@pytest.mark.parametrize(
    "X",
    [
        *in_arrow(pa.array([None, HUGE])),
        *in_arrow(pa.array([None, HUGE]).dictionary_encode()),
        *in_arrow(pa.array([None, Decimal(HUGE)])),
        pl.DataFrame({"c": pl.Series([None, HUGE], dtype=pl.Int128)}),
        frame(np.array([0, HUGE], ">i8")),
    ],
    ids=type,
)
def test_an_integer_that_would_be_rounded_is_refused_in_every_container(X):
    with pytest.raises(ValueError, match=f"Column 'c' holds the integer {HUGE}"):
        tb.DecisionTreeClassifier().fit(X, [0, 1])


@pytest.mark.parametrize("kind", ["i2", "u8", "f4", "f8", "U1", "S1", "M8[s]"])
@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame])
def test_either_byte_order_is_read_alike(kind, wrap):
    X = wrap(CODES[:, None].astype(np.dtype(kind).newbyteorder()))
    y = Y.astype(">i4")
    weights = np.ones(60, ">f8")
    groups = (np.arange(60) // 6).astype(">i8")
    model = tb.BlendingClassifier([("tree", tb.DecisionTreeClassifier())], cv=2, categorical_features=[0])
    np.testing.assert_array_equal(model.fit(X, y, weights, groups=groups).predict(X), Y)


@pytest.mark.parametrize(
    "y",
    [
        pa.array(WORDS).dictionary_encode(),
        pd.Series(pd.arrays.ArrowExtensionArray(pa.array(WORDS).dictionary_encode())),
        pl.Series(WORDS, dtype=pl.Categorical),
        pl.Series((CODES + HUGE).tolist(), dtype=pl.Int128),
        pd.Series(CODES + HUGE, dtype="Int64"),
        pd.Series(CODES + HUGE, dtype="uint64[pyarrow]"),
    ],
    ids=lambda y: type(y).__name__,
)
def test_labels_of_every_library_come_back_whole(y):
    expected = y.to_pylist() if isinstance(y, pa.Array) else y.to_list()
    assert tb.DecisionTreeClassifier().fit(CODES[:, None], y).predict(CODES[:, None]).tolist() == expected


@pytest.mark.skipif(np.finfo(np.longdouble).eps == np.finfo(float).eps, reason="longdouble is float64 here")
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame, sparse.csr_array])
def test_extended_precision_warns_only_where_values_merge(wrap):
    thirds = np.array([[1], [2]], np.longdouble) / 3
    assert tb.DecisionStumpClassifier().fit(wrap(thirds), [0, 1]).threshold_ == 0.5
    with pytest.warns(UserWarning, match="the same in float64"):
        tb.DecisionStumpClassifier().fit(wrap(1 + thirds * 2.0**-60), [0, 1])


def test_labels_that_are_bytes_are_refused_with_the_way_out():
    with pytest.raises(ValueError, match="Decode them"):
        tb.DecisionTreeClassifier().fit(CODES[:, None], np.char.encode(WORDS))


def test_a_category_column_of_numbers_is_read_by_its_values_whatever_categories_are_unused():
    kinds = pd.Categorical([7, 2, None, 7, 5, 2], categories=[7, 2**53 + 1, 5, 2])
    X = pd.DataFrame({"kind": kinds})
    model = tb.DecisionTreeClassifier().fit(X, [1, 0, 0, 1, 1, 0])
    np.testing.assert_array_equal(model.encode(X)[:, 0], [7, 2, np.nan, 7, 5, 2])

"""Every kind of X, and the values in it that are hard to encode."""

import cProfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from scipy import sparse

import torch_boost as tb
from tests.tables import noisy
from torch_boost.data import limits

BIG32 = np.finfo(np.float32).max
BIG64 = np.finfo(np.float64).max


def neighbours(value):
    return np.array([value, np.nextafter(value, type(value)(np.inf))])


@pytest.mark.parametrize(
    "pair",
    [
        np.array([1e-8, 2e-8], np.float32),
        np.array([1.7e9, 1.7e9 + 1]),
        np.array([1_700_000_000, 1_700_000_001]),
        np.array([1_700_000_000, 1_700_000_001]) * 10**9,
        neighbours(np.float32(1)),
        neighbours(np.float32(1) + np.finfo(np.float32).eps),
        neighbours(np.float64(1) + np.finfo(np.float64).eps),
        neighbours(np.float32(0)),
        neighbours(np.float64(-5e-324)),
        np.array([0.9 * BIG32, BIG32], np.float32),
        np.array([0.9 * BIG64, BIG64]),
        np.array([-BIG64, BIG64]),
        np.array([-np.inf, 0]),
        np.array([0, np.inf]),
        np.array([-np.inf, np.inf]),
    ],
    ids=str,
)
@pytest.mark.parametrize("wrap", [np.asarray, torch.tensor, pd.DataFrame])
def test_any_two_distinct_values_can_be_split(on, pair, wrap):
    X = wrap(pair[:, None])
    stump = tb.DecisionStumpClassifier(**on).fit(X, [0, 1])
    assert stump.predict(X).tolist() == [0, 1]
    assert pair[0] <= stump.threshold_ < pair[1]
    assert pair[0] <= pair.dtype.type(stump.threshold_) < pair[1]


def test_both_zeros_are_one_value(on):
    stump = tb.DecisionStumpClassifier(**on).fit([[-0.0], [-0.0], [0.0]], [0, 0, 1])
    assert (stump.sign_, stump.threshold_) == (0, -np.inf)
    assert stump.predict([[-np.inf], [0.0], [np.nan]]).tolist() == [0, 0, 0]


@pytest.mark.parametrize("side", [0, 1])
def test_missing_values_take_the_learned_side_else_the_heavier_one(on, side):
    learned = tb.DecisionStumpClassifier(**on).fit([[0], [1], [-np.nan]], [0, 1, side])
    unseen = tb.DecisionStumpClassifier(**on).fit([[0], [1]], [0, 1], sample_weight=[2 - side, 1 + side])
    assert learned.predict([[np.nan]]) == unseen.predict([[np.nan]]) == side


def test_missing_can_be_split_from_the_rest(on):
    stump = tb.DecisionStumpClassifier(**on).fit([[0], [1], [np.nan]], [0, 0, 1])
    assert stump.predict([[-np.inf], [np.inf], [np.nan]]).tolist() == [0, 0, 1]


def test_a_column_of_nan_changes_nothing(on):
    X, y = noisy()
    padded = np.insert(X, 0, np.nan, axis=1)
    expected = tb.AdaBoostClassifier(**on).fit(X, y).decision_function(X)
    model = tb.AdaBoostClassifier(**on).fit(padded, y)
    np.testing.assert_array_equal(model.decision_function(padded), expected)
    np.testing.assert_array_equal(model.decision_function(np.insert(X, 0, 7, axis=1)), expected)


@pytest.mark.parametrize("values", [["a", "b", "c", "d"], [10, 20, 30, 40]])
def test_categories_match_by_value_and_unseen_ones_are_missing(on, values):
    a, b, c, d = values
    X = pd.DataFrame({"kind": pd.Categorical([a, b, b, b, c, None], categories=[c, d, a, b])})
    stump = tb.DecisionStumpClassifier(**on).fit(X, [1, 0, 0, 0, 1, 1])
    assert stump.left_categories_.tolist() == [b]
    later = pd.DataFrame({"kind": pd.Categorical([d, c, b, a, None], categories=[b, a, d, c])})
    assert stump.predict(later).tolist() == stump.predict(later.astype(object)).tolist() == [1, 1, 0, 1, 1]


def test_the_module_takes_numeric_categories_as_they_are(on):
    X = torch.tensor([[10.0], [20.0], [20.0], [20.0], [30.0], [-torch.inf]], device=on["device"])
    model = tb.AdaBoostClassifier(categorical_features=[0], **on).fit(X, [1, 0, 0, 0, 1, 1])
    later = torch.cat([X, X[:1] + 5])
    assert (model.module_(later) > 0).tolist() == [True, False, False, False, True, True, False]
    assert torch.equal(model.module_(later), next(model.staged_decision_function(later)))


def test_nullable_and_time_columns_are_numbers():
    stamps = pd.to_datetime(["2026-01-01 00:00:00", "2026-01-01 00:00:01", None])
    for column in (pd.array([1, 2, None], "Int64"), pd.array([False, True, None]), stamps, stamps - stamps[0]):
        X = pd.DataFrame({"value": column})
        stump = tb.DecisionStumpClassifier().fit(X, [0, 1, 1])
        assert stump.categories_ == [None]
        assert stump.predict(X).tolist() == [0, 1, 1]

    stump = tb.DecisionStumpClassifier().fit(pd.DataFrame({"value": stamps.as_unit("s")}), [0, 1, 1])
    assert stump.predict(pd.DataFrame({"value": stamps.as_unit("ns")})).tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: X[["b", "a", "c"]], "Out of order:\n- a\n- b"),
        (lambda X: X[["a", "c"]], "now missing:\n- b"),
        (lambda X: X.rename(columns={"c": "z"}), "unseen at fit time:\n- z"),
        (lambda X: X.assign(a="text"), "Column 'a' holds numbers, but row 0 has the text 'text'"),
        (lambda X: X.assign(c=1), "Column 'c' held text in training"),
    ],
)
def test_changed_columns_are_named(change, message):
    X = pd.DataFrame({"a": [0, 1], "b": [1, 0], "c": ["x", "y"]})
    with pytest.raises(ValueError, match=message):
        tb.AdaBoostClassifier().fit(X, [0, 1]).predict(change(X))


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "wrap",
    [
        read_only,
        np.asfortranarray,
        np.ndarray.tolist,
        np.ma.masked_invalid,
        pd.DataFrame,
        sparse.csc_matrix,
        sparse.coo_array,
        lambda X: pa.table(pd.DataFrame(X).add_prefix("x")),
        lambda X: X[::-1].copy()[::-1],
        lambda X: X.repeat(2, 1)[:, ::2],
        *(lambda X, kind=kind: X.astype(kind) for kind in (bool, np.uint8, np.int32, np.float16, ">f8", object)),
        *(
            lambda X, kind=kind: torch.tensor(X).to(kind)
            for kind in (torch.bool, torch.half, torch.bfloat16, torch.long)
        ),
        lambda X: torch.tensor(X, requires_grad=True),
        lambda X: torch.tensor(X).to_sparse(),
        lambda X: torch.tensor(X.T.copy()).T,
    ],
)
def test_every_kind_of_table_gives_the_same_model(on, wrap):
    X, y = noisy(80)
    X = (X > 0).astype(np.float64)
    expected = tb.AdaBoostClassifier(n_estimators=5, **on).fit(X, y).predict_proba(X)

    table = wrap(X.copy())
    probabilities = tb.AdaBoostClassifier(n_estimators=5, **on).fit(table, y).predict_proba(table)
    assert isinstance(probabilities, torch.Tensor if isinstance(table, torch.Tensor) else np.ndarray)
    np.testing.assert_allclose(probabilities, expected, rtol=1e-6)


def test_inputs_are_never_modified(on):
    X, y = map(torch.tensor, noisy())
    X = X.float()
    X[::5, 0] = torch.nan
    X[:, 1] = -X[:, 1].round()
    weights = torch.rand(len(y), dtype=torch.float64)

    def contents():
        return [tensor.numpy().tobytes() for tensor in (X, y, weights)]

    before = contents()
    tb.AdaBoostClassifier(categorical_features=[1], class_weight="balanced", **on).fit(X, y, weights).predict(X)
    assert contents() == before


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pd.DataFrame({"small": [0.5, 1], "id": [1, 2**53 + 1]}), "Column 'id' holds the integer 9007199254740993"),
        (pd.DataFrame({"id": pd.array([None, 2**63 - 1])}), "Column 'id' holds the integer"),
        (torch.tensor([[0, 1], [0, 2**53 + 1]]), "Column 1 holds the integer"),
        ([[0.5, 1], [0, 2**53 + 1]], "Column 1 holds the integer"),
        (pd.DataFrame({"age": [14, "unknwn"]}), "Column 'age' holds numbers, but row 1 has the text 'unknwn'"),
        (pd.DataFrame([[0, 1], [1, 0]], columns=["a", "a"]), "more than one column named 'a'"),
        ([[0, 1], [2]], "differ in length"),
        (torch.zeros(2), "two dimensions"),
        (np.empty((0, 3)), "no rows"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(X, message):
    with pytest.raises(ValueError, match=message):
        tb.AdaBoostClassifier().fit(X, [0, 1])


def test_too_many_categories_or_classes_are_refused():
    codes = np.arange(140_000) // 2
    with pytest.raises(ValueError, match="'customer' has 70,000 distinct values; the limit is 65,535"):
        tb.AdaBoostClassifier().fit(pd.DataFrame({"customer": pd.Categorical(codes)}), codes % 2)
    with pytest.raises(ValueError, match="The target has 20,000 distinct values; the limit is 10,000"):
        tb.AdaBoostClassifier().fit(np.zeros((60_000, 1)), np.arange(60_000) // 3)


def test_more_than_fits_in_memory_is_refused_with_the_estimate(on, monkeypatch):
    y = np.arange(10**6) % 2
    with pytest.raises(MemoryError, match=r"needs about \d,\d{3}\.\d\d GB"):  # only the CPU kernels keep it sparse
        tb.AdaBoostClassifier(**on | {"backend": "torch"}).fit(sparse.csr_array((10**6, 10**6), dtype=np.float32), y)
    monkeypatch.setattr(limits, "free_bytes", lambda device: 10**9)
    with pytest.raises(MemoryError, match=r"needs about .* GB of memory, but .* has 1\.00 GB free"):
        tb.AdaBoostClassifier(**on).fit(torch.zeros(1).expand(10**6, 1000), y)


def test_a_large_table_is_predicted_in_chunks(monkeypatch):
    X, y = noisy(n_classes=3)
    model = tb.AdaBoostClassifier().fit(X, y)
    expected = model.predict_proba(X)
    scores = model.module_.scores
    sizes = []

    def recording_scores(rows):
        sizes.append(len(rows))
        return scores(rows)

    monkeypatch.setattr("torch_boost.models.chunks.CHUNK_CELLS", 100 * (4 + 3))  # features and classes
    monkeypatch.setattr(model.module_, "scores", recording_scores)
    np.testing.assert_array_equal(model.predict_proba(X), expected)
    assert sizes == [100, 100, 100]


def test_one_row_takes_no_python_call_per_stump():
    X, y = noisy()
    counts = []
    for n_rounds in (2, 1000):
        model = tb.AdaBoostClassifier(n_estimators=n_rounds).fit(X, y)
        model.predict(X[:1])
        with cProfile.Profile() as profile:
            model.predict(X[:1])
        counts.append(sum(entry.callcount for entry in profile.getstats()))
    assert counts[1] <= counts[0]

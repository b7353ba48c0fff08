"""The ranks' rows are read as the one table that they make, whatever each shard lacks."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from torch.utils.data import DataLoader, TensorDataset

import torch_boost as tb
from tests.distributed.ranks import assert_same_fits
from tests.tables import noisy, untidy, with_zeros
from torch_boost.data.table import encode_table
from torch_boost.distributed import columns
from torch_boost.distributed.group import Group


@pytest.fixture(params=["boosting", "bagging"])
def model(request):
    if request.param == "boosting":
        return tb.AdaBoostClassifier(n_estimators=12, random_state=0)
    return tb.RandomForestClassifier(3, random_state=0)


def test_a_rank_may_lack_a_class_a_category_or_a_whole_column(ranks, model):
    X, y = noisy(200, 3, 3)
    X = X[y.argsort()]
    y = np.array(["low", "middle", "top"])[np.sort(y)]
    frame = pd.DataFrame(
        {
            "number": np.where(X[:, 1] > 1, np.nan, X[:, 1]),
            "town": np.array(["zug", "bern", "aarau", "chur"])[(np.arange(200) // 60 + (X[:, 0] > 1)) % 4],
            "code": pd.Categorical(np.arange(200) // 45 * 7),
            "note": [None] * 60 + list(np.where(X[60:, 2] > 0, "yes", "no")),
            "day": pd.to_datetime(np.where(np.arange(200) < 60, np.nan, np.round(X[:, 0] * 100)), unit="D"),
        }
    )
    (first, labels), *others = ranks.shards(frame, pd.Series(y, name="level"))
    assert set(labels) == {"low"}
    # As a reader of this rank's file alone would type it.
    first = first.assign(code=first["code"].cat.remove_unused_categories(), note=np.nan, day=np.nan)
    found = ranks.fit(model, [(first, labels), *others])
    assert_same_fits(found, model.fit(frame, pd.Series(y, name="level")))
    assert [own is not None for own in model.categories_] == [False, True, True, True, False]


def test_categories_are_taken_for_ids_by_the_rows_of_all_ranks(two, model):
    X = np.arange(2000.0)[:, None] % 600  # rank 0 has each just once
    two.check(model.set_params(categorical_features=[0], n_estimators=2), X, X[:, 0] % 3 == 0)


def test_a_named_column_may_hold_numbers_on_one_rank_and_text_on_another(two, model):
    parts = [pd.DataFrame({"size": [1, 2, 1]}), pd.DataFrame({"size": ["2", "XL", "XL"]})]
    y = np.array([0, 1, 0, 1, 0, 0])
    found = two.fit(model.set_params(categorical_features="size"), list(zip(parts, [y[:3], y[3:]], strict=True)))
    assert_same_fits(found, model.fit(pd.concat(parts), y))


def test_ranks_of_different_types_meet_in_the_widest(three, model):
    X, y = noisy(90)
    X[40:60, 0] = X[:20, 0].astype(np.float32) + 1e-12 * np.arange(1, 21)  # float32 would not part them
    parts = [X[:30].astype(np.float32), torch.tensor(X[30:60]), X[60:].round().astype(np.int8)]
    labels = [y[:30].astype(bool), torch.tensor(y[30:60]), y[60:].tolist()]
    weights = [None, torch.full((30,), 3), 0.5]
    found = three.fit(model, list(zip(parts, labels, weights, strict=True)))
    assert_same_fits(
        found, model.fit(np.concatenate([np.asarray(part) for part in parts]), y, np.repeat([1, 3, 0.5], 30))
    )


def test_sparse_matrices_loaders_and_empty_lists(three, model):
    X, y = noisy(90)
    loader = DataLoader(TensorDataset(torch.tensor(X[40:]), torch.tensor(y[40:])), 16)
    found = three.fit(model, [([], []), (sparse.csr_array(X[:40]), y[:40]), (loader,)])
    assert_same_fits(found, clone(model).fit(X, y))


@pytest.mark.parametrize("n_features", [2, 8])
def test_sparse_rows_are_exchanged_as_they_are(three, model, n_features):
    X, y = with_zeros()
    model = clone(model).set_params(categorical_features=[1])
    three.check(model, untidy(X[:, 1 : 1 + n_features]), y)


def test_sparse_rows_are_held_out_beside_a_rank_without_any(three):
    X, y = with_zeros()
    model = tb.AdaBoostClassifier(n_estimators=4, validation_fraction=0.3, early_stopping_rounds=9, random_state=0)
    assert len(three.check(model, untidy(X), y, edges=[0, 0, 40, 90]).validation_errors_) == 4


def test_validation_rows_with_text_and_an_empty_frame(three):
    X, y = noisy(150, 2)
    frame = pd.DataFrame({"number": X[:, 1], "grade": np.array(list("abcd"))[np.digitize(X[:, 0], [-1, 0, 1])]})
    held_out = (frame[100:], y[100:])
    model = tb.AdaBoostClassifier(n_estimators=6, random_state=0)
    parts = three.shards(frame[:100], y[:100], edges=[0, 0, 40, 100]), three.shards(*held_out, edges=[0, 2, 50, 50])
    found = three.fit(model, [(*own, None, pair) for own, pair in zip(*parts, strict=True)])
    assert_same_fits(found, model.fit(frame[:100], y[:100], eval_set=held_out))


def trade(rows, sizes, cells):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(columns, "EXCHANGED_CELLS", cells)
        return columns.exchange(Group(rows.device), rows, sizes, encode_table(rows).schema).table.values


@pytest.mark.parametrize("cells", [5, 40, 10**6])
def test_each_rank_gets_all_the_rows_of_its_columns(three, cells):
    X = torch.arange(23 * 7.0).view(23, 7)
    found = three.run(trade, [(part, [3, 19, 1], cells) for part in X.split([3, 19, 1])])
    assert [part.shape[1] for part in found] == [3, 2, 2]
    assert torch.equal(torch.cat(found, 1), X)

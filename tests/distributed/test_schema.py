"""Identifiers and ordered columns are found in all the ranks' rows together."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import torch_boost as tb
from tests.distributed.ranks import assert_fits_match

pytestmark = pytest.mark.filterwarnings("ignore:Column 'email' is left out")
MODELS = {"boosting": tb.GradientBoostingRegressor(min_samples_leaf=2), "bagging": tb.RandomForestRegressor()}


def table(first_row=0):
    """No shard has over 50 addresses, and the second shard has each of its 60 patients once."""
    rows = np.arange(120)
    X = pd.DataFrame({"patient": [f"p{row % 60}" for row in rows]})
    X["email"] = [f"user{first_row + row}" if row % 2 else None for row in rows]
    X["size"] = pd.Categorical.from_codes(rows // 40, ["small", "medium", "large", "huge"], ordered=True)
    return X, rows // 40 + np.sin(rows)


@pytest.mark.parametrize("name", MODELS)
def test_ranks_read_columns_as_one_process_does(two, name):
    model = clone(MODELS[name]).set_params(n_estimators=2, warm_start=True, random_state=0)
    model = two.check(model, *table(), edges=[0, 60, 120])
    assert (model.identifier_features_, model.ordered_features_) == ((1,), (2,))

    X, y = table(1000)
    later = (X[:50].astype({"size": str}), y[:50])
    found = two.fit([model.set_params(n_estimators=4, distributed=True)] * 2, two.shards(*later))
    assert_fits_match(found, model.set_params(distributed=False).fit(*later))


@pytest.mark.parametrize("name", MODELS)
def test_a_rank_may_declare_fewer_levels(two, name):
    X, y = table()
    shards = two.shards(X, y)
    first = shards[0][0]
    first["size"] = first["size"].cat.remove_unused_categories()
    for model in two.fit(clone(MODELS[name]).set_params(n_estimators=2), shards):
        assert model.categories_[2].tolist() == ["small", "medium", "large", "huge"]

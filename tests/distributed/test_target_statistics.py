from sklearn.base import clone

import torch_boost as tb
from tests.distributed.ranks import assert_same_fits, shared
from tests.many_categories import OPTIONS, shops


def test_exact_trees_on_ranks_get_the_statistics_of_one_process_in_a_warm_start_too(two):
    X, y = shops(300)
    model = tb.GradientBoostingRegressor(**OPTIONS, subsample=0.8, max_bins=None)
    expected = clone(model).set_params(n_estimators=3).fit(X, y).set_params(warm_start=True, n_estimators=6).fit(X, y)
    first = two.fit(shared(model, n_estimators=3), two.shards(X, y))
    first = [own.set_params(warm_start=True, n_estimators=6) for own in first]
    assert_same_fits(two.fit(first, two.shards(X, y)), expected)

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from torch_boost.ensembles.target_statistics import means, variance
from torch_boost.ensembles.target_statistics.means import N_FOLDS, UNSEEN, CategoryColumn


def sample(seed, n_rows, n_levels, n_columns=1, spread=1.0):
    """Return weighted targets, their weights, their folds, and some columns."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(0, n_levels + 1, (n_columns, n_rows))
    y = spread * rng.normal(size=n_levels + 1)[codes].sum(0) + rng.normal(size=n_rows)
    weights = rng.uniform(0.5, 1.5, n_rows)
    folds = means.assign_folds(torch.arange(n_rows) % 7 > 0, torch.tensor(seed), None)
    columns = [CategoryColumn(0, torch.from_numpy(column), n_levels) for column in codes]
    return torch.from_numpy(y * weights), torch.from_numpy(weights), folds, columns


def added_weight(targets, weights, folds, column):
    weight_sums, unit = means.sum_by_category(weights, folds, column)
    target_sums, _ = means.sum_by_category(targets, folds, column)
    return float(unit) * variance.Variances.of(target_sums, weight_sums).shrinkage(int((folds != UNSEEN).sum()))


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(5, 100), st.integers(1, 12), st.integers(1, 2))
def test_the_means_are_a_ridge_regression_on_the_other_folds(seed, n_rows, n_levels, n_columns):
    targets, weights, folds, columns = sample(seed, n_rows, n_levels, n_columns)
    rows = [means.count_rows(folds, column) for column in columns]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(means, "N_SWEEPS", 20)
        patch.setattr(variance, "SHRINKAGE_RANGE", (10, 50))  # so that the sweeps converge
        found = torch.cat(means.out_of_fold_means(targets, weights, folds, columns, rows), 1)
        penalties = np.repeat([added_weight(targets, weights, folds, column) for column in columns], n_levels + 1)

    one_hot = np.hstack([np.eye(n_levels + 1)[column.codes] for column in columns])
    for fold in range(N_FOLDS + 1):
        used = one_hot.T * ((folds != fold) & (folds != UNSEEN)).numpy()
        expected = np.linalg.solve(used * weights.numpy() @ one_hot + np.diag(penalties), used @ targets.numpy())
        np.testing.assert_allclose(found[fold], expected, atol=1e-3)


@pytest.mark.parametrize(("spread", "expected"), [(0, 50), (0.5, 4), (100, 0.5)])
def test_shrinkage_is_the_variance_within_categories_over_that_between_them(spread, expected):
    targets, weights, folds, (column,) = sample(0, 20_000, 1000, spread=spread)
    assert added_weight(targets, weights, folds, column) == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize(("spread", "expected"), [(0, False), (0.3, True)])
def test_only_means_that_differ_beyond_chance_have_an_effect(spread, expected):
    for seed in range(5):
        targets, weights, folds, (column,) = sample(seed, 3000, 200, spread=spread)
        assert means.has_effect(targets, weights, folds, column) == expected


def test_sums_do_not_depend_on_the_order_of_the_rows():
    targets, _, folds, (column,) = sample(0, 1000, 5)
    backwards, _ = means.sum_by_category(targets.flip(0), folds.flip(0), column._replace(codes=column.codes.flip(0)))
    assert torch.equal(backwards, means.sum_by_category(targets, folds, column)[0])


@pytest.mark.parametrize("max_bins", [2, 3, 16])
def test_bins_keep_the_order_of_the_means(max_bins):
    targets, weights, folds, columns = sample(0, 1000, 100)
    rows = means.count_rows(folds, columns[0])
    (values,) = means.out_of_fold_means(targets, weights, folds, columns, [rows])
    bins = means.binned_means(values, rows, max_bins, 1).flatten().long()
    assert 2 <= bins.max() <= max_bins
    assert (bins[values.flatten().argsort()].diff() >= 0).all()

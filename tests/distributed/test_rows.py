"""Ranks that share out the rows get one process's splits, and its values up to rounding."""

import os
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone

import torch_boost as tb
from tests.distributed.ranks import assert_all_raise, assert_close_fits, rows_of, shared
from tests.many_categories import OPTIONS, shops
from tests.tables import samples
from torch_boost.data.synthetic import make_table
from torch_boost.distributed.group import Group
from torch_boost.distributed.rows import SeveralRanks
from torch_boost.ensembles.line_search import leaf_quantiles
from torch_boost.estimators.task import LabelledRows
from torch_boost.estimators.training import begin_training
from torch_boost.kernels import binning

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

EDGES = [0, 70, 70, 300]
SMALL = {"n_estimators": 3, "max_depth": 3, "learning_rate": 0.5, "random_state": 0}

rng = np.random.default_rng(0)
X = np.c_[rng.normal(size=(300, 3)), rng.integers(0, 5, 300)]
amounts = np.exp(X[:, 0] / 2 + (X[:, 3] % 2) + X[:, 1] * X[:, 2] / 4 + rng.normal(0, 0.3, 300))
X[rng.random(X.shape) < 0.05] = np.nan
labels = np.array(["a", "b", "c"])[np.digitize(amounts, [1, 2.5])]
labels[:70][labels[:70] == "c"] = "b"  # the first rank lacks a class
weights = rng.random(300) * (rng.random(300) < 0.9)
offsets = rng.normal(0, 0.2, (300, 3))


def regressor(**options):
    return tb.GradientBoostingRegressor(**SMALL | {"categorical_features": [3]} | options)


def classifier(**options):
    return tb.GradientBoostingClassifier(**SMALL | {"categorical_features": [3]} | options)


def fit(model, arguments):
    return model.fit(**arguments)


def jobs(models, edges, **arguments):
    spans = [slice(*edges[rank : rank + 2]) for rank in range(len(models))]
    shards = [{name: rows_of(value, span) for name, value in arguments.items()} for span in spans]
    return list(zip(models, shards, strict=True))


def check(ranks, model, edges=EDGES, tolerance=1e-9, **arguments):
    arguments = {"X": X} | arguments
    found = ranks.run(fit, jobs([shared(model)] * ranks.size, edges, **arguments))
    expected = clone(model).fit(**arguments)
    assert_close_fits(found, expected, tolerance)
    return expected


def smooth_miss(raw, y):
    return (1 + (raw - y).square()).sqrt()


def absolute_miss(raw, y):
    return (raw - y).abs()


def cauchy(raw, y):
    return (raw - y).square().log1p()


def log_link(raw, y):
    return raw.exp() - y * raw


REGRESSORS = {
    "squared_error": {},
    "absolute_error": {"loss": "absolute_error"},
    "quantiles": {"loss": "quantile", "quantile": [0.2, 0.9], "subsample": 0.7},
    "huber": {"loss": "huber"},
    "poisson": {"loss": "poisson"},
    "gamma": {"loss": "gamma", "learning_rate": 1.9},
    "tweedie": {"loss": "tweedie"},
    "normal": {"loss": "Normal"},
    "student": {"loss": "StudentT"},
    "smooth": {"loss": smooth_miss},
    "kink": {"loss": absolute_miss, "n_estimators": 1},
    "redescending": {"loss": cauchy},
    "link": {"loss": log_link},
    "best first": {"max_depth": None, "max_leaf_nodes": 9, "max_features": 2, "monotonic_cst": {0: 1}},
    "fractions": {"min_samples_leaf": 0.1, "subsample": 0.6, "max_bins": 16},
    "torch": {"backend": "torch", "subsample": 0.6},
    "time order": {"validation_fraction": 0.2, "validation_shuffle": False},
}


@pytest.mark.parametrize("name", REGRESSORS)
def test_regression(three, name):
    assert check(three, regressor(**REGRESSORS[name]), y=amounts, sample_weight=weights)._model.ensemble.sizes.all()


CLASSIFIERS = {
    "two classes": (labels == "a", {"learning_rate": 1.0, "l2_regularization": 0, "min_samples_leaf": 1}),
    "exponential": (labels == "a", {"loss": "exponential"}),
    "balanced": (labels, {"class_weight": "balanced"}),
    "a class without weight": (labels, {"class_weight": {"a": 0, "b": 3}}),
    "torch loss": (labels, {"loss": torch.nn.CrossEntropyLoss(reduction="none")}),
    "labels": (np.c_[labels == "a", X[:, 1] > 0], {}),
    "held out": (labels, {"class_weight": "balanced", "validation_fraction": 0.2, "scoring": "neg_log_loss"}),
}


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classification(three, name):
    y, options = CLASSIFIERS[name]
    check(three, classifier(**options), y=y, sample_weight=weights)


def test_rows_without_weights_or_an_empty_rank(two):
    check(two, classifier(subsample=0.5, validation_fraction=0.1), [0, 100, 300], y=pd.Series(labels, name="kind"))
    check(two, regressor(), [0, 100, 300], y=np.c_[amounts, -amounts])


def test_ranks_may_differ_in_their_threads_and_number_types(two):
    X, y = make_table(40_000, 12)  # large enough for a second thread on each rank
    model = tb.GradientBoostingClassifier(**SMALL, subsample=0.9)
    first, second = two.shards(X, y)
    found = two.fit([shared(model, n_jobs=1), shared(model, n_jobs=2)], [first, (second[0].astype(float), second[1])])
    assert_close_fits(found, model.fit(X.astype(float), y))


def test_an_offset_that_is_zero_on_one_rank(three):
    offset = offsets * (np.arange(300) >= 70)[:, None]
    check(three, classifier(), y=labels == "a", offset=offset[:, 0])
    check(three, classifier(), y=labels, offset=offset, tolerance=1e-6)  # the precision of the baseline's search


def test_groups_are_held_out_and_folded_across_ranks(three):
    X, y = shops(300)
    groups = np.char.add("g", (np.arange(300) * 7 % 41).astype(str))
    model = tb.GradientBoostingRegressor(**OPTIONS, validation_fraction=0.2, early_stopping_rounds=2)
    check(three, model, X=X, y=y, groups=groups)


@pytest.mark.parametrize("options", [{"subsample": 0.8}, {"loss": "absolute_error"}])
def test_target_statistics_in_a_warm_start(three, options):
    X, y = shops(300)
    model = tb.GradientBoostingRegressor(**OPTIONS | options | {"n_estimators": 2}, warm_start=True)
    first = three.run(fit, jobs([shared(model)] * 3, EDGES, X=X, y=y))
    found = three.run(fit, jobs([own.set_params(n_estimators=4) for own in first], [0, 0, 200, 300], X=X, y=y))
    assert_close_fits(found, model.fit(X, y).set_params(n_estimators=4).fit(X, y))
    assert (model._model.history.statistic_splits()[0] >= 0).any()


def test_early_stopping_on_an_eval_set_with_class_weights(two):
    model = classifier(n_estimators=30, learning_rate=1.0, early_stopping_rounds=2, class_weight="balanced")
    pairs = zip(two.shards(X[:200], labels[:200]), two.shards(X[200:], labels[200:]), strict=True)
    found = two.fit(model, [(*own, None, held_out) for own, held_out in pairs])
    assert_close_fits(found, model.fit(X[:200], labels[:200], eval_set=(X[200:], labels[200:])))
    assert model.stop_reason_ == "early_stopping"


def test_awkward_tables(three):
    @settings(max_examples=10)
    @given(samples(), st.data())
    def check_sample(sample, data):
        n_rows = len(sample.y)
        edges = [0, *sorted(data.draw(st.integers(0, n_rows)) for _ in range(2)), n_rows]
        model = classifier(n_estimators=2, categorical_features=sample.categorical)
        check(three, model, edges, X=sample.X, y=sample.y, sample_weight=sample.w)

    check_sample()


def fit_on_a_sample(model, arguments):
    with mock.patch.object(binning, "SAMPLE_ROWS", 64):
        return model.fit(**arguments)


def test_bins_come_from_the_sample_of_one_process(three):
    model = regressor(max_bins=12)
    arguments = {"X": X, "y": amounts, "sample_weight": weights}
    found = three.run(fit_on_a_sample, jobs([shared(model)] * 3, EDGES, **arguments))
    assert_close_fits(found, fit_on_a_sample(model, arguments))


def rows_held(model, X, y):
    task = begin_training(model, LabelledRows(X, y))._task
    return task.data.n_rows, len(task.target.y)


def test_only_sparse_tables_and_exact_trees_hold_the_labels_of_all_ranks(two):
    def held(X, **options):
        model = shared(regressor(categorical_features=None, **options))
        return two.run(rows_held, [(model, *own) for own in two.shards(X, amounts)])

    assert held(X) == [(90, 90), (210, 210)]
    assert held(X, max_bins=None) == held(sparse.csr_array(X)) == [(300, 300)] * 2


def write_files(folder, edges):
    table = pd.DataFrame(X, columns=list("abcd")).assign(shop=labels, y=amounts, w=weights)
    for number in range(len(edges) - 1):
        (folder / f"year={number}").mkdir(parents=True)
        table[edges[number] : edges[number + 1]].to_parquet(folder / f"year={number}" / "part.parquet")
    return {"X": folder, "y": "y", "sample_weight": "w"}


@pytest.mark.parametrize("edges", [[0, 100, 300], [0, 10, 50, 50, 220, 300]])
def test_the_files_of_a_folder_are_dealt_to_the_ranks(three, tmp_path, edges):
    arguments = write_files(tmp_path, edges)
    model = regressor(validation_fraction=0.1, validation_shuffle=False, offset_column="year", warm_start=True)
    first = three.run(fit, [(shared(model), arguments)] * 3)
    found = three.run(fit, [(own.set_params(n_estimators=4), arguments) for own in first])
    assert_close_fits(found, model.fit(**arguments).set_params(n_estimators=4).fit(**arguments))


def test_ranks_may_name_folders_of_their_own(two, tmp_path):
    arguments = write_files(tmp_path, [0, 100, 300])
    found = two.run(fit, [(shared(regressor()), arguments | {"X": tmp_path / f"year={rank}"}) for rank in (0, 1)])
    table = pd.read_parquet(tmp_path)
    assert_close_fits(found, regressor().fit(table[[*"abcd", "shop"]], table["y"], table["w"]))


def test_a_damaged_file_is_read_by_one_rank_and_named_on_all(two, tmp_path):
    arguments = write_files(tmp_path, [0, 100, 300])
    with open(tmp_path / "year=1" / "part.parquet", "r+b") as file:
        file.seek(4, os.SEEK_SET)
        file.write(bytes(200))
    assert_all_raise(two, [(shared(regressor()), arguments)] * 2, "On rank 1: .*year=1.* is damaged", function=fit)


def fails_on_large_targets(raw, y):
    if y.max() > 1000:
        raise ValueError("Too large.")
    return (raw - y).square()


def infinite_on_large_targets(raw, y):
    return (raw - y).square() / (y < 1000)


def with_last(values, last):
    return np.r_[values[:-1], last]


REFUSALS = {
    "domain": (regressor(loss="poisson"), {"y": with_last(amounts, -1)}, "On rank 2: y holds -1"),
    "raising loss": (regressor(loss=fails_on_large_targets), {"y": with_last(amounts, 1e4)}, "On rank 2: Too large"),
    "infinite loss": (
        regressor(loss=infinite_on_large_targets),
        {"y": with_last(amounts, 1e4)},
        "On rank 2: .* row 229",
    ),
    "weight": (
        regressor(),
        {"y": amounts, "sample_weight": with_last(weights, -1)},
        "On rank 2: .*negative in row 229",
    ),
    "no weight": (classifier(), {"y": labels, "sample_weight": 0 * weights}, "Every sample_weight is zero"),
    "fractional label": (classifier(), {"y": with_last(labels == "a", 0.5)}, "On rank 2: Unknown label type"),
    "offset": (classifier(), {"y": labels, "offset": with_last(0 * weights, 1)}, "On rank 2: offset has one column"),
    "offset column": (regressor(offset_column=0), {"y": amounts}, "offset"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_a_mistake_in_one_rank_s_rows_is_raised_on_all(three, name):
    model, arguments, pattern = REFUSALS[name]
    assert_all_raise(three, jobs([shared(model)] * 3, EDGES, X=X, **arguments), pattern, function=fit)


def quantiles_of_all(values, weights, leaves, level):
    ranks = SeveralRanks(Group(torch.device("cpu")), len(values))
    return leaf_quantiles(values, weights, leaves, 4, level, ranks).tolist()


def test_quantiles_are_exactly_those_of_one_process(two):
    cells = st.floats(-1e300, 1e300) | st.sampled_from([-1.0, 0.0, 1.0, 1 + 2**-52])
    rows = st.lists(st.tuples(cells, st.sampled_from([0.0, 1e-30, 0.1, 1.0, 3.0]), st.integers(0, 2)), min_size=1)

    @settings(max_examples=25)
    @given(rows, st.sampled_from([0.1, 0.25, 0.5, 0.9]))
    def check_rows(rows, level):
        values, weights, leaves = torch.tensor(rows, dtype=torch.float64).T
        found = two.run(quantiles_of_all, [(*own, level) for own in two.shards(values, weights, leaves.int())])
        assert found == [leaf_quantiles(values, weights, leaves.int(), 4, level).tolist()] * 2

    check_rows()

"""Boosting on ranks that share out the columns gives one process's model, bit for bit."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone

import torch_boost as tb
from tests.distributed.ranks import assert_fits_match, assert_same_fits, shared
from tests.tables import noisy, samples
from torch_boost.data.synthetic import make_table
from torch_boost.estimators.task import LabelledRows
from torch_boost.estimators.training import begin_training
from torch_boost.kernels.interface import tolerance

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

BACKENDS = st.sampled_from(["numba", "numba", "torch"])
ALGORITHMS = st.sampled_from(["discrete", "real", "gentle"])
GROWTH = st.fixed_dictionaries(
    {
        "max_depth": st.sampled_from([2, 3, None]),
        "max_features": st.sampled_from([None, None, 1, 0.6]),
        "min_samples_leaf": st.sampled_from([1, 1, 3]),
    }
)


def any_edges(data, ranks, n_rows):
    return [0, *sorted(data.draw(st.integers(0, n_rows)) for _ in range(ranks.size - 1)), n_rows]


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("algorithm", ["discrete", "real", "gentle"])
def test_stumps_in_every_variant(ranks, algorithm, n_classes):
    model = tb.AdaBoostClassifier(n_estimators=25, algorithm=algorithm, random_state=0)
    features = ranks.check(model, *noisy(500, 7, n_classes)).module_.splits.feature
    assert {0, 6} <= set(features.tolist())  # the first rank and the last both win rounds


def test_stumps_on_awkward_tables(three):
    @settings(max_examples=30)
    @given(samples(), ALGORITHMS, BACKENDS, st.sampled_from([0.0, 0.0, 0.2]), st.data())
    def check(sample, algorithm, backend, least, data):
        options = {"algorithm": algorithm, "backend": backend, "categorical_features": sample.categorical}
        model = tb.AdaBoostClassifier(n_estimators=6, min_weight_fraction_leaf=least, random_state=0, **options)
        three.check(model, sample.X, sample.y, sample.w, any_edges(data, three, len(sample.y)))

    check()


def test_trees_on_awkward_tables(two):
    @settings(max_examples=16)
    @given(samples(rows=(2, 7, 30, 90)), GROWTH, ALGORITHMS | st.none(), BACKENDS, st.data())
    def check(sample, growth, algorithm, backend, data):
        model = tb.AdaBoostClassifier(tb.DecisionTreeClassifier(**growth), algorithm=algorithm)
        y = sample.y
        if algorithm is None:
            model = tb.AdaBoostRegressor(tb.DecisionTreeRegressor(**growth))
            y = np.sin(np.cumsum(y))
        model.set_params(n_estimators=2, backend=backend, categorical_features=sample.categorical, random_state=1)
        two.check(model, sample.X, y, sample.w, any_edges(data, two, len(y)))

    check()


OTHERS = {
    "values": tb.AdaBoostRegressor(n_estimators=5, loss="square"),
    "gradient boosting": tb.GradientBoostingClassifier(n_estimators=3, max_depth=3, min_samples_leaf=5, max_bins=None),
    "gradient values": tb.GradientBoostingRegressor(
        n_estimators=3, max_leaf_nodes=5, subsample=0.7, max_features=2, max_bins=None
    ),
    "class weights": tb.AdaBoostClassifier(n_estimators=8, class_weight="balanced", learning_rate=0.5),
    "balanced trees": tb.AdaBoostClassifier(
        tb.DecisionTreeClassifier(max_depth=2, class_weight="balanced"), n_estimators=3
    ),
    "forests": tb.AdaBoostRegressor(tb.RandomForestRegressor(2, max_depth=2, max_features=2), n_estimators=2),
    "bags of stumps": tb.AdaBoostClassifier(
        tb.BaggingClassifier(tb.DecisionStumpClassifier(), 3, max_features=2), n_estimators=2, algorithm="gentle"
    ),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_learners_and_weights(three, name):
    X, y = noisy(150, 5, 3)
    weights = np.random.default_rng(0).random(150) * (np.arange(150) > 30)  # rank 0 has no weight at all
    assert len(three.check(clone(OTHERS[name]).set_params(random_state=2), X, y, weights).loss_curve_) > 1


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize(
    "learner", [None, tb.DecisionTreeClassifier(criterion="error", max_depth=1, min_weight_fraction_leaf=1e-14)]
)
def test_what_counts_as_a_tie_is_set_by_the_best_split_of_all_ranks(two, backend, learner):
    """Features 0, 1 and 2 miss one row each, of falling weight. 0 ties with 1 on its own rank, but not with 2."""
    y = np.array([1, 1, 1, 1, 0])
    X = np.stack([y * (np.arange(5) != row) for row in range(3)], 1).astype(float)
    step = 0.7 * tolerance(5) * 23
    model = tb.AdaBoostClassifier(learner, n_estimators=1, backend=backend, random_state=0)
    assert two.check(model, X, y, np.array([1 + 2 * step, 1 + step, 1, 10, 10])).module_.splits.feature.tolist() == [1]


@pytest.mark.parametrize(("algorithm", "rate"), [("discrete", 2.5), ("real", 30.0)])
def test_negligible_rows_come_back_alike(two, algorithm, rate):
    """At these rates the Numba back end loses its units in some rounds, and all ranks must search twice."""
    X, _ = noisy(60, 4)
    model = tb.AdaBoostClassifier(n_estimators=20, learning_rate=rate, algorithm=algorithm, random_state=0)
    weights = np.exp(np.random.default_rng(0).uniform(-300, 300, 60))
    assert len(two.check(model, X, np.digitize(X[:, 0] + X[:, 3], [0, 1]), weights).estimator_errors_) == 20


def test_ranks_may_differ_in_their_threads(two):
    X, y = make_table(20_000, 12)  # large enough for a second thread on each rank
    model = tb.AdaBoostClassifier(n_estimators=10, random_state=0)
    found = two.fit([shared(model, n_jobs=2), shared(model, n_jobs=1)], two.shards(X, y))
    assert_same_fits(found, model.fit(X, y))


@pytest.mark.parametrize("kind", [tb.AdaBoostClassifier, tb.AdaBoostRegressor])
def test_early_stopping_judges_by_the_validation_rows_of_all_ranks(three, kind):
    X, y = noisy(300, 4, 3)
    learner = tb.DecisionTreeRegressor(max_depth=1) if kind is tb.AdaBoostRegressor else None
    model = kind(learner, n_estimators=40, learning_rate=0.3, early_stopping_rounds=4, random_state=0)
    pairs = zip(three.shards(X[:200], y[:200]), three.shards(X[200:], y[200:], edges=[0, 70, 70, 100]), strict=True)
    found = three.fit(model, [(*own, None, held_out) for own, held_out in pairs])
    assert_same_fits(found, model.fit(X[:200], y[:200], eval_set=(X[200:], y[200:])))
    assert model.stop_reason_ == "early_stopping"


def test_the_ranks_hold_out_the_rows_that_one_process_does(three):
    X, y = noisy(200, 4, 3)
    model = tb.AdaBoostClassifier(n_estimators=8, validation_fraction=0.2, scoring="neg_log_loss", random_state=0)
    assert len(three.check(model, X, y, np.arange(200) % 4, edges=[0, 0, 70, 200]).validation_scores_) == 8


def smooth_miss(raw, y):
    return (1 + (raw - y).square()).sqrt()


def fit_with_offsets(model, X, y, weights, offset):
    return model.fit(X, y, weights, offset=offset, eval_set=(X, y, None, offset))


@pytest.mark.parametrize(
    ("n_targets", "options"),
    [
        (2, {"loss": "poisson", "interaction_cst": "pairwise", "l1_regularization": 0.5}),
        (1, {"loss": "quantile", "quantile": [0.2, 0.8], "monotonic_cst": {0: 1, 3: -1}}),
        (1, {"loss": "huber"}),
        (1, {"loss": smooth_miss}),
    ],
)
def test_losses_offsets_constraints_and_targets(two, n_targets, options):
    X, y = noisy(200, 4, 200)
    whole = X, np.c_[y / 50, X[:, 1] ** 2][:, :n_targets].squeeze(), np.arange(200) % 4, X[:, 2] / 4
    model = tb.GradientBoostingRegressor(n_estimators=3, max_depth=3, subsample=0.8, random_state=0, **options)
    model.set_params(max_bins=None)
    found = two.run(fit_with_offsets, [(shared(model), *own) for own in two.shards(*whole)])
    assert_same_fits(found, fit_with_offsets(model, *whole))


def test_an_offset_column_is_read_from_each_rank_s_rows(two):
    X, y = noisy(200, 4, 200)
    X[:, 2] = np.linspace(-1, 1, len(X))
    model = tb.GradientBoostingRegressor(
        loss="poisson", n_estimators=3, max_features=2, offset_column=2, validation_fraction=0.2, random_state=0
    ).set_params(max_bins=None)
    assert_same_fits(two.fit(model, two.shards(X, y)), model.fit(X, y))


def stop_on_one_rank(estimator, number, scores):
    return number == 3 and torch.distributed.get_rank() == 1


def test_a_callback_on_one_rank_stops_them_all(two):
    X, y = noisy()
    pairs = zip(two.shards(X, y), two.shards(X, y, 1 + y), strict=True)
    found = two.fit(
        tb.AdaBoostClassifier(), [(*own, None, [own, weighted], [stop_on_one_rank]) for own, weighted in pairs]
    )
    expected = tb.AdaBoostClassifier(n_estimators=3).fit(X, y, eval_set=[(X, y), (X, y, 1 + y)]).evals_result_
    assert [(model.stop_reason_, model.evals_result_) for model in found] == [("callback", expected)] * 2


@pytest.mark.parametrize(
    "model",
    [tb.AdaBoostClassifier(), tb.AdaBoostClassifier(algorithm="real"), tb.AdaBoostRegressor()],
    ids=["discrete", "against the rest", "values"],
)
def test_a_warm_start_carries_on_from_a_fit_by_one_process(three, model):
    X, y = noisy(120, 4, 3)
    model = clone(model).set_params(n_estimators=2, warm_start=True, random_state=0).fit(X, y)
    model.set_params(n_estimators=5, distributed=True)
    found = three.fit([model] * 3, three.shards(X, y, edges=[0, 0, 50, 120]))
    assert_same_fits(found, model.set_params(distributed=False).fit(X, y))
    assert len(model.estimator_errors_) == 5


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize("kind", [tb.AdaBoostClassifier, tb.GradientBoostingClassifier])
def test_a_warm_start_may_lack_categories_and_bring_new_ones(three, kind, backend):
    rng = np.random.default_rng(0)

    def rows(shops, sizes):
        X = pd.DataFrame({"shop": rng.choice(shops, 300), "size": pd.Categorical(rng.choice(sizes, 300))})
        return X, (X["shop"].isin(["a", "m"]) | (X["size"] == 5)).to_numpy() ^ (rng.random(300) < 0.1)

    model = kind(n_estimators=2, warm_start=True, backend=backend, random_state=0).fit(*rows([*"bmz"], [1, 3, 7]))
    later = rows([*"azq"], [3, 5, 7])
    found = three.fit([model.set_params(n_estimators=4, distributed=True)] * 3, three.shards(*later))
    assert_fits_match(found, model.set_params(distributed=False).fit(*later))


def publish_each_round(model, X, y):
    """Drive a fit as Lightning does."""
    training = begin_training(model, LabelledRows(X, y))
    lengths = []
    for _ in training.steps:
        training.publish()
        lengths.append(len(model.estimator_errors_))
    training.finish()
    return model, lengths


def test_a_fit_can_be_published_between_rounds(two):
    X, y = noisy()
    model = tb.AdaBoostClassifier(n_estimators=4, random_state=0)
    found, lengths = zip(*two.run(publish_each_round, [(shared(model), *own) for own in two.shards(X, y)]), strict=True)
    assert lengths == ([1, 2, 3, 4],) * 2
    assert_same_fits(found, model.fit(X, y))


def test_a_saved_model_predicts_without_a_process_group(two, tmp_path):
    X, y = noisy()
    two.fit(tb.AdaBoostClassifier(n_estimators=5), two.shards(X, y))[1].save(tmp_path / "model.safetensors")
    assert not torch.distributed.is_initialized()
    expected = tb.AdaBoostClassifier(n_estimators=5).fit(X, y).predict_proba(X)
    np.testing.assert_array_equal(tb.load(tmp_path / "model.safetensors").predict_proba(X), expected)

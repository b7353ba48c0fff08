import io
import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax
from sklearn.datasets import load_digits
from torch.utils.data import TensorDataset

import torch_boost as tb
from tests.tables import noisy
from torch_boost.data.synthetic import make_table
from torch_boost.estimators import runtime

ALGORITHMS = ["discrete", "real", "gentle"]
every_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS)
two_and_more = pytest.mark.parametrize("n_classes", [2, 3])


@every_algorithm
def test_a_perfect_learner_ends_boosting(on, algorithm):
    model = tb.AdaBoostClassifier(algorithm=algorithm, **on).fit([[0], [1], [2]], [0, 1, 1])
    assert (model.stop_reason_, model.estimator_errors_.tolist()) == ("perfect", [0])
    np.testing.assert_allclose(model.predict_proba([[0], [2]]), [[1, 0], [0, 1]], atol=1e-15)


@every_algorithm
def test_a_late_perfect_learner_outweighs_all_earlier_ones(on, algorithm):
    X, y = noisy()
    model = tb.AdaBoostClassifier(algorithm=algorithm, n_estimators=200, warm_start=True, **on).fit(X, y)
    model.set_params(n_estimators=300).fit(X, (X[:, 2] > 0).astype(int))
    assert (model.stop_reason_, len(model.estimator_weights_)) == ("perfect", 201)
    assert model.estimator_weights_[:-1].sum() < model.estimator_weights_[-1] < np.inf
    np.testing.assert_array_equal(model.predict(X), X[:, 2] > 0)
    assert len(model.fit(X, (X[:, 2] > 0).astype(int)).estimator_weights_) == 201


def test_a_negligible_mistake_is_not_perfection(on):
    model = tb.AdaBoostClassifier(n_estimators=3, **on).fit([[0], [1], [2]], [0, 1, 0], [1, 1, 1e-300])
    assert model.stop_reason_ == "n_estimators"


@every_algorithm
@pytest.mark.parametrize(
    ("X", "y", "majority"),
    [
        ([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0], 0),
        ([[5]] * 4, [0, 1, 1, 1], 1),
        ([[5]] * 7, [0, 1, 1, 1, 1, 2, 2], 1),
    ],
)
def test_when_nothing_beats_chance_the_majority_is_predicted(on, algorithm, X, y, majority):
    with pytest.warns(UserWarning, match="No split beats chance"):
        model = tb.AdaBoostClassifier(algorithm=algorithm, n_estimators=200, **on).fit(X, y)
    assert model.stop_reason_ == "chance"
    assert model.predict(X).tolist() == [majority] * len(y)
    assert not model.feature_importances_.any()


@every_algorithm
@pytest.mark.parametrize(("rate", "n_rounds"), [(30, 300), (1, 10_000)])
def test_extreme_runs_stay_finite(on, algorithm, rate, n_rounds):
    X = noisy(40, 2)[0]
    y = X.sum(1) > 0
    n_rounds = n_rounds if on["backend"] == "numba" else n_rounds // 10
    model = tb.AdaBoostClassifier(algorithm=algorithm, learning_rate=rate, n_estimators=n_rounds, **on).fit(X, y)
    for values in (model.estimator_weights_, model.loss_curve_, model.feature_importances_, model.predict_proba(X)):
        assert np.isfinite(values).all()
    assert len(model.estimator_weights_) == n_rounds
    # At any rate, each round reports its true error under the weights that the earlier rounds leave.
    margins = np.array([np.zeros(len(y)), *model.staged_decision_function(X)]) * (2 * y - 1)
    wrong = (1 - np.sign(np.diff(margins, axis=0))) / 2
    np.testing.assert_allclose(model.estimator_errors_, (softmax(-margins[:-1], 1) * wrong).sum(1), atol=1e-7)
    if rate == 1:  # a higher one overshoots for ever
        assert model.score(X, y) == 1


@every_algorithm
def test_many_classes_get_usable_probabilities(algorithm):
    X, y = load_digits(return_X_y=True)
    model = tb.AdaBoostClassifier(algorithm=algorithm, n_estimators=150).fit(X, y)
    shares = model.predict_proba(X)
    scores = model.decision_function(X)
    np.testing.assert_array_equal(model.predict(X), shares.argmax(1))
    expected = softmax(2 * scores, 1) if algorithm == "discrete" else expit(2 * scores)
    np.testing.assert_allclose(shares, expected / expected.sum(1, keepdims=True), atol=1e-12)
    assert shares.max(1).mean() > 0.6


@every_algorithm
@two_and_more
def test_threads_reruns_and_duplicated_columns_give_the_same_model(algorithm, n_classes):
    X, y = make_table(20_000, 14)
    y = y + (X[:, 2] > 1) * (n_classes - 2)
    X[::9, 0] = np.nan
    models = [
        tb.AdaBoostClassifier(algorithm=algorithm, n_estimators=40, categorical_features=[6], n_jobs=n_jobs).fit(
            given, y
        )
        for n_jobs, given in ((1, X), (2, X), (2, X), (5, X), (3, np.hstack([X, X[:, :6]])))
    ]
    for model in models[1:]:
        for name in ("leaf_values", "splits.feature", "splits.threshold", "splits.missing_left", "splits.sets"):
            assert torch.equal(model.module_.get_buffer(name), models[0].module_.get_buffer(name))


def test_the_reference_does_not_depend_on_torchs_threads():
    X, y = make_table(70_000, 3)
    before = torch.get_num_threads()
    votes = []
    try:
        for n_threads in (1, 3):
            torch.set_num_threads(n_threads)
            votes.append(
                tb.AdaBoostClassifier(n_estimators=8, algorithm="real", backend="torch").fit(X, y).module_.leaf_values
            )
    finally:
        torch.set_num_threads(before)
    assert torch.equal(*votes)


@pytest.mark.parametrize(("backend", "n_rounds", "threads"), [("numba", 8, (1, 2, 3)), ("torch", 2, (1, 2))])
def test_trees_of_many_leaves_do_not_depend_on_torchs_threads(backend, n_rounds, threads):
    X, y = noisy(3000, n_classes=60)  # torch shares a sum of over 2**15 cells, here leaves x classes, among threads
    tree = tb.DecisionTreeClassifier(min_samples_leaf=2)
    model = tb.AdaBoostClassifier(tree, n_estimators=n_rounds, backend=backend, random_state=0)
    before = torch.get_num_threads()
    errors = []
    try:
        for n_threads in threads:
            torch.set_num_threads(n_threads)
            errors.append(model.fit(X, y).estimator_errors_.tolist())
    finally:
        torch.set_num_threads(before)
    assert model.estimators_[0].get_n_leaves() * 60 > 2**15
    assert errors == errors[:1] * len(threads)


def _fitted_votes(_=None):
    return tb.AdaBoostClassifier(n_estimators=20, n_jobs=2).fit(*make_table(10_000)).estimator_weights_.tolist()


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_fits_work_side_by_side_and_in_a_forked_worker():
    before = torch.get_num_threads()
    expected = _fitted_votes()
    assert torch.get_num_threads() == before
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(_fitted_votes, range(3))) == [expected] * 3
    fork = multiprocessing.get_context("fork")
    loader = torch.utils.data.DataLoader(
        [0], None, num_workers=1, collate_fn=_fitted_votes, multiprocessing_context=fork, timeout=60
    )
    assert list(loader) == [expected]


@every_algorithm
@two_and_more
def test_staged_outputs_are_those_of_shorter_fits(on, algorithm, n_classes):
    X, y = noisy(n_classes=n_classes)
    X[::6, 0], X[:, 1] = np.nan, np.round(X[:, 3])
    options = {"algorithm": algorithm, "categorical_features": [1], **on}
    model, short = (tb.AdaBoostClassifier(n_estimators=n, **options).fit(X, y) for n in (12, 7))
    for method in ("decision_function", "predict_proba", "predict"):
        stages = list(getattr(model, f"staged_{method}")(X))
        assert len(stages) == 12
        np.testing.assert_allclose(stages[6], getattr(short, method)(X), atol=1e-12)
    assert list(model.staged_score(X, y))[6] == short.score(X, y)


def test_the_score_is_the_sum_of_the_learners_votes_and_the_loss_bounds_the_error(on):
    X, y = noisy()
    model = tb.AdaBoostClassifier(**on).fit(X, 2 * y - 1)
    votes = [alpha * stump.predict(X) for alpha, stump in zip(model.estimator_weights_, model.estimators_, strict=True)]
    np.testing.assert_allclose(model.decision_function(X), np.sum(votes, 0), atol=1e-12)
    errors = model.estimator_errors_
    np.testing.assert_allclose(model.loss_curve_, np.cumprod(2 * np.sqrt(errors * (1 - errors))))
    assert (1 - np.array(list(model.staged_score(X, 2 * y - 1))) <= model.loss_curve_).all()
    by_feature = sum(
        a * s.feature_importances_ for a, s in zip(model.estimator_weights_, model.estimators_, strict=True)
    )
    np.testing.assert_allclose(model.feature_importances_, by_feature / by_feature.sum())


@every_algorithm
@two_and_more
def test_warm_start_continues_to_the_same_model(on, algorithm, n_classes):
    X, y = noisy(n_classes=n_classes)
    w = np.arange(len(y)) % 3
    whole = tb.AdaBoostClassifier(algorithm=algorithm, n_estimators=30, **on).fit(X, y, w)
    grown = tb.AdaBoostClassifier(algorithm=algorithm, warm_start=True, **on)
    for n_rounds in (1, 12, 12, 30):
        grown.set_params(n_estimators=n_rounds).fit(X, y, w)
    torch.testing.assert_close(grown.module_.state_dict(), whole.module_.state_dict(), atol=1e-12, rtol=0)
    np.testing.assert_allclose(grown.loss_curve_, whole.loss_curve_)


@every_algorithm
@two_and_more
@pytest.mark.parametrize("patience", [3, 45])
def test_early_stopping_keeps_the_best_round(on, algorithm, n_classes, patience):
    X, y = noisy(400, n_classes=n_classes)
    train = (X[:200], y[:200])
    held_out = (X[200:], y[200:])
    options = {"algorithm": algorithm, "n_estimators": 250, **on}
    model = tb.AdaBoostClassifier(early_stopping_rounds=patience, **options).fit(*train, eval_set=held_out)
    assert model.stop_reason_ == "early_stopping"
    assert len(model.estimator_weights_) == model.best_iteration_ == len(model.validation_errors_) - patience
    full = tb.AdaBoostClassifier(**options).set_params(n_estimators=model.best_iteration_ + patience).fit(*train)
    accuracies = list(full.staged_score(*held_out))
    assert model.validation_errors_ == pytest.approx(1 - np.array(accuracies))
    assert model.best_iteration_ == np.argmax(accuracies) + 1
    assert model.score(*held_out) == max(accuracies)


def test_an_eval_set_alone_only_watches():
    X, y = noisy()
    model = tb.AdaBoostClassifier(n_estimators=40).fit(X[:200], y[:200], eval_set=[(X[200:], y[200:])])
    assert len(model.estimators_) == len(model.validation_errors_) == 40


@pytest.mark.parametrize(
    ("options", "extra", "named"),
    [
        ({"n_estimators": 0}, {}, "n_estimators must be a whole number"),
        ({"n_estimators": 2.5}, {}, "n_estimators must be a whole number"),
        ({"learning_rate": float("nan")}, {}, "learning_rate must be above 0"),
        ({"algorithm": "SAMME.R"}, {}, "algorithm must be one of"),
        ({"estimator": tb.DecisionStumpClassifier("gain")}, {}, "criterion must be one of"),
        ({"backend": "cython"}, {}, "backend must be one of"),
        ({"device": "cuda:99"}, {}, "device='cuda:99' cannot be used"),
        ({"n_jobs": 0}, {}, "n_jobs must be"),
        ({"verbose": "yes"}, {}, "verbose must be"),
        ({"categorical_features": ["colour"]}, {}, "categorical_features names 'colour'"),
        ({"early_stopping_rounds": 5}, {}, "pass eval_set"),
        ({}, {"eval_set": ([[0, 1]], [0])}, "In eval_set: X has 2 features"),
        ({}, {"eval_set": ([[0, 1, 2, 3]], ["0"])}, "In eval_set: y has labels such as '0'"),
        ({"warm_start": True, "n_estimators": 3}, {}, "less than the 50 rounds"),
        ({"warm_start": True, "algorithm": "real"}, {}, "same algorithm"),
    ],
)
def test_a_refused_fit_names_its_cause_and_keeps_the_last_model(options, extra, named):
    X, y = noisy()
    model = tb.AdaBoostClassifier().fit(X, y)
    expected = model.predict_proba(X)
    original = model.get_params()
    with pytest.raises(ValueError, match=named):
        model.set_params(**options).fit(X, 1 - y, **extra)
    np.testing.assert_array_equal(model.set_params(**original).predict_proba(X), expected)


@pytest.mark.parametrize(
    ("verbose", "terminal", "shown"),
    [("auto", True, True), ("auto", False, False), (True, False, True), (0, True, False)],
)
def test_the_progress_bar_shows_on_a_terminal_or_when_asked(monkeypatch, verbose, terminal, shown):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(runtime, "QUIET_SECONDS", 0)
    tb.AdaBoostClassifier(verbose=verbose).fit(*noisy())
    assert ("50/50" in stream.getvalue()) == shown


def test_staged_scores_read_a_dataset():
    X, y = noisy()
    model = tb.AdaBoostClassifier(n_estimators=3).fit(X, y)
    expected = [np.mean(predictions == y) for predictions in model.staged_predict(X)]
    assert list(model.staged_score(TensorDataset(torch.tensor(X), torch.tensor(y)))) == pytest.approx(expected)

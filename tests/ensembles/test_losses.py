"""Gradient boosting's built-in losses and offsets, against scikit-learn and XGBoost and on hard inputs."""

import pickle
from functools import partial

import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar
from scipy.special import expit, huber, softmax
from sklearn import metrics
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor

import torch_boost as tb
from experiments.reproductions import held_out_loss
from tests.ensembles.gradient_cases import UNREGULARISED, make, never_rises, positive_table, regressor, table
from torch_boost.kernels.cpu.runtime import threads


def mean_huber_loss(y, predicted, sample_weight=None):
    return np.average(huber(0.5, y - predicted), weights=sample_weight)


MEASURES = {
    "squared_error": metrics.mean_squared_error,
    "absolute_error": metrics.mean_absolute_error,
    "huber": mean_huber_loss,
    "quantile": partial(metrics.mean_pinball_loss, alpha=0.8),
    "poisson": metrics.mean_poisson_deviance,
    "gamma": metrics.mean_gamma_deviance,
    "tweedie": partial(metrics.mean_tweedie_deviance, power=1.3),
}
LOG_LINKS = ("poisson", "gamma", "tweedie")
ROBUST = ("absolute_error", "huber", "quantile")
every_loss = pytest.mark.parametrize("loss", MEASURES)


def median_positive(y, weights=None):
    """Return the target in whose unit the penalties of the Poisson and Tweedie losses are measured."""
    weights = np.ones(len(y)) if weights is None else weights
    return float(np.quantile(y, 0.5, weights=weights * (y > 0), method="inverted_cdf"))


@pytest.mark.parametrize("loss", ["absolute_error", "quantile", "poisson", "gamma"])
def test_predictions_are_those_of_scikit_learns_histograms(loss):
    """On this table no split turns on the one row that lies on the starting quantile, whose gradient differs."""
    X, y, weights = positive_table(600, seed=1)
    shared = {"max_depth": 3, "learning_rate": 0.3}
    l2 = median_positive(y, weights) if loss == "poisson" else 1.0
    reference = HistGradientBoostingRegressor(loss, quantile=0.8, max_iter=8, l2_regularization=l2, **shared)
    reference.fit(X, y, weights)
    np.testing.assert_allclose(regressor(loss, **shared).fit(X, y, weights).predict(X), reference.predict(X), rtol=1e-5)


def exponential_derivatives(y, raw):
    losses = np.exp((0.5 - y) * raw)
    return (0.5 - y) * losses, losses / 4


@pytest.mark.parametrize(
    ("loss", "objective"),
    [("tweedie", "reg:tweedie"), ("log_loss", "binary:logistic"), ("exponential", exponential_derivatives)],
)
def test_scores_with_an_offset_are_those_of_xgboosts_exact_method(loss, objective):
    xgboost = pytest.importorskip("xgboost")
    X, y, _ = positive_table(600)
    offset = np.random.default_rng(1).normal(size=600) / 2
    if loss == "tweedie":
        model = regressor(loss)
        y = np.where(y > 2, y, 0.0)
        unit = median_positive(y) ** (2 - 1.3)
        xgboost_only = {"tweedie_variance_power": 1.3, "reg_lambda": unit, "min_child_weight": 5 * unit}
    else:
        model = make(2, loss=loss)
        y = y > 3
        xgboost_only = {"min_child_weight": 5}

    shared = {"n_estimators": 8, "max_depth": 3, "learning_rate": 0.3}
    model.set_params(min_child_weight=5)
    start = clone(model).set_params(learning_rate=1e-300).fit(X, y, offset=offset).raw_predict(X, offset=offset)
    ours = model.set_params(min_samples_leaf=1, **shared).fit(X, y, offset=offset).raw_predict(X, offset=offset)
    reference = xgboost.XGBRegressor(objective=objective, tree_method="exact", n_jobs=1, **xgboost_only, **shared)
    reference.fit(X, y, base_margin=start)
    np.testing.assert_allclose(ours, reference.predict(X, output_margin=True, base_margin=start), atol=1e-4)


def minimum_of(measure):
    return minimize_scalar(measure, bounds=(-20, 20), method="bounded", options={"xatol": 1e-10}).fun


@every_loss
def test_the_start_is_the_constant_of_minimum_loss_beside_the_offset(loss):
    X, y, weights = positive_table()
    link = np.exp if loss in LOG_LINKS else np.asarray
    model = regressor(loss, n_estimators=1, learning_rate=1e-300).fit(X, y, weights, offset=X[:, 2])
    measure = partial(MEASURES[loss], y, sample_weight=weights)
    best = minimum_of(lambda start: measure(link(start + X[:, 2])))
    assert measure(model.predict(X, offset=X[:, 2])) <= best + 1e-12


@pytest.mark.parametrize(("loss", "n_classes"), [("log_loss", 2), ("log_loss", 3), ("exponential", 2)])
def test_classes_start_where_the_gradients_cancel_and_every_method_takes_the_offset(loss, n_classes):
    X, y = table(n_classes)
    offset = 3 + 2 * (X[:, :3] if n_classes > 2 else X[:, 2])
    start = make(n_classes, loss=loss, learning_rate=1e-300).fit(X, y, offset=offset).raw_predict(X, offset=offset)
    if loss == "exponential":
        gradients, _ = exponential_derivatives(y, start)
    elif n_classes > 2:
        gradients = softmax(start, 1) - np.eye(3)[y]
    else:
        gradients = expit(start) - y
    np.testing.assert_allclose(gradients.mean(0), 0, atol=1e-7)

    model = make(n_classes, loss=loss).fit(X, y, offset=offset)
    raw = model.decision_function(X) + offset
    probabilities = softmax(raw if n_classes > 2 else np.c_[0 * raw, raw], 1)
    expected = {"decision_function": raw, "predict_proba": probabilities, "predict": probabilities.argmax(1)}
    for name, values in expected.items():
        np.testing.assert_allclose(getattr(model, name)(X, offset=offset), values)
        np.testing.assert_allclose(list(getattr(model, f"staged_{name}")(X, offset=offset))[-1], values)
    np.testing.assert_allclose(model.predict_log_proba(X, offset=offset), np.log(probabilities), atol=1e-12)
    accuracy = pytest.approx((probabilities.argmax(1) == y).mean())
    assert model.score(X, y, offset=offset) == list(model.staged_score(X, y, offset=offset))[-1] == accuracy


@pytest.mark.parametrize("delta", [0.5, None])
def test_huber_splits_on_clipped_residuals_and_each_leaf_has_the_minimum_loss(delta):
    X, y, weights = positive_table()
    model = regressor("huber", huber_delta=delta, n_estimators=2, learning_rate=1, l2_regularization=0)
    first, second = model.fit(X, y, weights).staged_predict(X)
    if delta is None:
        delta = np.quantile(abs(y - first), 0.9, weights=weights, method="inverted_cdf")
    tree = tb.DecisionTreeRegressor(max_depth=3, min_samples_leaf=20).fit(X, (y - first).clip(-delta, delta), weights)
    np.testing.assert_array_equal(model.apply(X)[:, 1], tree.apply(X))
    np.testing.assert_allclose(np.bincount(tree.apply(X), weights * (y - second).clip(-delta, delta)), 0, atol=1e-6)


@every_loss
def test_the_curves_the_module_a_file_and_a_warm_start_describe_one_model(loss, tmp_path):
    X, y, weights = positive_table()
    X_val, y_val, _ = positive_table(seed=1)
    fit = {"sample_weight": weights, "offset": X[:, 2] / 4, "eval_set": (X_val, y_val, weights, X_val[:, 2] / 4)}
    model = regressor(loss, subsample=0.7).fit(X, y, **fit)
    for curve, rows, truth in ((model.loss_curve_, X, y), (model.validation_errors_, X_val, y_val)):
        stages = model.staged_predict(rows, offset=rows[:, 2] / 4)
        np.testing.assert_allclose(curve, [MEASURES[loss](truth, stage, sample_weight=weights) for stage in stages])
    np.testing.assert_allclose(model.module_(torch.tensor(X)), model.predict(X))

    regressor(loss, subsample=0.7, n_estimators=3).fit(X, y, **fit).save(tmp_path / "model")
    grown = tb.load(tmp_path / "model").set_params(n_estimators=8, warm_start=True).fit(X, y, **fit)
    np.testing.assert_allclose(grown.predict(X), model.predict(X))


@every_loss
def test_integer_weights_are_repeated_rows_and_a_row_without_weight_may_hold_anything(loss):
    X, y, _ = positive_table()
    counts = np.random.default_rng(0).poisson(1, 300)
    model = regressor(loss, huber_delta=None, n_estimators=4, **UNREGULARISED)
    rows = np.arange(300).repeat(counts)
    expected = clone(model).fit(X[rows], y[rows], offset=X[rows, 2]).predict(X)
    model.fit(X, np.where(counts, y, -1e300), counts, offset=np.where(counts, X[:, 2], 1e300))
    np.testing.assert_allclose(model.predict(X), expected, rtol=1e-6)


@pytest.mark.parametrize("loss", ["huber", "quantile", "poisson"])
def test_the_scale_of_the_weights_does_not_matter(loss):
    X, y, _ = positive_table()
    model = regressor(loss, huber_delta=None, n_estimators=3)
    expected = model.fit(X, y).predict(X)
    for weight in (1 / 300, 1e6):
        np.testing.assert_allclose(model.fit(X, y, weight).predict(X), expected)


@pytest.mark.parametrize("loss", ["huber", "quantile", "tweedie"])
def test_back_ends_threads_and_batches_fit_one_model(device, loss, monkeypatch):
    X, y, _ = positive_table()
    model = regressor(loss, huber_delta=None, n_estimators=3)
    bag = tb.BaggingRegressor(model, 2, backend="torch", device=device, random_state=0).fit(X, y)
    for member, rows in zip(bag.estimators_, bag.estimators_samples_, strict=True):
        np.testing.assert_allclose(member.predict(X), clone(model).fit(X[rows], y[rows]).predict(X), rtol=1e-6)

    X, y, _ = positive_table(20_000)
    X = X[:, :1]
    monkeypatch.setattr(threads, "CELLS_PER_THREAD", 1000)
    one_thread = model.set_params(n_estimators=1, n_jobs=1).fit(X, y).predict(X[:99])
    two_threads = model.set_params(n_jobs=2).fit(X, y).predict(X[:99])
    np.testing.assert_array_equal(one_thread, two_threads)


@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize("loss", LOG_LINKS)
def test_a_model_under_a_log_link_does_not_depend_on_the_targets_unit(loss, backend):
    X, y, weights = positive_table()
    if loss != "gamma":
        y = np.where(y > 2, y, 0.0)
    model = regressor(loss, n_estimators=4, backend=backend, min_child_weight=15, min_gain=0.5, l1_regularization=0.5)
    expected = model.fit(X, y, weights).predict(X)
    assert expected.max() > 1.5 * expected.min()

    units = np.array([1e-30, 1e-5, 1e9])
    model.fit(X, y[:, None] * units, weights)
    predicted = model.predict(X)
    np.testing.assert_allclose(predicted / units, np.tile(expected[:, None], 3))
    deviances = [MEASURES[loss](y * unit, predicted[:, i], sample_weight=weights) for i, unit in enumerate(units)]
    assert model.loss_curve_[-1] == pytest.approx(np.mean(deviances))


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_tiny_rates_that_are_weighted_by_exposure_are_learned(loss):
    rng = np.random.default_rng(0)
    X = rng.random((1000, 2))
    people = rng.uniform(2e5, 1e6, 1000)
    rate = 1e-5 * np.exp(2 * X[:, 0])
    model = tb.GradientBoostingRegressor(loss=loss).fit(X, rng.poisson(rate * people) / people, people)
    assert model.score(X, rate) > 0.9


def test_the_penalty_on_rare_counts_is_one_event_as_in_scikit_learn():
    X, y, _ = positive_table(2000)
    counts = np.random.default_rng(0).poisson(y / 50)
    shared = {"loss": "poisson", "max_depth": 2, "l2_regularization": 1.0}
    expected = HistGradientBoostingRegressor(max_iter=8, **shared).fit(X, counts).predict(X)
    np.testing.assert_allclose(make(0, **shared).fit(X, counts).predict(X), expected, rtol=1e-5)


@pytest.mark.parametrize("has_offset", [False, True])
@pytest.mark.parametrize("loss", [*MEASURES, torch.nn.L1Loss(reduction="none")], ids=str)
def test_a_warm_start_is_one_longer_fit_to_the_last_bit(loss, has_offset):
    """At a rate of 1 a quantile hits rows, so that the rounding of their raw scores decides their gradients."""
    X, y, _ = positive_table()
    offset = X[:, 3] / 3 if has_offset else None
    model = regressor(loss, huber_delta=None, learning_rate=1, subsample=0.9)
    whole = clone(model).fit(X, y, offset=offset)
    model.set_params(n_estimators=4).fit(X, y, offset=offset)
    model.set_params(n_estimators=8, warm_start=True).fit(X, y, offset=offset)
    np.testing.assert_array_equal(model.predict(X), whole.predict(X))


@pytest.mark.parametrize("loss", ROBUST)
@pytest.mark.parametrize("sign", [-1, 1])
def test_robust_losses_ignore_one_huge_target(loss, sign):
    X, y, _ = positive_table()
    model = regressor(loss, huber_delta=None)
    large = model.fit(X, np.append(y[:-1], sign * 1e3)).predict(X)
    huge = model.fit(X, np.append(y[:-1], sign * 1e12)).predict(X)
    np.testing.assert_allclose(huge, large, rtol=1e-6)


@pytest.mark.parametrize("loss", ROBUST)
def test_targets_that_are_nearly_all_alike_are_still_learned(loss):
    X = np.arange(1000.0)[:, None]
    y = np.where(X[:, 0] >= 950, 5.0, 0.0)
    model = regressor(loss, huber_delta=None, learning_rate=0.5, n_estimators=12, max_bins=None).fit(X, y)
    np.testing.assert_allclose(model.predict(X), y, atol=0.05)


@pytest.mark.parametrize("loss", LOG_LINKS)
@pytest.mark.parametrize("kind", ["few", "nine orders", "none"])
@pytest.mark.filterwarnings("ignore:No tree has a split")
def test_hard_counts_give_finite_predictions(loss, kind):
    X = np.arange(20_000.0)[:, None]
    targets = {
        "few": np.where(X[:, 0] < 2, 1e4, 0.0),
        "nine orders": 10 ** (X[:, 0] % 5000 / 555),
        "none": np.zeros(len(X)),
    }
    y = targets[kind]
    if loss == "gamma":
        y += 1e-9
    model = regressor(loss, learning_rate=1, n_estimators=6, **UNREGULARISED).fit(X, y)
    assert never_rises(model.loss_curve_ + 1e-9)
    assert 0 <= model.predict(X).min() <= model.predict(X).max() < 1e3 * (y.max() + 1e-9)


def test_exponential_loss_stays_finite_on_separable_rows():
    X = np.arange(30.0)[:, None]
    y = np.arange(30) > 10
    model = make(2, loss="exponential", n_estimators=60, learning_rate=30, **UNREGULARISED).fit(X, y)
    assert never_rises(model.loss_curve_)
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], y, atol=1e-12)


def test_several_quantiles_are_the_single_ones_put_in_order(tmp_path):
    X, y, _ = positive_table()
    levels = [0.55, 0.45, 0.5]
    model = regressor("quantile", quantile=levels, learning_rate=0.5).fit(X, y, eval_set=(X, y))
    singles = np.stack([clone(model).set_params(quantile=level).fit(X, y).predict(X) for level in levels], 1)
    expected = np.sort(singles)[:, [2, 0, 1]]
    assert (singles != expected).any()
    np.testing.assert_allclose(model.raw_predict(X), singles)

    model.save(tmp_path / "model")
    for copy in (model, tb.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy.predict(X), expected)
        np.testing.assert_allclose(copy.module_(torch.tensor(X)), expected)
        np.testing.assert_allclose(list(copy.staged_predict(X))[-1], expected)

    def mean_over_levels(measure):
        return np.mean([measure(y, column, alpha=level) for column, level in zip(expected.T, levels, strict=True)])

    assert model.score(X, y) == pytest.approx(mean_over_levels(metrics.d2_pinball_score))
    assert model.validation_errors_[-1] == pytest.approx(mean_over_levels(metrics.mean_pinball_loss))

    one = regressor("quantile", quantile=[0.5]).fit(X, y)
    assert one.predict(X).shape == one.module_(torch.tensor(X)).shape == (300, 1)
    with pytest.raises(ValueError, match="cannot have several quantiles"):
        tb.BaggingRegressor(model).fit(X, y)
    with pytest.raises(ValueError, match="same loss, quantile"):
        model.set_params(quantile=[0.1, 0.2, 0.3], warm_start=True, n_estimators=9).fit(X, y)


def test_a_90_percent_interval_covers_most_of_californias_test_rows(shared_data):
    X, y, n_train = held_out_loss.public(shared_data, "california")
    model = tb.GradientBoostingRegressor(loss="quantile", quantile=[0.05, 0.95], n_estimators=200)
    low, high = model.fit(X[:n_train], y[:n_train]).predict(X[n_train:]).T
    assert 0.83 <= ((low <= y[n_train:]) & (y[n_train:] <= high)).mean() <= 0.92


def test_held_out_rows_keep_their_offsets_and_rows_without_one_are_refused():
    X, y = table(0)
    model = make(0, validation_fraction=0.3)
    offset = 100 * X[:, 2]
    expected = clone(model).fit(X, y).validation_errors_
    np.testing.assert_allclose(model.fit(X, y + offset, offset=offset).validation_errors_, expected)
    model.fit(X, y + offset, offset=offset, X_val=X, y_val=y + offset, offset_val=offset)
    assert model.validation_errors_[-1] < 1
    with pytest.raises(ValueError, match="the validation rows have none"):
        model.fit(X, y + offset, offset=offset, eval_set=(X, y))
    with pytest.raises(ValueError, match="Only gradient boosting takes an offset"):
        tb.AdaBoostRegressor().fit(X, y, eval_set=(X, y, None, offset))


@pytest.mark.parametrize(
    ("options", "fit", "message"),
    [
        ({"loss": "poisson"}, {"y": [1, -2, 3]}, "y holds -2, but the Poisson loss needs targets of at least 0"),
        ({"loss": "tweedie"}, {"y": [1, -2, 3]}, "y holds -2, but the Tweedie loss"),
        ({"loss": "gamma"}, {"y": [1, 0, 3]}, "y holds 0, but the gamma loss needs targets above 0"),
        ({"loss": "gamma"}, {"eval_set": ([[0]], [0])}, "In the validation rows: y holds 0"),
        ({"loss": "exponential"}, {}, "loss, unless it is a torch function or a distribution .* must be one of"),
        ({"quantile": 1}, {}, "quantile must be a level between 0 and 1"),
        ({"quantile": []}, {}, "quantile must be"),
        ({"quantile": [0.5, 0.5]}, {}, "quantile names a level twice"),
        ({"loss": "quantile", "quantile": [0.1, 0.9]}, {"y": np.ones((3, 2))}, "Several quantiles need one target"),
        ({"loss": "quantile", "quantile": [0.1, 0.9], "scoring": "r2"}, {}, "but there are several quantiles"),
        ({"huber_delta": 0}, {}, "huber_delta must be above 0"),
        ({"tweedie_power": 0.5}, {}, "tweedie_power must be from 1"),
        ({}, {"offset": [0, 1]}, r"offset has shape \(2,\), but X has 3 rows"),
        ({}, {"offset": np.ones((3, 2))}, "offset has 2 columns"),
        ({}, {"offset": [0, -np.inf, 0]}, "offset is NaN or infinite in row 1"),
        ({}, {"offset": ["a", "b", "c"]}, "offset must hold numbers"),
        ({}, {"eval_set": ([[0]], [1], None, [[0, 0]])}, "In the validation rows: offset has 2 columns"),
        ({}, {"offset": [0, 1e200, 0]}, "The loss is inf in row"),
    ],
)
def test_bad_input_is_refused_by_name(options, fit, message):
    arguments = {"X": [[0], [1], [2]], "y": [1, 2, 3]} | fit
    with pytest.raises(ValueError, match=message):
        make(0, **options).fit(**arguments)


def test_exponential_loss_refuses_three_classes():
    with pytest.raises(ValueError, match="is for two classes, but y has 3"):
        make(3, loss="exponential").fit(*table(3))


@pytest.mark.parametrize("setting", [{"quantile": [0.5, 0.9]}, {"huber_delta": 1}, {"tweedie_power": 1.1}])
def test_a_setting_without_its_loss_is_refused(setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} has no effect.*Set loss="):
        make(0, n_estimators=1, **setting).fit(*table(0))


def test_three_classes_refuse_an_offset_that_would_shift_them_all():
    X, y = table(3)
    model = make(3, n_estimators=1)
    for call in (
        lambda: model.fit(X, y, offset=X[:, 2]),
        lambda: model.fit(X, y, eval_set=(X, y, None, X[:, 2])),
        lambda: model.fit(X, y, offset=0).predict_proba(X, offset=X[:, 2]),
    ):
        with pytest.raises(ValueError, match="a column for each class"):
            call()

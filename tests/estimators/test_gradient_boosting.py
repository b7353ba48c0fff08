"""Gradient boosting against XGBoost, on hard inputs, and as a member of other ensembles."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import KFold, cross_val_predict

import torch_boost as tb
from experiments.reproductions import held_out_loss
from tests import zoo
from tests.ensembles.gradient_cases import UNREGULARISED, make, never_rises, table
from tests.tables import noisy
from torch_boost.ensembles.losses import CLASSIFICATION_LOSSES, REGRESSION_LOSSES

every_task = pytest.mark.parametrize("n_classes", [0, 2, 3])


def loss(model, X, y, weights=None):
    if hasattr(model, "classes_"):
        return log_loss(y, model.predict_proba(X), sample_weight=weights)
    return mean_squared_error(y, model.predict(X), sample_weight=weights)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n_classes", [0, 2])
def test_training_scores_are_those_of_xgboosts_exact_method(n_classes, weighted):
    xgboost = pytest.importorskip("xgboost")
    X, y = table(n_classes, 1500)
    rng = np.random.default_rng(1)
    X = X.astype(np.float32)
    weights = rng.uniform(0.5, 1.5, len(y)) if weighted else np.ones(len(y))
    X[rng.random(len(y)) < 0.1, 0] = np.nan
    weights = weights / weights.mean()
    shared = {"n_estimators": 12, "max_depth": 4, "learning_rate": 0.3, "min_child_weight": 5}
    ours = make(n_classes, min_samples_leaf=1, l2_regularization=2, max_bins=None, **shared).fit(X, y, weights)
    kind = xgboost.XGBClassifier if n_classes else xgboost.XGBRegressor
    start = np.average(y, weights=weights)
    reference = kind(tree_method="exact", reg_lambda=2, base_score=start, n_jobs=1, **shared)
    reference.fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(ours.raw_predict(X), reference.predict(X, output_margin=True), rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", held_out_loss.PUBLIC)
def test_the_held_out_loss_is_at_most_3_percent_above_xgboosts(shared_data, name):
    pytest.importorskip("xgboost")
    ours, reference = held_out_loss.beside_xgboost(held_out_loss.public(shared_data, name), n_rounds=12)
    assert ours <= 1.03 * reference


@every_task
def test_the_back_ends_and_thread_counts_fit_one_model(device, n_classes):
    X, y = table(n_classes)
    options = {"subsample": 0.7, "max_features": 2, "max_leaf_nodes": 6}
    expected = make(n_classes, n_jobs=1, **options).fit(X, y).raw_predict(X)
    twin = make(n_classes, backend="torch", device=device, **options).fit(X, y)
    np.testing.assert_allclose(twin.raw_predict(X), expected, atol=1e-9)

    X, y = table(n_classes, 30_000)
    one_thread = make(n_classes, n_estimators=2, n_jobs=1, **options).fit(X, y)
    three_threads = make(n_classes, n_estimators=2, n_jobs=3, **options).fit(X, y)
    np.testing.assert_array_equal(three_threads.raw_predict(X), one_thread.raw_predict(X))


@every_task
def test_the_records_and_the_trees_describe_the_model(n_classes):
    X, y = table(n_classes)
    weights = np.linspace(0, 3, 300)
    model = make(n_classes, subsample=0.8).fit(X, y, weights)
    assert model.loss_curve_[-1] == pytest.approx(loss(model, X, y, weights))
    trees = np.reshape(model.estimators_, (8, -1))
    added = np.array([[tree.predict(X) for tree in round_trees] for round_trees in trees])
    np.testing.assert_allclose(added.sum(0).T.squeeze(), model.raw_predict(X), atol=1e-12)
    leaves = np.array([[tree.apply(X) for tree in round_trees] for round_trees in trees])
    np.testing.assert_array_equal(leaves.transpose(2, 0, 1).squeeze(), model.apply(X))


def test_importances_are_xgboosts_total_gains():
    xgboost = pytest.importorskip("xgboost")
    X, y = table(0)
    shared = {"n_estimators": 5, "max_depth": 3, "learning_rate": 0.3, "min_child_weight": 20}
    reference = xgboost.XGBRegressor(tree_method="exact", importance_type="total_gain", n_jobs=1, **shared).fit(X, y)
    ours = make(0, max_bins=None, **shared).fit(X, y)
    np.testing.assert_allclose(ours.feature_importances_, reference.feature_importances_, atol=1e-5)


@pytest.mark.parametrize(("n_classes", "n_rounds"), [(2, 1200), (3, 150)])
def test_separable_rows_without_a_penalty_stay_finite(n_classes, n_rounds):
    X = np.arange(30.0)[:, None]
    y = np.arange(30) * n_classes // 30
    model = make(n_classes, n_estimators=n_rounds, learning_rate=1, **UNREGULARISED).fit(X, y)
    assert never_rises(model.loss_curve_)
    assert np.isfinite(model.raw_predict(X)).all()
    np.testing.assert_allclose(model.predict_proba(X), np.eye(n_classes)[y], atol=1e-12)


@pytest.mark.parametrize("guards", [{}, UNREGULARISED], ids=["default", "unguarded"])
@pytest.mark.parametrize(("n_rows", "n_classes"), [(100_000, 2), (1000, 100)])
def test_rare_classes_at_a_rate_of_1_have_no_runaway_leaves(n_rows, n_classes, guards):
    X, y = noisy(n_rows, n_classes=n_classes)
    if n_classes == 2:
        y = np.arange(n_rows) == 7
    model = make(n_classes, n_estimators=5, learning_rate=1, **guards).fit(X, y)
    priors = np.bincount(y) / n_rows
    starting_loss = -priors @ np.log(priors)
    assert never_rises(np.append(starting_loss, model.loss_curve_))
    assert np.abs(model.raw_predict(X)).max() < 100


@every_task
def test_a_rate_of_30_still_descends(n_classes):
    assert never_rises(make(n_classes, learning_rate=30, n_estimators=20).fit(*table(n_classes)).loss_curve_)


@pytest.mark.parametrize(("scale", "shift"), [(1e-30, 0), (1e30, 0), (1, 1e9)])
def test_scaled_or_shifted_targets_give_the_same_trees(scale, shift):
    X, y = table(0)
    plain = make(0).fit(X, y)
    model = make(0).fit(X, y * scale + shift)
    np.testing.assert_array_equal(model.apply(X), plain.apply(X))
    np.testing.assert_allclose((model.predict(X) - shift) / scale, plain.predict(X), atol=1e-12 + 1e-14 * shift)


def test_one_huge_target_is_fitted_until_its_loss_would_overflow():
    X, y = table(0)
    y[3] = 1e12
    model = make(0).fit(X, y)
    assert never_rises(model.loss_curve_)
    assert model.predict(X)[3] == model.predict(X).max() < 1e12
    with pytest.raises(ValueError, match=r"y holds 1e\+200, whose loss would overflow"):
        model.fit(X, y.clip(max=1) * 1e200)


@every_task
def test_only_the_ratios_of_weights_matter(n_classes):
    X, y = table(n_classes)
    expected = make(n_classes).fit(X, y).raw_predict(X)
    for size in (1 / 300, 1e6):
        np.testing.assert_allclose(make(n_classes).fit(X, y, np.full(300, size)).raw_predict(X), expected, atol=1e-12)


def test_a_round_draws_its_fraction_of_the_rows_afresh():
    X = np.arange(2000.0)[:, None]
    y = np.random.default_rng(0).normal(size=2000)
    model = make(0, n_estimators=2, max_depth=None, learning_rate=1, subsample=0.3, max_bins=None, **UNREGULARISED)
    model.fit(X, y)
    first, second = (np.isclose(stage, y, rtol=0, atol=1e-12) for stage in model.staged_predict(X))
    assert first.mean() == pytest.approx(0.3, abs=0.03)  # a full tree reproduces the rows that it was given
    assert second[~first].mean() == pytest.approx(0.3, abs=0.03)
    assert not np.array_equal(clone(model).set_params(random_state=1).fit(X, y).predict(X), model.predict(X))


@every_task
def test_draws_survive_a_warm_start_from_a_file_and_rows_without_weight(n_classes, tmp_path):
    X, y = table(n_classes)
    options = {"subsample": 0.6, "max_features": 2}
    has_weight = np.arange(300) % 5 > 0
    whole = make(n_classes, **options).fit(X[has_weight], y[has_weight])
    make(n_classes, n_estimators=3, **options).fit(X, y, has_weight).save(tmp_path / "model")
    grown = tb.load(tmp_path / "model").set_params(n_estimators=8, warm_start=True).fit(X, y, has_weight)
    np.testing.assert_allclose(grown.raw_predict(X), whole.raw_predict(X), atol=1e-12)
    np.testing.assert_allclose(grown.loss_curve_, whole.loss_curve_)
    np.testing.assert_allclose(grown.feature_importances_, whole.feature_importances_)


@every_task
def test_after_early_stopping_everything_uses_the_best_round(n_classes, tmp_path):
    X, y = table(n_classes)
    held_out = table(n_classes, seed=1)
    model = make(n_classes, n_estimators=500, learning_rate=0.5, min_samples_leaf=2, early_stopping_rounds=5)
    model.fit(X, y, eval_set=held_out).save(tmp_path / "model")
    best = model.best_iteration_
    short = clone(model).set_params(n_estimators=best, early_stopping_rounds=None).fit(X, y)
    assert (model.stop_reason_, len(model.validation_errors_)) == ("early_stopping", best + 5)
    assert model.validation_errors_.min() == pytest.approx(loss(short, *held_out))
    assert len(model.estimators_) == len(model.loss_curve_) == len(list(model.staged_predict(X))) == best
    for actual in (model.raw_predict(X), tb.load(tmp_path / "model").raw_predict(X), model.module_(torch.tensor(X))):
        np.testing.assert_array_equal(actual, short.raw_predict(X))
    np.testing.assert_allclose(model.feature_importances_, short.feature_importances_)


@every_task
def test_a_bagged_member_is_the_model_of_its_drawn_rows(n_classes):
    X, y = table(n_classes, 255)  # few enough rows for a bin each
    member = make(n_classes)
    kind = tb.BaggingClassifier if n_classes else tb.BaggingRegressor
    bag = kind(member, 3, random_state=0).fit(X, y)
    alone = [zoo.outputs(clone(member).fit(X[rows], y[rows]), X) for rows in bag.estimators_samples_]
    np.testing.assert_allclose([zoo.outputs(fitted, X) for fitted in bag.estimators_], alone, atol=1e-9)


@pytest.mark.parametrize("kind", [tb.BlendingRegressor, tb.StackingRegressor])
def test_blends_and_stacks_score_it_on_rows_that_it_has_not_seen(kind):
    data = held_out_loss.generated(301, 6)
    folds = KFold(3)
    member = make(0, max_bins=None)
    X = data.X[:301]
    y = data.y[:301] + data.X["x0"][:301]
    model = kind([("boosted", member), ("tree", zoo.SMALL)], cv=folds).fit(X, y)
    expected = cross_val_predict(member, X, y, cv=folds)
    np.testing.assert_allclose(model.oof_predictions_[0].ravel(), expected, atol=1e-9)
    np.testing.assert_allclose(model.estimators_[0].predict(X), clone(member).fit(X, y).predict(X), atol=1e-9)


def test_thousands_of_rare_levels_without_signal_cost_next_to_nothing():
    data = held_out_loss.generated(20_000, 2000, effect=0)
    model = tb.GradientBoostingClassifier(n_estimators=40)
    assert data.loss(model) < 1.002 * data._replace(X=data.X.drop(columns="level")).loss(model)


@pytest.mark.parametrize(("n_rows", "n_levels"), [(300, 4), (8000, 100), (20_000, 400)])
def test_categories_with_signal_beat_arbitrary_codes_in_small_tables_too(n_rows, n_levels):
    data = held_out_loss.generated(n_rows, n_levels)
    model = tb.GradientBoostingClassifier(n_estimators=40)
    assert data.loss(model) < held_out_loss.as_codes(data, ["level"]).loss(model)


def test_a_trees_memory_and_file_do_not_grow_as_splits_times_levels(tmp_path):
    rng = np.random.default_rng(0)
    n_levels = 5000
    X = rng.permutation(np.arange(4.0 * n_levels) % n_levels)[:, None]
    tree = tb.DecisionTreeRegressor(categorical_features=[0]).fit(X, rng.normal(size=len(X)))
    tree.predict(X)
    tree.save(tmp_path / "tree")
    assert tree.get_n_leaves() == n_levels  # so a bit for each split and level would take 625 bytes a leaf
    assert (tmp_path / "tree").stat().st_size < 200 * n_levels
    assert held_bytes(tree.module_, set()) < 400 * n_levels


def held_bytes(value, seen):
    """Add up the arrays that an object holds, the tables that it derived for predicting too."""
    if id(value) in seen:
        return 0
    seen.add(id(value))
    if isinstance(value, np.ndarray | torch.Tensor):
        return value.nbytes
    if isinstance(value, list | tuple):
        parts = value
    else:
        contents = getattr(value, "__dict__", value)
        parts = contents.values() if isinstance(contents, dict) else ()
    return sum(held_bytes(part, seen) for part in parts)


@every_task
def test_analyses_show_errors_and_add_up_to_the_raw_score(n_classes):
    X, y = table(n_classes)
    held_out = table(n_classes, seed=1)
    model = make(n_classes, max_depth=1).fit(X, y, eval_set=held_out)
    np.testing.assert_allclose(tb.analysis.contributions(model, X).sum(1), model.raw_predict(X), atol=1e-12)
    recorded = tb.analysis.error_curves(model, X, y)
    recomputed = tb.analysis.error_curves(model, X, y, eval_set=held_out)
    assert list(recorded) == (["training"] if n_classes else ["training", "validation"])  # a log loss is no error
    np.testing.assert_allclose(recorded, recomputed[list(recorded)])
    for refused in (tb.analysis.bounds, tb.analysis.ambiguity, tb.analysis.out_of_bag_curve):
        with pytest.raises(tb.analysis.NotApplicableError, match="which this GradientBoosting"):
            refused(model, X, y)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("loss", "squared_error"),
        ("subsample", 0),
        ("subsample", 1.5),
        ("learning_rate", np.nan),
        ("l2_regularization", -1),
        ("min_child_weight", np.inf),
        ("min_gain", "0"),
        ("category_smoothing", -1),
        ("min_samples_leaf", "Auto"),
        ("min_samples_category", "most"),
        ("min_samples_category", 0),
        ("max_leaf_nodes", 1),
        ("early_stopping_rounds", 3),
    ],
)
def test_a_bad_argument_is_refused_by_name(name, value):
    with pytest.raises(ValueError, match=name):
        make(2, **{name: value}).fit(*table(2))


def torch_log_cosh(raw, y):
    return torch.logaddexp(raw - y, y - raw)


@pytest.mark.parametrize(("n_rows", "unit"), [(20, 1), (40, 1e-6), (40, 1e9), (100, 1)])
@pytest.mark.parametrize("name", [*REGRESSION_LOSSES, torch_log_cosh])
def test_a_small_table_is_learned_under_any_loss_and_in_any_unit(name, n_rows, unit):
    rng = np.random.default_rng(0)
    X = rng.random((n_rows + 200, 2))
    y = (1 + 3 * X[:, 0] + 0.05 * rng.normal(size=len(X))) * unit
    model = tb.GradientBoostingRegressor(loss=name, n_estimators=40).fit(X[:n_rows], y[:n_rows])
    assert model.score(X[n_rows:], y[n_rows:]) > 0.8
    assert never_rises(model.loss_curve_ / model.loss_curve_[0])


@pytest.mark.parametrize("n_rows", [20, 40, 100])
@pytest.mark.parametrize("name", CLASSIFICATION_LOSSES)
def test_a_few_rows_of_iris_are_learned(name, n_rows):
    X, y = load_iris(return_X_y=True)
    if name == "exponential":
        y = y == 2
    train, test = np.split(np.random.default_rng(0).permutation(150), [n_rows])
    assert tb.GradientBoostingClassifier(loss=name).fit(X[train], y[train]).score(X[test], y[test]) > 0.85


@pytest.mark.parametrize("subsample", [1, 0.2])
def test_the_categories_of_a_small_table_are_learned(subsample):
    X = pd.DataFrame({"kind": list("abcdef") * 10})
    y = X["kind"].isin(list("adf"))
    assert tb.GradientBoostingClassifier(subsample=subsample, random_state=0).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize(("n_rows", "leaf", "category"), [(9, 1, 1), (65, 6, 2), (250, 20, 2), (900, 20, 2)])
def test_the_default_limits_follow_the_rows_that_have_weight(n_rows, leaf, category):
    X, y = table(0, n_rows + 50)
    X[:, 1] = (4 * X[:, 1]).round()
    weights = np.arange(len(X)) < n_rows
    model = make(0, max_depth=6, categorical_features=[1])
    exact = clone(model).set_params(min_samples_leaf=leaf, min_samples_category=category)
    np.testing.assert_array_equal(model.fit(X, y, weights).predict(X), exact.fit(X, y, weights).predict(X))


def test_folds_of_a_small_table_each_get_the_limits_of_their_own_rows():
    X, y = table(0, 59)  # which leaves 39 or 40 rows to train on
    member = make(0, max_bins=None)
    model = tb.BlendingRegressor([("boosted", member), ("tree", zoo.SMALL)], cv=KFold(3)).fit(X, y)
    expected = cross_val_predict(member, X, y, cv=KFold(3))
    np.testing.assert_allclose(model.oof_predictions_[0].ravel(), expected, atol=1e-9)


@pytest.mark.parametrize(("name", "n_classes"), [("log_loss", 2), ("log_loss", 3), ("exponential", 2)])
def test_a_class_of_one_row_in_2000_is_learned(name, n_classes):
    X = np.random.default_rng(0).normal(size=(40_000, 2)).round(1)
    y = (X[:, 1] > 0) * (n_classes - 2)
    X[:, 0] = np.arange(len(X)) < 20
    y[:20] = n_classes - 1
    model = tb.GradientBoostingClassifier(loss=name, n_estimators=60).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), y)


def test_a_table_too_small_to_split_gives_the_class_priors_and_a_warning():
    with pytest.warns(UserWarning, match="lower min_samples_leaf") as caught:
        model = make(3, min_samples_leaf=3).fit([[0], [1], [2], [3]], list("abcc"))
    assert caught[0].filename == __file__
    np.testing.assert_allclose(model.predict_proba([[0]]), [[0.25, 0.25, 0.5]])

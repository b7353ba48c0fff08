"""Gradient boosting against XGBoost, on hard inputs, and as a member of other ensembles."""

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import KFold, cross_val_predict

import torch_boost as tb
from experiments import held_out_loss
from tests import zoo
from tests.tables import noisy
from torch_boost.ensembles.losses import LogLoss, Quantile, SquaredError, Tweedie
from torch_boost.kernels.cpu.boosting.scores import CHUNK_ROWS, RoundPass, Scores

UNGUARDED = {"min_samples_leaf": 1, "min_child_weight": 0, "l2_regularization": 0}
every_loss = pytest.mark.parametrize("n_classes", [0, 2, 3])


def make(n_classes, **options):
    kind = tb.GradientBoostingClassifier if n_classes else tb.GradientBoostingRegressor
    return kind(**{"n_estimators": 8, "max_depth": 3, "random_state": 0} | options)


def table(n_classes, n_rows=300, seed=0):
    X, y = noisy(n_rows, n_classes=n_classes or n_rows, seed=seed)
    return X, y if n_classes else y / n_rows + X[:, 1] / 4


def loss(model, X, y, weights=None):
    if hasattr(model, "classes_"):
        return log_loss(y, model.predict_proba(X), sample_weight=weights)
    return mean_squared_error(y, model.predict(X), sample_weight=weights)


def never_rises(curve):
    return np.isfinite(curve).all() and (np.diff(curve) <= 1e-9 * curve[:-1] + 1e-15).all()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n_classes", [0, 2])
def test_training_scores_are_those_of_xgboosts_exact_method(n_classes, weighted):
    xgboost = pytest.importorskip("xgboost")
    (X, y) = table(n_classes, 1500)
    rng = np.random.default_rng(1)
    X = X.astype(np.float32)
    weights = rng.uniform(0.5, 1.5, len(y)) if weighted else np.ones(len(y))
    X[rng.random(len(y)) < 0.1, 0] = np.nan
    weights = weights / weights.mean()
    shared = {"n_estimators": 12, "max_depth": 4, "learning_rate": 0.3, "min_child_weight": 5}
    ours = make(n_classes, min_samples_leaf=1, l2_regularization=2, max_bins=None, **shared).fit(X, y, weights)
    kind = xgboost.XGBClassifier if n_classes else xgboost.XGBRegressor
    start = np.average(y, weights=weights)
    theirs = kind(tree_method="exact", reg_lambda=2, base_score=start, n_jobs=1, **shared)
    theirs.fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(ours.raw_predict(X), theirs.predict(X, output_margin=True), rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", held_out_loss.PUBLIC)
def test_the_held_out_loss_is_at_most_3_percent_above_xgboosts(shared_data, name):
    pytest.importorskip("xgboost")
    ours, theirs = held_out_loss.beside_xgboost(held_out_loss.public(shared_data, name), n_rounds=12)
    assert ours <= 1.03 * theirs


def by_kernel(loss, raw, weights, **fields):
    """Return the summed loss, and the derivatives [2, outputs, rows]."""
    written = np.empty((*raw.shape, 2))
    member = Scores(raw=raw, derivatives=written.reshape(len(raw), -1), weights=weights, least_hessian=1e-16, **fields)
    (total,) = RoundPass([member], loss.kernel(len(raw)), n_threads=2).advance(np.empty(0))
    return total, np.moveaxis(written, 2, 0)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n_classes", [2, 3, 11])
def test_the_kernels_and_torch_give_the_derivatives_of_autograd(n_classes, weighted):
    rng = np.random.default_rng(0)
    own = LogLoss()
    n_rows = CHUNK_ROWS + 333
    raw = rng.normal(size=(own.n_outputs(n_classes, 1), n_rows)) * rng.choice([0, 1e-9, 1, 30, 800], n_rows)
    y = rng.integers(0, n_classes, n_rows).astype(np.int16)
    weights = rng.random(n_rows) ** weighted

    scores = torch.tensor(raw, requires_grad=True)
    labels = torch.tensor(y).long()
    logits = scores if n_classes > 2 else torch.cat([0 * scores, scores])
    losses = torch.nn.functional.cross_entropy(logits.T, labels, reduction="none")
    (first,) = torch.autograd.grad(losses.sum(), scores, create_graph=True)
    second = torch.stack(
        [torch.autograd.grad(row.sum(), scores, retain_graph=True)[0][k] for k, row in enumerate(first)]
    )
    plain = [part[0].numpy() for part in own.derivatives(scores.detach()[None], labels[None, None])]
    plain[0] = plain[0][0]
    for found, expected in zip(plain, (losses, first, second * (2 if n_classes > 2 else 1)), strict=True):
        np.testing.assert_allclose(found, expected.detach(), rtol=1e-12, atol=1e-14)

    total, written = by_kernel(own, raw, weights[: n_rows * weighted], labels=y)
    assert total == pytest.approx(plain[0] @ weights, rel=1e-12)
    np.testing.assert_allclose(written, np.stack([plain[1], plain[2].clip(min=1e-16)]) * weights, 1e-12, 1e-15)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n_outputs", [1, 2])
@pytest.mark.parametrize(
    "own", [SquaredError(), Tweedie(1.0), Quantile((0.9,)), Quantile((0.5,), 2.0)], ids=lambda own: type(own).__name__
)
def test_the_kernels_for_values_give_the_derivatives_of_torch(own, n_outputs, weighted):
    rng = np.random.default_rng(0)
    n_rows = CHUNK_ROWS + 333
    raw = rng.normal(size=(n_outputs, n_rows)) * rng.choice([0, 1e-9, 1, 5], n_rows)
    y = rng.choice([0, 1e-300, 0.5, 1, 7, 254.5, 255, 256, 1e6], raw.shape)
    weights = rng.random(n_rows) ** weighted
    losses, first, second = (part[0].numpy() for part in own.derivatives(*map(torch.tensor, (raw[None], y[None]))))
    second = np.ones_like(raw) if own.refits_leaves else second.clip(min=1e-16)

    pinball = {"levels": np.resize(own.levels, n_outputs), "scale": own.scale} if own.refits_leaves else {}
    total, written = by_kernel(own, raw, weights[: n_rows * weighted], targets=y, **pinball)
    assert total == pytest.approx(losses.mean(0) @ weights, rel=1e-12)
    np.testing.assert_allclose(written, np.stack([first, second]) * weights, rtol=1e-12, atol=1e-15)


@every_loss
def test_the_back_ends_and_thread_counts_fit_one_model(device, n_classes):
    (X, y) = table(n_classes)
    options = {"subsample": 0.7, "max_features": 2, "max_leaf_nodes": 6}
    expected = make(n_classes, n_jobs=1, **options).fit(X, y).raw_predict(X)
    twin = make(n_classes, backend="torch", device=device, **options).fit(X, y)
    np.testing.assert_allclose(twin.raw_predict(X), expected, atol=1e-9)
    X, y = table(n_classes, 30_000)
    one, three = (make(n_classes, n_estimators=2, n_jobs=n_jobs, **options).fit(X, y) for n_jobs in (1, 3))
    np.testing.assert_array_equal(three.raw_predict(X), one.raw_predict(X))


@every_loss
def test_the_records_and_the_trees_describe_the_model(n_classes):
    (X, y) = table(n_classes)
    weights = np.linspace(0, 3, 300)
    model = make(n_classes, subsample=0.8).fit(X, y, weights)
    assert model.loss_curve_[-1] == pytest.approx(loss(model, X, y, weights))
    trees = np.reshape(model.estimators_, (8, -1))
    added = np.array([[tree.predict(X) for tree in own] for own in trees])
    np.testing.assert_allclose(added.sum(0).T.squeeze(), model.raw_predict(X), atol=1e-12)
    leaves = np.array([[tree.apply(X) for tree in own] for own in trees])
    np.testing.assert_array_equal(leaves.transpose(2, 0, 1).squeeze(), model.apply(X))


def test_importances_are_xgboosts_total_gains():
    xgboost = pytest.importorskip("xgboost")
    (X, y) = table(0)
    shared = {"n_estimators": 5, "max_depth": 3, "learning_rate": 0.3, "min_child_weight": 20}
    theirs = xgboost.XGBRegressor(tree_method="exact", importance_type="total_gain", n_jobs=1, **shared).fit(X, y)
    np.testing.assert_allclose(
        make(0, max_bins=None, **shared).fit(X, y).feature_importances_, theirs.feature_importances_, atol=1e-5
    )


@pytest.mark.parametrize(("n_classes", "n_rounds"), [(2, 1200), (3, 150)])
def test_separable_rows_without_a_penalty_stay_finite(n_classes, n_rounds):
    X = np.arange(30.0)[:, None]
    y = np.arange(30) * n_classes // 30
    model = make(n_classes, n_estimators=n_rounds, learning_rate=1, **UNGUARDED).fit(X, y)
    assert never_rises(model.loss_curve_)
    assert np.isfinite(model.raw_predict(X)).all()
    np.testing.assert_allclose(model.predict_proba(X), np.eye(n_classes)[y], atol=1e-12)


@pytest.mark.parametrize("guards", [{}, UNGUARDED], ids=["default", "unguarded"])
@pytest.mark.parametrize(("n_rows", "n_classes"), [(100_000, 2), (1000, 100)])
def test_rare_classes_at_a_rate_of_1_have_no_runaway_leaves(n_rows, n_classes, guards):
    X, y = noisy(n_rows, n_classes=n_classes)
    y = y if n_classes > 2 else np.arange(n_rows) == 7
    model = make(n_classes, n_estimators=5, learning_rate=1, **guards).fit(X, y)
    shares = np.bincount(y) / n_rows
    assert never_rises(np.append(-shares @ np.log(shares), model.loss_curve_))
    assert np.abs(model.raw_predict(X)).max() < 100


@every_loss
def test_a_rate_of_30_still_descends(n_classes):
    assert never_rises(make(n_classes, learning_rate=30, n_estimators=20).fit(*table(n_classes)).loss_curve_)


@pytest.mark.parametrize(("scale", "shift"), [(1e-30, 0), (1e30, 0), (1, 1e9)])
def test_scaled_or_shifted_targets_give_the_same_trees(scale, shift):
    X, y = table(0)
    plain, model = (make(0).fit(X, target) for target in (y, y * scale + shift))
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


@every_loss
def test_only_the_ratios_of_weights_matter(n_classes):
    X, y = table(n_classes)
    expected = make(n_classes).fit(X, y).raw_predict(X)
    for size in (1 / 300, 1e6):
        np.testing.assert_allclose(make(n_classes).fit(X, y, np.full(300, size)).raw_predict(X), expected, atol=1e-12)


def test_a_round_draws_its_share_of_the_rows_afresh():
    X = np.arange(2000.0)[:, None]
    y = np.random.default_rng(0).normal(size=2000)
    model = make(0, n_estimators=2, max_depth=None, learning_rate=1, subsample=0.3, max_bins=None, **UNGUARDED).fit(
        X, y
    )
    first, second = (np.isclose(stage, y, rtol=0, atol=1e-12) for stage in model.staged_predict(X))
    assert first.mean() == pytest.approx(0.3, abs=0.03)  # a full tree reproduces the rows that it was given
    assert second[~first].mean() == pytest.approx(0.3, abs=0.03)
    assert not np.array_equal(clone(model).set_params(random_state=1).fit(X, y).predict(X), model.predict(X))


@every_loss
def test_draws_survive_a_warm_start_from_a_file_and_rows_without_weight(n_classes, tmp_path):
    (X, y) = table(n_classes)
    options = {"subsample": 0.6, "max_features": 2}
    kept = np.arange(300) % 5 > 0
    whole = make(n_classes, **options).fit(X[kept], y[kept])
    make(n_classes, n_estimators=3, **options).fit(X, y, kept).save(tmp_path / "model")
    grown = tb.load(tmp_path / "model").set_params(n_estimators=8, warm_start=True).fit(X, y, kept)
    np.testing.assert_allclose(grown.raw_predict(X), whole.raw_predict(X), atol=1e-12)
    np.testing.assert_allclose(grown.loss_curve_, whole.loss_curve_)
    np.testing.assert_allclose(grown.feature_importances_, whole.feature_importances_)


@every_loss
def test_after_early_stopping_everything_uses_the_best_round(n_classes, tmp_path):
    (X, y) = table(n_classes)
    held_out = table(n_classes, seed=1)
    model = make(n_classes, n_estimators=500, learning_rate=0.5, min_samples_leaf=2, early_stopping_rounds=5)
    model.fit(X, y, eval_set=held_out).save(tmp_path / "model")
    best = model.best_iteration_
    short = clone(model).set_params(n_estimators=best, early_stopping_rounds=None).fit(X, y)
    assert (model.stop_reason_, len(model.validation_errors_)) == ("early_stopping", best + 5)
    assert model.validation_errors_.min() == pytest.approx(loss(short, *held_out))
    assert len(model.estimators_) == len(model.loss_curve_) == len(list(model.staged_predict(X))) == best
    for found in (model.raw_predict(X), tb.load(tmp_path / "model").raw_predict(X), model.module_(torch.tensor(X))):
        np.testing.assert_array_equal(found, short.raw_predict(X))
    np.testing.assert_allclose(model.feature_importances_, short.feature_importances_)


@every_loss
def test_a_bagged_member_is_the_model_of_its_drawn_rows(n_classes):
    (X, y), member = table(n_classes, 255), make(n_classes)  # few enough rows for a bin each
    bag = (tb.BaggingClassifier if n_classes else tb.BaggingRegressor)(member, 3, random_state=0).fit(X, y)
    alone = [zoo.outputs(clone(member).fit(X[rows], y[rows]), X) for rows in bag.estimators_samples_]
    np.testing.assert_allclose([zoo.outputs(each, X) for each in bag.estimators_], alone, atol=1e-9)


@pytest.mark.parametrize("kind", [tb.BlendingRegressor, tb.StackingRegressor])
def test_blends_and_stacks_judge_it_on_rows_that_it_has_not_seen(kind):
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
    parts = value if isinstance(value, list | tuple) else getattr(value, "__dict__", value)
    parts = parts.values() if isinstance(parts, dict) else parts if isinstance(parts, list | tuple) else ()
    return sum(held_bytes(part, seen) for part in parts)


@every_loss
def test_analyses_show_errors_and_add_up_to_the_raw_score(n_classes):
    (X, y) = table(n_classes)
    held_out = table(n_classes, seed=1)
    model = make(n_classes, max_depth=1).fit(X, y, eval_set=held_out)
    np.testing.assert_allclose(tb.analysis.contributions(model, X).sum(1), model.raw_predict(X), atol=1e-12)
    recorded, given = (tb.analysis.error_curves(model, X, y, eval_set=rows) for rows in (None, held_out))
    assert list(recorded) == (["training"] if n_classes else ["training", "validation"])  # a log loss is no error
    np.testing.assert_allclose(recorded, given[list(recorded)])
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
        ("min_samples_category", "most"),
        ("min_samples_category", 0),
        ("max_leaf_nodes", 1),
        ("early_stopping_rounds", 3),
    ],
)
def test_a_bad_argument_is_refused_by_name(name, value):
    with pytest.raises(ValueError, match=name):
        make(2, **{name: value}).fit(*table(2))


def test_a_table_too_small_to_split_gives_the_class_shares_and_a_warning():
    with pytest.warns(UserWarning, match="lower min_samples_leaf") as caught:
        model = make(3).fit([[0], [1], [2], [3]], list("abcc"))
    assert caught[0].filename == __file__
    np.testing.assert_allclose(model.predict_proba([[0]]), [[0.25, 0.25, 0.5]])

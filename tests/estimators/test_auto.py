import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from scipy.special import softmax
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import parametrize_with_checks

import torch_boost as tb
from tests import zoo
from tests.tables import noisy
from torch_boost.estimators import auto, auto_preset
from torch_boost.estimators.runtime import training_mode
from torch_boost.estimators.task import LabelledRows
from torch_boost.estimators.training import begin_training
from torch_boost.learners import deadlines


@pytest.fixture(autouse=True, scope="module")
def short_fits():
    """The preset's members, with fewer and longer steps."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(auto_preset.EVERY_BOOSTER, "n_estimators", 12)
        patch.setitem(auto_preset.EVERY_BOOSTER, "early_stopping_rounds", 3)
        for settings in auto_preset.BOOSTERS.values():
            patch.setitem(settings, "learning_rate", 0.3)
        patch.setitem(auto_preset.NETS, "net", {"epochs": 3})
        yield


@pytest.fixture(scope="module")
def table():
    X, y = zoo.table(n_rows=240)
    X["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(len(X)), "D")
    return X, np.array(["x", "y", "z"])[y]


@pytest.fixture(scope="module")
def classifier(table):
    return tb.AutoClassifier(cv=3, random_state=0).fit(*table)


def test_the_leaderboard_and_the_oof_prediction_follow_from_the_members_held_out_predictions(classifier, table):
    _, y = table
    board = classifier.leaderboard_
    held_out = classifier.oof_predictions_
    assert board.index.tolist() == [*auto_preset.BOOSTERS, "net"]
    np.testing.assert_allclose(board["loss"], [log_loss(y, member) for member in held_out], rtol=1e-5)
    assert board["weight"].sum() == pytest.approx(1)
    assert (board["seconds"] > 0).all()
    for name in auto_preset.BOOSTERS:
        n_rounds = [len(fold.loss_curve_) for fold in classifier.named_estimators_[name]]
        assert board["rounds"][name] == round(np.mean(n_rounds))

    blended = softmax(np.tensordot(board["weight"], np.log(held_out), 1), 1)
    assert log_loss(y, blended) <= board["loss"].min() + 1e-6
    assert log_loss(y, classifier.oof_prediction_) == pytest.approx(
        -classifier.summary().loc["(blend)", "neg_log_loss"]
    )


def test_a_seeded_fit_repeats_and_another_seed_differs(classifier, table):
    X, y = table
    expected = classifier.predict_proba(X)
    np.testing.assert_array_equal(tb.AutoClassifier(cv=3, random_state=0).fit(X, y).predict_proba(X), expected)
    assert not np.allclose(tb.AutoClassifier(cv=3, random_state=1).fit(X, y).predict_proba(X), expected)


def test_a_file_keeps_all_but_the_oof_prediction_and_a_pickle_keeps_that_too(classifier, table, tmp_path):
    X, _ = table
    classifier.save(tmp_path / "model.safetensors")
    loaded = tb.load(tmp_path / "model.safetensors")
    unpickled = pickle.loads(pickle.dumps(classifier))
    for copy in (loaded, unpickled):
        np.testing.assert_array_equal(copy.predict_proba(X), classifier.predict_proba(X))
        pd.testing.assert_frame_equal(copy.leaderboard_, classifier.leaderboard_)
        assert [len(folds) for folds in copy.estimators_] == [3, 3, 3]
    np.testing.assert_array_equal(unpickled.oof_prediction_, classifier.oof_prediction_)
    with pytest.raises(AttributeError, match="nothing for each training row"):
        _ = loaded.oof_prediction_


def test_the_modules_give_the_predictions(classifier, table):
    X, _ = table
    rows = classifier.encode(X)
    with torch.no_grad():
        np.testing.assert_allclose(classifier.module_(rows), classifier.predict_proba(X), atol=1e-6)
        np.testing.assert_array_equal(classifier.classes_[classifier.as_module()(rows)], classifier.predict(X))


def test_importances_are_refused_with_the_way_out_if_the_network_has_weight(monkeypatch):
    monkeypatch.setattr(auto_preset, "BOOSTERS", {})
    model = tb.AutoClassifier(cv=2, random_state=0).fit(*noisy())
    with pytest.raises(AttributeError, match="nets=False"):
        _ = model.feature_importances_


@pytest.mark.usefixtures("undrawn")
def test_without_nets_there_are_shap_values_and_the_report_has_them(tmp_path):
    X, y = noisy()
    model = tb.AutoClassifier(cv=2, nets=False, random_state=0).fit(X, y)
    np.testing.assert_allclose(tb.analysis.shap_values(model, X).sum(1), model.decision_function(X), atol=1e-9)
    tb.plot.report(model, X, y, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert [title for title in ("Leaderboard", "Importances", "SHAP values") if f"<h3>{title}" not in page] == []


def test_intervals_cover_new_rows_and_widen_with_the_noise(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 5, (8000, 2))
    y = 10 * X[:, 0] + X[:, 0] * rng.standard_t(5, 8000)
    model = tb.AutoRegressor(cv=3, nets=False, random_state=0).fit(X[:3000], y[:3000])
    model.save(tmp_path / "model.safetensors")
    model = tb.load(tmp_path / "model.safetensors")

    for coverage in (0.5, 0.9):
        low, high = model.predict_interval(X[3000:], coverage).T
        is_covered = (low <= y[3000:]) & (y[3000:] <= high)
        assert is_covered.mean() == pytest.approx(coverage, abs=0.03)
    is_noisy = X[3000:, 0] > 3
    assert is_covered[is_noisy].mean() == pytest.approx(is_covered[~is_noisy].mean(), abs=0.04)
    with pytest.raises(ValueError, match="coverage must be a fraction"):
        model.predict_interval(X, 90)


def test_groups_are_held_out_together():
    rng = np.random.default_rng(0)
    groups = np.arange(600) % 60
    X = rng.normal(size=(60, 3))[groups]
    y = rng.normal(size=60)[groups]  # which only a row of the same group can tell
    model = tb.AutoRegressor(cv=3, nets=False, random_state=0)
    assert model.fit(X, y).leaderboard_["loss"].min() < 0.5 * y.std()
    assert model.fit(X, y, groups=groups).leaderboard_["loss"].min() > 0.9 * y.std()


def test_rows_of_weight_zero_change_nothing():
    X, y = noisy()
    is_kept = np.arange(len(y)) % 5 > 0
    weighted = tb.AutoClassifier(cv=2, nets=False, random_state=0).fit(X, y, is_kept)
    without = tb.AutoClassifier(cv=2, nets=False, random_state=0).fit(X[is_kept], y[is_kept])
    np.testing.assert_allclose(weighted.predict_proba(X), without.predict_proba(X), atol=1e-9)
    assert np.isnan(weighted.oof_prediction_[~is_kept]).all()


def test_class_weights_move_the_probabilities():
    X = np.zeros((100, 1))
    y = np.arange(100) < 20
    for class_weight, expected in ((None, 0.2), ("balanced", 0.5)):
        model = tb.AutoClassifier(cv=2, nets=False, class_weight=class_weight, random_state=0).fit(X, y)
        assert model.predict_proba(X)[0, 1] == pytest.approx(expected, abs=0.06)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_rare", [1, 2])
def test_thirty_rows_with_a_tiny_class_are_learned(n_rare):
    y = np.array([0] * 15 + [1] * (15 - n_rare) + [2] * n_rare)
    X = y[:, None] + np.random.default_rng(0).normal(0, 0.1, (30, 2))
    model = tb.AutoClassifier(random_state=0).fit(X, y)
    assert model.score(X, y) > 0.9
    assert model.predict_proba(X)[-1, 2] > 0.01
    assert np.isnan(model.oof_prediction_).any(1).sum() == (n_rare == 1)


def test_a_sparse_table_gives_the_model_of_its_dense_form():
    X, y = noisy()
    X = X * (X > 0)
    model = tb.AutoClassifier(cv=2, nets=False, random_state=0)
    expected = model.fit(X, y).predict_proba(X)
    np.testing.assert_allclose(model.fit(sparse.csr_array(X), y).predict_proba(X), expected, atol=1e-6)


@pytest.mark.parametrize(("n_rows", "n_folds"), [(100, 5), (101, 3), (201, 1)])
def test_a_larger_table_gets_fewer_folds(n_rows, n_folds, monkeypatch):
    sizes = [auto_preset.Size(100, np.inf, 1), auto_preset.Size(200, 3, 1), auto_preset.Size(np.inf, 1, 2)]
    monkeypatch.setattr(auto_preset, "SIZES", sizes)
    model = tb.AutoRegressor(nets=False, random_state=0).fit(*noisy(n_rows))
    assert len(model.estimators_[0]) == n_folds
    assert np.isfinite(model.oof_prediction_).sum() == (n_rows if n_folds > 1 else 20)


def test_a_time_limit_cuts_members_short_or_leaves_them_out(monkeypatch):
    clock = type("Clock", (), {"monotonic": itertools.count().__next__})  # a second passes at each reading
    for module in (deadlines, auto, auto_preset):
        monkeypatch.setattr(module, "time", clock)
    X, y = noisy()

    model = tb.AutoClassifier(cv=2, nets=False, time_limit=16, random_state=0).fit(X, y)
    assert len(model.leaderboard_) == 2
    assert {fold.stop_reason_ for folds in model.estimators_ for fold in folds} == {"time_limit"}

    model = tb.AutoClassifier(cv=2, time_limit=0.5, random_state=0).fit(X, y)
    assert model.leaderboard_["rounds"].tolist() == [1]
    assert model.score(X, y) > 0.6


@pytest.mark.parametrize("max_net_features", [0, 100])
def test_the_progress_bar_ends_at_its_total(max_net_features, monkeypatch):
    monkeypatch.setattr(auto_preset, "MAX_NET_FEATURES", max_net_features)
    model = tb.AutoRegressor(cv=2)
    with training_mode(None):
        training = begin_training(model, LabelledRows(*noisy()))
        assert sum(training.steps) == training.total
    training.publish()
    assert ("net" in model.leaderboard_.index) == (max_net_features > 0)


@pytest.mark.parametrize("arguments", [{"cv": 1}, {"time_limit": 0}, {"time_limit": "1m"}, {"nets": "no"}])
def test_a_wrong_argument_is_named(arguments):
    with pytest.raises(ValueError, match=f"{next(iter(arguments))} must be"):
        tb.AutoClassifier(**arguments).fit(*noisy())


@parametrize_with_checks(
    [tb.AutoClassifier(cv=2), tb.AutoRegressor(cv=2, nets=False)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "repeating rows changes which rows are drawn"
        for kind in ("dense", "sparse")
    },
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)

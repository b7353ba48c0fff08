"""Validation rows, scorers and callbacks, for every boosted estimator."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import metrics
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from torch.utils.data import TensorDataset

import torch_boost as tb
from tests.tables import noisy
from torch_boost.ensembles.holdout import held_out_rows
from torch_boost.ensembles.scoring import POSITIVE_LABEL_SCORERS

ERRORS = {
    tb.AdaBoostClassifier: lambda y, model, X, w: metrics.zero_one_loss(y, model.predict(X), sample_weight=w),
    tb.GradientBoostingClassifier: lambda y, model, X, w: metrics.log_loss(y, model.predict_proba(X), sample_weight=w),
    tb.AdaBoostRegressor: lambda y, model, X, w: metrics.mean_squared_error(y, model.predict(X), sample_weight=w),
}
ERRORS[tb.GradientBoostingRegressor] = ERRORS[tb.AdaBoostRegressor]
every_kind = pytest.mark.parametrize("kind", ERRORS)
X, y = noisy(300)
TRAIN = (X[:200], y[:200])
VALID = (X[200:], y[200:])
WEIGHTS = np.arange(100) % 4


def make(kind, **options):
    weak = {"estimator": tb.DecisionTreeRegressor(max_depth=1)} if kind is tb.AdaBoostRegressor else {}
    return kind(**{"n_estimators": 6, "learning_rate": 0.3, "random_state": 0, **weak, **options})


def drawn(labels, fraction, n_classes, present=None, seed=0, **options):
    present = np.ones(len(labels), bool) if present is None else np.array(present, bool)
    return held_out_rows(present, fraction, seed, labels=labels if n_classes else None, **options)


@every_kind
def test_validation_rows_are_weighted(kind):
    scoring = "roc_auc" if sklearn.base.is_classifier(kind()) else "neg_mean_absolute_error"
    model = make(kind, scoring=scoring).fit(*TRAIN, X_val=VALID[0], y_val=VALID[1], sample_weight_val=WEIGHTS)
    assert model.validation_errors_[-1] == pytest.approx(ERRORS[kind](VALID[1], model, VALID[0], WEIGHTS))
    score = metrics.get_scorer(scoring)(model, *VALID, sample_weight=WEIGHTS)
    assert model.validation_scores_[-1] == pytest.approx(score)


def test_a_scorer_finds_a_best_round_where_the_error_is_flat(tmp_path):
    rng = np.random.default_rng(0)
    rare = rng.random(3000) < 0.03
    table = rng.normal(size=(3000, 5)) + 0.5 * rare[:, None]
    train = (table[:1500], rare[:1500])
    valid = (table[1500:], rare[1500:])
    model = tb.AdaBoostClassifier(n_estimators=300, early_stopping_rounds=8, learning_rate=0.5)
    assert np.ptp(model.fit(*train, eval_set=valid).validation_errors_) < 0.002
    model.set_params(scoring="roc_auc").fit(*train, eval_set=valid).save(tmp_path / "model")
    longer = tb.AdaBoostClassifier(n_estimators=model.best_iteration_ + 8, learning_rate=0.5).fit(*train)
    areas = [metrics.roc_auc_score(valid[1], shares[:, 1]) for shares in longer.staged_predict_proba(valid[0])]
    for each in (model, tb.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert each.validation_scores_ == pytest.approx(areas, abs=1e-4)  # rounding may make or break a tie
        assert len(each.estimators_) == each.best_iteration_ == np.argmax(areas) + 1 > 5


def test_a_model_with_a_function_for_scoring_can_be_saved(tmp_path):
    def mean_share(model, X, y):
        return model.predict_proba(X)[np.arange(len(y)), y].mean()

    model = make(tb.AdaBoostClassifier, scoring=mean_share).fit(*TRAIN, eval_set=VALID)
    model.save(tmp_path / "model")
    assert tb.load(tmp_path / "model").validation_scores_[-1] == pytest.approx(mean_share(model, *VALID))
    with pytest.raises(ValueError, match=r"set_params\(scoring=...\)"):
        tb.load(tmp_path / "model").fit(*TRAIN, eval_set=VALID)


@pytest.mark.parametrize("scoring", POSITIVE_LABEL_SCORERS)
def test_the_second_of_two_labels_in_words_is_the_positive_class(scoring):
    words = np.array(["no", "yes"])[y]
    model = make(tb.GradientBoostingClassifier, scoring=scoring)
    found = model.fit(X[:200], words[:200], eval_set=(X[200:], words[200:])).validation_scores_[-1]
    model.set_params(scoring=None)
    assert found == pytest.approx(metrics.get_scorer(scoring)(model.fit(*TRAIN), *VALID))


def test_error_curves_take_the_eval_set_of_fit():
    eval_set = [TRAIN, (*VALID, WEIGHTS)]
    model = make(tb.GradientBoostingRegressor).fit(*TRAIN, eval_set=eval_set)
    np.testing.assert_allclose(
        tb.analysis.error_curves(model, *TRAIN, eval_set=eval_set).validation, model.validation_errors_
    )
    with pytest.raises(ValueError, match="without an offset"):
        tb.analysis.error_curves(model, *TRAIN, eval_set=(*VALID, None, WEIGHTS))


def test_a_scorer_leaves_out_labels_that_training_did_not_see():
    labels = np.where(np.arange(100) < 10, 7, VALID[1])
    model = make(tb.AdaBoostClassifier, scoring="roc_auc").fit(*TRAIN, eval_set=(VALID[0], labels))
    assert model.validation_scores_[-1] == pytest.approx(metrics.get_scorer("roc_auc")(model, X[210:], y[210:]))


@every_kind
@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, sparse.csr_array])
def test_validation_fraction_gives_the_model_of_the_other_rows(kind, container):
    weights = 1.0 + np.arange(300) % 3
    model = make(kind, validation_fraction=0.25).fit(container(X), y, weights)
    held = drawn(y, 0.25, len(getattr(model, "classes_", ())))
    by_hand = make(kind).fit(X[~held], y[~held], weights[~held], eval_set=(X[held], y[held], weights[held]))
    np.testing.assert_allclose(model.validation_errors_, by_hand.validation_errors_, rtol=1e-9)
    np.testing.assert_allclose(model.module_(torch.tensor(X)), by_hand.module_(torch.tensor(X)), atol=1e-9)


def test_held_out_rows_keep_their_offsets_and_all_their_targets():
    counts = np.c_[y + 1, 3 - y]
    offset = X[:, 2]
    held = drawn(y, 0.25, 0)
    model = make(tb.GradientBoostingRegressor, loss="poisson", validation_fraction=0.25, scoring="r2")
    expected = metrics.r2_score(counts[held], model.fit(X, counts, offset=offset).predict(X[held], offset=offset[held]))
    assert model.validation_scores_[-1] == pytest.approx(expected)
    model.fit(X[~held], counts[~held], offset=offset[~held], X_val=X[held], y_val=counts[held], offset_val=offset[held])
    assert model.validation_scores_[-1] == pytest.approx(expected)


@settings(max_examples=40)
@given(st.lists(st.integers(1, 40), min_size=1, max_size=5), st.floats(0.01, 0.99), st.integers(0, 99))
def test_each_class_gives_its_fraction_and_keeps_a_row(sizes, fraction, seed):
    sizes = np.array([*sizes, 2])
    labels = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)), sizes))
    held = drawn(labels, fraction, len(sizes), seed=seed)
    counts = np.bincount(labels[held], minlength=len(sizes))
    assert (abs(counts - fraction * sizes) < 1).all()
    assert ((counts < sizes) & ((counts > 0) | (sizes == 1))).all()
    among_absent_rows = drawn(labels.repeat(2), fraction, len(sizes), [0, 1] * len(labels), seed)
    assert among_absent_rows.tolist() == [flag for row in held for flag in (False, row)]


@every_kind
def test_a_member_stops_on_a_fraction_of_its_own_rows(kind):
    member = make(kind, n_estimators=60, early_stopping_rounds=2, validation_fraction=0.3)
    if "max_bins" in member.get_params():  # a member's bins are those of the whole table
        member.set_params(max_bins=None)
    vote = (tb.VotingClassifier if sklearn.base.is_classifier(member) else tb.VotingRegressor)([("only", member)])
    (found,) = vote.fit(X, y).estimators_
    assert len(found.estimators_) == member.fit(X, y).best_iteration_ < 58
    np.testing.assert_allclose(found.predict(X), member.predict(X))


def test_a_warm_start_holds_out_the_same_rows():
    model = make(tb.AdaBoostClassifier, validation_fraction=0.3, warm_start=True, random_state=None)
    errors = model.fit(X, y).validation_errors_
    assert model.set_params(n_estimators=9).fit(X, y).validation_errors_[:6].tolist() == errors.tolist()


@every_kind
@pytest.mark.parametrize("rows", ["reordered", "grown", "all trained on"])
def test_a_warm_start_never_holds_out_rows_that_it_may_have_trained_on(kind, rows):
    model = make(kind, validation_fraction=None if rows == "all trained on" else 0.3, warm_start=True).fit(*TRAIN)
    chosen = {"reordered": np.arange(200)[::-1], "grown": np.arange(300), "all trained on": np.arange(200)}[rows]
    with pytest.raises(ValueError, match="may have been trained on them"):
        model.set_params(n_estimators=9, validation_fraction=0.3).fit(X[chosen], y[chosen])
    assert len(model.estimators_) == 6


def test_early_stopping_keeps_the_rounds_of_a_warm_start(tmp_path):
    model = make(tb.GradientBoostingRegressor, warm_start=True).fit(*TRAIN)
    before = model.predict(X)
    with pytest.warns(UserWarning, match="added no round"):
        model.set_params(n_estimators=20, early_stopping_rounds=2).fit(*TRAIN, eval_set=(TRAIN[0], 1 - TRAIN[1]))
    np.testing.assert_array_equal(model.predict(X), before)
    assert len(model.validation_errors_) == 6 + 2
    model.save(tmp_path / "model")
    assert model.best_iteration_ == tb.load(tmp_path / "model").best_iteration_ == 6


@every_kind
@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("groups", [None, np.arange(300) * 7 % 30], ids=["rows", "groups"])
def test_groups_and_time_order_choose_the_held_out_rows(kind, shuffle, groups):
    model = make(kind, validation_fraction=0.2, validation_shuffle=shuffle).fit(X, y, groups=groups)
    held = drawn(y, 0.2, len(getattr(model, "classes_", ())), groups=groups, shuffle=shuffle)
    assert model.validation_errors_[-1] == pytest.approx(ERRORS[kind](y[held], model, X[held], None))


@pytest.mark.parametrize(
    "around",
    [
        lambda member: tb.VotingClassifier([("only", member)]),
        lambda member: tb.BaggingClassifier(member, 1, bootstrap=False, random_state=0),
        lambda member: tb.BlendingClassifier([("only", member)], cv=2),
    ],
    ids=["vote", "bag", "blend"],
)
def test_a_member_keeps_groups_together_and_so_stops_on_noise(around):
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(60), 10)
    table = rng.normal(size=(60, 5))[patient]
    labels = rng.integers(0, 2, 60)[patient]
    member = make(tb.GradientBoostingClassifier, n_estimators=40, early_stopping_rounds=3, validation_fraction=0.3)
    (leaky,) = around(member).fit(table, labels).estimators_
    (honest,) = around(member).fit(table, labels, groups=patient).estimators_
    assert len(honest.estimators_) < 15 < len(leaky.estimators_)


def test_what_cannot_keep_groups_together_is_refused():
    groups = np.arange(300) % 10
    with pytest.raises(ValueError, match="oob_score would be too good with groups"):
        tb.RandomForestClassifier(3, oob_score=True).fit(X, y, groups=groups)
    with pytest.raises(ValueError, match="has a group in both of its parts"):
        tb.BlendingClassifier([("a", tb.DecisionStumpClassifier())], cv=[(range(200), range(200, 300))]).fit(
            X, y, groups=groups
        )


@pytest.mark.parametrize("kind", [tb.AdaBoostClassifier, tb.GradientBoostingClassifier])
@pytest.mark.parametrize("scoring", [None, "neg_log_loss"])
@pytest.mark.parametrize("held_out", [True, False], ids=["validation_fraction", "eval_set"])
def test_class_weights_weigh_validation_as_row_weights_do(kind, scoring, held_out):
    model = make(kind, scoring=scoring, validation_fraction=0.3 if held_out else None)
    by_row = clone(model).fit(*TRAIN, 1 + 4 * TRAIN[1], eval_set=None if held_out else (*VALID, 1 + 4 * VALID[1]))
    by_class = model.set_params(class_weight={0: 1, 1: 5}).fit(*TRAIN, eval_set=None if held_out else VALID)
    for name, curve in by_row.evals_result_["validation_0"].items():
        assert by_class.evals_result_["validation_0"][name] == pytest.approx(curve)


def test_a_scoring_function_that_takes_no_weights_works_with_class_weights():
    def accuracy(model, X, y):
        return np.mean(model.predict(X) == y)

    model = make(tb.AdaBoostClassifier, scoring=accuracy, class_weight={0: 1, 1: 5}).fit(*TRAIN, eval_set=VALID)
    assert model.validation_scores_[-1] == pytest.approx(model.score(*VALID))


def test_an_eval_set_takes_the_place_of_validation_fraction():
    models = [make(tb.AdaBoostClassifier, validation_fraction=fraction) for fraction in (None, 0.5)]
    assert models[0].fit(*TRAIN, eval_set=VALID).evals_result_ == models[1].fit(*TRAIN, eval_set=VALID).evals_result_


def test_the_last_pair_of_a_list_picks_the_best_round(tmp_path):
    model = make(tb.GradientBoostingClassifier, n_estimators=100, early_stopping_rounds=3)
    alone = model.fit(*TRAIN, eval_set=VALID).validation_errors_.tolist()
    model.fit(*TRAIN, eval_set=[TRAIN, VALID]).save(tmp_path / "model")
    found = tb.load(tmp_path / "model").evals_result_
    assert found["validation_1"] == {"error": alone}
    assert found["validation_0"]["error"][:-3] == pytest.approx(model.loss_curve_)


@pytest.mark.parametrize(
    "extra",
    [
        {"eval_set": list(VALID)},
        {"eval_set": [list(VALID)]},
        {"eval_set": [VALID[0].tolist(), VALID[1].tolist()]},
        {"eval_set": [TRAIN, (VALID[0].tolist(), VALID[1].tolist())]},
        {"eval_set": [tuple(map(torch.tensor, VALID))]},
        {"eval_set": [TRAIN, (sparse.csr_array(VALID[0]), VALID[1])]},
        {"eval_set": [(TensorDataset(*map(torch.tensor, VALID)), None)]},
        {"eval_set": (VALID[0].tolist(), list(torch.tensor(VALID[1])))},
        {"X_val": TensorDataset(*map(torch.tensor, VALID))},
    ],
)
def test_other_forms_of_validation_rows(extra):
    model = make(tb.AdaBoostClassifier).fit(*TRAIN, **extra)
    assert model.validation_errors_ == pytest.approx(1 - np.array(list(model.staged_score(*VALID))))


@every_kind
def test_a_pipeline_transforms_the_validation_rows(kind):
    with sklearn.config_context(enable_metadata_routing=True):
        booster = make(kind).set_fit_request(X_val=True, y_val=True)
        model = Pipeline([("scale", StandardScaler()), ("boost", booster)], transform_input=["X_val"])
        model.fit(1000 + TRAIN[0], TRAIN[1], X_val=1000 + VALID[0], y_val=VALID[1])
    assert booster.validation_errors_[-1] == pytest.approx(ERRORS[kind](VALID[1], model, 1000 + VALID[0], None))


@every_kind
def test_a_callback_sees_each_round_and_ends_the_fit(kind):
    seen = []

    def note(model, number, scores):
        seen.append(
            (number, scores["train_loss"], scores["validation_error"], ERRORS[kind](VALID[1], model, VALID[0], None))
        )

    model = make(kind).fit(*TRAIN, eval_set=VALID, callbacks=[lambda model, number, scores: number == 3, note])
    assert (model.stop_reason_, len(model.estimators_)) == ("callback", 3)
    errors = model.validation_errors_
    np.testing.assert_allclose(seen, np.c_[1:4, model.loss_curve_, errors, errors])


def test_no_round_is_fitted_once_patience_has_ended():
    rounds = []
    model = make(tb.GradientBoostingClassifier, n_estimators=100, early_stopping_rounds=2)
    model.fit(*TRAIN, eval_set=VALID, callbacks=[lambda model, number, scores: rounds.append(number)])
    assert (model.stop_reason_, rounds[-1]) == ("early_stopping", model.best_iteration_ + 2)


@pytest.mark.parametrize(
    ("options", "extra", "named"),
    [
        ({"validation_fraction": 1}, {}, "validation_fraction must be None or between"),
        ({"validation_fraction": "0.1"}, {}, "validation_fraction must be None or between"),
        ({"validation_fraction": 0.5}, {"sample_weight": np.arange(200) == 0}, "cannot hold out any of 1 sample"),
        ({"validation_shuffle": False}, {}, "needs a validation_fraction"),
        ({"validation_fraction": 0.5}, {"groups": np.zeros(200)}, "training needs one group"),
        ({"validation_fraction": 0.5}, {"groups": [1, 2]}, "groups has the shape"),
        ({"scoring": "auc"}, {}, "scoring must be None, a scorer"),
        ({"scoring": "roc_auc"}, {"eval_set": (X[:3], [1, 1, 1])}, "none of them has the class 0"),
        ({}, {"eval_set": VALID, "X_val": X}, "eval_set and X_val"),
        ({}, {"eval_set": VALID, "sample_weight_val": WEIGHTS}, "sample_weight_val belongs to X_val"),
        ({}, {"eval_set": []}, "eval_set must be one pair"),
        ({}, {"eval_set": [VALID, (X, y[:5])]}, r"In eval_set\[1\]: .*5 labels"),
        ({}, {"X_val": X}, "In X_val: .*y is None"),
        ({}, {"X_val": X, "y_val": y, "sample_weight_val": -y}, "In X_val: sample_weight is negative"),
        ({}, {"callbacks": ["early"]}, "callbacks must be a list of functions"),
        ({}, {"callbacks": [lambda environment: False]}, "callbacks must be a list of functions"),
        ({"scoring": lambda y_true, y_pred: 0.0}, {}, r"called as f\(estimator, X, y\).*make_scorer"),
    ],
)
@pytest.mark.filterwarnings("ignore:Only one class")
def test_a_mistake_is_named(options, extra, named):
    with pytest.raises((ValueError, TypeError), match=named):
        make(tb.AdaBoostClassifier, **options).fit(*TRAIN, **extra)


@pytest.mark.parametrize("seed", range(4))
def test_a_flat_error_curve_does_not_hide_that_other_rows_are_held_out(seed, tmp_path):
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(1000, 20))
    rare = rng.random(1000) < 0.04
    tb.AdaBoostClassifier(n_estimators=20, validation_fraction=0.2, random_state=0).fit(table, rare).save(
        tmp_path / "m"
    )
    model = tb.load(tmp_path / "m").set_params(warm_start=True, n_estimators=22)
    order = rng.permutation(1000)
    with pytest.raises(ValueError, match="may have been trained on them"):
        model.fit(table[order], rare[order])
    assert len(model.fit(table, rare).estimators_) == 22

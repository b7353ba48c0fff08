"""Files and checkpoints hold nothing for each training row, and yet a fit can go on from them. Pickles keep it all."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import load_file
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB

import torch_boost as tb
from tests import zoo
from tests.compat.recording import trainer
from tests.tables import noisy
from torch_boost.lightning import EnsembleModule, TableData

pytestmark = pytest.mark.filterwarnings("ignore:.*drawn by every member")

X, y = noisy(1009, n_classes=3)
y = (y == 0).astype(int)
WEIGHTS = np.arange(len(y)) % 2 * 2.0
STUMP = tb.DecisionStumpClassifier()
BAG = tb.BaggingClassifier(STUMP, 24, class_weight="balanced", oob_score=True, random_state=0)
SMALL_BAG = tb.BaggingClassifier(STUMP, 2, class_weight="balanced")
BLEND = tb.BlendingClassifier([("stump", STUMP), ("bag", SMALL_BAG)], cv=2)
MODELS = {
    "bag": BAG,
    "regression forest": tb.RandomForestRegressor(24, max_depth=1, oob_score=True, random_state=0),
    "blend": BLEND,
    "given folds": clone(BLEND).set_params(cv=list(KFold(2).split(X))),
    "stack": tb.StackingClassifier([("blend", BLEND)], SMALL_BAG, cv=2),
    "bagged blends": tb.BaggingClassifier(BLEND, 2),
    "boosted bags": tb.AdaBoostClassifier(SMALL_BAG, n_estimators=2),
    "boosting": tb.GradientBoostingClassifier(n_estimators=2, max_depth=2, validation_fraction=0.3),
}


def longest(value):
    """Return the length of the longest list or axis anywhere within a state."""
    if isinstance(value, np.ndarray | torch.Tensor):
        return max(value.shape, default=0)
    if isinstance(value, dict):
        return max(map(longest, value.values()), default=0)
    if isinstance(value, list | tuple):
        return max([len(value), *map(longest, value)])
    return 0


def reloaded(model, tmp_path):
    model.save(tmp_path / "model")
    return tb.load(tmp_path / "model")


@pytest.mark.parametrize("name", MODELS)
def test_nothing_in_a_file_a_checkpoint_or_a_state_dict_is_as_long_as_the_table(name, tmp_path):
    model = clone(MODELS[name]).fit(X, y, WEIGHTS)
    np.testing.assert_array_equal(zoo.outputs(reloaded(model, tmp_path), X), zoo.outputs(model, X))
    module = EnsembleModule(model)
    for state in (load_file(tmp_path / "model"), module.state_dict(), dict(module.hparams), model.module_.state_dict()):
        assert longest(state) < 100


def test_a_frozen_member_is_saved_without_its_rows(tmp_path):
    members = [(name, FrozenEstimator(clone(MODELS[name]).fit(X, y))) for name in ("bag", "blend")]
    tb.VotingClassifier(members).fit(X, y).save(tmp_path / "model")
    assert longest(load_file(tmp_path / "model")) < 100


def test_a_blend_keeps_only_its_members_out_of_fold_predictions():
    out_of_fold = clone(MODELS["blend"]).fit(X, y).module_.out_of_fold
    assert out_of_fold.predictions is not None
    assert out_of_fold.blended is None


def test_a_checkpoint_with_a_third_party_member_leaves_the_rows_out_too():
    model = tb.BlendingClassifier([("bayes", GaussianNB()), ("bag", SMALL_BAG)], cv=2).fit(X, y)
    stored = EnsembleModule(model).get_extra_state()["object"]
    np.testing.assert_array_equal(stored.predict_proba(X), model.predict_proba(X))
    assert not hasattr(stored, "oof_predictions_")
    assert not hasattr(stored.estimators_[1], "estimators_samples_")
    assert model.oof_predictions_.shape == (2, len(X), 2)


@pytest.mark.parametrize(
    ("name", "attribute"),
    [
        ("bag", "oob_decision_function_"),
        ("bag", "estimators_samples_"),
        ("regression forest", "oob_prediction_"),
        ("blend", "oof_predictions_"),
    ],
)
def test_a_loaded_model_says_why_it_lacks_what_a_pickle_keeps(name, attribute, tmp_path):
    model = clone(MODELS[name]).fit(X, y)
    loaded = reloaded(model, tmp_path)
    with pytest.raises(AttributeError, match=f"has no {attribute}, since .*model files.*use pickle"):
        getattr(pickle.loads(pickle.dumps(loaded)), attribute)
    np.testing.assert_array_equal(getattr(pickle.loads(pickle.dumps(model)), attribute), getattr(model, attribute))

    if name == "blend":
        pd.testing.assert_frame_equal(loaded.summary(), model.summary())
        np.testing.assert_array_equal(loaded.weights_, model.weights_)
    else:
        assert loaded.oob_score_ == model.oob_score_


@pytest.mark.filterwarnings("error:warm_start")
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["no weights", "zero weights"])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_a_warm_start_from_a_file_is_the_uninterrupted_fit(class_weight, weights, tmp_path):
    whole = clone(BAG).set_params(class_weight=class_weight).fit(X, y, weights)
    grown = clone(whole).set_params(n_estimators=5, oob_score=False).fit(X, y, weights)
    grown = reloaded(grown, tmp_path).set_params(n_estimators=24, oob_score=True, warm_start=True).fit(X, y, weights)
    np.testing.assert_array_equal(grown.predict_proba(X), whole.predict_proba(X))
    np.testing.assert_array_equal(grown.estimators_samples_, whole.estimators_samples_)
    np.testing.assert_array_equal(grown.oob_decision_function_, whole.oob_decision_function_)


def test_members_whose_draws_cannot_be_made_again_do_not_vote_out_of_bag(tmp_path):
    earlier = clone(BAG).set_params(n_estimators=3, class_weight=None).fit(X, y, WEIGHTS)
    grown = reloaded(earlier, tmp_path).set_params(n_estimators=4, warm_start=True)
    with pytest.warns(UserWarning, match="kept 3 members .* other weights"):
        grown.fit(X, y)
    last_draw = clone(grown).fit(X, y).estimators_samples_[3]
    left_out = ~np.isin(np.arange(len(X)), last_draw)
    np.testing.assert_array_equal(np.isfinite(grown.oob_decision_function_[:, 0]), left_out)


def test_a_resumed_run_has_the_out_of_bag_results_of_one_fit(tmp_path):
    first = trainer(max_steps=1)
    first.fit(EnsembleModule(clone(BAG).set_params(memory_budget=1)), TableData((X, y)))
    first.save_checkpoint(tmp_path / "last.ckpt", weights_only=False)
    assert longest(torch.load(tmp_path / "last.ckpt", weights_only=True)) < 100

    module = EnsembleModule(clone(BAG))
    trainer().fit(module, TableData((X, y)), ckpt_path=tmp_path / "last.ckpt")
    whole = clone(BAG).fit(X, y)
    np.testing.assert_array_equal(module.estimator.oob_decision_function_, whole.oob_decision_function_)

"""A resumed run or a warm start neither validates on trained rows nor loses earlier rounds."""

import numpy as np
import pytest
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from sklearn.base import clone

import torch_boost as tb
from torch_boost.lightning import EnsembleModule, TableData

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 20)) * (np.arange(20) % 3 == 1)  # most columns are constant
Y = RNG.integers(0, 2, 200)  # noise, on which every further round makes validation worse
UNSEEN = RNG.normal(size=(200, 20)), RNG.integers(0, 2, 200)
ORDER = RNG.permutation(200)
OTHER_DATA = {
    "reordered": lambda: TableData((X[ORDER], Y[ORDER]), validation=0.25, test=0.2),
    "grown": lambda: TableData((np.r_[X, X[:20]], np.r_[Y, Y[:20]]), validation=0.25, test=0.2),
    "other seed": lambda: TableData((X, Y), validation=0.25, test=0.2, seed=1),
    "in order": lambda: TableData((X, Y), validation=0.25, test=0.2, validation_shuffle=False),
}


def same_data():
    return TableData((X, Y), validation=0.25, test=0.2)


def boosting(n_estimators, **arguments):
    return tb.GradientBoostingClassifier(n_estimators=n_estimators, learning_rate=0.5, min_samples_leaf=3, **arguments)


@pytest.mark.parametrize("name", OTHER_DATA)
def test_other_rows_are_refused_for_resuming_scoring_and_a_warm_start(name, trainer, tmp_path):
    module = EnsembleModule(boosting(4, warm_start=True))
    trainer(callbacks=[ModelCheckpoint(tmp_path, "a")], max_steps=2, val_check_interval=2).fit(module, same_data())
    path = tmp_path / "a.ckpt"

    with pytest.raises(ValueError, match="Resume on the same rows"):
        trainer().fit(EnsembleModule(boosting(4)), OTHER_DATA[name](), ckpt_path=path)
    for score in (trainer().validate, trainer().test):
        with pytest.raises(ValueError, match="may have rows that the model was trained on"):
            score(EnsembleModule(boosting(4)), OTHER_DATA[name](), ckpt_path=path)
    with pytest.raises(ValueError, match="With warm_start"):
        trainer().fit(module, OTHER_DATA[name]())

    trainer().test(module, TableData((X[ORDER], Y[ORDER]), test=UNSEEN), verbose=False)
    trainer().fit(module, same_data())
    assert len(module.estimator.estimators_) == 4


def test_other_validation_rows_are_refused_on_resuming(trainer, tmp_path):
    first = trainer(callbacks=[ModelCheckpoint(tmp_path, "a")])
    first.fit(EnsembleModule(boosting(2)), TableData((X, Y), validation=UNSEEN))
    with pytest.raises(ValueError, match="validated on other rows"):
        trainer().fit(EnsembleModule(boosting(4)), TableData((X, Y), validation=(X, Y)), ckpt_path=tmp_path / "a.ckpt")


def test_a_model_that_was_fitted_elsewhere_is_not_validated_on_a_fraction(trainer):
    estimator = boosting(2).fit(X, Y).set_params(n_estimators=4, warm_start=True)
    with pytest.raises(ValueError, match="With warm_start"):
        trainer().fit(EnsembleModule(estimator), same_data())


@pytest.mark.filterwarnings("ignore:warm_start added no round")
@pytest.mark.parametrize("is_interrupted", [False, True])
@pytest.mark.parametrize("stopped_by", ["estimator", "callback"])
def test_early_stopping_keeps_the_rounds_of_a_warm_start(stopped_by, is_interrupted, trainer, tmp_path):
    estimator = boosting(10).fit(X, Y)
    before = estimator.predict_proba(X)
    estimator.set_params(n_estimators=30, warm_start=True)
    if stopped_by == "estimator":
        estimator.set_params(early_stopping_rounds=4)
    data = TableData((X, Y), validation=UNSEEN)
    module = EnsembleModule(estimator, keep_best_round=True)

    def run(module, path=None, **settings):
        callbacks = [EarlyStopping("val_log_loss", patience=4)] if stopped_by == "callback" else []
        callbacks.append(ModelCheckpoint(tmp_path, "a", every_n_train_steps=2))
        trainer(callbacks=callbacks, **settings).fit(module, data, ckpt_path=path)

    if is_interrupted:
        run(module, max_steps=3)
        module = EnsembleModule(clone(estimator), keep_best_round=True)
        run(module, tmp_path / "a.ckpt")
    else:
        run(module)
    assert module.estimator.stop_reason_ == "early_stopping"
    np.testing.assert_allclose(module.estimator.predict_proba(X), before)


def test_a_resumed_run_goes_back_to_a_best_round_from_before_the_interrupt(trainer, tmp_path):
    estimator = boosting(30, early_stopping_rounds=6)
    data = TableData((X, Y), validation=UNSEEN)
    saving = ModelCheckpoint(tmp_path, "a", every_n_train_steps=4)
    trainer(callbacks=[saving], max_steps=5).fit(EnsembleModule(clone(estimator)), data)
    trainer().fit(EnsembleModule(estimator), data, ckpt_path=tmp_path / "a.ckpt")
    assert len(estimator.estimators_) == clone(estimator).fit(X, Y, eval_set=UNSEEN).best_iteration_ < 4


@pytest.mark.filterwarnings("ignore:warm_start added no round")
def test_a_finished_run_that_is_lengthened_keeps_its_rounds(trainer, tmp_path):
    data = TableData((X, Y), validation=UNSEEN)
    trainer(callbacks=[ModelCheckpoint(tmp_path, "a")], val_check_interval=1).fit(EnsembleModule(boosting(8)), data)
    module = EnsembleModule(boosting(30), keep_best_round=True)
    trainer(callbacks=[EarlyStopping("val_log_loss", patience=2)]).fit(module, data, ckpt_path=tmp_path / "a.ckpt")
    assert (len(module.estimator.estimators_), module.estimator.stop_reason_) == (8, "early_stopping")

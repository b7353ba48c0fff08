import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.naive_bayes import GaussianNB

import torch_boost as tb
from torch_boost.lightning import EnsembleModule, TableData

# Written by the first release: 4 of 10 rounds of AdaBoostClassifier on TableData("wine"). Never write it again.
VERSION_1 = Path(__file__).parents[1] / "fixtures" / "format-1" / "wine.ckpt"
VERSION_1_PROBABILITIES = [  # what the stored model gives for every 60th row
    [0.9730016245, 0.0235724625, 0.0034259130],
    [0.0111628463, 0.4637539354, 0.5250832183],
    [0.0232775784, 0.9733174521, 0.0034049695],
]
TREE = tb.DecisionTreeClassifier(max_depth=3, max_features=2)
RESUMABLE = {
    "stumps": tb.AdaBoostClassifier(n_estimators=12, class_weight={0: 2, 1: 1}),
    "trees": tb.AdaBoostClassifier(TREE, n_estimators=12, algorithm="gentle"),
    "regression": tb.AdaBoostRegressor(n_estimators=12, loss="exponential"),
    "subsampled": tb.GradientBoostingClassifier(
        n_estimators=12, subsample=0.6, max_features=3, validation_fraction=0.2
    ),
    "forest": tb.RandomForestClassifier(n_estimators=12, memory_budget=1),
}


def outputs(estimator, X):
    return getattr(estimator, "predict_proba", estimator.predict)(X)


def crash_at(step):
    def crash(trainer, *_):
        if trainer.global_step == step:
            raise ConnectionError

    return LambdaCallback(on_train_batch_start=crash)


def saved(trainer, estimator, data, path, **settings):
    used = trainer(enable_checkpointing=False, **settings)
    used.fit(EnsembleModule(estimator), data)
    used.save_checkpoint(path)
    return path


@pytest.mark.parametrize("when", [{"every_n_train_steps": 4}, {}], ids=["by steps", "after validation"])
@pytest.mark.parametrize("name", RESUMABLE)
def test_a_crashed_run_resumes_to_the_same_model(name, when, trainer, rows, tmp_path, device):
    data = TableData(rows[0], validation=rows[1])
    estimator = clone(RESUMABLE[name])
    seed = np.random.RandomState(5)  # the checkpoint must bring the seed, since this has moved on by then
    plain = clone(estimator).set_params(random_state=np.random.RandomState(5), device=device).fit(*rows[0])
    estimator.set_params(random_state=seed)
    settings = {"accelerator": device, "val_check_interval": 4}
    with pytest.raises(ConnectionError):
        trainer(callbacks=[ModelCheckpoint(tmp_path, "a", **when), crash_at(6)], **settings).fit(
            EnsembleModule(estimator), data
        )
    steps = []
    module = EnsembleModule(clone(estimator))
    counting = LambdaCallback(on_train_batch_end=lambda trainer, *_: steps.append(trainer.global_step))
    trainer(callbacks=[counting], **settings).fit(module, data, ckpt_path=tmp_path / "a.ckpt", weights_only=True)
    assert steps == [*range(5, 13)]
    np.testing.assert_allclose(outputs(module.estimator, rows[1][0]), outputs(plain, rows[1][0]), atol=1e-9)


@pytest.mark.parametrize(
    ("n_targets", "options"),
    [
        (2, {"loss": "poisson", "interaction_cst": [[0, 1], [2, 3]], "scoring": "neg_mean_squared_log_error"}),
        (1, {"loss": "quantile", "quantile": [0.2, 0.8], "monotonic_cst": {0: 1}, "l1_regularization": 0.1}),
        (1, {"loss": "huber", "early_stopping_rounds": 1, "learning_rate": 1}),
        (1, {"loss": torch.nn.SmoothL1Loss(reduction="none")}),
    ],
)
def test_gradient_boosting_resumes_under_any_loss(n_targets, options, trainer, rows, tmp_path):
    train, valid = ((X, np.c_[y + X[:, 0] ** 2, abs(X[:, 1])][:, :n_targets].squeeze()) for X, y in rows)
    estimator = tb.GradientBoostingRegressor(n_estimators=6, subsample=0.7, random_state=0, **options)
    data = TableData(train, validation=valid)
    module = EnsembleModule(clone(estimator))
    path = saved(trainer, clone(estimator), data, tmp_path / "a.ckpt", max_steps=2)
    trainer(max_epochs=-1).fit(module, data, ckpt_path=path, weights_only=True)
    expected = estimator.fit(*train, eval_set=valid).predict(valid[0])
    np.testing.assert_allclose(module.estimator.predict(valid[0]), expected, atol=1e-9)
    assert module.evaluate("validation")["val_mae"] == pytest.approx(tb.analysis.measure(estimator, *valid)["mae"])


def test_a_loaded_module_resumes_though_its_arguments_come_back_in_other_types(trainer, rows, tmp_path):
    X = rows[0][0]
    y = np.c_[rows[0][1], rows[0][0][:, 0]].tolist()
    options = {"interaction_cst": [{0, 1}, range(1, 4)], "random_state": np.random.RandomState(0), "subsample": 0.7}
    estimator = tb.GradientBoostingRegressor(n_estimators=3, **options)
    path = saved(trainer, clone(estimator), TableData((X, y)), tmp_path / "a.ckpt", max_steps=1)
    module = EnsembleModule.load_from_checkpoint(path, weights_only=True)
    trainer(max_epochs=-1).fit(module, TableData((X, y)), ckpt_path=path, weights_only=True)
    np.testing.assert_allclose(module.estimator.predict(X), estimator.fit(X, y).predict(X), atol=1e-9)


@pytest.mark.parametrize("max_epochs", [1, -1])
@pytest.mark.parametrize("n_estimators", [6, 11])
def test_a_finished_run_resumes_to_as_many_rounds_as_are_asked(n_estimators, max_epochs, trainer, rows):
    first = trainer()
    first.fit(EnsembleModule(tb.AdaBoostClassifier(n_estimators=6)), TableData(rows[0]))
    estimator = tb.AdaBoostClassifier(n_estimators=n_estimators)
    path = first.checkpoint_callback.best_model_path
    trainer(max_epochs=max_epochs).fit(EnsembleModule(estimator), TableData(rows[0]), ckpt_path=path)
    np.testing.assert_allclose(estimator.loss_curve_, clone(estimator).fit(*rows[0]).loss_curve_)


def test_a_run_that_stopped_early_stays_stopped(trainer, rows):
    sizes = []
    path = None
    data = TableData(rows[0], validation=rows[1])
    for _ in range(2):
        module = EnsembleModule(tb.AdaBoostClassifier(n_estimators=99))
        used = trainer(callbacks=[EarlyStopping("val_error")], max_epochs=-1)
        used.fit(module, data, ckpt_path=path)
        path = path or used.checkpoint_callback.best_model_path
        sizes.append(len(module.estimator.estimators_))
    assert sizes[0] == sizes[1] < 99


def test_a_checkpoint_alone_rebuilds_a_blend_with_text_labels(trainer, tmp_path):
    X, y = load_wine(return_X_y=True, as_frame=True)
    X = X.assign(zone=np.array(["n", "s"])[np.arange(178) % 2])
    y = np.array(["a", "b", "c"])[y]
    estimator = tb.BlendingClassifier([("tree", TREE), ("bag", tb.BaggingClassifier(max_samples=np.float64(0.5)))])
    path = saved(trainer, estimator, TableData((X, y)), tmp_path / "a.ckpt")
    loaded = EnsembleModule.load_from_checkpoint(path, weights_only=True).estimator
    np.testing.assert_array_equal(loaded.predict_proba(X), estimator.predict_proba(X))
    np.testing.assert_array_equal(loaded.predict(X), estimator.predict(X))


def test_a_checkpoint_with_a_third_party_member_opens_only_when_trusted(trainer, rows, tmp_path):
    estimator = tb.AdaBoostClassifier(GaussianNB(), n_estimators=4)
    data = TableData(rows[0])
    path = saved(trainer, clone(estimator), data, tmp_path / "a.ckpt", max_steps=2)
    with pytest.raises(pickle.UnpicklingError):
        torch.load(path, weights_only=True)
    trainer(max_epochs=-1).fit(EnsembleModule(estimator), data, ckpt_path=path, weights_only=False)
    np.testing.assert_allclose(estimator.loss_curve_, clone(estimator).fit(*rows[0]).loss_curve_)


def test_other_arguments_or_rows_are_refused_on_resuming(trainer, rows, tmp_path):
    estimator = tb.AdaBoostClassifier(TREE, n_estimators=4)
    path = saved(trainer, clone(estimator), TableData(rows[0]), tmp_path / "a.ckpt", max_steps=2)
    with pytest.raises(ValueError, match="estimator__max_depth=3, but the estimator has 2"):
        trainer().fit(
            EnsembleModule(clone(estimator).set_params(estimator__max_depth=2)), TableData(rows[0]), ckpt_path=path
        )
    with pytest.raises(ValueError, match="estimator__class='DecisionTreeClassifier'"):
        trainer().fit(EnsembleModule(tb.AdaBoostClassifier()), TableData(rows[0]), ckpt_path=path)
    with pytest.warns(UserWarning, match="no step to take"):
        trainer(max_steps=2).fit(EnsembleModule(clone(estimator)), TableData(rows[0]), ckpt_path=path)
    with pytest.raises(ValueError, match="trained on other rows"):
        trainer().fit(EnsembleModule(clone(estimator)), TableData((rows[0][0] + 1, rows[0][1])), ckpt_path=path)
    with pytest.raises(ValueError, match="400 training rows, but the data has 300"):
        trainer().fit(EnsembleModule(estimator), TableData(rows[1]), ckpt_path=path)


def test_a_checkpoint_of_version_1_opens_and_resumes(trainer):
    X, y = load_wine(return_X_y=True, as_frame=True)
    assert torch.load(VERSION_1, weights_only=True)["state_dict"]["_extra_state"]["format_version"] == 1
    module = EnsembleModule.load_from_checkpoint(VERSION_1, weights_only=True)
    opened = list(module.estimator.staged_predict_proba(X))
    assert len(opened) == 4
    assert module.estimator.estimator_errors_[0] == pytest.approx(np.mean(opened[0].argmax(1) != y))
    np.testing.assert_allclose(opened[-1][::60], VERSION_1_PROBABILITIES, atol=1e-9)
    trainer().fit(module, TableData("wine"), ckpt_path=VERSION_1, weights_only=True)
    resumed = list(module.estimator.staged_predict_proba(X))
    assert len(resumed) == 10
    np.testing.assert_allclose(resumed[:4], opened, atol=1e-9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3}, "Upgrade torch_boost"),
        ({"model_version": 99}, "Upgrade torch_boost"),
        ({"format": "other"}, "not a checkpoint of"),
        ({"estimator": {"class": "AdaBoostClassifier", "arguments": {}, "fitted": {}}}, "damaged"),
    ],
)
def test_a_newer_or_damaged_checkpoint_is_refused(change, message, tmp_path):
    state = torch.load(VERSION_1, weights_only=True)
    state["state_dict"]["_extra_state"] |= change
    torch.save(state, tmp_path / "a.ckpt")
    with pytest.raises(ValueError, match=message):
        EnsembleModule.load_from_checkpoint(tmp_path / "a.ckpt")

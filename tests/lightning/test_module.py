import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import Callback, EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from sklearn.base import clone
from sklearn.metrics import average_precision_score, log_loss, mean_squared_error, roc_auc_score
from sklearn.naive_bayes import GaussianNB
from torch.utils.data import DataLoader, TensorDataset

import torch_boost as tb
from experiments.benchmarks.lightning import overhead
from experiments.benchmarks.size import Size
from torch_boost.lightning import EnsembleModule, TableData

TREE = tb.DecisionTreeClassifier(max_depth=3)
ESTIMATORS = {
    "stumps": tb.AdaBoostClassifier(n_estimators=23),
    "boosted trees": tb.AdaBoostClassifier(TREE, n_estimators=7, algorithm="real"),
    "boosted regression": tb.AdaBoostRegressor(n_estimators=5),
    "gradient boosting": tb.GradientBoostingClassifier(n_estimators=5, subsample=0.6, max_features=3),
    "forest": tb.RandomForestClassifier(n_estimators=9, memory_budget=1),
    "bagged third party": tb.BaggingClassifier(GaussianNB(), 4),
    "tree": TREE,
    "net": tb.NetClassifier(epochs=2),
    "stack": tb.StackingClassifier([("tree", TREE), ("boost", tb.AdaBoostClassifier(n_estimators=4))], cv=2),
}


def outputs(estimator, X):
    return getattr(estimator, "predict_proba", estimator.predict)(X)


def staged_errors(estimator, rows):
    return 1 - np.array([*clone(estimator).fit(*rows[0]).staged_score(*rows[1])])


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_trainer_gives_the_model_of_fit(name, trainer, rows, device):
    X, y = rows[0]
    weights = np.arange(400) % 3 + 0.5
    estimator = clone(ESTIMATORS[name]).set_params(random_state=3)
    plain = clone(estimator).set_params(device=device).fit(X, y, weights)
    arguments = estimator.get_params(deep=False)
    data = TableData((X, y, weights), validation=rows[1])
    trainer(accelerator=device, val_check_interval=2).fit(EnsembleModule(estimator), data)
    np.testing.assert_array_equal(outputs(estimator, rows[1][0]), outputs(plain, rows[1][0]))
    assert estimator._model.device.type == device
    assert estimator.get_params(deep=False) == arguments


@pytest.mark.parametrize("limit", [{"max_steps": 6}, {"limit_train_batches": 2, "max_epochs": 3}])
def test_a_step_is_one_round(limit, trainer, rows):
    estimator = tb.AdaBoostClassifier(n_estimators=40)
    trainer(**limit).fit(EnsembleModule(estimator), TableData(rows[0]))
    np.testing.assert_array_equal(estimator.loss_curve_, clone(estimator).fit(*rows[0]).loss_curve_[:6])


@pytest.mark.parametrize("limit", [{"max_epochs": -1}, {"max_epochs": None, "min_steps": 50}])
def test_a_perfect_learner_ends_a_trainer_without_a_limit(limit, trainer):
    estimator = tb.AdaBoostClassifier(n_estimators=40)
    trainer(**limit).fit(EnsembleModule(estimator), TableData(([[0], [1], [2]], ["a", "a", "b"])))
    assert (estimator.stop_reason_, len(estimator.estimators_)) == ("perfect", 1)


def test_the_model_is_put_together_only_when_something_reads_it(trainer, rows, monkeypatch):
    sizes = []
    publish = tb.AdaBoostClassifier._publish

    def spy(self, task, model):
        sizes.append(len(model.history))
        publish(self, task, model)

    monkeypatch.setattr(tb.AdaBoostClassifier, "_publish", spy)
    trainer().fit(EnsembleModule(tb.AdaBoostClassifier(n_estimators=120)), TableData(rows[0], validation=rows[1]))
    assert sizes == [50, 100, 120]


def test_a_logger_gets_each_rounds_numbers(trainer, rows, tmp_path):
    module = EnsembleModule(tb.AdaBoostClassifier(n_estimators=12), log_train_error=True)
    settings = {"logger": CSVLogger(tmp_path, "", ""), "log_every_n_steps": 1, "val_check_interval": 5}
    trainer(**settings).fit(module, TableData(rows[0], validation=rows[1]))
    logged = pd.read_csv(tmp_path / "metrics.csv")
    plain = clone(module.estimator).fit(*rows[0])
    for table in (logged, module.history()):
        np.testing.assert_allclose(table["train_loss"].dropna(), plain.loss_curve_)
        np.testing.assert_allclose(table["learner_error"].dropna(), plain.estimator_errors_)
        np.testing.assert_allclose(table["alpha"].dropna(), plain.estimator_weights_)
        np.testing.assert_allclose(table["val_error"].dropna(), staged_errors(plain, rows)[[4, 9, 11]])
        np.testing.assert_allclose(table["train_error"].dropna(), staged_errors(plain, rows[:1] * 2)[[4, 9, 11]])
    assert "n_estimators: 12" in (tmp_path / "hparams.yaml").read_text()


@pytest.mark.parametrize("interval", [None, 3])
def test_early_stopping_fires_when_its_patience_ends(interval, trainer, rows):
    estimator = tb.AdaBoostClassifier(n_estimators=200)
    every = interval or 1
    errors = staged_errors(estimator, rows)[every - 1 :: every]
    n_checks = next(end for end in range(1, len(errors)) if end - 1 - errors[:end].argmin() >= 4)
    watching = trainer(callbacks=[EarlyStopping("val_error", patience=4)], val_check_interval=interval)
    watching.fit(EnsembleModule(estimator), TableData(rows[0], validation=rows[1]))
    assert len(estimator.estimators_) == n_checks * every


def test_early_stopping_can_watch_any_scorer_and_keep_the_best_round(trainer, rows):
    estimator = tb.GradientBoostingClassifier(n_estimators=20, learning_rate=0.5)
    X, y = rows[1]
    stages = [*clone(estimator).fit(*rows[0]).staged_predict_proba(X)]
    module = EnsembleModule(estimator, scorers="f1", keep_best_round=True)
    data = TableData(rows[0], validation=rows[1])
    metric = "val_average_precision"
    trainer(callbacks=[EarlyStopping(metric, mode="max", patience=2)]).fit(module, data)
    curve = module.history().dropna(subset="val_f1")[metric]
    np.testing.assert_allclose(curve, [average_precision_score(y, stage[:, 1]) for stage in stages[: len(curve)]])
    assert (len(estimator.estimators_), estimator.stop_reason_) == (len(curve) - 2, "early_stopping")
    np.testing.assert_allclose(estimator.predict_proba(X), stages[curve.argmax()])
    with pytest.raises(ValueError, match="lowest val_auc, but higher is better"):
        trainer(callbacks=[EarlyStopping("val_auc")]).fit(module, data)
    with pytest.raises(ValueError, match=r"get_scorer_names\(\), not 'auk'"):
        EnsembleModule(estimator, scorers=["auk"])


def test_early_stopping_can_watch_the_training_loss_without_validation_rows(trainer, rows):
    estimator = tb.AdaBoostClassifier(n_estimators=100)
    curve = clone(estimator).fit(*rows[0]).loss_curve_
    stopping = EarlyStopping("train_loss", stopping_threshold=(curve[6] + curve[7]) / 2)
    trainer(callbacks=[stopping]).fit(EnsembleModule(estimator), TableData(rows[0]))
    assert len(estimator.estimators_) == 8


def test_the_best_checkpoint_is_the_best_round(trainer, rows):
    module = EnsembleModule(tb.AdaBoostClassifier(n_estimators=30))
    saving = ModelCheckpoint(monitor="val_error")
    errors = staged_errors(module.estimator, rows)
    data = TableData(rows[0], validation=rows[1], test=rows[1])
    assert errors.argmin() < 29
    watching = trainer(callbacks=[saving])
    watching.fit(module, data)
    assert len(EnsembleModule.load_from_checkpoint(saving.best_model_path).estimator.estimators_) == errors.argmin() + 1
    assert watching.test(module, data, ckpt_path="best", verbose=False)[0]["test_error"] == pytest.approx(errors.min())


def test_early_stopping_rounds_keeps_the_round_that_fit_keeps(trainer, rows):
    estimator = tb.AdaBoostClassifier(n_estimators=200, early_stopping_rounds=6)
    plain = clone(estimator).fit(*rows[0], eval_set=rows[1])
    trainer(val_check_interval=7).fit(EnsembleModule(estimator), TableData(rows[0], validation=rows[1]))
    assert estimator.stop_reason_ == "early_stopping"
    np.testing.assert_array_equal(estimator.estimator_weights_, plain.estimator_weights_)


def test_a_bag_that_is_cut_short_has_its_out_of_bag_score(trainer, rows):
    estimator = tb.BaggingClassifier(TREE, 60, oob_score=True, memory_budget=1, random_state=0)
    trainer(max_steps=25).fit(EnsembleModule(estimator), TableData(rows[0]))
    assert estimator.oob_score_ == clone(estimator).set_params(n_estimators=25).fit(*rows[0]).oob_score_


def test_a_blends_folds_keep_the_groups_together(trainer, rows):
    estimator = tb.BlendingClassifier([("tree", TREE)], cv=3, random_state=0)
    groups = np.arange(400) // 40
    trainer().fit(EnsembleModule(estimator), TableData(rows[0], groups=groups))
    grouped, loose = (clone(estimator).fit(*rows[0], groups=given).oof_predictions_ for given in (groups, None))
    np.testing.assert_array_equal(estimator.oof_predictions_, grouped)
    assert not np.array_equal(grouped, loose)


def test_scores_and_predictions_agree_with_scikit_learn(trainer, rows):
    X, y = rows[1]
    data = TableData(rows[0], test=rows[1])
    classifier = EnsembleModule(tb.AdaBoostClassifier())
    regressor = EnsembleModule(tb.AdaBoostRegressor(n_estimators=3))
    for module in (classifier, regressor):
        trainer().fit(module, data)
    expected = {
        "test_error": np.mean(classifier.estimator.predict(X) != y),
        "test_log_loss": log_loss(y, classifier.estimator.predict_proba(X)),
        "test_auc": roc_auc_score(y, classifier.estimator.predict_proba(X)[:, 1]),
    }
    batches = DataLoader(TensorDataset(torch.tensor(X), torch.tensor(y)), 128)
    for given in (data, batches):
        assert trainer().test(classifier, given, verbose=False) == [pytest.approx(expected)]
        np.testing.assert_array_equal(
            np.concatenate(trainer().predict(classifier, given)), classifier.estimator.predict(X)
        )
    squared = mean_squared_error(y, regressor.estimator.predict(X))
    assert trainer().test(regressor, data, verbose=False)[0]["test_error"] == pytest.approx(squared)
    np.testing.assert_allclose(classifier(torch.tensor(X)), classifier.estimator.decision_function(X), rtol=1e-6)


def test_a_new_trainer_starts_anew_as_fit_does(trainer, rows):
    module = EnsembleModule(tb.AdaBoostClassifier(n_estimators=5))
    for part in rows:
        trainer().fit(module, TableData(part))
        np.testing.assert_array_equal(module.estimator.loss_curve_, clone(module.estimator).fit(*part).loss_curve_)


def test_mistakes_are_named(trainer, rows):
    module = EnsembleModule(tb.AdaBoostClassifier(early_stopping_rounds=3))
    data = TableData(rows[0], test=0.5)
    with pytest.raises(TypeError, match="can be its members"):
        EnsembleModule(GaussianNB())
    with pytest.raises(TypeError, match="in a TableData"):
        trainer().fit(module, DataLoader(TensorDataset(*map(torch.tensor, rows[0]))))
    with pytest.raises(ValueError, match="Leave out precision='bf16-mixed'"):
        trainer(precision="bf16-mixed").fit(module, data)
    with pytest.raises(ValueError, match="a validation part"):
        trainer().fit(module, data)
    with pytest.raises(ValueError, match="no model yet"):
        trainer().test(module, data)


def test_the_benchmark_runs():
    title, table = overhead(Size(scale=0, rounds=3, repeats=1))
    assert "200 x 28, 3 rounds" in title
    assert len(table.splitlines()) == 7


@pytest.mark.parametrize("name", ["gradient boosting", "stack"])
def test_the_model_follows_a_move_but_not_a_cast(name, trainer, rows, device):
    module = EnsembleModule(clone(ESTIMATORS[name])).to("cpu")  # which has no model yet
    trainer().fit(module, TableData(rows[0]))
    X = torch.tensor(rows[1][0])
    expected = module(X)
    assert torch.equal(module.half()(X), expected)
    torch.testing.assert_close(module.to(device)(X.to(device)).cpu(), expected)

    torch.nn.Sequential(module).to("meta")
    assert all(tensor.is_meta for tensor in module.estimator._model.state_dict().values())


def test_a_trainers_own_moves_leave_the_model_where_it_is(trainer, rows):
    module = EnsembleModule(clone(TREE))

    class Move(Callback):
        def on_train_end(self, trainer, module):
            assert module.estimator.module_.device.type == "cpu"
            module._apply(lambda tensor: tensor if tensor.ndim == 0 else tensor.to("meta"))

    trainer(callbacks=[Move()], val_check_interval=1).fit(module, TableData(rows[0], validation=rows[1]))
    assert module.estimator.module_.device.type == "cpu"

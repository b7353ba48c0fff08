from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from matplotlib.figure import Figure
from scipy.stats import sem
from sklearn.base import clone
from sklearn.metrics import log_loss, mean_poisson_deviance

import torch_boost as tb
from torch_boost.cli.experiment.folds import FoldResult, with_mean_curves
from torch_boost.lightning import TableData
from torch_boost.lightning import files as table_files

pytestmark = pytest.mark.usefixtures("own_seeds", "blank_curves")
CONFIG = """
data: {train: train.csv, target: label, cv: 2}
model: {class_path: GradientBoostingClassifier, init_args: {n_estimators: 3, max_depth: 2}}
"""


@pytest.fixture(autouse=True)
def config(cli, table, monkeypatch):
    Path("a.yaml").write_text(CONFIG)
    monkeypatch.setattr(Figure, "savefig", lambda figure, path, **_: path.write_bytes(b"\x89PNG"))


def folds_of(folder, **changes):
    """Return the parts of each fold of a run."""
    data = TableData(**yaml.safe_load(Path(folder, "config.yaml").read_text())["data"] | changes)
    folds = [data.for_fold(fold) for fold in range(1, data.cv + 1)]
    for fold in folds:
        fold.setup()
    return [fold.parts for fold in folds]


def test_a_run_reports_the_mean_of_separate_fits_and_saves_the_model_of_all_rows(cli):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=150), "exposure": rng.normal(size=150)})
    frame = X.assign(w=rng.integers(1, 4, 150), label=rng.poisson(np.exp(X.sum(axis=1))))
    frame.to_csv("train.csv", index=False)
    regressor = "--model GradientBoostingRegressor --model.n_estimators 3 --model.loss poisson"
    status, out, _ = cli(f"run a.yaml --out out --data.weight w {regressor} --model.offset_column exposure")
    assert status == 0

    model = tb.GradientBoostingRegressor(n_estimators=3, loss="poisson", offset_column="exposure")
    deviances = []
    for parts in folds_of("out", stratify=False):
        held_out = parts["fold"]
        predicted = clone(model).fit(*parts["train"][:3]).predict(held_out.X)
        deviances.append(mean_poisson_deviance(held_out.y, predicted, sample_weight=held_out.weights))

    expected = pytest.approx([np.mean(deviances), sem(deviances)], rel=1e-5)
    printed = yaml.safe_load(out)
    assert [printed["cv_deviance"], printed["cv_deviance_se"]] == expected
    assert pd.read_csv("out/metrics.csv").iloc[-1][["cv_deviance", "cv_deviance_se"]].tolist() == expected
    np.testing.assert_allclose(pd.read_csv("out/folds.csv")["cv_deviance"], deviances, rtol=1e-5)
    whole = model.fit(X, frame["label"], frame["w"]).predict(X)
    np.testing.assert_allclose(tb.load("out/model.safetensors").predict(X), whole, rtol=1e-5)


def test_early_stopping_watches_rows_of_its_own_and_not_the_folds(cli):
    stopping = "--model.n_estimators 30 --model.learning_rate 1 --model.early_stopping_rounds 1"
    assert cli(f"run a.yaml --out out {stopping}").status == 0

    model = tb.GradientBoostingClassifier(n_estimators=30, learning_rate=1, max_depth=2, early_stopping_rounds=1)
    for parts, row in zip(folds_of("out"), pd.read_csv("out/folds.csv").itertuples(), strict=True):
        model.fit(*parts["train"][:2], eval_set=parts["validation"][:2])
        X, y = parts["fold"][:2]
        assert row.n_estimators == model.best_iteration_ < 30
        assert row.cv_log_loss == pytest.approx(log_loss(y, model.predict_proba(X)))


@pytest.mark.parametrize(
    ("flags", "fraction"),
    [
        ("", None),
        ("--trainer.callbacks+=EarlyStopping --trainer.callbacks.monitor val_error", 0.1),
        ("--model.early_stopping_rounds 2 --model.validation_fraction 0.3", None),
        ("--model.early_stopping_rounds 2 --data.validation 0.3", 0.3),
    ],
)
def test_validation_rows_are_added_only_where_something_needs_them(cli, flags, fraction):
    assert yaml.safe_load(cli(f"run a.yaml --dry-run {flags}").out)["data"]["validation"] == fraction


def test_a_sweep_reads_once_resumes_in_a_fold_and_ranks_by_the_mean(cli, monkeypatch):
    reads = []
    read = table_files.read_training_table

    def counted_read(*arguments, **roles):
        reads.append(arguments)
        return read(*arguments, **roles)

    def interrupt(module, *_):
        if module.trainer.datamodule.fold == 2 and module.estimator.learning_rate == 0.5:
            raise KeyboardInterrupt

    monkeypatch.setattr(table_files, "read_training_table", counted_read)
    sweep = "sweep a.yaml --out out --sweep.model.learning_rate [0.01,0.5]"
    with monkeypatch.context() as patch:
        patch.setattr(tb.lightning.EnsembleModule, "on_train_batch_end", interrupt)
        assert (cli(sweep).status, len(reads)) == (130, 1)
    assert "run-002', which did not finish" in cli("compare out").err

    status, out, err = cli(f"{sweep} --resume")
    assert (status, "warning" in err) == (0, False)
    assert f"Resuming from {Path('out/run-002/fold-1/last.ckpt')}" in err
    comparison = pd.read_csv(StringIO(out), sep=r"\s+")
    assert comparison.columns[2:].tolist() == ["n_estimators", "cv_log_loss", "cv_log_loss_se", "cv_error", "cv_auc"]
    assert comparison["run"].tolist() == ["run-002", "run-001"]
    for row in comparison.itertuples():
        losses = pd.read_csv(f"out/{row.run}/folds.csv")["cv_log_loss"]
        assert [row.cv_log_loss, row.cv_log_loss_se] == pytest.approx([losses.mean(), sem(losses)], rel=1e-3)

    assert cli("compare out --by cv_auc --out auc.csv").status == 0
    assert pd.read_csv("auc.csv")["cv_auc"].is_monotonic_decreasing
    assert "not among these runs' metrics" in cli("compare out --by cv_auc_se").err
    assert "has data.cv: 2, not 3" in cli(f"{sweep} --resume --data.cv 3").err


def test_compare_warns_of_other_folds_but_not_of_other_columns(cli):
    changes = {"a": "", "fewer": "--data.ignore [age]", "seed": "--data.seed 1", "one": "--data.cv null"}
    for name, flags in changes.items():
        assert cli(f"run a.yaml --out {name} --model.n_estimators 1 {flags}").status == 0
    _, out, err = cli("compare one a fewer seed")
    assert "The folds of 'seed' hold other rows" in err
    assert "no cross-validation scores for 'one'" in err
    assert out.splitlines()[-1].split()[0] == "one"


def test_mean_curves_cover_what_every_fold_has_and_end_in_the_saved_models_scores():
    def fold(size, **curves):
        return FoldResult(10, 0, size, pd.DataFrame({"n_estimators": [1, 2, 3, 4], **curves}))

    folds = [fold(2, cv_error=[5, 1, 2, None], cv_auc=[1, 1, 1, 1]), fold(4, cv_error=[7, None, 6, 3])]
    table = with_mean_curves(pd.DataFrame({"n_estimators": [1, 2, 3, 4]}), 3, folds)
    assert table.columns.tolist() == ["n_estimators", "cv_error", "cv_error_se"]
    np.testing.assert_allclose(table["cv_error"], [6, np.nan, 2, np.nan])
    np.testing.assert_allclose(table["cv_error_se"], [np.nan, np.nan, 1, np.nan])

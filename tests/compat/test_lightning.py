"""The checkpoints, Lightning modules and run folders that a release wrote open and resume in every later release."""

import shutil

import numpy as np
import pandas as pd
import pytest
import yaml
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.metrics import log_loss

import torch_boost as tb
from tests.compat import recording
from tests.compat.recording import arguments, command, differences, outputs
from tests.compat.release_1 import RELEASE_1
from tests.compat.release_2 import RELEASE_2, run_record
from torch_boost.compat import EarlierHoldOut
from torch_boost.data.synthetic import make_table
from torch_boost.lightning import EnsembleModule, TableData
from torch_boost.lightning.parts import Rank
from torch_boost.lightning.split import RowLabels
from torch_boost.lightning.tables import generated

RELEASES = [RELEASE_1, RELEASE_2]
CHECKPOINTS = [(release, name) for release in RELEASES for name in release.checkpoints]
UNFINISHED = [
    (release, name) for release, name in CHECKPOINTS if "n_estimators" in release.expected["models"][name]["arguments"]
]


def loaded(release, name):
    path = release.folder / f"checkpoints/{name}.ckpt"
    return EnsembleModule.load_from_checkpoint(path, weights_only=name in release.saved)


def staged_scores(model):
    return list(model.staged_decision_function(load_wine(as_frame=True).data))


@pytest.mark.parametrize(("release", "name"), CHECKPOINTS, ids=str)
def test_a_checkpoint_opens_with_its_model(release, name):
    assert release.changes(loaded(release, name).estimator, name, "checkpoints") == []


@pytest.mark.parametrize("start", ["loaded module", "new module"])
@pytest.mark.parametrize(("release", "name"), UNFINISHED, ids=str)
def test_a_checkpoint_keeps_its_rounds_and_resumes_to_the_last(release, name, start):
    case = release.cases[name]
    if start == "new module":
        module = EnsembleModule(case.unfitted())
    else:
        module = loaded(release, name)
        case.restore_code(module.estimator)
    path = release.folder / f"checkpoints/{name}.ckpt"
    trainer = recording.trainer()
    trainer.fit(module, case.table_data(), ckpt_path=path, weights_only=name in release.saved)
    assert len(module.estimator.estimators_) == module.estimator.n_estimators
    assert trainer.global_step == module.estimator.n_estimators
    assert release.lost_rounds(module.estimator, name, "checkpoints") == []


@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_a_pickled_lightning_module_opens_with_its_model_and_history(release):
    name = release.checkpoints[0]
    module = release.opened("others/module.pkl")
    assert release.changes(module.estimator, name, "checkpoints") == []
    losses = release.expected["checkpoints"][name]["loss_curve_"]
    assert module.history()["n_estimators"].tolist() == list(range(1, len(losses) + 1))
    np.testing.assert_allclose(module.history()["train_loss"], losses)


@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_a_pickled_lightning_module_trains_on_pickled_data_as_its_estimator_fits(release):
    case = release.cases[release.in_lightning]
    module = release.opened("others/unfitted-module.pkl")
    assert differences(arguments(module.estimator), release.expected["models"][release.in_lightning]["arguments"]) == []
    wanted = outputs(case.fit(clone(module.estimator)), case.new_rows())
    recording.trainer().fit(module, release.opened("others/data.pkl"))
    np.testing.assert_allclose(outputs(module.estimator, case.new_rows()), wanted, atol=case.tolerance)


def test_the_model_and_the_checkpoint_of_a_run_open_whole():
    checkpoint = EnsembleModule.load_from_checkpoint(RELEASE_2.folder / "run/last.ckpt", weights_only=True)
    for model in (RELEASE_2.opened("run/model.safetensors"), checkpoint.estimator):
        assert differences(run_record(model), RELEASE_2.expected["run"]) == []


@pytest.mark.configs
@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_the_config_of_a_run_runs_again_with_the_same_arguments_and_metrics(release, tmp_path):
    command("run", release.folder / "run/config.yaml", "--out", tmp_path / "again")
    stored = arguments(release.opened("run/model.safetensors"))
    model = tb.load(tmp_path / "again/model.safetensors")
    # An argument that the config lacks gets its new default, which an opened model need not have.
    given = yaml.safe_load((release.folder / "run/config.yaml").read_text())["model"]["init_args"]
    assert differences(arguments(model), {name: stored[name] for name in given if name in stored}) == []
    then = pd.read_csv(release.folder / "run/metrics.csv")
    now = pd.read_csv(tmp_path / "again/metrics.csv")
    assert set(then) <= set(now)
    assert now["n_estimators"].tolist() == then["n_estimators"].tolist()


@pytest.mark.configs
@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_the_folder_of_a_run_keeps_its_rounds_and_metrics_and_resumes_to_more(release, tmp_path):
    folder = shutil.copytree(release.folder / "run", tmp_path / "resumed")
    command("run", folder / "config.yaml", "--out", folder, "--resume", "--model.n_estimators", 7)
    opened = staged_scores(release.opened("run/model.safetensors"))
    resumed = staged_scores(tb.load(folder / "model.safetensors"))
    assert len(opened) == 4
    assert len(resumed) == 7
    np.testing.assert_allclose(resumed[:4], opened, atol=recording.EXACT)
    then = pd.read_csv(release.folder / "run/metrics.csv")
    now = pd.read_csv(folder / "metrics.csv")
    assert differences(now[:4].to_dict("list"), then.to_dict("list")) == []


# Runs keep the rows that their release held out.


def wine_held_out_by_the_releases():
    X, y = load_wine(return_X_y=True, as_frame=True)
    is_held_out = np.random.RandomState(0).permutation(178) >= 134
    return X[is_held_out], y[is_held_out]


def held_out_log_loss(model):
    X, y = wine_held_out_by_the_releases()
    return log_loss(y, model.predict_proba(X))


@pytest.mark.configs
@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_the_folder_of_a_run_keeps_its_validation_rows_through_every_resume(release, tmp_path, capsys):
    folder = shutil.copytree(release.folder / "run", tmp_path / "resumed")
    config = yaml.safe_load((folder / "config.yaml").read_text())
    config["data"] = {"train": "wine", "validation": 0.25}  # as its user wrote it
    (tmp_path / "a.yaml").write_text(yaml.safe_dump(config))
    for size in (5, 6):
        printed = command("run", tmp_path / "a.yaml", "--out", folder, "--resume", "--model.n_estimators", size)
        expected = held_out_log_loss(tb.load(folder / "model.safetensors"))
        assert yaml.safe_load(printed)["val_log_loss"] == pytest.approx(expected, rel=1e-5)

    command("run", tmp_path / "a.yaml", "--out", tmp_path / "new")
    command("compare", folder, tmp_path / "new", "--out", tmp_path / "both.csv")
    assert "An earlier release held out the validation rows of" in capsys.readouterr().err


@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_a_checkpoint_is_validated_on_its_own_rows_and_on_no_others(release):
    path = release.folder / "run/last.ckpt"
    module = EnsembleModule.load_from_checkpoint(path, weights_only=True)
    expected = held_out_log_loss(module.estimator)
    fresh = EnsembleModule(clone(module.estimator))
    (metrics,) = recording.trainer().validate(fresh, TableData("wine", validation=0.25), ckpt_path=path, verbose=False)
    assert metrics["val_log_loss"] == pytest.approx(expected)

    X, y = load_wine(return_X_y=True, as_frame=True)
    with pytest.raises(ValueError, match="may have rows that the model was trained on"):
        recording.trainer().validate(module, TableData((X[::-1], y[::-1]), validation=0.25))
    with pytest.raises(ValueError, match="trained on other rows"):
        recording.trainer().fit(module, TableData((X[::-1], y[::-1]), validation=0.25), ckpt_path=path)

    data = TableData("wine", validation=0.25)
    recording.trainer().fit(module, data)  # without the checkpoint, this is a new run
    assert data.parts["validation"].y.value_counts(sort=False).tolist() == [15, 18, 12]


@pytest.mark.parametrize(
    ("sizes", "groups", "stratify", "expected"),
    [
        ([12], None, False, [[6, 9, 10], [4, 11]]),
        ([8, 6], None, False, [[0, 2, 8, 10], [1, 3, 9]]),
        ([12], np.arange(12) // 2, False, [[0, 1, 4, 5], [2, 3]]),
        ([12], None, True, [[6, 10, 11], [4, 9]]),
    ],
    ids=["rows", "two files", "groups", "stratified"],
)
def test_the_earlier_draw_holds_out_what_release_2_did(sizes, groups, stratify, expected):
    tables = [RowLabels(np.arange(size) % 3 == 0, None, groups) for size in sizes]
    masks = EarlierHoldOut({"validation": 0.25, "test": 0.2}, 3, stratify).of_tables(tables)
    assert [np.flatnonzero(masks[name]).tolist() for name in ("validation", "test")] == expected
    np.testing.assert_array_equal(masks["train"], ~masks["validation"] & ~masks["test"])


def test_the_earlier_draw_holds_out_the_last_rows_of_a_generated_table():
    parts = generated("synthetic", 100, None, 0, EarlierHoldOut({"validation": 0.25, "test": 0.2}, 0, False), Rank())
    X, _ = make_table(100, seed=0)
    for name, rows in {"train": X[:55], "validation": X[55:80], "test": X[80:]}.items():
        np.testing.assert_array_equal(parts[name].X, rows)

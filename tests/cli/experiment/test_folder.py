"""A run's folder survives failures and kills, and `compare` neither misreads nor overwrites."""

import errno
import os
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml
from matplotlib.figure import Figure

import torch_boost as tb
from torch_boost.cli.experiment.folder import RunFolder

pytestmark = pytest.mark.usefixtures("own_seeds", "blank_curves")
CONFIG = """
checkpoint_seconds: 0
data: {train: wine, validation: 0.25}
model: {class_path: GradientBoostingClassifier, init_args: {n_estimators: 3, max_depth: 2}}
"""
RESULTS = ["config.yaml", "curves.png", "last.ckpt", "metrics.csv", "model.safetensors"]


@pytest.fixture
def run(cli, monkeypatch):
    monkeypatch.setattr("torch_boost.cli.experiment.comparison._plot_runs", lambda *_: Figure((0.1, 0.1)))
    Path("a.yaml").write_text(CONFIG)
    return lambda more="": cli(f"run a.yaml --out out {more}")


def full_disk(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("n_good_writes", range(3), ids=["config", "checkpoint", "metrics"])
def test_a_failed_first_write_does_not_block_resume(n_good_writes, run, monkeypatch):
    writes = iter([os.fsync] * n_good_writes)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda file: next(writes, full_disk)(file))
        assert "No space left" in run("--resume --trainer.logger CSVLogger --trainer.logger.save_dir out").err
    assert run("--resume").status == 0
    assert sorted(os.listdir("out")) == sorted([*RESULTS, "lightning_logs"])


@pytest.mark.parametrize("remains", [[], ["config.yaml"], ["config.yaml", "unfinished"]], ids=str)
def test_a_killed_first_write_does_not_block_resume(remains, run):
    Path("out/.torch-boost-x").mkdir(parents=True)
    Path("out/.torch-boost-x/config.yaml").write_text("seed_every")
    for name in remains:
        Path("out", name).touch()
    assert run("--resume").status == 0
    assert sorted(os.listdir("out")) == RESULTS


def test_a_scorer_that_fails_at_the_end_does_not_cost_the_fit(run, monkeypatch):
    tree = "--model DecisionTreeClassifier --data.validation null"
    assert "scoring='f1' fails" in run(f"{tree} --scorers f1").err  # which is for two classes
    monkeypatch.setattr(tb.DecisionTreeClassifier, "_begin", full_disk)
    assert run(f"{tree} --resume").status == 0


@pytest.mark.parametrize("is_marked", [True, False], ids=["this release", "an earlier release"])
def test_compare_leaves_out_a_run_whose_longer_model_was_not_saved(is_marked, run, cli, monkeypatch):
    assert run().status == 0
    shutil.copytree("out", "short")
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "save_results", full_disk)
        assert run("--resume --model.n_estimators 5").status == 1
    if not is_marked:
        Path("out/unfinished").unlink()
    assert "Leaving out 'out', which did not finish" in cli("compare out short").err
    assert pd.read_csv("comparison.csv")["run"].tolist() == ["short"]

    assert run("--resume --model.n_estimators 5").status == 0
    assert cli("compare out short").status == 0
    assert sorted(pd.read_csv("comparison.csv")["n_estimators"]) == [3, 5]


def test_a_resume_that_fails_before_any_progress_leaves_the_run_finished(run):
    assert run().status == 0
    before = {name: Path("out", name).read_bytes() for name in os.listdir("out")}
    mistyped = "--trainer.callbacks+=EarlyStopping --trainer.callbacks.monitor val_los"
    assert "val_los" in run(f"--resume --model.n_estimators 9 {mistyped}").err
    assert {name: Path("out", name).read_bytes() for name in os.listdir("out")} == before


def test_compare_replaces_only_files_that_are_named_or_its_own(run, cli, monkeypatch):
    assert run().status == 0
    users_files = ["comparison.csv", "comparison.png", "results.png"]
    for name in [*users_files, "results.csv"]:
        Path(name).write_text("mine")
    for _ in range(2):
        assert cli("compare out").err == "Saved comparison-2.csv and comparison-2.png\n"
        assert cli("compare out --out results.csv").err == "Saved results.csv and results-2.png\n"
    assert [Path(name).read_text() for name in users_files] == ["mine"] * 3

    Path("results.csv").write_text("earlier")
    monkeypatch.setattr(Figure, "savefig", full_disk)
    assert cli("compare out --out results.csv").status == 1
    assert Path("results.csv").read_text() == "earlier"


def test_a_run_reports_the_validation_loss_of_fit_and_refuses_a_changed_file(run, cli, table):
    data = "--data.train train.csv --data.target label --data.seed 4"
    flags = "--target label --model gradient-boosting --n-estimators 3 --max-depth 2 --seed 4"
    by_fit = re.search(r"validation log loss: (.*)", cli(f"fit train.csv {flags} --validation 0.25").out)[1]
    assert yaml.safe_load(run(data).out)["val_log_loss"] == pytest.approx(float(by_fit), abs=1e-4)
    assert "would overwrite the input" in cli("compare out --out train.csv").err

    table[::-1].to_csv("train.csv", index=False)
    assert "or on these in another order" in run(f"{data} --resume --model.n_estimators 5").err


def test_time_order_in_the_model_alone_is_refused_by_a_dry_run(run):
    in_order = "--model.validation_fraction 0.2 --model.validation_shuffle false --dry-run"
    assert "pass data.validation_shuffle: false" in run(in_order).err
    assert run(f"{in_order} --data.validation_shuffle false").status == 0

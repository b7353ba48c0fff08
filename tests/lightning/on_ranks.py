"""What each rank runs in test_ranks.py."""

import os
from contextlib import redirect_stdout
from io import StringIO

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from sklearn.base import clone
from torch.distributed import get_rank

import torch_boost as tb
from torch_boost.cli.main import main
from torch_boost.lightning import EnsembleModule, TableData


def fit(estimator, data, settings, ckpt_path=None):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "max_epochs": -1}
    trainer = Trainer(**quiet, **settings)
    module = EnsembleModule(estimator)
    trainer.fit(module, data, ckpt_path=ckpt_path)
    return estimator, module.history(), data.parts["train"].n_rows


def cases(**devices):
    """Yield each case's name, model, metrics and number of training rows on this rank."""
    files = TableData(["a.csv", "b.csv", "c.csv"], target="label", ignore=["site", "w"], validation="c.csv")
    yield "files", *fit(tb.AdaBoostClassifier(n_estimators=8), files, {**devices, "val_check_interval": 3})
    roles = {"target": "label", "groups": "site", "weight": "w"}
    grouped = TableData(["a.csv", "b.csv", "c.csv"], validation=0.3, test=0.2, **roles)
    balanced = tb.GradientBoostingClassifier(n_estimators=3, min_samples_leaf=3, class_weight="balanced")
    yield "grouped", *fit(balanced, grouped, devices)
    folder = TableData("folder", target="label", ignore=["site", "w"], validation=0.8, validation_shuffle=False)
    yield "folder", *fit(clone(balanced), folder, devices)  # the second rank's files are all held out
    folder = TableData("folder", target="label", ignore="site", weight="w", validation=0.2)
    yield "streamed", *fit(clone(balanced), folder, devices)
    fold = TableData("synthetic", n_rows=201, cv=3, fold=2, validation=0.2)
    yield "fold", *fit(tb.AdaBoostClassifier(n_estimators=3), fold, devices)
    forest = tb.RandomForestClassifier(n_estimators=5, memory_budget=1, random_state=0)
    yield (
        "forest",
        *fit(forest, TableData("wine", validation=0.001, stratify=False), devices),
    )  # one rank has nothing to validate on
    data = TableData("synthetic", n_rows=401, validation=0.3)
    stopping = EarlyStopping("val_error", patience=4)
    yield "stopped", *fit(tb.AdaBoostClassifier(n_estimators=99), data, {**devices, "callbacks": [stopping]})
    saving = ModelCheckpoint(f"on{devices['devices']}", "a", every_n_train_steps=3)
    drawing = tb.GradientBoostingClassifier(n_estimators=5, max_depth=2, subsample=0.7, max_features=9, random_state=0)
    fit(clone(drawing), data, {**devices, "callbacks": [saving], "max_steps": 4})
    yield "resumed", *fit(drawing, data, devices, "on2/a.ckpt")


def on_a_rank(folder, accelerator, command):
    """Return the cases by name, a refusal and what `command` prints, in the environment that torchrun would set."""
    rank = str(get_rank())
    devices = {"accelerator": accelerator, "devices": 2}
    launch = {"TORCHELASTIC_RUN_ID": "test", "RANK": rank, "LOCAL_RANK": rank, "GROUP_RANK": "0", "WORLD_SIZE": "2"}
    os.environ.update(launch, MASTER_ADDR="127.0.0.1", MASTER_PORT="0")  # unused, since the group is there
    os.chdir(folder)
    found = {name: results for name, *results in cases(**devices)}
    try:
        fit(tb.AdaBoostClassifier(), TableData(["a.csv", "absent.csv"], target="label"), devices)
    except ValueError as error:
        found["refusal"] = str(error)
    with redirect_stdout(StringIO()) as out:
        status = main(command)
    return found | {"command": (status, out.getvalue())}

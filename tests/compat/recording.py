"""What the releases' scripts and their tests share: tables, cases, records, and a release's folder of files.

The frozen records were made from these tables, so the tables never change. Only public names are used here.
"""

import contextlib
import gzip
import io
import json
import os
import pickle
import runpy
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, is_dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest import mock

import joblib
import numpy as np
import pandas as pd
import torch
from lightning.pytorch import Trainer
from sklearn.base import is_regressor

import torch_boost as tb

EXACT = 1e-9
NETS = 1e-4
BOOSTERS = {"discrete": 2, "real": 3}  # the algorithm, and the number of classes


# Tables. They come from RandomState, whose stream NumPy never changes.


def as_labels(values, n_classes):
    """Return equally common labels that rise with the values."""
    ranks = np.asarray(values).argsort().argsort()
    return np.array(["x", "y", "z"])[ranks * n_classes // len(ranks)]


def table(kind, n_classes, seed=0, n_rows=80):
    """Return (X, y), with values as y if `n_classes` is 0. A "mixed" X has text, categories, dates and gaps."""
    rng = np.random.RandomState(seed)
    X = rng.standard_normal((n_rows, 4))
    y = X[:, 0] + X[:, 1] * 0.8 + np.abs(X[:, 2]) + 0.6 * X[:, 3] + 0.6 * rng.standard_normal(n_rows)
    if n_classes:
        y = as_labels(y, n_classes)
    if kind == "flat":
        return X * (seed > 0), y
    if kind == "rare":
        return X, np.where(np.arange(n_rows) == 0, "y", "x")
    if kind == "numbers":
        return X, y
    frame = pd.DataFrame({"size": X[:, 0], "kind": np.array(["a", "é", "tensor"])[np.digitize(X[:, 1], [-0.5, 0.5])]})
    frame["code"] = pd.Categorical(np.round(X[:, 2]).clip(-1, 1))
    frame["day"] = np.datetime64("2020-01-01", "us") + np.round(100 * X[:, 3]).astype("timedelta64[D]")
    frame.loc[::7, ["size", "kind"]] = None
    frame.loc[3::11, "day"] = pd.NaT
    return frame, pd.Series(y, name="label")


# What is recorded, and how it is compared.


def outputs(model, X):
    """Return what the model's module is documented to give."""
    if isinstance(model, tb.AdaBoostClassifier | tb.GradientBoostingClassifier):
        return model.decision_function(X)
    return model.predict(X) if is_regressor(model) else model.predict_proba(X)


def fitted_attributes(model):
    return [name for name in dir(model) if name.endswith("_") and not name.startswith("_") and hasattr(model, name)]


def is_plain(value):
    if isinstance(value, dict):
        return is_plain(list(value.values()))
    if isinstance(value, list | tuple):
        return all(is_plain(item) for item in value)
    return isinstance(value, int | float | str | None)


def as_plain(value, X=None):
    """Return a value as JSON holds it. An estimator becomes its predictions for X."""
    if isinstance(value, dict):
        return {str(key): as_plain(item, X) for key, item in value.items()}
    if hasattr(value, "_asdict"):
        return as_plain(value._asdict())
    if isinstance(value, list | tuple):
        return [as_plain(item, X) for item in value]
    if hasattr(value, "tolist"):
        return as_plain(value.tolist())
    if isinstance(value, tb.Trained):
        return [value.output, value.classes_]
    if hasattr(value, "predict"):
        own = X[:, : value.n_features_in_] if isinstance(X, np.ndarray) and hasattr(value, "n_features_in_") else X
        return as_plain(value.predict(own))
    if is_dataclass(value):
        return as_plain(asdict(value))
    return float(f"{value:.13g}") if isinstance(value, float) else value


def arguments(model):
    """Return the constructor's arguments, members' too, that are neither code nor estimators."""
    return as_plain({name: value for name, value in model.get_params().items() if is_plain(value)})


def record(model, X):
    """Return the model's predictions, its arguments and all its fitted attributes."""
    found = {"class": type(model).__name__, "outputs": outputs(model, X), "predict": model.predict(X)}
    if hasattr(model, "predict_proba"):
        found["predict_proba"] = model.predict_proba(X)
    for name in fitted_attributes(model):
        value = getattr(model, name)
        if name == "module_":
            value = value(model.encode(X)).detach().double()
        elif name == "final_estimator_":
            value = {part: getattr(value, part) for part in ("coef_", "intercept_", "theta_") if hasattr(value, part)}
        found[name] = value
    found["arguments"] = arguments(model)
    return as_plain(found, X)


def booster_record(made):
    X = made.encode(table("mixed", 3, 9, 16)[0])
    names = ("weights", "errors", "stop_reason", "classes")
    return as_plain({"outputs": made(X), "model": made.model()(X)} | {name: getattr(made, name) for name in names})


def differences(found, wanted, tolerance=EXACT, where=""):
    """Return where `found` falls short of a record. It may have further keys, such as a later release's arguments."""
    if isinstance(wanted, dict) and isinstance(found, dict):
        pairs = [(key, found.get(key, "<absent>"), item) for key, item in wanted.items()]
    elif isinstance(wanted, list) and isinstance(found, list) and len(found) == len(wanted):
        pairs = zip(range(len(wanted)), found, wanted, strict=True)
    else:
        if isinstance(wanted, float) and isinstance(found, int | float):
            same = np.isclose(found, wanted, rtol=tolerance, atol=tolerance, equal_nan=True)
        else:
            same = found == wanted
        return [] if same else [f"{where}: {found!r:.80}, but the record has {wanted!r:.80}"]
    return [line for key, mine, theirs in pairs for line in differences(mine, theirs, tolerance, f"{where}/{key}")]


# Ways to fit.


@dataclass(frozen=True)
class Case:
    """An estimator, and the table that it is fitted on."""

    make: Callable[..., Any]  # of the rows that members which are already trained have seen
    kind: str = "mixed"
    n_classes: int = 3
    holds: str = "tensors"  # or "nets", a "subclass", or "outside" estimators, which are not in a state_dict
    tolerance: float = EXACT

    def rows(self, seed=0, n_rows=80):
        return table(self.kind, self.n_classes, seed, n_rows)

    def new_rows(self):
        return self.rows(9, 16)[0]

    def table_data(self):
        return tb.lightning.TableData(self.rows())

    def unfitted(self, seed=0):
        return self.make(*self.rows(seed + 5)).set_params(random_state=seed)

    def fit_arguments(self, estimator, seed):
        return {"eval_set": self.rows(3)} if getattr(estimator, "early_stopping_rounds", None) else {}

    def fit(self, estimator, seed=0):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # of rows that are never out of bag, and of chance
            return estimator.fit(*self.rows(seed), **self.fit_arguments(estimator, seed))

    def fitted(self, seed=0):
        return self.fit(self.unfitted(seed), seed)

    def record(self, model):
        return record(model, self.new_rows())

    def restore_code(self, model):
        """Give an opened model the functions that `save` and checkpoints do not store."""
        given = self.unfitted().get_params(deep=False)
        return model.set_params(**{name: given[name] for name in ("loss", "scoring") if callable(given.get(name))})


def booster(algorithm, n_steps):
    made = tb.Booster(*table("mixed", BOOSTERS[algorithm]), algorithm=algorithm)
    for _ in range(n_steps):
        made.step()
    return made


def trainer(**settings):
    quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing"], False)
    return Trainer(accelerator="cpu", devices=1, max_epochs=-1, **quiet, **settings)


def command(*words):
    """Run `python -m torch_boost` in this process, and return what it prints."""
    printed = io.StringIO()
    status = 0
    with (
        mock.patch.object(sys, "argv", ["torch-boost", *map(str, words)]),
        mock.patch.dict(os.environ),  # Lightning's seeding writes to it
        torch.random.fork_rng([]),
        contextlib.redirect_stdout(printed),
    ):
        try:
            runpy.run_module("torch_boost", run_name="__main__")
        except SystemExit as stop:
            status = stop.code
    assert not status, words
    return printed.getvalue()


def repickled(value):
    return pickle.loads(pickle.dumps(value))


# A release's folder.


def name_of(file):
    """Return the name of the case that a file holds."""
    return Path(file).name.partition(".")[0]


@dataclass(frozen=True)
class Release:
    """The files that one release wrote. The fields after `cases` name the cases that are stored in further ways."""

    name: str
    cases: dict[str, Case]
    used: Sequence[str]  # pickled a second time, after predicting and after every attribute was read
    states: Sequence[str]
    modules: Sequence[str]
    checkpoints: Sequence[str]  # each is one round short of its end, if it has rounds
    unfitted: str
    in_joblib: str
    in_lightning: str  # pickled inside an unfitted EnsembleModule, beside its TableData

    def __str__(self):
        return self.name

    @property
    def folder(self):
        return Path(__file__).parents[1] / "fixtures" / self.name

    @property
    def saved(self):
        return [name for name, case in self.cases.items() if case.holds == "tensors"]

    @property
    def model_files(self):
        """The files that each hold a fitted estimator."""
        return [
            *(f"pickles/{name}.pkl" for name in self.cases),
            *(f"pickles/{name}.used.pkl" for name in self.used),
            *(f"saved/{name}.safetensors" for name in self.saved),
            f"others/{self.in_joblib}.joblib",
        ]

    @cached_property
    def expected(self):
        return json.loads(gzip.decompress((self.folder / "expected.json.gz").read_bytes()))

    def opened(self, file):
        path = self.folder / file
        if path.suffix == ".pkl":
            return pickle.loads(path.read_bytes())
        if path.suffix == ".pt":
            return torch.load(path, weights_only=not file.startswith("modules"))
        return joblib.load(path) if path.suffix == ".joblib" else tb.load(path)

    def changes(self, model, name, part="models"):
        """Return how a model differs from its record."""
        case = self.cases[name]
        return differences(case.record(model), self.expected[part][name], case.tolerance)

    def lost_rounds(self, model, name, part="models"):
        """Return how the first rounds or members of a model that has grown differ from their record."""
        case = self.cases[name]
        then = self.expected[part][name]
        n_kept = len(then["estimators_"])
        found = {"estimators_": model.estimators_[:n_kept]}
        if hasattr(model, "loss_curve_"):
            found["loss_curve_"] = model.loss_curve_[:n_kept]
        wanted = {key: then[key] for key in found}
        if hasattr(model, "staged_predict") and n_kept:
            stages = getattr(model, "staged_decision_function", model.staged_predict)
            found["outputs"] = list(stages(case.new_rows()))[n_kept - 1]
            wanted["outputs"] = then["outputs"]
        return differences(as_plain(found, case.new_rows()), wanted, case.tolerance)

    def dump(self, value, file):
        (self.folder / file).write_bytes(pickle.dumps(value))

    def write(self, run_config):
        """Write what every release stores, and return the records of it."""
        self.folder.mkdir()  # fails once the files exist
        for name in ("checkpoints", "modules", "others", "pickles", "run", "saved", "states"):
            (self.folder / name).mkdir()
        records = {
            "models": {name: self._write_model(name) for name in self.cases},
            "boosters": {algorithm: self._write_booster(algorithm) for algorithm in BOOSTERS},
            "checkpoints": {name: self._write_checkpoint(name) for name in self.checkpoints},
        }
        self.dump(self.cases[self.unfitted].unfitted(), "others/unfitted.pkl")
        self._write_lightning_pickles()
        self._write_run(run_config)
        return records

    def write_records(self, records):
        (self.folder / "expected.json.gz").write_bytes(gzip.compress(json.dumps(records).encode(), mtime=0))

    def _write_model(self, name):
        model = self.cases[name].fitted()
        self.dump(model, f"pickles/{name}.pkl")
        if name in self.saved:
            model.save(self.folder / f"saved/{name}.safetensors")
        if name in self.states:
            torch.save(model.module_.state_dict(), self.folder / f"states/{name}.pt")
        found = self.cases[name].record(model)
        if name in self.used:
            self.dump(model, f"pickles/{name}.used.pkl")
        if name in self.modules:
            self.dump(model.module_, f"modules/{name}.pkl")
            torch.save(model.module_, self.folder / f"modules/{name}.pt")
        if name == self.in_joblib:
            joblib.dump(model, self.folder / f"others/{name}.joblib")
        return found

    def _write_booster(self, algorithm):
        made = booster(algorithm, 3)
        self.dump(made, f"others/booster-{algorithm}.pkl")
        torch.save(made.state_dict(), self.folder / f"others/booster-{algorithm}.pt")
        return booster_record(made)

    def _write_checkpoint(self, name):
        case = self.cases[name]
        module = tb.lightning.EnsembleModule(case.unfitted())
        has_rounds = hasattr(module.estimator, "n_estimators")
        used = trainer(max_steps=module.estimator.n_estimators - 1 if has_rounds else 1)
        used.fit(module, case.table_data())
        used.save_checkpoint(self.folder / f"checkpoints/{name}.ckpt", weights_only=False)
        return case.record(module.estimator)

    def _write_lightning_pickles(self):
        case = self.cases[self.in_lightning]
        self.dump(tb.lightning.EnsembleModule(case.unfitted()), "others/unfitted-module.pkl")
        data = case.table_data()
        data.setup()
        self.dump(data, "others/data.pkl")
        path = self.folder / f"checkpoints/{self.checkpoints[0]}.ckpt"
        self.dump(tb.lightning.EnsembleModule.load_from_checkpoint(path), "others/module.pkl")

    def _write_run(self, config):
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            Path("given.yaml").write_text(config)
            command("run", "given.yaml", "--out", "run")
            for name in ("config.yaml", "last.ckpt", "metrics.csv", "model.safetensors"):
                shutil.copy(Path("run", name), self.folder / "run")

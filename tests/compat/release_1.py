"""The cases that hold release 1, and the script that wrote `tests/fixtures/release-1` from them.

It ran once, on commit 5749846, as `python -m tests.compat.release_1`. The files are never written again and the cases
never change: a later release gets a folder and a script of its own. Only public names are used here.
"""

import argparse
import contextlib
import gzip
import inspect
import io
import json
import os
import pickle
import runpy
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import joblib
import numpy as np
import pandas as pd
import torch
import yaml
from lightning.pytorch import Trainer
from sklearn.base import clone, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from torch import nn

import torch_boost as tb
from tests.compat.user_classes import CodesOnly, CountingTree, PlainSubclass

FOLDER = Path(__file__).parents[1] / "fixtures" / "release-1"
EXACT, NETS = 1e-9, 1e-4


# Tables. They come from RandomState, whose stream NumPy never changes.


def table(kind, n_classes, seed=0, n_rows=80):
    """Return (X, y), with values as y if `n_classes` is 0. A "mixed" X has text, categories, dates and gaps."""
    rng = np.random.RandomState(seed)
    X = rng.standard_normal((n_rows, 4))
    y = X[:, 0] + X[:, 1] * 0.8 + np.abs(X[:, 2]) + 0.6 * X[:, 3] + 0.6 * rng.standard_normal(n_rows)
    if n_classes:
        y = np.array(["x", "y", "z"])[y.argsort().argsort() * n_classes // n_rows]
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


@cache
def wide_table(n_classes):
    """Return 8,000 rows of X, y and weights, of which the first 6,000 are for fitting. Columns 9 to 11 are codes."""
    rng, n_rows = np.random.RandomState(7), 8000
    X = rng.standard_normal((n_rows, 12))
    X[:, 3], X[:, 4], X[:, 5] = X[:, 3].round(), X[:, 4].round(1), X[:, 5] * (rng.rand(n_rows) < 0.3)
    X[:, 7], X[:, 8] = 1, X[:, 3]
    X[:, 9:] = rng.randint(0, [3, 8, 30], (n_rows, 3))
    effects = rng.standard_normal(30)[X[:, 9:].astype(int)].sum(1)
    y = X[:, 0] + X[:, 1] * X[:, 2] + 0.5 * X[:, 3] + np.abs(X[:, 4]) + X[:, 5] + 0.6 * effects
    y += 0.6 * rng.standard_normal(n_rows)
    X[rng.rand(n_rows, 12) < [0, 0.1, 0, 0, 0.3, 0, 0.6, 0, 0, 0, 0.1, 0]] = np.nan
    weights = np.exp(rng.standard_normal(n_rows)) * (rng.rand(n_rows) < 0.95)
    return X, y.argsort().argsort() * n_classes // n_rows if n_classes else y, weights


# Models that are kept as files.


class Case(NamedTuple):
    make: Callable[..., Any]  # of the rows that members which are already trained have seen
    kind: str = "mixed"
    n_classes: int = 3
    holds: str = "tensors"  # or "nets", or "outside" estimators, which are not in a state_dict
    tolerance: float = EXACT

    def rows(self, seed=0, n_rows=80):
        return table(self.kind, self.n_classes, seed, n_rows)

    def new_rows(self):
        return self.rows(9, 16)[0]

    def unfitted(self, seed=0):
        return self.make(*self.rows(seed + 5)).set_params(random_state=seed)

    def fit(self, estimator, seed=0):
        more = {"eval_set": self.rows(3)} if getattr(estimator, "early_stopping_rounds", None) else {}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # of rows that are never out of bag, and of chance
            return estimator.fit(*self.rows(seed), **more)

    def fitted(self, seed=0):
        return self.fit(self.unfitted(seed), seed)


def plain(estimator, n_classes=3, kind="mixed", **more):
    return Case(lambda X, y: clone(estimator), kind, 0 if is_regressor(estimator) else n_classes, **more)


def nets(estimator, n_classes=3, kind="mixed"):
    return plain(estimator, n_classes, kind, holds="nets", tolerance=NETS)


def outside(estimator, n_classes=3, kind="numbers"):
    return plain(estimator, n_classes, kind, holds="outside")


def network(X, n_outputs):
    """Return a small network whose weights are taken from X."""
    made = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, n_outputs))
    values = torch.tensor(X, dtype=torch.float32).flatten()
    nn.utils.vector_to_parameters(values[: sum(each.numel() for each in made.parameters())], made.parameters())
    for parameter in made.parameters():
        parameter.data = parameter.data.clone()
    return made


STUMP, BAYES = tb.DecisionStumpClassifier(), GaussianNB()
SHALLOW, SMALL = tb.DecisionTreeClassifier(max_depth=2), tb.DecisionTreeRegressor(max_depth=2)
PAIR = [("stump", STUMP), ("boosted", tb.AdaBoostClassifier(n_estimators=3))]
VALUES = [("a", SMALL), ("b", tb.DecisionTreeRegressor(max_depth=1))]
NET = tb.NetClassifier(nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2)), epochs=8, lr=0.05)
CASES = {
    "stump": plain(STUMP, 2),
    "tree": plain(tb.DecisionTreeClassifier(max_depth=4)),
    "regression-tree": plain(tb.DecisionTreeRegressor(max_depth=3)),
    "boosted-stumps": plain(tb.AdaBoostClassifier(n_estimators=6)),
    "binary-stumps": plain(tb.AdaBoostClassifier(n_estimators=6, class_weight={"x": 2, "y": 1}), 2),
    "real-stumps": plain(tb.AdaBoostClassifier(n_estimators=3, algorithm="real")),
    "gentle-trees": plain(tb.AdaBoostClassifier(SHALLOW, n_estimators=3, algorithm="gentle"), 2),
    "boosted-values": plain(tb.AdaBoostRegressor(SMALL, n_estimators=4)),
    "early-stopping": plain(tb.AdaBoostClassifier(n_estimators=40, early_stopping_rounds=3), 2),
    "no-rounds": plain(tb.AdaBoostClassifier(n_estimators=3), 2, "flat"),
    "bagged-stumps": plain(tb.BaggingClassifier(STUMP, 4, voting="hard", max_features=2)),
    "bagged-values": plain(tb.BaggingRegressor(SMALL, 3, oob_score=True)),
    "forest": plain(tb.RandomForestClassifier(3, max_depth=3, oob_score=True, max_samples=0.5)),
    "regression-forest": plain(tb.RandomForestRegressor(3, max_depth=2)),
    "bagged-boosting": plain(tb.BaggingClassifier(tb.AdaBoostClassifier(n_estimators=3, algorithm="real"), 2), 2),
    "boosted-forests": plain(tb.AdaBoostClassifier(tb.RandomForestClassifier(2, max_depth=1), n_estimators=2)),
    "voting": plain(tb.VotingClassifier(PAIR, weights=[2, 1])),
    "voting-values": plain(tb.VotingRegressor(VALUES)),
    "linear-blend": plain(tb.BlendingRegressor(VALUES, cv=2)),
    "greedy-blend": plain(tb.BlendingClassifier(PAIR, method="greedy", cv=0.4), 2),
    "gated-blend": plain(tb.BlendingClassifier(PAIR, method="conditional", cv=2), tolerance=NETS),
    "stacking": plain(tb.StackingClassifier(PAIR, cv=2, passthrough=True), tolerance=1e-6),
    "stacked-ridge": plain(tb.StackingRegressor(VALUES, cv=2)),
    "stacked-tree": plain(tb.StackingRegressor([("a", SMALL)], SMALL, cv=2, passthrough=True)),
    "net": nets(tb.NetClassifier(NET.module, epochs=3), 2, "numbers"),
    "default-net": nets(tb.NetRegressor(epochs=2)),
    "bagged-nets": nets(tb.BaggingClassifier(NET, 2), 2, "numbers"),
    "boosted-nets": nets(tb.AdaBoostClassifier(NET, n_estimators=2), 2, "numbers"),
    "bagged-outside": outside(tb.BaggingClassifier(BAYES, 3, max_features=2)),
    "bagged-relabelled": outside(tb.BaggingClassifier(CodesOnly(), 2)),
    "bagged-constant": outside(tb.BaggingClassifier(BAYES, 4, max_samples=0.5), kind="rare"),
    "boosted-outside": outside(tb.AdaBoostClassifier(BAYES, n_estimators=3)),
    "boosted-outside-values": outside(tb.AdaBoostRegressor(Ridge(), n_estimators=2)),
    "voting-outside": outside(tb.VotingClassifier([("a", STUMP), ("b", CodesOnly())], voting="soft"), 2),
    "stacking-outside": outside(tb.StackingClassifier([("a", BAYES), ("b", LinearSVC())], BAYES, cv=2), 2),
    "subclass": plain(PlainSubclass(n_estimators=3), holds="subclass"),
    "bagged-subclass": outside(tb.BaggingClassifier(CountingTree(max_depth=2), 2)),
    "frozen": Case(lambda X, y: tb.VotingClassifier([("a", FrozenEstimator(clone(SHALLOW).fit(X, y))), PAIR[0]])),
    "prefit": Case(
        lambda X, y: tb.BlendingRegressor([(name, clone(each).fit(X, y)) for name, each in VALUES], cv="prefit"),
        n_classes=0,
    ),
    "frozen-outside": Case(
        lambda X, y: tb.BlendingClassifier([("a", FrozenEstimator(GaussianNB().fit(X, y))), PAIR[0]], cv=2),
        "numbers",
        holds="outside",
    ),
    "trained": Case(
        lambda X, y: tb.VotingClassifier(
            [("net", tb.Trained(network(X, 3), classes=["z", "x", "y"])), PAIR[0]], voting="soft"
        ),
        "numbers",
        holds="nets",
        tolerance=NETS,
    ),
}
SAVED = [name for name, case in CASES.items() if case.holds == "tensors"]
STATES = [name for name, case in CASES.items() if case.holds != "outside"]
# Pickled a second time, after predicting and after every attribute was read.
USED = ["real-stumps", "gentle-trees", "forest", "stacking", "bagged-nets", "bagged-relabelled", "bagged-constant"]
MODULES = ["boosted-stumps", "forest", "gated-blend", "net"]
BOOSTERS = {"discrete": 2, "real": 3}  # the algorithm, and the number of classes
CHECKPOINTS = ["boosted-stumps", "boosted-nets", "boosted-outside"]  # each is one round short of its end


def longer(estimator):
    return estimator.set_params(n_estimators=estimator.n_estimators + 2)


def booster(algorithm, n_steps):
    made = tb.Booster(*table("mixed", BOOSTERS[algorithm]), algorithm=algorithm)
    for _ in range(n_steps):
        made.step()
    return made


def trainer(**settings):
    quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing"], False)
    return Trainer(accelerator="cpu", devices=1, max_epochs=-1, **quiet, **settings)


def pipeline():
    return make_pipeline(StandardScaler(), tb.AdaBoostClassifier(n_estimators=4)).fit(*table("numbers", 3))


def results():
    """Return an instance of each public result type."""
    shapes = tb.analysis.shape_functions(CASES["boosted-stumps"].fitted())
    case = CASES["regression-forest"]
    return {"shapes": shapes, "ambiguity": tb.analysis.ambiguity(case.fitted(), *case.rows(9))}


# Fits of which only the outputs are kept.


def wide_cases():
    """Return (estimator, classes, weighted) by name. No classes mean regression, and -1 adds an outlier to that."""
    tree, values, cases = tb.DecisionTreeClassifier, tb.DecisionTreeRegressor, {}
    for n_classes in (2, 5, 40):
        for criterion in ("gini", "entropy", "error"):
            cases[f"{criterion}-{n_classes}"] = tree(criterion=criterion, max_depth=12), n_classes, True
        cases[f"unweighted-{n_classes}"] = tree(), n_classes, False
        cases[f"forest-{n_classes}"] = tb.RandomForestClassifier(5, oob_score=n_classes < 40), n_classes, n_classes == 5
    limits = {"min_samples_leaf": 7, "min_samples_split": 25, "min_weight_fraction_leaf": 0.004, "max_features": 3}
    for name, value in limits.items():
        cases[f"{name}-2"] = tree(**{name: value}), 2, True
        cases[f"{name}-5"] = tree(criterion="entropy", **{name: value}), 5, False
        cases[f"{name}-values"] = values(**{name: value}), 0, True
    for algorithm in ("discrete", "real", "gentle"):
        for name, member in {"3": tree(max_depth=3), "6": tree(max_depth=6), "deep": tree(min_samples_leaf=5)}.items():
            boosted = tb.AdaBoostClassifier(member, n_estimators=30, algorithm=algorithm)
            cases[f"{algorithm}-depth-{name}"] = boosted, 5 if name == "3" else 2, name == "6"
    for loss, depth in {"linear": 3, "square": 6, "exponential": 10}.items():
        cases[f"r2-{loss}"] = tb.AdaBoostRegressor(values(max_depth=depth), n_estimators=30, loss=loss), 0, depth == 6
    return cases | {
        "log_loss-balanced": (tree(criterion="log_loss", class_weight="balanced", max_features="log2"), 5, True),
        "values": (values(), 0, False),
        "outlier": (values(max_depth=10), -1, True),
        "outlier-forest": (tb.RandomForestRegressor(4, min_samples_leaf=3), -1, False),
        "forest-values": (tb.RandomForestRegressor(5, max_features=0.4, oob_score=True), 0, True),
        "forest-unbagged": (tb.RandomForestClassifier(4, bootstrap=False, voting="hard", max_depth=8), 5, False),
        "bagging-features": (tb.BaggingClassifier(tree(max_features=2), 5, max_features=0.5), 5, True),
        "bagging-values": (tb.BaggingRegressor(n_estimators=4, max_features=7, max_samples=0.5), 0, False),
    }


WIDE = wide_cases()


def wide_record(name):
    """Fit a wide case. Every row's outputs count, through sums over blocks of 100 rows with random factors."""
    estimator, n_classes, weighted = WIDE[name]
    X, y, weights = wide_table(max(n_classes, 0))
    if n_classes < 0:
        y = np.where(np.arange(len(y)) == 17, 1e6, y)
    model = clone(estimator).set_params(random_state=0, categorical_features=[9, 10, 11])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        model.fit(X[:6000], y[:6000], sample_weight=weights[:6000] if weighted else None)
    found = outputs(model, X).reshape(len(X), -1)
    mixed = (found * np.random.RandomState(0).uniform(0.5, 1.5, found.shape)).reshape(80, -1).mean(1)
    names = ("feature_importances_", "estimator_errors_", "estimator_weights_", "stop_reason_", "oob_score_")
    attributes = {name: getattr(model, name) for name in names if hasattr(model, name)}
    return as_plain({"new rows": found[-10:], "blocks": mixed, **attributes})


# What is recorded, and how it is compared.


def outputs(model, X):
    """Return what the model's module is documented to give."""
    if isinstance(model, tb.AdaBoostClassifier):
        return model.decision_function(X)
    return model.predict(X) if is_regressor(model) else model.predict_proba(X)


def fitted_attributes(model):
    return [name for name in dir(model) if name.endswith("_") and not name.startswith("_") and hasattr(model, name)]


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
    return float(f"{value:.13g}") if isinstance(value, float) else value


def record(model, X):
    """Return the model's predictions and all its fitted attributes."""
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
    found["arguments"] = {
        name: value for name, value in model.get_params().items() if isinstance(value, int | float | str | None)
    }
    return as_plain(found, X)


def booster_record(made):
    X = made.encode(table("mixed", 3, 9, 16)[0])
    names = ("weights", "errors", "stop_reason", "classes")
    return as_plain({"outputs": made(X), "model": made.model()(X)} | {name: getattr(made, name) for name in names})


def differences(found, wanted, tolerance=EXACT, where=""):
    """Return where `found` falls short of a record. It may have further keys."""
    if isinstance(wanted, dict) and isinstance(found, dict):
        pairs = [(key, found.get(key, "<absent>"), item) for key, item in wanted.items()]
    elif isinstance(wanted, list) and isinstance(found, list) and len(found) == len(wanted):
        pairs = zip(range(len(wanted)), found, wanted, strict=True)
    else:
        if isinstance(wanted, float) and isinstance(found, int | float):
            same = np.isclose(found, wanted, rtol=tolerance, atol=tolerance, equal_nan=True)
        else:
            same = found == wanted
        return [] if same else [f"{where}: {found!r:.80}, but release 1 had {wanted!r:.80}"]
    return [line for key, mine, theirs in pairs for line in differences(mine, theirs, tolerance, f"{where}/{key}")]


@cache
def expected():
    return json.loads(gzip.decompress((FOLDER / "expected.json.gz").read_bytes()))


# The public surface.

PACKAGES = ("torch_boost", "torch_boost.analysis", "torch_boost.plot", "torch_boost.lightning")
RUN = """
data: {train: wine, validation: 0.25}
model:
  class_path: AdaBoostClassifier
  init_args:
    n_estimators: 4
    estimator: {class_path: DecisionTreeClassifier, init_args: {max_depth: 2, max_features: 3}}
trainer: {accelerator: cpu, enable_progress_bar: false}
"""


def command(*words):
    """Run `python -m torch_boost` in this process, and return what it prints."""
    printed, status = io.StringIO(), 0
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


def commands():
    """Return each command's arguments, from the parser that the program turns out to use."""
    parse = argparse.ArgumentParser.parse_known_args
    with mock.patch.object(argparse.ArgumentParser, "parse_known_args", autospec=True, side_effect=parse) as spy:
        command("--help")
    top, found = spy.call_args_list[0].args[0], {}
    (choice,) = (action for action in top._actions if isinstance(action.choices, dict))
    for name, parser in {"": top, **choice.choices}.items():
        found[name], actions = {}, [action for action in parser._actions if action is not choice]
        positional = [action for action in actions if not action.option_strings]
        for action in actions:
            for flag in action.option_strings or [f"positional {positional.index(action)}"]:
                found[name][flag] = {
                    "default": str(action.default),
                    "choices": action.choices and [str(each) for each in action.choices],
                    "nargs": action.nargs,
                    "required": action.required,
                }
    return found


def config_keys(folder):
    """Return the keys of a config with their defaults. Of the trainer's, only those that differ from Lightning's."""
    (path := Path(folder) / "least.yaml").write_text("{data: {train: wine}, model: {class_path: AdaBoostClassifier}}")
    found = yaml.safe_load(command("run", path, "--dry-run"))
    in_a_file = ("--data.train", "a.csv", "--data.target", "y", "--data.read_options", "{header: true}")
    options = yaml.safe_load(command("run", path, "--dry-run", *in_a_file))
    found["model"].pop("class_path")
    own = ("devices", "max_epochs", "logger", "enable_model_summary")
    trainer_keys = {name: found["trainer"][name] for name in own}
    return found | {"trainer": trainer_keys, "data.read_options": options["data"]["read_options"]}


def signature(function):
    """Return each parameter, in order, as its kind and then `name=default`."""
    given = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in given.parameters.values()]
    return {each.name: f"{each.kind.name.lower()} {each}" for each in bare}


def described(thing):
    if not isinstance(thing, type):
        return {"parameters": signature(thing)}
    found = {"path": f"{thing.__module__}.{thing.__qualname__}", "methods": {}, "properties": []}
    if not issubclass(thing, Exception):
        found["parameters"] = signature(thing)
    ours = {name for base in thing.__mro__ if base.__module__.startswith("torch_boost") for name in vars(base)}
    for name in sorted(ours | ({"score", "get_params", "set_params"} & set(dir(thing)))):
        if name.startswith(("_", "on_")) or name.endswith("_request"):  # Lightning's hooks, scikit-learn's routing
            continue
        if inspect.isroutine(member := getattr(thing, name)):
            found["methods"][name] = signature(member)
        elif not (name.endswith("_") and hasattr(thing, "fit")):  # fitted attributes are recorded from instances
            found["properties"].append(name)
    return found


def surface(scratch, models):
    packages = {name: __import__(name, fromlist=["__all__"]) for name in PACKAGES}
    attributes = {}
    for name, model in models.items():
        attributes[name] = {"class": type(model).__name__, "attributes": fitted_attributes(model)}
    return {
        "names": {
            f"{path}.{name}": described(getattr(package, name))
            for path, package in packages.items()
            for name in package.__all__
        },
        "fitted": attributes,
        "documented": {
            "net": ["module_.network"],
            "default-net": ["module_.network"],
            "forest": [f"module_.{name}" for name in ("forward", "to", "half", "state_dict", "load_state_dict")],
            "stacking": [f"final_estimator_.{name}" for name in ("layer", "coef_", "intercept_")],
        },
        "commands": commands(),
        "config": config_keys(scratch),
    }


# Writing.


def dump(value, name):
    (FOLDER / name).write_bytes(pickle.dumps(value))


def write_models():
    models, records = {}, {"models": {}, "longer": {}}
    for name, case in CASES.items():
        model = models[name] = case.fitted()
        dump(model, f"pickles/{name}.pkl")
        if name in SAVED:
            model.save(FOLDER / f"saved/{name}.safetensors")
        if name in STATES:
            torch.save(model.module_.state_dict(), FOLDER / f"states/{name}.pt")
        records["models"][name] = record(model, case.new_rows())
        if name in USED:
            dump(model, f"pickles/{name}.used.pkl")
        if name in MODULES:
            dump(model.module_, f"modules/{name}.pkl")
            torch.save(model.module_, FOLDER / f"modules/{name}.pt")
        if hasattr(model, "warm_start"):
            records["longer"][name] = record(case.fit(longer(case.unfitted())), case.new_rows())
    return models, records


def write_others(models):
    records = {"boosters": {}, "checkpoints": {}}
    for algorithm in BOOSTERS:
        dump(made := booster(algorithm, 3), f"others/booster-{algorithm}.pkl")
        torch.save(made.state_dict(), FOLDER / f"others/booster-{algorithm}.pt")
        records["boosters"][algorithm] = {"3": booster_record(made), "6": booster_record(booster(algorithm, 6))}
    dump(CASES["stacking"].unfitted(), "others/unfitted.pkl")
    joblib.dump(models["forest"], FOLDER / "others/forest.joblib")
    dump(piped := pipeline(), "others/pipeline.pkl")
    records["pipeline"] = as_plain(piped.predict_proba(table("numbers", 3, 9, 16)[0]))
    dump(found := results(), "others/results.pkl")
    records["results"] = as_plain(found)
    dump(tb.analysis.NotApplicableError("It needs stumps."), "others/error.pkl")
    for name in CHECKPOINTS:
        case = CASES[name]
        module, data = tb.lightning.EnsembleModule(case.unfitted()), tb.lightning.TableData(case.rows())
        (used := trainer(max_steps=module.estimator.n_estimators - 1)).fit(module, data)
        used.save_checkpoint(FOLDER / f"checkpoints/{name}.ckpt", weights_only=False)
        records["checkpoints"][name] = record(module.estimator, case.new_rows())
    dump(tb.lightning.EnsembleModule(CASES["boosted-outside"].unfitted()), "others/unfitted-module.pkl")
    path = FOLDER / "checkpoints/boosted-stumps.ckpt"
    dump(tb.lightning.EnsembleModule.load_from_checkpoint(path), "others/module.pkl")
    (data := tb.lightning.TableData(CASES["boosted-outside"].rows())).setup()
    dump(data, "others/data.pkl")
    return records


def write():
    FOLDER.mkdir()  # fails once the files exist
    for name in ("checkpoints", "modules", "others", "pickles", "run", "saved", "states"):
        (FOLDER / name).mkdir()
    models, records = write_models()
    records |= write_others(models) | {"wide": {name: wide_record(name) for name in WIDE}}
    (FOLDER / "expected.json.gz").write_bytes(gzip.compress(json.dumps(records).encode(), mtime=0))
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        (FOLDER / "surface.json").write_text(json.dumps(surface(scratch, models), indent=1) + "\n")
        Path("given.yaml").write_text(RUN)
        command("run", "given.yaml", "--out", "run")
        for name in ("config.yaml", "last.ckpt", "metrics.csv", "model.safetensors"):
            shutil.copy(Path("run", name), FOLDER / "run")


if __name__ == "__main__":
    write()

"""The cases that hold release 1, and the script that wrote `tests/fixtures/release-1` from them.

It ran once, on commit 5749846, as `python -m tests.compat.release_1`. The files are never written again and the cases
never change: a later release gets a folder and a script of its own. Only public names are used here.
"""

import argparse
import contextlib
import inspect
import json
import tempfile
from pathlib import Path
from unittest import mock

import torch
import yaml
from sklearn.base import clone, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from torch import nn

import torch_boost as tb
from tests.compat.recording import NETS, Case, Release, as_plain, command, fitted_attributes, table
from tests.compat.user_classes import CodesOnly, CountingTree, PlainSubclass

# Models that are kept as files.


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


STUMP = tb.DecisionStumpClassifier()
BAYES = GaussianNB()
SHALLOW = tb.DecisionTreeClassifier(max_depth=2)
SMALL = tb.DecisionTreeRegressor(max_depth=2)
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
RELEASE_1 = Release(
    "release-1",
    CASES,
    used=["real-stumps", "gentle-trees", "forest", "stacking", "bagged-nets", "bagged-relabelled", "bagged-constant"],
    states=[name for name, case in CASES.items() if case.holds != "outside"],
    modules=["boosted-stumps", "forest", "gated-blend", "net"],
    checkpoints=["boosted-stumps", "boosted-nets", "boosted-outside"],
    unfitted="stacking",
    in_joblib="forest",
    in_lightning="boosted-outside",
)


def pipeline():
    return make_pipeline(StandardScaler(), tb.AdaBoostClassifier(n_estimators=4)).fit(*table("numbers", 3))


def results():
    """Return an instance of each public result type."""
    shapes = tb.analysis.shape_functions(CASES["boosted-stumps"].fitted())
    case = CASES["regression-forest"]
    return {"shapes": shapes, "ambiguity": tb.analysis.ambiguity(case.fitted(), *case.rows(9))}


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


def commands():
    """Return each command's arguments, from the parser that the program turns out to use."""
    parse = argparse.ArgumentParser.parse_known_args
    with mock.patch.object(argparse.ArgumentParser, "parse_known_args", autospec=True, side_effect=parse) as spy:
        command("--help")
    top = spy.call_args_list[0].args[0]
    found = {}
    (choice,) = (action for action in top._actions if isinstance(action.choices, dict))
    for name, parser in {"": top, **choice.choices}.items():
        found[name] = {}
        actions = [action for action in parser._actions if action is not choice]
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
    found = {"methods": {}, "properties": []}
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


def write():
    records = RELEASE_1.write(RUN)
    piped = pipeline()
    RELEASE_1.dump(piped, "others/pipeline.pkl")
    records["pipeline"] = as_plain(piped.predict_proba(table("numbers", 3, 9, 16)[0]))
    found = results()
    RELEASE_1.dump(found, "others/results.pkl")
    records["results"] = as_plain(found)
    RELEASE_1.dump(tb.analysis.NotApplicableError("It needs stumps."), "others/error.pkl")
    RELEASE_1.write_records(records)
    models = {name: case.fitted() for name, case in CASES.items()}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        (RELEASE_1.folder / "surface.json").write_text(json.dumps(surface(scratch, models), indent=1) + "\n")


if __name__ == "__main__":
    write()

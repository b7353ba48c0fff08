"""Programs, command lines and configs that were written for release 1 keep their meaning."""

import json
import pkgutil
from importlib import import_module
from operator import attrgetter

import pytest

from tests.compat import release_1 as old
from tests.compat.recording import differences, fitted_attributes

SURFACE = json.loads((old.RELEASE_1.folder / "surface.json").read_text())
NAMES = SURFACE["names"]

# The regressor's defaults were too weak.
NAMES["torch_boost.AdaBoostRegressor"]["parameters"] |= {
    "n_estimators": "keyword_only n_estimators=200",
    "learning_rate": "keyword_only learning_rate='auto'",
}

# A user's module is trained as before, and the default network has settings of its own.
for net in ("torch_boost.NetClassifier", "torch_boost.NetRegressor"):
    for setting in ("epochs", "batch_size", "lr", "weight_decay"):
        NAMES[net]["parameters"][setting] = f"keyword_only {setting}='auto'"

# The encoding is now detected, which reads UTF-8 as before.
SURFACE["config"]["data.read_options"]["encoding"] = None
for flags in SURFACE["commands"].values():
    if "--encoding" in flags:
        flags["--encoding"]["default"] = "None"


def broken_calls(function, then):
    """Return the parameters through which a call that was right for `then` would now fail or mean something else."""
    now = old.signature(function)
    broken = []
    for place, (name, was) in enumerate(then.items()):
        kind, _, written = was.partition(" ")
        allowed = [was, f"positional_or_keyword {written}"] if kind.endswith("_only") else [was]
        text = now.get(name, "") if "=" in was else now.get(name, "").partition("=")[0]  # a default may be added
        if text not in allowed or (kind.startswith("positional") and list(now).index(name) != place):
            broken.append(name)
    return broken + [name for name, text in now.items() if name not in then and "=" not in text and "*" not in text]


@pytest.mark.parametrize("name", NAMES)
def test_a_public_name_is_exported_and_takes_the_same_calls(name):
    package, _, last = name.rpartition(".")
    thing = pkgutil.resolve_name(name)
    then = NAMES[name]
    assert last in import_module(package).__all__
    if "parameters" in then:
        assert broken_calls(thing, then["parameters"]) == []
    for method, parameters in then.get("methods", {}).items():
        assert broken_calls(getattr(thing, method), parameters) == [], method


@pytest.mark.parametrize("name", [name for name in NAMES if NAMES[name].get("properties")])
def test_a_public_class_keeps_its_properties(name):
    assert set(NAMES[name]["properties"]) - set(dir(pkgutil.resolve_name(name))) == set()


@pytest.mark.parametrize("name", SURFACE["fitted"])
def test_a_fitted_estimator_keeps_its_attributes(name):
    model = old.CASES[name].fitted()
    assert set(SURFACE["fitted"][name]["attributes"]) - set(fitted_attributes(model)) == set()
    assert [path for path in SURFACE["documented"].get(name, []) if attrgetter(path)(model) is None] == []


@pytest.mark.parametrize("name", SURFACE["commands"], ids=lambda name: name or "torch-boost")
def test_a_command_keeps_its_flags_defaults_and_choices(name):
    now = old.commands()[name]
    then = SURFACE["commands"][name]
    assert set(then) - set(now) == set()
    for flag, was in then.items():
        assert (now[flag]["default"], now[flag]["nargs"]) == (was["default"], was["nargs"]), flag
        if now[flag]["choices"]:
            assert was["choices"], flag
            assert set(was["choices"]) <= set(now[flag]["choices"]), flag
    assert [flag for flag in now if now[flag]["required"] and not then.get(flag, {}).get("required")] == []


@pytest.mark.configs
def test_a_config_keeps_its_keys_and_defaults(tmp_path):
    assert differences(old.config_keys(tmp_path), SURFACE["config"]) == []

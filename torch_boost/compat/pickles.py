"""Format-1 pickles hold each object's `__dict__`. Here those become state, and take the way that new pickles take.

Pickle builds from the inside out, so the models within an object are already today's. Anything else of ours within it
is read through `vars`, by format 1's names, whichever class it has by now.
"""

from inspect import Parameter, signature
from typing import Any

import torch
from torch import nn

from torch_boost.compat.formats import GROW_TREES, State
from torch_boost.compat.runs import run_progress

_KINDS = {
    "Aligned": "aligned",
    "Blend": "blend",
    "BoostedClasses": "boosted_classes",
    "BoostedValues": "boosted_values",
    "Committee": "committee",
    "Constant": "constant",
    "Linear": "linear",
    "Net": "net",
    "Outside": "sklearn_adapter",
    "Panel": "panel",
    "Stumps": "stumps",
    "TrainedNet": "trained_net",
    "Trees": "trees",
}
_MODULE_CONTENTS = ("_buffers", "_modules", "_parameters")
_ESTIMATOR_INTERNALS = ("_schema", "_classes", "_model", "_built", "_last_seed", "_fitted_template")
_BOOSTER_INTERNALS = ("_recipe", "_backend_name", "_table", "_labels", "_data", "_boosting")


class StandIn:
    """Takes the place of a class that is gone, and holds what a pickle gives it."""

    def __new__(cls, *fields: Any) -> Any:
        return fields if fields else object.__new__(cls)  # a named tuple becomes a plain one

    def __setstate__(self, attributes: State) -> None:
        if type(self).__name__ in _KINDS:
            attributes = module_attributes(self, attributes)
            self.__setstate__(attributes)  # as the model that it has become
        else:
            vars(self).update(attributes)


def module_attributes(module: Any, attributes: State) -> State:
    """Return what is left to set of a pickled model's `attributes`, once format 1's have made `module` today's."""
    if "_buffers" not in attributes:
        return attributes
    from torch_boost import unpickle_model  # as a new pickle reaches it

    model = unpickle_model(1, _model_state(_KINDS[type(module).__name__], _contents(attributes)))
    module.__class__ = type(model)
    vars(module).update(vars(model))
    kept = {"flat", *vars(nn.Module())} - set(_MODULE_CONTENTS)
    return {name: value for name, value in attributes.items() if name in kept}


def estimator_attributes(estimator: Any, public_class: type, attributes: State) -> State:
    """Return what is left to set of a pickled estimator's `attributes`, once format 1's have given it its model."""
    attributes = _later_arguments(public_class) | _with_earlier_adaboost_defaults(public_class, attributes)
    if not {"_model", "_schema"} <= attributes.keys():
        return attributes
    from torch_boost import unpickle_estimator

    restored = unpickle_estimator(type(estimator), 1, _fitted_state(attributes))
    vars(estimator).update(vars(restored))
    return {name: value for name, value in attributes.items() if name not in _ESTIMATOR_INTERNALS}


def default_arguments(cls: type) -> State:
    """Return the defaults of a class's constructor. They stand for the arguments that it gained after a pickle."""
    parameters = signature(cls.__init__).parameters.values()  # type: ignore[misc]
    return {parameter.name: parameter.default for parameter in parameters if parameter.default is not Parameter.empty}


def table_data_attributes(cls: type, attributes: State, default_wording: Any) -> State:
    """Return a pickled `TableData`'s attributes, with those that it has gained since."""
    return default_arguments(cls) | {"wording": default_wording, "file_features": (), "file_options": None} | attributes


def ensemble_module_attributes(cls: type, attributes: State) -> State:
    """Return a pickled `EnsembleModule`'s attributes, with those that it has gained since."""
    attributes = default_arguments(cls) | {"scorers": [], "fitting": None} | attributes
    return attributes | {"_batches": [], "_progress": run_progress(attributes["_progress"])}


def _later_arguments(public_class: type) -> State:
    arguments = default_arguments(public_class)
    if public_class.__name__ in GROW_TREES:
        arguments["max_bins"] = None  # every tree was exact
    return arguments


def _with_earlier_adaboost_defaults(public_class: type, attributes: State) -> State:
    """In formats 1 and 2, the classifier had no `smoothing`, and the regressor's default tree had depth 3."""
    if public_class.__name__ == "AdaBoostClassifier":
        return {"smoothing": 0} | attributes

    is_earlier = "validation_shuffle" not in attributes  # which came with the new tree
    if public_class.__name__ == "AdaBoostRegressor" and is_earlier and attributes.get("estimator") is None:
        from torch_boost import DecisionTreeRegressor

        return attributes | {"estimator": DecisionTreeRegressor(max_depth=3)}
    return attributes


def _fitted_state(old: State) -> State:
    """Return the format-1 state of an estimator, given the attributes in its pickle."""
    errors = old.get("validation_errors_")
    state = _schema_state(old["_schema"]) | {
        "classes": old["_classes"],
        "model": old["_model"],
        "target": old.get("target_name_"),
        "backend": old.get("backend_"),
        "seed": old.get("_last_seed"),
        "validation_errors": None if errors is None else errors.tolist(),
        "out_of_bag": None,
    }
    if "_fitted_template" in old:
        state["template"] = old["_fitted_template"]
    if "oob_score_" in old:
        scores = old["oob_prediction_"][:, None] if "oob_prediction_" in old else old["oob_decision_function_"]
        state["out_of_bag"] = {"score": old["oob_score_"], "scores": torch.tensor(scores, device="cpu")}
    return state


def booster_attributes(attributes: State) -> State:
    """Return a pickled `Booster`'s attributes with its own state under "_stored", as it is pickled today."""
    if "_recipe" not in attributes:
        return attributes
    recipe, table, labels, rounds = (vars(attributes[name]) for name in ("_recipe", "_table", "_labels", "_boosting"))
    arguments = {"algorithm": recipe["variant"], "learning_rate": recipe["learning_rate"], **vars(recipe["learner"])}
    arguments["backend"] = attributes["_backend_name"]
    stored = {"version": 1, "arguments": arguments, "history": rounds, "device": attributes["_data"]}
    stored |= {"values": table["values"], **_schema_state(table["schema"]), "target": labels["name"]}
    stored |= {name: labels[name] for name in ("classes", "y", "weights", "given_weights")}
    return {name: value for name, value in attributes.items() if name not in _BOOSTER_INTERNALS} | {"_stored": stored}


def _contents(attributes: State) -> State:
    """Return a module's attributes, tensors and children by name."""
    return attributes | attributes["_buffers"] | attributes["_parameters"] | attributes["_modules"]


def _tensors(module: Any) -> State:
    return {**vars(module)["_buffers"], **vars(module)["_parameters"]}


def _picked(old: State, *names: str) -> State:
    return {name: old[name] for name in names}


def _schema_state(schema: Any) -> State:
    return _picked(vars(schema), "names", "categories", "dates")


def _model_state(kind: str, old: State) -> State:
    state = {"kind": kind, **old["_buffers"]}
    match kind:
        case "stumps" | "trees":
            state |= _tensors(old["questions"])
        case "panel":
            state["models"] = list(old["models"])
        case "constant":
            state["n_features"] = old["n_features"]
        case "boosted_classes" | "boosted_values":
            state |= {"rounds": dict(vars(old["rounds"])), **_picked(old, "variant", "stop_reason")}
            if kind == "boosted_values":
                state["rounds"]["alphas"] = state.pop("alphas")[:, None]
        case "committee":
            draws = [vars(draws) for draws in old["draws"]]
            state |= {"members": old["members"], "hard": old["whole_votes"] is not None, "draws": draws}
        case "blend":
            state |= {"members": list(old["members"]), "combiner": _combiner_state(_contents(old["combiner"].__dict__))}
            state |= {"verdict": old["verdict"] and vars(old["verdict"]), **_picked(old, "names", "hard")}
        case "linear":
            state |= _tensors(old["features"]) | _tensors(old["layer"])
        case "aligned":
            state["model"] = old["model"]
        case "net":
            state |= _tensors(old["inputs"]) | _picked(old, "network", "n_features", "n_classes")
        case "trained_net":
            state |= {"n_outputs": old["_n_outputs"], **_picked(old, "network", "output")}
        case "sklearn_adapter":
            state |= {"estimator": old["_held"][0], "places": list(old["_places"].items()), "method": old["_method"]}
            state |= _schema_state(old["_schema"])
    return state


def _combiner_state(old: State) -> State:
    if "final" in old:
        return {"kind": "stacker", **_picked(old, "final", "passthrough")}
    if "weights" in old:
        return {"kind": "weights", **_picked(old, "weights", "mean")}
    layers = {name: _tensors(old[name]) for name in ("hidden", "last")}
    return {"kind": "gate", "scaling": old["scaling"], **_tensors(old["features"]), **layers}

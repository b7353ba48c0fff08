"""The migrations from one model format to the next. Files, checkpoints, pickles and `state_dict`s all pass here."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

State = dict[str, Any]

GROW_TREES = tuple(
    family + task
    for family in ("DecisionTree", "RandomForest", "GradientBoosting")
    for task in ("Classifier", "Regressor")
)
_QUESTIONS = ("feature", "threshold", "missing_left", "sets", "n_categories", "categories")


def upgraded(state: Any, version: int | None) -> Any:
    """Return `state`, which has this format version, in the current one. Format 1 did not always say its version."""
    for migration in _MIGRATIONS[max(version or 1, 1) - 1 :]:
        state = _everywhere(migration, state)
    return state


def upgrade_state_dict(state_dict: dict[str, Tensor], prefix: str) -> None:
    """Bring one module's own keys up to date, in place. Its children do the same, and a user's network is left be."""
    if f"{prefix}voters.votes" in state_dict:
        for key in [key for key in state_dict if key.startswith(f"{prefix}voters.")]:
            state_dict[f"{prefix}ensemble.{key.removeprefix(f'{prefix}voters.')}"] = state_dict.pop(key)
    elif f"{prefix}votes" in state_dict:
        old: State = {"kind": "panel", "votes": state_dict.pop(f"{prefix}votes")}
        if all(f"{prefix}questions.{name}" in state_dict for name in _QUESTIONS):
            old |= {name: state_dict.pop(f"{prefix}questions.{name}") for name in _QUESTIONS}
            old["kind"] = "trees" if f"{prefix}is_split" in state_dict else "stumps"
        for name, tensor in _to_format_2(old).items():
            if name != "kind":
                owner = "splits." if name in (*_QUESTIONS, "set_sizes", "needs_float64") else ""
                state_dict[prefix + owner + name] = tensor


def load_earlier_network(
    module: Any, state_dict: dict[str, Tensor], prefix: str, build: Callable[[State], Any]
) -> bool:
    """If `state_dict` holds the default network of formats 1 and 2, turn today's into that, and return True.

    It is another kind of model, which `build` makes from its state.
    """
    if f"{prefix}network.0.weight" not in state_dict:
        return False

    def entries(owner: str, *names: str) -> State:
        return {name: state_dict[prefix + owner + name].clone() for name in names}

    layers = {"hidden": entries("network.0.", "weight", "bias"), "last": entries("network.2.", "weight", "bias")}
    state = {"kind": "net", "network": layers, "n_features": module.n_features, "n_classes": module.n_classes}
    state |= entries("", "scaling", "target")
    state |= entries("inputs.", "columns", "category")

    net = build(state).to(module.device)
    module.__class__ = type(net)
    module._modules = net._modules
    module._buffers = net._buffers
    return True


def _everywhere(migration: Callable[[State], State], value: Any) -> Any:
    """Migrate every dict within `value`. Objects, such as a network or a model that is already built, stay."""
    if type(value) is dict:
        return migration({key: _everywhere(migration, item) for key, item in value.items()})
    return [_everywhere(migration, item) for item in value] if type(value) is list else value


def _to_format_2(state: State) -> State:
    match state.get("kind"):
        case "stumps":
            return _with_blank_records(_with_listed_sets(_as_trees(state)))
        case "trees":
            return _with_blank_records(_with_listed_sets(_renamed(state, votes="leaf_values")))
        case "panel":
            return _renamed(state, votes="leaf_values") | {"kind": "model_list"}
        case "committee":
            return state | {"kind": "bagged"}
        case "boosted_classes" | "boosted_values":
            return _renamed(state, rounds="history")
        case "blend":
            return _renamed(state, verdict="out_of_fold")
        case None if "log_shrinks" in state:  # boosting's history
            return _renamed(state, model="ensemble")
        case None if "validation_errors" in state:  # a boosted estimator's only curve
            errors = state["validation_errors"]
            return state | {"validation": [] if errors is None else [{"error": errors}]}
    return state


def _to_format_3(state: State) -> State:
    """Until then every tree was exact."""
    state = _with_earlier_adaboost_defaults(state)
    if state.get("class") in GROW_TREES:
        return state | {"arguments": state["arguments"] | {"max_bins": None}}
    return state


def _with_earlier_adaboost_defaults(state: State) -> State:
    """Before format 3, the classifier had no `smoothing`, and the regressor's default tree had depth 3."""
    if state.get("class") == "AdaBoostClassifier":
        return state | {"arguments": state["arguments"] | {"smoothing": 0}}
    if state.get("class") == "AdaBoostRegressor" and state["arguments"].get("estimator") is None:
        tree = {"class": "DecisionTreeRegressor", "arguments": {"max_depth": 3}}
        return state | {"arguments": state["arguments"] | {"estimator": tree}}
    return state


_MIGRATIONS = (_to_format_2, _to_format_3)  # from format 1 on


def _renamed(state: State, **names: str) -> State:
    return {names.get(key, key): value for key, value in state.items()}


def _as_trees(stumps: State) -> State:
    """Format 1 held only the stumps' `votes` [rounds, members, 2 sides, outputs]."""
    votes = stumps["votes"]
    n_stumps = len(stumps["feature"])
    if votes.ndim != 4 or votes.shape[2] != 2 or votes.shape[:2].numel() != n_stumps:
        raise ValueError("'votes' has the wrong type or shape")
    sizes = torch.ones(votes.shape[:2], dtype=torch.int64, device=votes.device)
    is_split = torch.arange(3 * n_stumps, device=votes.device) % 3 == 0
    trees = {"is_split": is_split, "sizes": sizes, "gains": sizes.flatten().double()}
    return _renamed(stumps, votes="leaf_values") | trees | {"leaf_values": votes.flatten(0, 2)}


def _with_blank_records(trees: State) -> State:
    """Format 1 recorded neither the leaves' weights nor how near a threshold its rows lay. Zeros say so."""
    covers = trees["leaf_values"].new_zeros(trees["leaf_values"].shape[:1])
    return trees | {"covers": covers, "needs_float64": torch.zeros_like(trees["missing_left"])}


def _with_listed_sets(splits: State) -> State:
    """Format 1 had a flag for each category of a split's feature, which said whether it goes left."""
    flags = splits["sets"]
    feature = splits["feature"]
    n_categories = splits["n_categories"]
    if feature.dtype != torch.int64 or ((feature < 0) | (feature >= len(n_categories))).any():
        raise ValueError("a feature is out of range")
    n_flags = n_categories[feature]
    if flags.dtype != torch.bool or (n_flags < 0).any() or flags.shape != (sum(n_flags.tolist()),):
        raise ValueError("'sets' has the wrong type or shape")
    owner = torch.repeat_interleave(n_flags)
    category = torch.arange(len(flags), device=flags.device) - (n_flags.cumsum(0) - n_flags)[owner]
    listed = flags != splits["missing_left"][owner]
    set_sizes = torch.bincount(owner[listed], minlength=len(feature))
    return splits | {"set_sizes": set_sizes, "sets": category[listed].int()}

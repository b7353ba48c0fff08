"""Keeping out of a model file the values of a text column that the model never reads, such as patients' names."""

from collections.abc import Iterator
from typing import Any

import torch

from torch_boost.data.identifiers import MAX_PLAIN_VALUES

State = dict[str, Any]

_TREE_KINDS = ("trees", "stumps")
# These read the table only through the models within them.
_CONTAINER_KINDS = (
    "bagged",
    "blend",
    "boosted_classes",
    "boosted_values",
    "constant",
    "gradient_boosted",
    "model_list",
    "weights",
)


def drop_unused_categories(fitted: State) -> State:
    """Empty, in an estimator's state, each long list of texts that no split uses, and return that state.

    Predictions do not need such a list, and a warm start finds it afresh. Only models of trees are known not to.
    """
    unused = {
        position
        for position, categories in enumerate(fitted["categories"])
        if categories and categories["dtype"] == "object" and len(categories["values"]) > MAX_PLAIN_VALUES
    }
    if not unused:
        return fitted

    readers = list(_readers(fitted["model"]))
    if any(reader["kind"] not in _TREE_KINDS for reader in readers):
        return fitted
    for trees in readers:
        unused -= set(trees["feature"][trees["set_sizes"] > 0].tolist())

    for position in unused:
        fitted["categories"][position]["values"] = []
    for trees in readers:
        n_categories = trees["n_categories"]
        is_kept = torch.ones_like(n_categories, dtype=torch.bool)
        is_kept[list(unused)] = False
        trees["categories"] = trees["categories"][is_kept.repeat_interleave(n_categories)]
        trees["n_categories"] = n_categories.where(is_kept, 0)
    return fitted


def _readers(state: Any) -> Iterator[State]:
    """Yield the state of each model within `state` that may read the table's columns."""
    if isinstance(state, list):
        for item in state:
            yield from _readers(item)
    elif isinstance(state, dict) and not _reads_only_outputs(state):
        if "kind" in state and state["kind"] not in _CONTAINER_KINDS:
            yield state
        else:
            yield from _readers(list(state.values()))


def _reads_only_outputs(state: State) -> bool:
    return state.get("kind") == "stacker" and not state["passthrough"]

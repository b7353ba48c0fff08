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
    "fold_mean",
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
    all_trees = [reader for reader in readers if reader["kind"] in _TREE_KINDS]
    recodings = [reader for reader in readers if reader["kind"] == "aligned"]
    if len(all_trees) + len(recodings) < len(readers):
        return fitted
    for trees in all_trees:
        unused -= set(trees["feature"][trees["set_sizes"] > 0].tolist())

    for position in unused:
        fitted["categories"][position]["values"] = []
    for trees in all_trees:
        _drop_lists(trees, "categories", "n_categories", unused)
    for recoding in recodings:
        _drop_lists(recoding, "codes", "n_codes", unused)
        recoding["n_categories"] = recoding["n_categories"].clone()
        recoding["n_categories"][list(unused)] = 0
    return fitted


def _drop_lists(state: State, lists_key: str, sizes_key: str, positions: set[int]) -> None:
    """Empty some columns' lists, which lie one after another in `state`."""
    sizes = state[sizes_key]
    is_kept = torch.ones_like(sizes, dtype=torch.bool)
    is_kept[list(positions)] = False
    state[lists_key] = state[lists_key][is_kept.repeat_interleave(sizes)]
    state[sizes_key] = sizes.where(is_kept, 0)


def _readers(state: Any) -> Iterator[State]:
    """Yield the state of each model within `state` that may read the table's columns."""
    if isinstance(state, list):
        for item in state:
            yield from _readers(item)
    elif isinstance(state, dict) and not _reads_only_outputs(state):
        if "kind" in state and state["kind"] not in _CONTAINER_KINDS:
            yield state
            if state["kind"] == "aligned":  # a frozen member, behind the recoding of its columns
                yield from _readers(state["model"])
        else:
            yield from _readers(list(state.values()))


def _reads_only_outputs(state: State) -> bool:
    return state.get("kind") == "stacker" and not state["passthrough"]

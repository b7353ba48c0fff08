"""The stored form of trees whose splits often have the same set of categories, as those on a target statistic do."""

from typing import Any

import torch
from torch import Tensor

from torch_boost.data.limits import check_memory
from torch_boost.models.checks import require, require_tensor


def without_repeats(state: dict[str, Any]) -> dict[str, Any]:
    """Return the `state` of some trees, in which only the first split with a set lists it, and the others name that."""
    sets = state["sets"].cpu()
    first_splits: dict[bytes, int] = {}
    listed_by = []
    distinct = [sets[:0]]
    for split, listed in enumerate(_each_set(sets, state["set_sizes"])):
        listed_by.append(first_splits.setdefault(listed.numpy().tobytes(), split))
        if listed_by[-1] == split:
            distinct.append(listed)
    return state | {"sets": torch.cat(distinct), "listed_by": sets.new_tensor(listed_by)}


def with_repeats(state: dict[str, Any]) -> dict[str, Any]:
    """Check and undo what `without_repeats` did."""
    sizes = state["set_sizes"]
    listed_by = state["listed_by"]
    require_tensor(sizes, "set_sizes", torch.int64, None)
    require((sizes >= 0).all(), "the size of a set is out of range")
    require_tensor(listed_by, "listed_by", torch.int32, len(sizes))
    require(((listed_by >= 0) & (listed_by < len(sizes))).all(), "the split that lists a set is out of range")

    listed_sizes = sizes * (listed_by == torch.arange(len(sizes), device=sizes.device))
    require_tensor(state["sets"], "sets", torch.int32, sum(listed_sizes.tolist()))
    require(torch.equal(listed_sizes[listed_by], sizes), "the size of a set is out of range")
    check_memory("Loading the model's sets of categories", 4 * int(sizes.sum()), way_out="Free some memory.")

    listed = _each_set(state["sets"], listed_sizes)
    return state | {"sets": torch.cat([state["sets"][:0], *(listed[split] for split in listed_by.tolist())])}


def _each_set(sets: Tensor, sizes: Tensor) -> tuple[Tensor, ...]:
    return sets.split(sizes.tolist()) if len(sizes) else ()

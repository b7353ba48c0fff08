"""Checking that all ranks were given the same settings."""

from collections.abc import Mapping
from typing import Any

RANK_LOCAL_ARGUMENTS = ("device", "n_jobs", "verbose", "memory_budget")  # no model depends on these


def comparable(value: Any) -> Any:
    """Return what another process's equal argument is equal to. An object stands for its class."""
    if isinstance(value, type):  # such as a distribution that is the loss
        return value.__name__
    if isinstance(value, Mapping):
        return {key: comparable(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [comparable(item) for item in value]
    if value is None or isinstance(value, str | int | float | set):
        return value
    return type(value).__name__


def check_alike(by_rank: list[dict[str, Any]]) -> None:
    """Raise unless all ranks have the same settings."""
    for rank, settings in enumerate(by_rank):
        for name in by_rank[0] | settings:
            first = by_rank[0].get(name)
            other = settings.get(name)
            if _differ(first, other):
                raise ValueError(
                    f"{name} is {first!r} on rank 0, but {other!r} on rank {rank}. With distributed=True the ranks "
                    f"may differ only in their rows, and in {', '.join(RANK_LOCAL_ARGUMENTS)}."
                )


def check_same_backend(names: list[str]) -> None:
    """Raise unless "auto" has come to the same back end on all ranks, since each sends messages of its own."""
    if len(set(names)) > 1:
        raise ValueError(f"The ranks search with different back ends, {names}. Pass the same backend to all.")


def _differ(first: Any, other: Any) -> bool:
    if repr(first) == repr(other):  # as two NaN are
        return False
    return isinstance(first, int | float) or first != other  # 1 is a count, and 1.0 a fraction

"""Checking that all ranks were given the same settings."""

import inspect
import zlib
from collections.abc import Mapping
from functools import partial
from typing import Any

from torch import nn

RANK_LOCAL_ARGUMENTS = ("device", "n_jobs", "verbose", "memory_budget")  # no model depends on these


def comparable(value: Any) -> Any:
    """Return what another process's equal argument is equal to. Most objects stand for their class."""
    if isinstance(value, type):  # such as a distribution that is the loss
        return value.__name__
    if inspect.isroutine(value) or isinstance(value, partial | nn.Module):
        return _described(value)
    if isinstance(value, Mapping):
        return {key: comparable(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [comparable(item) for item in value]
    if value is None or isinstance(value, str | int | float | set):
        return value
    return type(value).__name__


def _described(function: Any) -> str:
    """Tell callables apart, such as two losses, by their names, their code and the numbers that they were given.

    The tensors and variables that one holds or closes over are left out, since they may be each rank's own.
    """
    if isinstance(function, partial):
        arguments = dict(enumerate(function.args)) | function.keywords
        return f"partial({_described(function.func)}, {_numbers(arguments)})"
    if isinstance(function, nn.Module):
        arguments = {name: getattr(function, name, None) for name in getattr(function, "__constants__", ())}
        return f"{type(function).__name__}({_numbers(arguments)})"

    name = getattr(function, "__name__", type(function).__name__)
    if not inspect.isfunction(function):
        return name
    code = function.__code__  # since all lambdas have one name
    literals = [constant for constant in code.co_consts if isinstance(constant, int | float)]
    checksum = zlib.crc32(repr((code.co_code, code.co_names, literals)).encode())
    return f"{name} (checksum {checksum:08x})"


def _numbers(arguments: dict[Any, Any]) -> str:
    """List the numbers among `arguments`, whatever their order."""
    shared = {name: value for name, value in arguments.items() if name not in RANK_LOCAL_ARGUMENTS}
    listed = [f"{name}={value}" for name, value in shared.items() if isinstance(value, int | float)]
    return ", ".join(sorted(listed))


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

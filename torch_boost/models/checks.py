"""Checks of a loaded state, which may come from a damaged or hostile file."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

_trusted = ContextVar("trusted", default=False)


@contextmanager
def trusted() -> Iterator[None]:
    """Waive `require`. A pickle runs code anyway, and a copy must succeed even after `load_state_dict` has resized."""
    token = _trusted.set(True)
    try:
        yield
    finally:
        _trusted.reset(token)


def is_trusted() -> bool:
    """Say whether this runs within `trusted`."""
    return _trusted.get()


def require(condition: Any, fault: str) -> None:
    """Raise unless `condition` holds of a loaded state. `fault` says what is wrong with it."""
    if not is_trusted() and not condition:
        raise ValueError(fault)


def require_tensor(tensor: Tensor, name: str, dtype: torch.dtype, *shape: int | None) -> None:
    """Raise unless `tensor` has this dtype and shape, where None is any size."""
    has_shape = tensor.ndim == len(shape) and all(
        expected in (None, actual) for expected, actual in zip(shape, tensor.shape, strict=True)
    )
    require(tensor.dtype == dtype and has_shape, f"'{name}' has the wrong type or shape")


def require_numbers(tensor: Tensor, name: str, *shape: int | None) -> Tensor:
    """Return `tensor`, which must be finite float64 of this shape."""
    require_tensor(tensor, name, torch.float64, *shape)
    require(tensor.isfinite().all(), f"'{name}' is not finite")
    return tensor

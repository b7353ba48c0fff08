"""Choosing the device and the back end."""

from functools import partial

import torch

from torch_boost.data.sparse import SparseMatrix
from torch_boost.data.table import Table
from torch_boost.kernels.cpu.backend import NumbaBackend
from torch_boost.kernels.cuda.check import Check, check_binned, check_search, check_trees, fault, trusted
from torch_boost.kernels.interface import Backend
from torch_boost.kernels.reference.search import TorchBackend

BACKENDS = ("auto", "numba", "torch", "triton")

Device = str | int | torch.device | None


def resolve_device(device: Device, default: torch.device) -> torch.device:
    """Return the device that a user's `device` argument names."""
    if device is None:
        return default
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, dtype=torch.float64, device=device).device
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"device={device!r} cannot be used here: {cause}. Pass device='cpu' or 'auto'.") from error


def check_backend(name: str, device: torch.device) -> None:
    """Raise unless `name` is a back end for `device`."""
    if name not in BACKENDS:
        raise ValueError(f"backend must be one of {BACKENDS}, not {name!r}.")
    if name == "numba" and device.type != "cpu":
        raise ValueError(f"backend='numba' runs on the CPU, not on {device}. Pass device='cpu' or backend='auto'.")


def is_numba(name: str, device: torch.device) -> bool:
    """Say whether `name` means the CPU kernels on `device`."""
    return name in ("auto", "numba") and device.type == "cpu"


def binned_backend_name(name: str, device: torch.device) -> str:
    """Return the back end that grows binned trees on `device`."""
    if is_numba(name, device):
        return "numba"
    return "triton" if _takes_triton(name, check_binned, device) else "torch"


def make_backend(name: str, table: Table, device: torch.device, n_classes: int) -> Backend:
    """Index `table` on `device`, for searches among `n_classes` classes."""
    check_backend(name, device)
    if is_numba(name, device):
        return NumbaBackend(table, device, n_classes)
    try:
        return _dense_backend(name, table, device, n_classes)
    except MemoryError as error:
        if not isinstance(table.values, SparseMatrix):
            raise
        raise MemoryError(
            f"{error} X is sparse, but this back end indexes its zeros too. With device='cpu' and backend='auto', only "
            "the stored cells are indexed."
        ) from None


def _dense_backend(name: str, table: Table, device: torch.device, n_classes: int) -> Backend:
    if _takes_triton(name, check_search, device):
        from torch_boost.kernels.cuda.search import TritonBackend

        return TritonBackend(table, device, n_classes, trusts_trees=partial(_takes_triton, name, check_trees, device))
    return TorchBackend(table, device, n_classes)


def _takes_triton(name: str, check: Check, device: torch.device) -> bool:
    """Say whether the kernels that `check` tries are to run. If they fail, "triton" raises and "auto" warns."""
    if name != "triton":
        return name == "auto" and device.type == "cuda" and trusted(check, device)
    cause = fault(check, device)
    if cause is not None:
        raise RuntimeError(f"The Triton kernels cannot be used on {device} ({cause}). Pass backend='auto' or 'torch'.")
    return True

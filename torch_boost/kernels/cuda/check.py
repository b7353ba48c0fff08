"""Comparing the kernels with the reference on a tiny table, once per device, before they are trusted."""

import warnings
from collections.abc import Callable
from functools import cache
from importlib import import_module

import numpy as np
import torch

from torch_boost.data.table import encode_table
from torch_boost.kernels.cpu.lookup import Steps
from torch_boost.kernels.interface import Criterion, Problem, SplitInfo, quantise
from torch_boost.kernels.reference.search import TorchBackend

Check = Callable[[torch.device], None]


@cache
def fault(check: Check, device: torch.device) -> str | None:
    """Return why the kernels that `check` tries cannot be used on `device`, or None if they can."""
    try:
        interpreted = import_module("torch_boost.kernels.cuda.launch").INTERPRETED
        if device.type == "meta":
            return None
        if device.type != "cuda" and not interpreted:
            return "they need a CUDA device, or TRITON_INTERPRET=1 set before Triton is imported"
        with torch.device("cpu"):  # where the reference runs, whatever the default device
            check(device)
    except (MemoryError, torch.OutOfMemoryError):  # says nothing of the kernels, so it is not remembered
        raise
    except Exception as error:  # importing, compiling and loading each fail in ways of their own
        return f"{type(error).__name__}: {error}"
    return None


@cache
def trusted(check: Check, device: torch.device) -> bool:
    """Say whether `check` passes on `device`, and warn once if not."""
    if (cause := fault(check, device)) is not None:
        message = f"The Triton kernels cannot be used on {device} ({cause}). The slower plain-torch path runs instead."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return cause is None


def check_search(device: torch.device) -> None:
    """Raise unless searches and rounds agree with the reference, for every criterion and width of a batch."""
    from torch_boost.kernels.cuda.search import TritonBackend

    rng, n_rows, cpu = np.random.default_rng(0), 1100, torch.device("cpu")
    X = np.stack([rng.standard_normal(n_rows).round(2), rng.integers(0, 4, n_rows)], 1)
    signal = X[:, 0] + X[:, 1] % 2 + rng.standard_normal(n_rows)
    X[rng.random(X.shape) < 0.1] = np.nan
    table = encode_table(X, [1])
    ours, plain = TritonBackend(table, device, 3), TorchBackend(table, cpu, 3)
    weights = torch.tensor(rng.random((2, n_rows)) ** 40 * (rng.random((2, n_rows)) < 0.8))
    two, three = (torch.tensor(np.digitize(signal, bins)).expand(2, -1) for bins in ([0.5], [0.0, 1.0]))

    for criterion, width in ((Criterion.GINI, 4), (Criterion.ENTROPY, 1)):
        ours.tiling = ours.tiling._replace(width=width)
        problem, fixed = Problem(criterion, 3, allow_constant=False), quantise(weights[:1])
        node_classes = three[:1] + 3 * (torch.arange(n_rows) % 2)
        reference = plain.search(problem, fixed, node_classes, 2)
        _compare(ours.search(problem, fixed.to(device), node_classes.to(device), 2), reference)
    for criterion, width, bands in ((Criterion.ERROR, 1, 2), (Criterion.EXPONENTIAL, 16, 1)):
        ours.tiling = ours.tiling._replace(width=width, bands=bands)
        problem, factors = Problem(criterion, 2), torch.tensor(rng.standard_normal((2, 2, 2)))
        found = ours.boost(problem, weights.log().to(device), two.to(device))
        expected = plain.boost(problem, weights.log(), two)
        _compare(found.best_splits(), expected.best_splits())
        running = torch.ones(2, dtype=torch.bool)
        found.scale(factors.to(device), running.to(device))
        expected.scale(factors, running)
        if not torch.allclose(found.log_weights().softmax(1).cpu(), expected.log_weights().softmax(1), 1e-12, 0):
            raise ArithmeticError("their weights differ from the reference's")


def _compare(found: SplitInfo, expected: SplitInfo) -> None:
    where, sets, shares = (part.cpu() for part in found)
    same = torch.equal(where, expected.where) and torch.equal(sets, expected.left_categories)
    if not same or not torch.allclose(shares, expected.class_weights, 0, 1e-14):
        raise ArithmeticError(f"their splits {where.tolist()} differ from the reference's in place, set or weight")


def check_lookup(device: torch.device) -> None:
    """Raise unless the prediction kernel gives what a sorted search does."""
    from torch_boost.kernels.cuda.lookup import sum_steps

    rng = np.random.default_rng(0)
    edges = np.array([-1.0, 0.0, 0.5, np.inf, np.inf])
    X = rng.choice([-np.inf, -1.0, 0.25, 0.5, 2.0, np.inf, np.nan], (200, 2))
    places = np.where(np.isnan(X[:, 1]), len(edges) - 1, edges.searchsorted(X[:, 1]))
    for n_outputs, dtype in ((1, torch.float32), (3, torch.float64)):
        steps = Steps(np.array([1]), np.array([0, len(edges)]), edges, rng.random((len(edges), n_outputs)))
        found = sum_steps([torch.tensor(part, device=device) for part in steps], torch.tensor(X).to(device, dtype))
        if not np.array_equal(found.cpu().numpy(), steps.heights[places]):
            raise ArithmeticError("their predictions differ from the reference's")

"""Comparing the kernels with the reference on a tiny table, once per device, before they are trusted."""

import warnings
from collections.abc import Callable
from functools import cache
from importlib import import_module

import numpy as np
import torch

from torch_boost.data.table import Table, encode_table
from torch_boost.kernels.cpu.prediction.lookup import Steps
from torch_boost.kernels.cpu.prediction.predictor import BY_SET, FLAG_BITS, MISSING_RIGHT
from torch_boost.kernels.interface import Criterion, Problem, SplitInfo, quantise
from torch_boost.kernels.reference.search import TorchBackend
from torch_boost.kernels.trees import Sample, TreeParams

Check = Callable[[torch.device], None]
N_ROWS = 1100  # more than two bins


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


def _table() -> tuple[Table, np.ndarray]:
    """Return a numeric and a categorical column, with ties and missing values, and a target."""
    rng = np.random.default_rng(0)
    X = np.stack([rng.standard_normal(N_ROWS).round(2), rng.integers(0, 4, N_ROWS)], 1)
    signal = X[:, 0] + 1.5 * (X[:, 1] % 2) + rng.standard_normal(N_ROWS)
    X[rng.random(X.shape) < 0.1] = np.nan
    return encode_table(X, [1]), signal


def check_search(device: torch.device) -> None:
    """Raise unless searches and rounds agree with the reference, for every criterion and width of a batch."""
    from torch_boost.kernels.cuda.search import TritonBackend

    rng = np.random.default_rng(1)
    (table, signal) = _table()
    ours = TritonBackend(table, device, 3)
    plain = TorchBackend(table, torch.device("cpu"), 3)
    weights = torch.tensor(rng.random((2, N_ROWS)) ** 40 * (rng.random((2, N_ROWS)) < 0.8))
    two, three = (torch.tensor(np.digitize(signal, bins)).expand(2, -1) for bins in ([0.5], [0.0, 1.0]))

    for criterion, width, bands in ((Criterion.GINI, 4, 1), (Criterion.ENTROPY, 1, 0)):
        ours.tiling = ours.tiling._replace(width=width, bands=bands)
        problem = Problem(criterion, 3)
        fixed = quantise(weights[:1])
        reference = plain.search(problem, fixed, three[:1])
        _compare(ours.search(problem, fixed.to(device), three[:1].to(device)), reference)
    for criterion, width, bands in ((Criterion.ERROR, 1, 2), (Criterion.EXPONENTIAL, 16, 1)):
        ours.tiling = ours.tiling._replace(width=width, bands=bands)
        problem = Problem(criterion, 2)
        factors = torch.tensor(rng.standard_normal((2, 2, 2)))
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


def check_trees(device: torch.device) -> None:
    """Raise unless trees agree with the reference, for each kind of criterion."""
    from torch_boost.kernels.cuda.search import TritonBackend

    rng = np.random.default_rng(1)
    (table, signal) = _table()
    ours = TritonBackend(table, device, 3)
    plain = TorchBackend(table, torch.device("cpu"), 3)
    counts = torch.tensor(rng.integers(0, 3, (1, N_ROWS))).int()
    one = torch.ones(1, dtype=torch.int64)
    rest = (
        counts * torch.tensor(rng.random(N_ROWS)),
        counts,
        torch.arange(2)[None],
        one,
        2 * one,
        one,
        0.0 * one.double(),
    )
    for params, y in (
        (TreeParams(Criterion.NEWTON, 0, 2, 0, 2, l2=1.0, l1=0.5, monotone=(-1, 0)), signal - 1),
        (TreeParams(Criterion.ENTROPY, 3, 2, 0, 1), np.digitize(signal, [0.0, 1.0])),
        (TreeParams(Criterion.SQUARED_ERROR, 0, 1, 0, 2), signal),
    ):
        sample = Sample(torch.tensor(y)[None], *rest)
        (found,) = ours.grower(params, Sample(*(part.to(device) for part in sample)))()
        (expected,) = plain.grower(params, sample)()
        same = torch.equal(found.node_of_row.cpu(), expected.node_of_row)
        if not same or not torch.allclose(found.value[: len(expected.value)].cpu(), expected.value, 1e-9, 1e-12):
            raise ArithmeticError(f"their splits {found.where.tolist()} differ from the reference's in rows or value")


def check_prediction(device: torch.device) -> None:
    """Raise unless the prediction kernels give what a sorted search does."""
    from torch_boost.kernels.cuda.lookup import sum_steps
    from torch_boost.kernels.cuda.predictor import sum_leaves

    rng = np.random.default_rng(0)
    edges = np.array([-1.0, 0.0, 0.5, np.inf, np.inf])
    X = rng.choice([-np.inf, -1.0, 0.25, 0.5, 2.0, np.inf, np.nan], (150, 2))
    places = np.where(np.isnan(X[:, 1]), len(edges) - 1, edges.searchsorted(X[:, 1]))
    # A root that tests the first column against 0.25, and a right child that looks for the second in the set {2}.
    links = [1 << 32, 1 << 32, 3 << 32 | 1 << FLAG_BITS | BY_SET | MISSING_RIGHT, 3 << 32, 4 << 32]
    tests = np.array([0.25, np.inf, 0, np.inf, np.inf]).view(np.int64) + np.array([0, 0, 1, 0, 0])
    trees = (np.stack([links, tests], 1), np.array([0, 0, 0, 1, 2], np.int32), np.array([2], np.int32))
    leaves = np.where(X[:, 0] > 0.25, 2 - (X[:, 1] == 2), 0)
    root = torch.zeros((1, 1), dtype=torch.int64, device=device)
    for n_outputs, dtype in ((1, torch.float32), (3, torch.float64)):
        steps = Steps(np.array([1]), np.array([0, len(edges)]), edges, rng.random((len(edges), n_outputs)))
        rows = torch.tensor(X).to(device, dtype)
        on_device = [torch.tensor(part, device=device) for part in (*steps, *trees)]
        found = torch.stack([sum_steps(on_device[:4], rows), sum_leaves(on_device[4:], root, rows, on_device[3])])
        if not np.array_equal(found.cpu().numpy(), steps.heights[[places, leaves]]):
            raise ArithmeticError("their predictions differ from the reference's")

"""Comparing the kernels with the reference on a tiny table, once per device, before they are trusted."""

import warnings
from collections.abc import Callable
from functools import cache
from importlib import import_module

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.sparse import dense
from torch_boost.data.table import Table, encode_table
from torch_boost.kernels.binning import find_bins
from torch_boost.kernels.coding import coded_table
from torch_boost.kernels.cpu.prediction.lookup import Steps
from torch_boost.kernels.cpu.prediction.predictor import BY_SET, FLAG_BITS, MISSING_RIGHT, PackedTrees
from torch_boost.kernels.hashing import hashed
from torch_boost.kernels.interface import Criterion, Problem, SplitInfo, quantise
from torch_boost.kernels.levels import binned
from torch_boost.kernels.reference.binned.rows import TorchRows
from torch_boost.kernels.reference.binned.steps import TorchSteps
from torch_boost.kernels.reference.search import TorchBackend
from torch_boost.kernels.trees import Sample, TreeArrays, TreeParams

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
    cause = fault(check, device)
    if cause is not None:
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
    table, signal = _table()
    backend = TritonBackend(table, device, 3)
    reference = TorchBackend(table, torch.device("cpu"), 3)
    weights = torch.tensor(rng.random((2, N_ROWS)) ** 40)  # of very different sizes
    weights[torch.tensor(rng.random((2, N_ROWS)) >= 0.8)] = 0

    fixed = quantise(weights[:1])
    labels = torch.tensor(np.digitize(signal, [0.0, 1.0]))[None]
    for criterion, width, bands in ((Criterion.GINI, 4, 1), (Criterion.ENTROPY, 1, 0)):
        backend.tiling = backend.tiling._replace(width=width, bands=bands)
        problem = Problem(criterion, 3)
        splits = backend.search(problem, fixed.to(device), labels.to(device))
        _compare_splits(splits, reference.search(problem, fixed, labels))

    labels = torch.tensor(np.digitize(signal, [0.5])).expand(2, -1)
    running = torch.ones(2, dtype=torch.bool)
    for criterion, width, bands in ((Criterion.ERROR, 1, 2), (Criterion.EXPONENTIAL, 16, 1)):
        backend.tiling = backend.tiling._replace(width=width, bands=bands)
        problem = Problem(criterion, 2)
        actual = backend.boost(problem, weights.log().to(device), labels.to(device))
        expected = reference.boost(problem, weights.log(), labels)
        _compare_splits(actual.best_splits(), expected.best_splits())

        log_factors = torch.tensor(rng.standard_normal((2, 2, 2)))
        actual.scale(log_factors.to(device), running.to(device))
        expected.scale(log_factors, running)
        new_weights = actual.log_weights().softmax(1).cpu()
        if not torch.allclose(new_weights, expected.log_weights().softmax(1), rtol=1e-12, atol=0):
            raise ArithmeticError("their weights differ from the reference's")


def _compare_splits(actual: SplitInfo, expected: SplitInfo) -> None:
    where = actual.where.cpu()
    same_sets = torch.equal(actual.left_categories.cpu(), expected.left_categories)
    same_weights = torch.allclose(actual.class_weights.cpu(), expected.class_weights, rtol=0, atol=1e-14)
    if not (torch.equal(where, expected.where) and same_sets and same_weights):
        raise ArithmeticError(f"their splits {where.tolist()} differ from the reference's in position, set or weight")


def check_trees(device: torch.device) -> None:
    """Raise unless trees agree with the reference, for each kind of criterion."""
    from torch_boost.kernels.cuda.search import TritonBackend

    table, signal = _table()
    backend = TritonBackend(table, device, 3)
    reference = TorchBackend(table, torch.device("cpu"), 3)
    newton = TreeParams(Criterion.NEWTON, 0, max_depth=2, max_leaves=0, n_drawn=2, l2=1.0, l1=0.5, monotone=(-1, 0))
    entropy = TreeParams(Criterion.ENTROPY, 3, max_depth=2, max_leaves=0, n_drawn=1)
    squared_error = TreeParams(Criterion.SQUARED_ERROR, 0, max_depth=1, max_leaves=0, n_drawn=2)
    for params, y in ((newton, signal - 1), (entropy, np.digitize(signal, [0.0, 1.0])), (squared_error, signal)):
        sample = _sample(y)
        (actual,) = backend.grower(params, Sample(*(field.to(device) for field in sample)))()
        (expected,) = reference.grower(params, sample)()
        _compare_trees(actual, expected)


def check_binned(device: torch.device) -> None:
    """Raise unless a binned tree, and the passes of a round around it, agree with plain torch."""
    from torch_boost.kernels.cuda.binned.growth import PLAIN_CALLS, TritonGrowth
    from torch_boost.kernels.cuda.launch import Tiling, card_tiling

    table, signal = _table()
    coded = coded_table([dense(table.values)], N_ROWS, table.schema, find_bins(table, 255), torch.device("cpu"))
    params = TreeParams(Criterion.NEWTON, 0, max_depth=2, max_leaves=0, n_drawn=1, l2=1.0, l1=0.5, monotone=(-1, 0))
    sample = _sample(signal - 1)
    problem = binned.BinnedProblem(coded, binned.Columns.of(coded), params, sample, N_ROWS)
    (expected,) = binned.BinnedGrowth(problem, TorchRows(problem), TorchSteps(problem), None)()

    coded = coded._replace(codes=coded.codes.to(device))
    sample = Sample(*(field.to(device) for field in sample))
    problem = binned.BinnedProblem(coded, binned.Columns.of(coded), params, sample, N_ROWS)
    for tiling in (card_tiling(device), Tiling(shared_words=0)):  # large levels do without shared memory
        grow = TritonGrowth(problem, tiling=tiling)
        for _ in range(PLAIN_CALLS + 1 if device.type == "cuda" else 1):  # the last replays a graph
            (actual,) = grow()
            _compare_trees(actual, expected)
    _check_round(actual.node_of_row[None], torch.tensor(signal > 0)[None, None].to(device, torch.int16))


def _check_round(leaves: Tensor, labels: Tensor) -> None:
    """Draw rows, and halve a step of 4 that leads away from the labels' rate down to 1, and then take it."""
    from torch_boost.kernels.cuda.boosting.halving import Halving
    from torch_boost.kernels.cuda.boosting.scores import RoundPass, Scores
    from torch_boost.kernels.cuda.boosting.subsample import draw_rows
    from torch_boost.kernels.cuda.launch import Tiling

    counts = torch.empty_like(leaves)
    draw_rows(counts, leaves.new_tensor([[7, 2**62]], dtype=torch.int64), torch.ones_like(leaves), None)
    is_drawn = hashed(torch.tensor(7), torch.arange(1, N_ROWS + 1)) < 2**62

    raw, gradients, hessians, weights = (torch.full_like(labels, 9, dtype=torch.float64) for _ in range(4))
    scores = Scores(raw, gradients, hessians, labels, weights)
    steps = raw.new_full((1, 1), 4.0)
    Halving(scores, 1.0, 0.0, Tiling())(steps, torch.zeros_like(leaves), counts, 5)
    RoundPass(scores, 0.0, raw.new_ones(1)).advance(steps, torch.zeros_like(leaves))

    expected = 9 * (torch.tensor(10.0, dtype=torch.float64).sigmoid() - labels.cpu())
    if not torch.equal(counts[0].cpu() > 0, is_drawn) or not torch.allclose(gradients.cpu(), expected, rtol=1e-9):
        raise ArithmeticError("their round differs from the reference's in its rows, steps or gradients")


def _sample(y: np.ndarray) -> Sample:
    """Return one member with random counts and weights."""
    rng = np.random.default_rng(1)
    counts = torch.tensor(rng.integers(0, 3, (1, N_ROWS))).int()
    return Sample(
        y=torch.tensor(y)[None],
        weights=counts * torch.tensor(rng.random(N_ROWS)),
        counts=counts,
        features=torch.arange(2)[None],
        keys=torch.tensor([1]),
        min_split=torch.tensor([2]),
        min_leaf=torch.tensor([1]),
        group_cost=torch.zeros(1, dtype=torch.float64),
    )


def _compare_trees(actual: TreeArrays, expected: TreeArrays) -> None:
    values = actual.value[: len(expected.value)].cpu()  # the kernels' trees may end in spare nodes
    same_rows = torch.equal(actual.node_of_row.cpu(), expected.node_of_row)
    if not same_rows or not torch.allclose(values, expected.value, rtol=1e-9, atol=1e-12):
        raise ArithmeticError(f"their splits {actual.where.tolist()} differ from the reference's in rows or value")


def check_prediction(device: torch.device) -> None:
    """Raise unless the prediction kernels give what a sorted search does."""
    from torch_boost.kernels.cuda.lookup import sum_steps
    from torch_boost.kernels.cuda.predictor import sum_leaves

    rng = np.random.default_rng(0)
    X = rng.choice([-np.inf, -1.0, 0.25, 0.5, 2.0, np.inf, np.nan], (150, 2))
    edges = np.array([-1.0, 0.0, 0.5, np.inf, np.inf])
    step_of_row = np.where(np.isnan(X[:, 1]), len(edges) - 1, edges.searchsorted(X[:, 1]))
    leaf_of_row = np.select([~(X[:, 0] > 0.25), X[:, 1] == 2], [0, 1], default=2)
    tree = [torch.tensor(array, device=device) for array in _packed_tree()]
    root = torch.zeros((1, 1), dtype=torch.int64, device=device)

    for n_outputs, dtype in ((1, torch.float32), (3, torch.float64)):
        rows = torch.tensor(X).to(device, dtype)
        heights = rng.random((len(edges), n_outputs))
        steps = Steps(np.array([1]), np.array([0, len(edges)]), edges, heights)
        by_steps = sum_steps([torch.tensor(array, device=device) for array in steps], rows).cpu().numpy()
        by_tree = sum_leaves(tree, root, rows, torch.tensor(heights, device=device)).cpu().numpy()
        if not np.array_equal(by_steps, heights[step_of_row]) or not np.array_equal(by_tree, heights[leaf_of_row]):
            raise ArithmeticError("their predictions differ from the reference's")


def _packed_tree() -> PackedTrees:
    """Return a root that tests column 0 against 0.25, with a right child that looks for column 1 in the set {2}."""
    links = [1 << 32, 1 << 32, 3 << 32 | 1 << FLAG_BITS | BY_SET | MISSING_RIGHT, 3 << 32, 4 << 32]
    tests = np.array([0.25, np.inf, 0, np.inf, np.inf]).view(np.int64)
    tests[2] = 1  # the set starts at 0, and has one category
    return PackedTrees(np.stack([links, tests], 1), np.array([0, 0, 0, 1, 2], np.int32), np.array([2], np.int32))

"""Stacking against scikit-learn's, and the memory of `blend_weights`."""

from collections.abc import Iterator
from functools import partial

import torch
from sklearn import ensemble, tree

import torch_boost as tb
from experiments.benchmarks.measuring import OURS, extra_peak_bytes, in_fresh_process, race_fits, seconds
from experiments.benchmarks.size import Size
from experiments.benchmarks.tables import generated
from experiments.markdown import percent, table

SKLEARN = "scikit-learn"
BAGGED_STUMPS = 32
TREE_DEPTH = 6
BLENDED_MEMBERS = 100


def our_stack(n_rounds: int) -> tb.StackingClassifier:
    stump = tb.DecisionStumpClassifier("gini")
    members = [
        ("boost", tb.AdaBoostClassifier(stump, n_estimators=n_rounds)),
        ("bag", tb.BaggingClassifier(stump, BAGGED_STUMPS)),
        ("tree", tb.DecisionTreeClassifier(max_depth=TREE_DEPTH)),
    ]
    return tb.StackingClassifier(members, random_state=0, verbose=False)


def _sklearn_stack(n_rounds: int) -> ensemble.StackingClassifier:
    stump = tree.DecisionTreeClassifier(max_depth=1)
    members = [
        ("boost", ensemble.AdaBoostClassifier(n_estimators=n_rounds)),
        ("bag", ensemble.BaggingClassifier(stump, BAGGED_STUMPS, random_state=0)),
        ("tree", tree.DecisionTreeClassifier(max_depth=TREE_DEPTH)),
    ]
    return ensemble.StackingClassifier(members, n_jobs=torch.get_num_threads())


def stacking(size: Size) -> Iterator[str]:
    n_rows = size.rows(100_000)
    data = generated(n_rows, 2 * n_rows)
    n_rounds = max(1, size.rounds // 5)
    ours = {OURS: our_stack(n_rounds)}
    baseline = {SKLEARN: _sklearn_stack(n_rounds)}

    times = race_fits(baseline, data.X, data.y, repeats=1)  # it takes minutes
    times |= race_fits(ours, data.X, data.y, size.repeats)

    rows = [
        (name, f"{times[name]:.2f}", f"{times[SKLEARN] / times[name]:.1f}", percent(data.accuracy(model)))
        for name, model in (ours | baseline).items()
    ]
    members = f"{n_rounds} boosted stumps, {BAGGED_STUMPS} bagged stumps and a depth-{TREE_DEPTH} tree"
    yield f"### Five-fold stacking of {members}: {data.dimensions()}"
    yield table(("Model", "Fit, s", "Times scikit-learn", "Test accuracy, %"), rows)


def weights(size: Size) -> Iterator[str]:
    n_rows = size.rows(1_000_000)
    rows = []
    for method in ("linear", "greedy"):
        time, memory = in_fresh_process(_measure_weights, method, n_rows)
        rows.append((method, f"{time:.2f}", f"{memory:.2f}"))
    yield f"### `blend_weights`: {BLENDED_MEMBERS} members x {n_rows:,} float32 values"
    yield table(("Method", "Time, s", "Extra peak memory, in sizes of the predictions"), rows)


def _measure_weights(method: str, n_rows: int) -> tuple[float, float]:
    """Return the seconds of `blend_weights`, and its extra peak memory in sizes of the predictions."""
    y = torch.randn(n_rows, generator=torch.Generator().manual_seed(0))
    predictions = torch.empty(BLENDED_MEMBERS, n_rows).normal_().add_(y)  # in place, to leave no freed memory
    work = partial(tb.blend_weights, predictions, y, method)

    peak_bytes = extra_peak_bytes(work)
    return seconds(work), peak_bytes / predictions.nbytes

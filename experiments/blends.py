"""Stacking against scikit-learn's, and the memory of `blend_weights`."""

from collections.abc import Iterator
from functools import partial

import torch
from sklearn import ensemble, tree

import torch_boost as tb
from experiments.measuring import extra_peak_bytes, in_fresh_process, race, seconds, table
from experiments.stumps import Size, split
from torch_boost.data.synthetic import make_table


def our_stack(n_rounds: int, **arguments: object) -> tb.StackingClassifier:
    stump = tb.DecisionStumpClassifier("gini")
    members = [
        ("boost", tb.AdaBoostClassifier(stump, n_estimators=n_rounds)),
        ("bag", tb.BaggingClassifier(stump, 32)),
        ("tree", tb.DecisionTreeClassifier(max_depth=6)),
    ]
    return tb.StackingClassifier(members, random_state=0, verbose=False).set_params(**arguments)


def stacking(size: Size) -> Iterator[str]:
    n_rows = size.rows(100_000)
    n_rounds = max(1, size.rounds // 5)
    X, y, X_test, y_test = split(*make_table(3 * n_rows), n_rows)
    members = [
        ("boost", ensemble.AdaBoostClassifier(n_estimators=n_rounds)),
        ("bag", ensemble.BaggingClassifier(tree.DecisionTreeClassifier(max_depth=1), 32, random_state=0)),
        ("tree", tree.DecisionTreeClassifier(max_depth=6)),
    ]
    ours = our_stack(n_rounds)
    theirs = ensemble.StackingClassifier(members, n_jobs=torch.get_num_threads())
    slow = seconds(partial(theirs.fit, X, y))
    fast = race({"": partial(ours.fit, X, y)}, size.repeats)[""]
    rows = [
        (name, f"{lap:.2f}", f"{slow / lap:.1f}", f"{100 * model.score(X_test, y_test):.2f}")
        for name, model, lap in (("torch_boost", ours, fast), ("scikit-learn", theirs, slow))
    ]
    yield f"### Five-fold stacking of {n_rounds} boosted stumps, 32 bagged stumps and a depth-6 tree: {n_rows:,} x 28"
    yield table(("Model", "Fit, s", "Times scikit-learn", "Test accuracy, %"), rows)


def _weights_alone(method: str, n_rows: int) -> tuple[str, ...]:
    y = torch.randn(n_rows, generator=torch.Generator().manual_seed(0))
    predictions = torch.empty(100, n_rows).normal_().add_(y)
    work = partial(tb.blend_weights, predictions, y, method)
    extra = extra_peak_bytes(work)
    return method, f"{seconds(work):.2f}", f"{extra / predictions.nbytes:.2f}"


def weights(size: Size) -> Iterator[str]:
    n_rows = size.rows(1_000_000)
    rows = [in_fresh_process(_weights_alone, method, n_rows) for method in ("linear", "greedy")]
    yield f"### `blend_weights`: 100 members x {n_rows:,} float32 values"
    yield table(("Method", "Time, s", "Extra peak memory, in sizes of the predictions"), rows)

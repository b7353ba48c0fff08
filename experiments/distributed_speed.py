"""Boosting on two single-threaded ranks over loopback, against one single-threaded process."""

import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from torch import distributed as dist

from experiments import gradient_boosting, stumps
from experiments.measuring import extra_peak_bytes, seconds, table
from experiments.stumps import Size
from torch_boost.data.synthetic import make_table
from torch_boost.kernels.cpu.stumps import search

N_RANKS = 2


class Measured(NamedTuple):
    """What one process reports."""

    times: list[float]
    index_bytes: int
    peak_bytes: int
    losses: list[float]


def index_bytes(model: Any, X: np.ndarray, y: np.ndarray) -> int:
    """Fit `model`, and return the size of the arrays that this process indexed its columns with."""
    with mock.patch.object(search, "allocate", wraps=search.allocate) as allocate:
        model.fit(X, y)
    return sum(part.nbytes for part in allocate.call_args.args[0] if isinstance(part, np.ndarray))


def _measure(make: Callable[[int], Any], size: Size, n_ranks: int, store: str, rank: int) -> Measured:
    torch.set_num_threads(1)
    make(2).fit(*make_table(100))
    X, y = (np.array_split(part, n_ranks)[rank].copy() for part in make_table(size.rows(1_000_000)))
    short, full = (make(n_rounds).set_params(distributed=n_ranks > 1) for n_rounds in (2, size.rounds))
    if n_ranks > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        dist.init_process_group("gloo", f"file://{store}", world_size=n_ranks, rank=rank)
    peak = extra_peak_bytes(partial(short.fit, X, y))
    index = index_bytes(short, X, y) if make is stumps.ours else 0  # trees have an index of another kind
    times = [seconds(partial(full.fit, X, y)) for _ in range(size.repeats)]
    if n_ranks > 1:
        dist.destroy_process_group()
    return Measured(times, index, peak, full.loss_curve_.tolist())


def boosted_stumps(size: Size) -> Iterator[str]:
    return _two_ranks("`discrete`", stumps.ours, size)


def boosted_trees(size: Size) -> Iterator[str]:
    return _two_ranks(
        "gradient boosting", gradient_boosting.ours, replace(size, rounds=gradient_boosting.count_rounds(size))
    )


def _two_ranks(title: str, make: Callable[[int], Any], size: Size) -> Iterator[str]:
    found = {}
    for n_ranks in (1, N_RANKS):
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(n_ranks, get_context("spawn")) as pool:
            found[n_ranks] = list(pool.map(partial(_measure, make, size, n_ranks, f"{folder}/store"), range(n_ranks)))
    (alone,) = found[1]
    if any(rank.losses != alone.losses for rank in found[N_RANKS]):
        raise RuntimeError("The ranks did not fit the model of one process.")

    def row(ranks: list[Measured]) -> tuple[object, ...]:
        time = statistics.median(map(max, zip(*(rank.times for rank in ranks), strict=True)))
        index = max(rank.index_bytes for rank in ranks)
        peak = max(rank.peak_bytes for rank in ranks)
        speed = statistics.median(alone.times) / time
        return len(ranks), f"{time:.2f}", f"{speed:.2f}", f"{index / 1e6:.1f}" if index else "", f"{peak / 1e6:.0f}"

    yield f"### Ranks of one thread each, on gloo: {size.rows(1_000_000):,} x 28, {size.rounds} rounds of {title}"
    header = ("Ranks", "Fit, s", "Times one rank", "Index of a rank, MB", "Extra peak memory of a rank, MB")
    yield table(header, map(row, found.values()))
    yield "A fit includes the exchange of rows for columns. Every round's loss is the same in both."

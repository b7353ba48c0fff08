"""Boosting on two single-threaded ranks on one machine, against one single-threaded process."""

import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from torch import distributed as dist

from experiments.benchmarks import gradient_boosting, stumps
from experiments.benchmarks.measuring import extra_peak_bytes, seconds
from experiments.benchmarks.size import Size
from experiments.markdown import table
from torch_boost.data.synthetic import make_table
from torch_boost.kernels.cpu import backend as cpu_backend

N_RANKS = 2
STUMP_ROWS = 1_000_000
TREE_ROWS = 4_000_000


class Workload(NamedTuple):
    """The model that is fitted."""

    title: str
    make_model: Callable[[int], Any]
    n_rows: int
    n_rounds: int
    has_stump_index: bool  # the only kind of index that `index_bytes` measures


class RankReport(NamedTuple):
    """What one process measured."""

    time: float
    index_bytes: int
    peak_bytes: int
    losses: list[float]


Run = list[RankReport]  # one fit, on each of its ranks


def boosted_stumps(size: Size) -> Iterator[str]:
    workload = Workload("`discrete`", stumps.make_ours, size.rows(STUMP_ROWS), size.rounds, has_stump_index=True)
    return _compare(workload, size)


def boosted_trees(size: Size) -> Iterator[str]:
    n_rounds = gradient_boosting.count_rounds(size)
    workload = Workload(
        "gradient boosting", gradient_boosting.make_ours, size.rows(TREE_ROWS), n_rounds, has_stump_index=False
    )
    return _compare(workload, size)


def index_bytes(model: Any, X: np.ndarray, y: np.ndarray) -> int:
    """Fit boosted stumps, and return the size of the arrays that this process indexed its columns with."""
    with mock.patch.object(cpu_backend, "allocate", wraps=cpu_backend.allocate) as allocate:
        model.fit(X, y)
    index = allocate.call_args.args[0]
    return sum(part.nbytes for part in index if isinstance(part, np.ndarray))


def _compare(workload: Workload, size: Size) -> Iterator[str]:
    alone = []
    together = []
    for _ in range(size.repeats):  # in turns, so that both see the same load on the machine
        alone.append(_run_ranks(workload, 1))
        together.append(_run_ranks(workload, N_RANKS))
    if not all(np.allclose(report.losses, alone[0][0].losses, rtol=1e-9, atol=0) for report in together[0]):
        raise RuntimeError("The ranks did not fit the model of one process.")

    rows = [_row(runs, alone) for runs in (alone, together)]
    header = (
        "Ranks",
        "Fit, s",
        "Times one rank",
        "Index of a rank, MB",
        "Extra peak memory of a rank, MB",
        "Of one rank's",
    )
    work = f"{workload.n_rows:,} x 28, {workload.n_rounds} rounds of {workload.title}"
    yield f"### Ranks of one thread each: {work}"
    yield table(header, rows)
    yield "A fit includes its set-up. Every round's loss is the same in both, to nine digits."


def _fit_time(runs: list[Run]) -> float:
    """Return the median time of a fit, which lasts until its slowest rank ends."""
    return statistics.median(max(report.time for report in run) for run in runs)


def _peak_bytes(runs: list[Run]) -> float:
    """Return the median peak of the rank that takes most."""
    return statistics.median(max(report.peak_bytes for report in run) for run in runs)


def _row(runs: list[Run], alone: list[Run]) -> tuple[object, ...]:
    time = _fit_time(runs)
    index = max(report.index_bytes for report in runs[0])
    peak = _peak_bytes(runs)
    index_megabytes = f"{index / 1e6:.1f}" if index else ""
    speed_up = _fit_time(alone) / time
    memory_ratio = peak / max(_peak_bytes(alone), 1)
    return len(runs[0]), f"{time:.2f}", f"{speed_up:.2f}", index_megabytes, f"{peak / 1e6:.0f}", f"{memory_ratio:.2f}"


def _run_ranks(workload: Workload, n_ranks: int) -> Run:
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(n_ranks, get_context("spawn")) as pool:
        run_rank = partial(_run_rank, workload, n_ranks, f"{folder}/store")
        return list(pool.map(run_rank, range(n_ranks)))


def _run_rank(workload: Workload, n_ranks: int, store: str, rank: int) -> RankReport:
    torch.set_num_threads(1)
    X, y = _shard(workload.n_rows, n_ranks, rank)
    if n_ranks == 1:
        return _measure(workload, X, y, distributed=False)

    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    dist.init_process_group("gloo", f"file://{store}", world_size=n_ranks, rank=rank)
    report = _measure(workload, X, y, distributed=True)
    dist.destroy_process_group()
    return report


def _shard(n_rows: int, n_ranks: int, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a copy of one rank's rows, so that the whole table is freed."""
    X, y = make_table(n_rows)
    return np.array_split(X, n_ranks)[rank].copy(), np.array_split(y, n_ranks)[rank].copy()


def _measure(workload: Workload, X: np.ndarray, y: np.ndarray, distributed: bool) -> RankReport:
    short = workload.make_model(2).set_params(distributed=distributed)
    short.fit(*make_table(100))  # loads the kernels, of which ranks have their own
    peak = extra_peak_bytes(partial(short.fit, X, y))
    index = index_bytes(short, X, y) if workload.has_stump_index else 0

    full = workload.make_model(workload.n_rounds).set_params(distributed=distributed)
    time = seconds(partial(full.fit, X, y))
    return RankReport(time, index, peak, full.loss_curve_.tolist())

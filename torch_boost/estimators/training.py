"""A fit in progress, which `fit` runs to its end and Lightning takes a step at a time; its seed, threads and bar."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.utils import check_random_state
from tqdm import tqdm

from torch_boost.data.targets import Target
from torch_boost.distributed.group import Group, Result
from torch_boost.kernels.cpu.runtime.threads import requested_threads, torch_within_cores, usable_cores
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data


class Task(NamedTuple):
    """The checked arguments of one fit."""

    data: Data
    target: Target
    batch: Batch
    group: Group | None = None  # the ranks that are fitting together

    @classmethod
    def of(cls, data: Data, target: Target, seed: int, group: Group | None = None) -> "Task":
        """Return the task of fitting one model on all the rows that have weight."""
        data.has_weight = target.weights > 0
        return cls(data, target, Batch.whole(data, target, seed), group)

    def together(self, work: Callable[[], Result]) -> Result:
        """Return the result of `work`. If it fails on one rank, all raise."""
        return work() if self.group is None else self.group.together(work)


@dataclass(frozen=True)
class Training:
    """The estimator is untouched until `publish`, so a fit that fails leaves the last model as it was.

    With `distributed=True`, the ranks talk in `steps`, `publish` and `finish`, so all must call them alike.
    """

    steps: Iterator[int]  # does the work, and yields how many units each step has finished
    total: int
    unit: str
    publish: Callable[[], None]  # gives the estimator its model; if `resumable`, also between steps
    resumable: bool = False  # whether `warm_start` carries on from what was published
    finish: Callable[[], None] = field(default=lambda: None)  # adds what only a complete model has
    keep: Callable[[int], None] = field(default=lambda _: None)  # publishes only so many rounds; members all stay


QUIET_SECONDS = 1.0  # with verbose="auto", work that ends sooner shows no bar


def seed_of(random_state: Any) -> int:
    """Return the seed of one fit. None draws it from NumPy's global generator, as scikit-learn does."""
    if isinstance(random_state, Integral) and 0 <= int(random_state) < 2**63:
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31))
    raise ValueError(f"random_state must be None, a whole number from 0 or a NumPy generator, not {random_state!r}.")


@contextmanager
def threads(n_jobs: Any) -> Iterator[None]:
    """Run the CPU kernels on `n_jobs` threads: None follows torch, -1 is every usable core, -2 all but one."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None, a number of threads, or -1 for all cores, not {n_jobs!r}.")
    count = requested_threads.get() if n_jobs is None else int(n_jobs)
    token = requested_threads.set(count if count is None or count > 0 else max(1, usable_cores() + 1 + count))
    try:
        with torch_within_cores():
            yield
    finally:
        requested_threads.reset(token)


@contextmanager
def training_mode(n_jobs: Any) -> Iterator[None]:
    """Train on `n_jobs` threads, without gradients, into tensors that autograd may later use."""
    with threads(n_jobs), torch.inference_mode(False), torch.no_grad():
        yield


@contextmanager
def progress(verbose: Any, total: int, unit: str) -> Iterator[Callable[..., object]]:
    """Yield a function to call after each piece of work."""
    if verbose != "auto" and not isinstance(verbose, Integral):
        raise ValueError(f"verbose must be 'auto', True or False, not {verbose!r}.")
    on_terminal = sys.stderr and sys.stderr.isatty()
    if not (total > 1 and on_terminal if verbose == "auto" else verbose > 0):  # LightGBM's users write -1
        yield lambda *_: None
        return
    with tqdm(total=total, unit=unit, delay=QUIET_SECONDS if verbose == "auto" else 0) as bar:
        yield bar.update

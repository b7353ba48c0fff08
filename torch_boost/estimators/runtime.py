"""An estimator's `random_state`, `n_jobs` and `verbose`, put into effect."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from numbers import Integral
from typing import Any

import numpy as np
import torch
from sklearn.utils import check_random_state
from tqdm import tqdm

from torch_boost.kernels.cpu.runtime.threads import requested_threads, torch_within_cores, usable_cores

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


def check_n_jobs(n_jobs: Any) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None, a number of threads, or -1 for all cores, not {n_jobs!r}.")


def check_verbose(verbose: Any) -> None:
    if verbose != "auto" and not isinstance(verbose, Integral):
        raise ValueError(f"verbose must be 'auto', True or False, not {verbose!r}.")


@contextmanager
def threads(n_jobs: Any) -> Iterator[None]:
    """Run the CPU kernels on `n_jobs` threads: None follows torch, -1 is every usable core, -2 all but one."""
    check_n_jobs(n_jobs)
    if n_jobs is None:
        n_threads = requested_threads.get()
    elif n_jobs > 0:
        n_threads = int(n_jobs)
    else:
        n_threads = max(1, usable_cores() + 1 + int(n_jobs))

    token = requested_threads.set(n_threads)
    try:
        with torch_within_cores():
            yield
    finally:
        requested_threads.reset(token)


def on_threads(n_jobs: Any, stages: Iterator[torch.Tensor]) -> Iterator[torch.Tensor]:
    """Compute each of the `stages` on `n_jobs` threads. The caller's code between them keeps its own settings."""
    while True:
        with threads(n_jobs), torch.no_grad():
            stage = next(stages, None)
        if stage is None:
            return
        yield stage


@contextmanager
def training_mode(n_jobs: Any) -> Iterator[None]:
    """Train on `n_jobs` threads, without gradients, into tensors that autograd may later use."""
    with threads(n_jobs), torch.inference_mode(False), torch.no_grad():
        yield


@contextmanager
def progress(verbose: Any, total: int | None, unit: str, title: str = "") -> Iterator[Callable[..., object]]:
    """Yield a function that advances a progress bar, if `verbose` asks for one."""
    check_verbose(verbose)
    if verbose == "auto":
        show_bar = (total is None or total > 1) and sys.stderr is not None and sys.stderr.isatty()
        delay = QUIET_SECONDS
    else:
        show_bar = verbose > 0  # LightGBM's users write -1
        delay = 0

    if not show_bar:
        yield lambda *_: None
        return
    with tqdm(desc=title, total=total, unit=unit, unit_scale=unit == "row", delay=delay) as bar:
        yield bar.update


def reading_progress(verbose: Any, title: str, n_rows: int | None) -> AbstractContextManager[Callable[..., object]]:
    """Return the `progress` of one pass over a stream."""
    return progress(verbose, n_rows, "row", title)

"""One pool of threads for kernels that release the GIL.

Numba's own `parallel=True` would change torch's thread count, and kill forked DataLoader workers.
"""

import ctypes
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from threading import Event
from typing import Any, TypeVar

import joblib
import torch
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")

MAX_THREADS = 256
CELLS_PER_THREAD = 50_000  # on less work, waking a thread costs more than it saves
CELLS_AT_ONCE = 2**25  # of simple work, after which Python gets the chance to see an interrupt

requested_threads: ContextVar[int | None] = ContextVar("requested_threads", default=None)
_cancelled: ContextVar[Event | None] = ContextVar("cancelled", default=None)
_free_cores: ContextVar[Callable[[], None]] = ContextVar("free_cores", default=lambda: None)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(2 * MAX_THREADS, thread_name_prefix="torch_boost")  # threads start on demand


def _after_fork() -> None:
    _pool.cache_clear()
    torch.set_num_threads(1)  # OpenMP would wait for ever for the parent's workers, which a child does not have


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def usable_cores() -> int:
    """Return how many cores this process may use, by its affinity and its container's limit."""
    return _cores_at(int(time.monotonic()))


@lru_cache(1)
def _cores_at(second: int) -> int:
    return joblib.cpu_count()  # which reads files, too slowly for every round


def thread_count(n_cells: int) -> int:
    """Return how many threads to use on work of this size."""
    allowed = requested_threads.get() or torch.get_num_threads()
    wanted = min(allowed, n_cells // CELLS_PER_THREAD, MAX_THREADS)
    return min(wanted, usable_cores()) if wanted > 1 else 1


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


@cache
def _mkl_setter() -> Callable[[int], int]:
    """Return the function that sets this thread's count in torch's own MKL, and returns the earlier count."""
    return getattr(ctypes.CDLL(torch._C.__file__), "MKL_Set_Num_Threads_Local", lambda count: count)  # Arm has no MKL


@contextmanager
def _torch_threads(n_threads: int) -> Iterator[None]:
    """Unlike `torch.set_num_threads`, this affects no other thread. After that call, MKL ignores OpenMP's count."""
    libraries = _openmp().lib_controllers
    counts = [library.get_num_threads() for library in libraries]
    mkl_count = _mkl_setter()(n_threads)
    try:
        for library in libraries:  # `limit` takes several times as long, and this runs in every round
            library.set_num_threads(n_threads)
        yield
    finally:
        for library, count in zip(libraries, counts, strict=True):
            library.set_num_threads(count)
        _mkl_setter()(mkl_count)


@contextmanager
def torch_within_cores() -> Iterator[None]:
    """Keep this thread's torch operations to the usable cores. Torch itself knows nothing of a container's limit."""
    if torch.get_num_threads() <= usable_cores():
        yield
        return
    with _torch_threads(usable_cores()):
        yield


@contextmanager
def serial_torch() -> Iterator[None]:
    """Keep this thread's torch operations on this thread, while the kernels keep all their threads.

    After an operation, torch's workers spin for milliseconds, on the cores that the next kernel needs.
    Those of a helper would also outlive the fit, and OpenMP slows down for good once it has more workers than cores.
    """
    n_threads = torch.get_num_threads()  # a thread's first call sets OpenMP's count, which must not happen below
    token = requested_threads.set(requested_threads.get() or n_threads)
    try:
        with _torch_threads(1):
            yield
    finally:
        requested_threads.reset(token)


def start(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    """Run `function` on another thread."""
    return _pool().submit(function, *arguments)


def when_cores_are_needed(free_cores: Callable[[], None]) -> None:
    """Name what this thread calls before a `for_each`, to stop the threads that spin on its behalf."""
    _free_cores.set(free_cores)


def for_each(function: Callable[[Item], Any], items: Iterable[Item], n_threads: int) -> None:
    """Call `function` on every item, on this thread and up to `n_threads - 1` others.

    After an error or an interrupt, the other threads stop at their next item, or their next `stop_if_cancelled`.
    """
    items = list(items)
    n_threads = min(n_threads, len(items))
    if n_threads <= 1:
        for item in items:
            stop_if_cancelled()
            function(item)
        return

    free_cores = _free_cores.get()
    free_cores()
    waiting = items[::-1]
    cancelled = Event()
    helpers = []
    try:
        for _ in range(n_threads - 1):
            helpers.append(start(_work_through, function, waiting, cancelled))
        _work_through(function, waiting, cancelled)
        wait(helpers)
    except BaseException:
        cancelled.set()
        wait(helpers)
        raise
    for helper in helpers:
        helper.result()


def _work_through(function: Callable[[Item], Any], waiting: list[Item], cancelled: Event) -> None:
    """Call `function` on items from the end of a list that other threads take from too, until any of them fails."""
    token = _cancelled.set(cancelled)
    try:
        while not cancelled.is_set():
            try:
                item = waiting.pop()
            except IndexError:
                return
            function(item)
    except BaseException as error:
        if cancelled.is_set() and isinstance(error, CancelledError):
            return  # the thread that failed raises the cause
        cancelled.set()
        raise
    finally:
        _cancelled.reset(token)


def stop_if_cancelled() -> None:
    """Give up a long item of a `for_each` that has failed elsewhere. Only the main thread sees Ctrl-C itself."""
    cancelled = _cancelled.get()
    if cancelled is not None and cancelled.is_set():
        raise CancelledError


def run_interruptibly(kernel: Callable[[], Any], give_up: Callable[[], Any]) -> None:
    """Run a long kernel on another thread, so that this one sees an interrupt. `give_up` makes the kernel return."""
    running = start(kernel)
    try:
        while wait([running], timeout=0.05).not_done:
            stop_if_cancelled()
    except BaseException:
        give_up()
        wait([running])
        raise
    running.result()


def split_range(n_items: int, n_threads: int, item_cells: int = 1) -> list[slice]:
    """Cut a range into a few pieces per thread, and into more if those would be long."""
    n_pieces = 4 * n_threads if n_threads > 1 else 1
    max_length = CELLS_AT_ONCE // max(item_cells, 1)
    length = max(1, min(math.ceil(n_items / n_pieces), max_length))
    return [slice(first, first + length) for first in range(0, n_items, length)]

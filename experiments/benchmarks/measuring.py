"""How the benchmarks measure time and memory."""

import statistics
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any, TypeVar

import psutil
import torch

Result = TypeVar("Result")

OURS = "torch_boost"  # the name of our row in a table


def seconds(work: Callable[[], Any]) -> float:
    """Return how long `work` takes, including what it leaves queued on a GPU."""
    _wait_for_gpu()
    start = time.perf_counter()
    work()
    _wait_for_gpu()
    return time.perf_counter() - start


def _wait_for_gpu() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    """Return the result of `work`, and its `seconds`."""
    results: list[Result] = []
    elapsed = seconds(lambda: results.append(work()))
    return results[0], elapsed


def race(runners: Mapping[str, Callable[[], Any]], repeats: int) -> dict[str, float]:
    """Return each runner's median time. They take turns, so that a slow spell of the machine hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(repeats):
        for name, work in runners.items():
            times[name].append(seconds(work))
    return {name: statistics.median(times[name]) for name in runners}


def race_fits(models: Mapping[str, Any], X: Any, y: Any, repeats: int, **fit_arguments: Any) -> dict[str, float]:
    """Return each model's median time to fit. The models are left fitted."""
    return race({name: partial(model.fit, X, y, **fit_arguments) for name, model in models.items()}, repeats)


def race_predictions(models: Mapping[str, Any], X: Any, repeats: int, method: str = "predict") -> dict[str, float]:
    """Return each fitted model's median time to predict."""
    return race({name: partial(getattr(model, method), X) for name, model in models.items()}, repeats)


def extra_peak_bytes(work: Callable[[], Any]) -> int:
    """Return how far the process's resident memory rises during `work`, sampled every 2 ms."""
    process = psutil.Process()
    done = threading.Event()
    samples = [process.memory_info().rss]

    def sample() -> None:
        while not done.wait(0.002):
            samples.append(process.memory_info().rss)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        work()
    finally:
        done.set()
        sampler.join()
    return max(samples) - samples[0]


def in_fresh_process(work: Callable[..., Result], *arguments: Any) -> Result:
    """Return `work(*arguments)` from a process with as many threads, which has no freed memory to reuse."""
    with ProcessPoolExecutor(
        max_workers=1,
        mp_context=get_context("spawn"),
        initializer=torch.set_num_threads,
        initargs=(torch.get_num_threads(),),
    ) as pool:
        return pool.submit(work, *arguments).result()

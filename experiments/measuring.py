"""Timing, memory and the description of the machine, shared by the benchmarks."""

import platform
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import psutil
import torch

PACKAGES = ("torch", "numba", "triton", "scikit-learn", "xgboost", "xgboost-cpu", "lightgbm", "py-boost")


def seconds(work: Callable[[], Any]) -> float:
    """Return how long `work` takes, including what it leaves queued on a GPU."""
    _wait()
    start = time.perf_counter()
    work()
    _wait()
    return time.perf_counter() - start


def _wait() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def race(runners: Mapping[str, Callable[[], Any]], repeats: int) -> dict[str, float]:
    """Return each runner's median time. They take turns, so that a slow spell of the machine hits all alike."""
    laps = [{name: seconds(work) for name, work in runners.items()} for _ in range(repeats)]
    return {name: statistics.median(lap[name] for lap in laps) for name in runners}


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


def in_fresh_process(work: Callable[..., Any], *arguments: Any) -> Any:
    """Return `work(*arguments)` from a process with as many threads, which has no freed memory to reuse."""
    with ProcessPoolExecutor(1, get_context("spawn"), torch.set_num_threads, (torch.get_num_threads(),)) as fresh:
        return fresh.submit(work, *arguments).result()


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def describe_machine() -> str:
    """Return the processor, threads, versions and commit in one line."""
    info = Path("/proc/cpuinfo")
    models = [line for line in info.read_text().splitlines() if line.startswith("model name")] if info.exists() else []
    processor = models[0].partition(": ")[2] if models else platform.processor()
    installed = {found.name.lower().replace("_", "-"): found.version for found in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    threads = torch.get_num_threads()
    return f"{processor}, {threads} threads; Python {platform.python_version()}, {versions}; commit {_commit()}"


def _commit() -> str:
    try:
        command = ["git", "describe", "--always", "--dirty"]
        return subprocess.check_output(command, cwd=Path(__file__).parent, text=True, stderr=subprocess.DEVNULL).strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"

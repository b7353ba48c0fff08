"""Run the GPU benchmark and every test, the most telling first: `python -m experiments.gpu_check`.

Each result goes into a file as it comes. Other arguments go to the benchmark, `experiments.gpu`.
"""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, TextIO

import torch

from experiments.gpu import PARTS, describe
from torch_boost.kernels.backends import resolve_device

ROOT = Path(__file__).resolve().parents[1]
DEFAULT_WORKERS = min(8, (os.cpu_count() or 1) // 2)  # each holds a CUDA context
FIRST_PARTS = ("checks", "boosting", "forest", "fit")
KERNEL_TESTS = [
    f"tests/kernels/test_{name}.py" for name in ("triton_trees", "triton_rounds", "triton_search", "devices")
]
GRACE = 10  # seconds in which an interrupted pytest can still report its failures


class Stage(NamedTuple):
    title: str
    arguments: list[str]  # a module, and its own
    share: float  # of the time limit, at most


def plan(options: argparse.Namespace, for_benchmark: list[str]) -> list[Stage]:
    """Return the stages in order."""
    workers = ["-n", str(options.workers)] if options.workers > 1 and find_spec("xdist") else []
    pytest = ["pytest", "-q", "-rfE", "--tb=short", "--continue-on-collection-errors", *workers]
    benchmark = ["experiments.gpu", "--device", options.device, *for_benchmark, "--only"]
    first, later = ([part for part in options.only if (part in FIRST_PARTS) == early] for early in (True, False))
    others = [] if options.tests else [f"--ignore={path}" for path in KERNEL_TESTS]
    stages = [
        (first, "Benchmark", benchmark, 0.45),
        (shlex.split(options.tests) or KERNEL_TESTS, "Tests", pytest, 0.35),
        (later, "Further benchmarks", benchmark, 0.25),
        (others, "Further tests", pytest, 1.0),
    ]
    return [Stage(title, [*command, *own], share) for own, title, command, share in stages if own]


def run(arguments: Sequence[str], limit: float, output: TextIO) -> str:
    """Run a Python module from the checkout, which writes straight to `output`. Return how it ended."""
    if limit <= 0:
        return "ran out of time"
    paths = os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": paths, "TRITON_INTERPRET": str(int(not torch.cuda.is_available()))}
    command = [sys.executable, "-u", "-m", *arguments]
    process = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=output, stderr=output, process_group=0)
    try:
        return "failed" if process.wait(limit) else "passed"
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE)
        return "ran out of time"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # with its workers
        process.wait()


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--device", default="cuda", help="of the benchmark; the tests use any CUDA device they find")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "gpu-check.md")
    parser.add_argument("--only", nargs="*", choices=PARTS, default=list(PARTS), help="the benchmark's parts to run")
    parser.add_argument("--tests", default="", help="arguments for pytest; by default every test runs")
    parser.add_argument("--workers", type=int, default=DEFAULT_WORKERS, help="test processes, given pytest-xdist")
    parser.add_argument("--commit", help="to record, where the checkout is a copy without its history")
    parser.add_argument("--limit", type=float, default=570, help="seconds, after which work is stopped and fails")
    options, for_benchmark = parser.parse_known_args(arguments)
    deadline = time.monotonic() + options.limit
    verdicts = []
    try:
        device = resolve_device(options.device, torch.device("cpu"))
    except ValueError as error:
        parser.error(str(error))

    options.out.parent.mkdir(parents=True, exist_ok=True)
    title = f"GPU check of commit {options.commit}" if options.commit else "GPU check"
    options.out.write_text(f"# {title}\n\n{describe(device)}\n\n")
    print(f"Writing to {options.out}", flush=True)
    with options.out.open("a") as file:
        for stage in plan(options, for_benchmark):
            start = time.monotonic()
            fence = "```\n" * (stage.arguments[0] == "pytest")
            print(f"## {stage.title}\n\n{fence}", end="", file=file, flush=True)
            verdicts.append(run(stage.arguments, min(stage.share * options.limit, deadline - start), file))
            ending = f"{stage.title}: {verdicts[-1]} after {time.monotonic() - start:.0f} s"
            print(f"\n{fence}\n**{ending}**\n", file=file, flush=True)
            print(ending, flush=True)
    return int(set(verdicts) != {"passed"})


if __name__ == "__main__":
    sys.exit(main())

"""Run the GPU benchmark and every test, the most informative first.

Each result goes into a file as it comes. Other arguments go to the benchmark, `experiments.benchmarks.gpu`.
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

from experiments.benchmarks.gpu.command import PARTS, describe, parse_device

ROOT = Path(__file__).resolve().parents[3]
DEFAULT_WORKERS = min(8, (os.cpu_count() or 1) // 2)  # each holds a CUDA context
FIRST_PARTS = ("boosting", "atomics", "checks", "forest", "fit")
KERNEL_TESTS = [
    *(f"tests/kernels/cuda/test_{name}.py" for name in ("binned", "trees", "rounds", "search", "check", "launches")),
    "tests/kernels/test_devices.py",
]
GRACE = 10  # seconds in which an interrupted pytest can still report its failures

PASSED = "passed"
FAILED = "failed"
TIMED_OUT = "ran out of time"


class Stage(NamedTuple):
    title: str
    command: list[str]  # a Python module, and its options
    selection: list[str]  # the arguments that choose its parts or tests. Without any, the stage is skipped
    time_fraction: float  # the largest fraction of the time limit that it may take


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options, benchmark_arguments = parser.parse_known_args(arguments)
    deadline = time.monotonic() + options.limit
    device = parse_device(parser, options.device)

    title = f"GPU check of commit {options.commit}" if options.commit else "GPU check"
    options.out.parent.mkdir(parents=True, exist_ok=True)
    options.out.write_text(f"# {title}\n\n{describe(device)}\n\n")
    print(f"Writing to {options.out}", flush=True)

    outcomes = set()
    with options.out.open("a") as report:
        for stage in plan(options, benchmark_arguments):
            limit = min(stage.time_fraction * options.limit, deadline - time.monotonic())
            outcomes.add(_run_stage(stage, limit, report))
    return 0 if outcomes == {PASSED} else 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m experiments.benchmarks.gpu.check", description=__doc__, allow_abbrev=False
    )
    parser.add_argument("--device", default="cuda", help="the benchmark's device; the tests use any GPU they find")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "gpu-check.md", help="the results file")
    parser.add_argument("--only", nargs="*", choices=PARTS, default=list(PARTS), help="the benchmark's parts to run")
    parser.add_argument("--tests", default="", help="arguments for pytest; by default every test runs")
    parser.add_argument("--workers", type=int, default=DEFAULT_WORKERS, help="test processes, given pytest-xdist")
    parser.add_argument("--commit", help="the commit to record, where the checkout is a copy without its history")
    parser.add_argument("--limit", type=float, default=570, help="seconds, after which work is stopped and fails")
    return parser


def plan(options: argparse.Namespace, benchmark_arguments: list[str]) -> list[Stage]:
    """Return the stages in order."""
    benchmark = ["experiments.benchmarks.gpu", "--device", options.device, *benchmark_arguments, "--only"]
    first_parts = [part for part in options.only if part in FIRST_PARTS]
    later_parts = [part for part in options.only if part not in FIRST_PARTS]

    pytest = ["pytest", "-q", "-rfE", "--tb=short", "--continue-on-collection-errors"]
    if options.workers > 1 and find_spec("xdist"):
        pytest += ["-n", str(options.workers)]
    first_tests = shlex.split(options.tests) or KERNEL_TESTS
    later_tests = [] if options.tests else [f"--ignore={path}" for path in KERNEL_TESTS]

    stages = [
        Stage("Benchmark", benchmark, first_parts, 0.45),
        Stage("Tests", pytest, first_tests, 0.35),
        Stage("Further benchmarks", benchmark, later_parts, 0.25),
        Stage("Further tests", pytest, later_tests, 1.0),
    ]
    return [stage for stage in stages if stage.selection]


def _run_stage(stage: Stage, limit: float, report: TextIO) -> str:
    """Write the stage's section of the report, and return its outcome."""
    start = time.monotonic()
    fence = "```\n" if stage.command[0] == "pytest" else ""  # the benchmark prints Markdown itself
    print(f"## {stage.title}\n\n{fence}", end="", file=report, flush=True)

    outcome = run([*stage.command, *stage.selection], limit, report)

    summary = f"{stage.title}: {outcome} after {time.monotonic() - start:.0f} s"
    print(f"\n{fence}\n**{summary}**\n", file=report, flush=True)
    print(summary, flush=True)
    return outcome


def run(arguments: Sequence[str], limit: float, output: TextIO) -> str:
    """Run a Python module from the checkout, which writes straight to `output`. Return its outcome."""
    if limit <= 0:
        return TIMED_OUT

    command = [sys.executable, "-u", "-m", *arguments]
    process = subprocess.Popen(command, cwd=ROOT, env=_environment(), stdout=output, stderr=output, process_group=0)
    try:
        return PASSED if process.wait(limit) == 0 else FAILED
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGINT)  # with its workers, or pytest would wait for their tests
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE)
        return TIMED_OUT
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # with its workers
        process.wait()


def _environment() -> dict[str, str]:
    paths = [str(ROOT)]
    if os.getenv("PYTHONPATH"):
        paths.append(os.environ["PYTHONPATH"])
    interpret = "0" if torch.cuda.is_available() else "1"
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "TRITON_INTERPRET": interpret}


if __name__ == "__main__":
    sys.exit(main())

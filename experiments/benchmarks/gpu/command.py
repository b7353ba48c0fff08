"""Time torch_boost and other libraries on a CUDA device, and print Markdown."""

import argparse
import traceback
from collections.abc import Callable, Iterable, Sequence

import torch

from experiments.benchmarks.gpu import ensembles, stumps, trees
from experiments.benchmarks.gpu.setting import Setting
from experiments.benchmarks.machine import describe_machine
from torch_boost.kernels.backends import resolve_device

# Each part yields blocks of Markdown. They run in this order, so a time limit cuts the last ones.
PARTS: dict[str, Callable[[Setting], Iterable[str]]] = {
    "boosting": trees.boosting,
    "atomics": trees.atomics,
    "checks": trees.checks,
    "forest": trees.forest,
    "fit": stumps.fit,
    "largest": trees.largest,
    "batch": stumps.batch,
    "large": stumps.large,
    "peers": stumps.against_baselines,
    "ensembles": ensembles.ensembles,
    "nets": ensembles.nets,
    "tuning": stumps.tuning,
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m experiments.benchmarks.gpu", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="the parts to run")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows of the generated tables")
    parser.add_argument("--features", type=int, default=28, help="columns of the generated tables")
    parser.add_argument("--rounds", type=int, default=500, help="rounds of a whole fit; a tenth where rounds are timed")
    options = parser.parse_args(arguments)

    device = parse_device(parser, options.device)
    if device.type == "cuda":
        torch.cuda.set_device(device)  # timers wait for the current device
    setting = Setting(device, options.scale, options.features, options.rounds)
    _print_block(describe(device))

    status = 0
    for name in options.only:
        try:
            for block in PARTS[name](setting):
                _print_block(block)
        except Exception:  # time on a GPU is scarce, so the other parts still run
            status = 1
            _print_block(f"### {name} failed\n\n```\n{traceback.format_exc()}```")
    return status


def parse_device(parser: argparse.ArgumentParser, name: str) -> torch.device:
    """Return the device, or exit with a usage error if it cannot be used."""
    try:
        return resolve_device(name, torch.device("cpu"))
    except ValueError as error:
        parser.error(str(error))


def describe(device: torch.device) -> str:
    """Return the GPU, the versions and the commit."""
    if device.type != "cuda":
        return f"Run on {device}, so no figure below is a GPU's. {describe_machine()}"
    gpu = torch.cuda.get_device_properties(device)
    memory = f"{gpu.total_memory / 1e9:.0f} GB, {gpu.L2_cache_size / 2**20:.0f} MiB of L2"
    return f"{gpu.name} (sm_{gpu.major}{gpu.minor}, {memory}), CUDA {torch.version.cuda}; {describe_machine()}"


def _print_block(block: str) -> None:
    print(block, end="\n\n", flush=True)

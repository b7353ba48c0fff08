"""Time torch_boost and its peers on a CUDA device, and print Markdown: `python -m experiments.gpu`."""

import argparse
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence

import torch

from experiments import gpu_ensembles, gpu_stumps, gpu_trees
from experiments.gpu_setting import Setting
from experiments.measuring import describe_machine
from torch_boost.kernels.backends import resolve_device

# Each yields blocks of Markdown. They run in this order, so a time limit cuts the last ones.
PARTS: dict[str, Callable[[Setting], Iterable[str]]] = {
    "checks": gpu_trees.checks,
    "boosting": gpu_trees.boosting,
    "forest": gpu_trees.forest,
    "fit": gpu_stumps.fit,
    "batch": gpu_stumps.batch,
    "large": gpu_stumps.large,
    "peers": gpu_stumps.peers,
    "ensembles": gpu_ensembles.ensembles,
    "nets": gpu_ensembles.nets,
    "tuning": gpu_stumps.tuning,
}


def describe(device: torch.device) -> str:
    """Return the card, the versions and the commit."""
    if device.type != "cuda":
        return f"Run on {device}, so no figure below is a GPU's. {describe_machine()}"
    card = torch.cuda.get_device_properties(device)
    memory = f"{card.total_memory / 1e9:.0f} GB, {card.L2_cache_size / 2**20:.0f} MiB of L2"
    return f"{card.name} (sm_{card.major}{card.minor}, {memory}), CUDA {torch.version.cuda}; {describe_machine()}"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="the parts to run")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows of the generated tables")
    parser.add_argument("--features", type=int, default=28)
    parser.add_argument("--rounds", type=int, default=500, help="of a whole fit; a tenth where rounds are timed")
    options = parser.parse_args(arguments)
    try:
        device = resolve_device(options.device, torch.device("cpu"))
    except ValueError as error:
        parser.error(str(error))
    if device.type == "cuda":
        torch.cuda.set_device(device)  # timers wait for the current device

    setting = Setting(device, options.scale, options.features, options.rounds)
    failed = False
    print(describe(device), end="\n\n", flush=True)
    for name in options.only:
        try:
            for block in PARTS[name](setting):
                print(block, end="\n\n", flush=True)
        except Exception:  # time on a card is scarce, so the other parts still run
            failed = True
            print(f"### {name} failed\n\n```\n{traceback.format_exc()}```", end="\n\n", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

"""The runs of a sweep: which they are, and running those that are not finished."""

import argparse
import itertools
import math
import random
import sys
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch.utilities import rank_zero_only

from torch_boost.cli.compare import compare
from torch_boost.cli.run_config import Experiment, read_config, take_overrides
from torch_boost.cli.run_experiment import carry_out, quiet_lightning
from torch_boost.cli.run_files import check_folder, is_finished
from torch_boost.learners.checks import whole_number

MOST_RUNS = 999


def run_sweep(args: argparse.Namespace) -> None:
    config = read_config(args.config)
    changes, shared = take_overrides(args.overrides, "sweep")
    section = _section(config.pop("sweep", {}), changes, shared, args.config)
    draws = section.pop("draws", None)
    seed = section.pop("seed", 0)
    runs = {
        f"run-{number:03}": [f"--{key}={_as_yaml(value)}" for key, value in settings.items()]
        for number, settings in enumerate(combinations(section, draws if args.draws is None else args.draws, seed), 1)
    }

    def experiment_of(name: str) -> Experiment:
        return Experiment(config, args.config, [*shared, *runs[name]])

    with quiet_lightning():
        for name in runs:  # a mistake in the last run should not wait for all the others
            experiment_of(name)
        if args.dry_run:
            return print(*(" ".join([name, *own]) for name, own in runs.items()), sep="\n")
        has_runs = any(args.out.glob("run-*/*"))
        others = set(args.out.glob("*")) - set(args.out.glob("run-*"))
        check_folder(args.out, "sweep", args.resume, holds_one=has_runs, is_empty=not others)
        read_as = None
        data = None
        for number, name in enumerate(runs, 1):
            experiment = experiment_of(name)  # anew, since that seeds the global generators
            if is_finished(args.out / name, experiment.dump()):
                continue
            if data is not None and experiment.config.data == read_as:
                experiment.datamodule = data
            read_as = experiment.config.data
            data = experiment.datamodule
            rank_zero_only(print)(f"Run {number} of {len(runs)}:", *runs[name], file=sys.stderr)
            carry_out(experiment, args.out / name, args.resume)
    rank_zero_only(compare)([args.out])


def combinations(grid: dict[str, list[Any]], draws: int | None, seed: int) -> list[dict[str, Any]]:
    """Return every combination of the values in `grid`, or `draws` different ones. More draws begin with the same.

    >>> combinations({"a": [1, 2], "b": ["x"]}, None, 0)
    [{'a': 1, 'b': 'x'}, {'a': 2, 'b': 'x'}]
    """
    ranges = [range(len(values)) for values in grid.values()]
    n_runs = min(math.prod(map(len, ranges)), math.inf if draws is None else whole_number("draws", draws))
    if n_runs > MOST_RUNS:
        raise ValueError(f"The sweep has {n_runs:,} runs; the limit is {MOST_RUNS}. Try some of them with --draws N.")
    chosen = dict.fromkeys(itertools.product(*ranges) if draws is None else ())
    uniform = random.Random(whole_number("sweep.seed", seed, 0)).random  # the one stream that Python promises to keep
    while len(chosen) < n_runs:
        chosen[tuple(int(uniform() * len(places)) for places in ranges)] = None
    return [{key: grid[key][place] for key, place in zip(grid, places, strict=True)} for places in chosen]


def _section(given: Any, changes: list[tuple[list[str], Any]], shared: list[str], path: Path) -> dict[str, Any]:
    """Return the section sweep, with its `changes` and without the keys that are set for all runs."""
    example = "a section such as sweep: {model.learning_rate: [0.1, 0.3]}"
    if not isinstance(given, dict) or any(not keys for keys, _ in changes):
        raise ValueError(f"sweep must list values by key, in {example}.")
    fixed = {_shortened(word[2:].partition("=")[0]) for word in shared if word.startswith("--")}
    section = {_shortened(str(key)): values for key, values in given.items()}
    section |= {_shortened(".".join(keys)): values for keys, values in changes}
    section = {key: values for key, values in section.items() if key not in fixed}
    if not (keys := [key for key in section if key not in ("draws", "seed")]):
        raise ValueError(f"{path} lists no values to try. Add {example}, or use 'torch-boost run'.")
    for key in keys:
        if not isinstance(section[key], list) or not section[key]:
            raise ValueError(f"sweep.{key} must be a list of values to try, as in {example}; not {section[key]!r}.")
    return section


def _shortened(key: str) -> str:
    return key.replace(".init_args", "") if key.startswith("model.") and ".init_args." in key else key


def _as_yaml(value: Any) -> str:
    text = yaml.safe_dump(value, default_flow_style=True, sort_keys=False, allow_unicode=True, width=math.inf)
    return text.removesuffix("\n...\n").strip()

"""The runs of a sweep: which they are, and running those that are not finished.

The section `sweep` may also hold `draws`, and their `seed`, by default 0. The table is read once, unless a `data` key
changes between runs. A sweep has at most 999 runs, and does not resume if a run's data or model has changed.
"""

import argparse
import itertools
import math
import random
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch import Callback
from lightning.pytorch.utilities import rank_zero_only

from torch_boost.cli.experiment.comparison import compare
from torch_boost.cli.experiment.config import Override, overridden_keys, read_config, take_overrides
from torch_boost.cli.experiment.files import CHECKPOINT, check_folder, has_results, is_finished
from torch_boost.cli.experiment.setup import Experiment
from torch_boost.cli.experiment.training import quiet_lightning, saved_progress, train_and_save
from torch_boost.learners.checks import whole_number
from torch_boost.lightning.split import Task

MAX_RUNS = 999
EXAMPLE = "a section such as sweep: {model.learning_rate: [0.1, 0.3]}"


@dataclass(frozen=True)
class Sweep:
    path: Path  # of the config
    sections: dict[str, Any]  # all but `sweep`
    shared_overrides: list[str]
    runs: dict[str, list[str]]  # each run's own overrides, by the name of its folder

    def experiment(self, name: str) -> Experiment:
        return Experiment(self.sections, self.path, [*self.shared_overrides, *self.runs[name]])


def run_sweep(args: argparse.Namespace) -> None:
    sweep = _read_sweep(args.config, args.overrides, args.draws)
    with quiet_lightning():
        for name in sweep.runs:  # a mistake in the last run should not wait for all the others
            sweep.experiment(name)
        if args.dry_run:
            for name, overrides in sweep.runs.items():
                print(name, *overrides)
            return

        rank_zero_only(_check_out)(args.out, args.resume)  # the others may start after the first run has begun
        _run_unfinished(sweep, args.out, args.resume)
    rank_zero_only(compare)([args.out])


def _check_out(out: Path, resume: bool) -> None:
    has_runs = any(out.glob("run-*/*"))
    other_files = set(out.glob("*")) - set(out.glob("run-*"))
    check_folder(out, "sweep", resume, holds_one=has_runs, is_empty=not other_files)


def _run_unfinished(sweep: Sweep, out: Path, resume: bool) -> None:
    ended = {name: sweep.experiment(name) for name in sweep.runs if has_results(out / name)}
    finished = {name: run for name, run in ended.items() if is_finished(out / name, run.dump())}

    previous: Experiment | None = None
    for number, (name, overrides) in enumerate(sweep.runs.items(), 1):
        if name in finished:
            continue
        experiment = sweep.experiment(name)  # anew, since that seeds the global generators
        with_same_data = [other for other, run in finished.items() if run.config.data == experiment.config.data]
        checks = [_SameRows(out / other, finished[other]) for other in with_same_data[:1]]

        if previous is not None and experiment.config.data == previous.config.data:
            experiment.datamodule = previous.datamodule  # which has read the table already
        previous = experiment

        rank_zero_only(print)(f"Run {number} of {len(sweep.runs)}:", *overrides, file=sys.stderr)
        train_and_save(experiment, out / name, resume, checks)


class _SameRows(Callback):
    """Refuses other rows than a finished run of the sweep had, since the two could not be compared."""

    def __init__(self, folder: Path, finished: Experiment) -> None:
        self._folder = folder
        self._task = Task.of(finished.model.estimator)
        self._checksums: dict[str, int] = {}
        if (folder / CHECKPOINT).exists():
            progress = saved_progress(folder / CHECKPOINT, finished)
            if not progress["earlier_release"]:  # whose draw differs anyway, as `compare` will say
                self._checksums = progress["checksums"]

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if module.began_in_earlier_release or Task.of(module.estimator) != self._task:
            return
        totals = trainer.datamodule.totals
        if any(totals.checksum(part) != checksum for part, checksum in self._checksums.items()):
            raise ValueError(
                f"The data has changed since {self._folder} finished, so later runs would not compare with it. "
                "Resume on the same rows, in the same order, or name another folder."
            )


def _read_sweep(path: Path, words: list[str], draws: int | None) -> Sweep:
    sections = read_config(path)
    sweep_overrides, shared_overrides = take_overrides(words, "sweep")
    grid = _overridden_section(sections.pop("sweep", {}), sweep_overrides, shared_overrides)
    draws_in_config = grid.pop("draws", None)
    seed = grid.pop("seed", 0)
    _check_grid(grid, path)

    runs = {}
    for number, settings in enumerate(combinations(grid, draws_in_config if draws is None else draws, seed), 1):
        runs[f"run-{number:03}"] = [f"--{key}={_as_yaml(value)}" for key, value in settings.items()]
    return Sweep(path, sections, shared_overrides, runs)


def _overridden_section(section: Any, overrides: list[Override], shared_overrides: list[str]) -> dict[str, Any]:
    """Return the section `sweep`, with its `overrides` and without the keys that are set for all runs."""
    if not isinstance(section, dict) or any(not keys for keys, _ in overrides):
        raise ValueError(f"sweep must list values by key, in {EXAMPLE}.")
    section = {_short_form(str(key)): values for key, values in section.items()}
    section |= {_short_form(".".join(keys)): values for keys, values in overrides}
    fixed_keys = {_short_form(key) for key in overridden_keys(shared_overrides)}
    return {key: values for key, values in section.items() if key not in fixed_keys}


def _check_grid(grid: dict[str, Any], path: Path) -> None:
    if not grid:
        raise ValueError(f"{path} lists no values to try. Add {EXAMPLE}, or use 'torch-boost run'.")
    for key, values in grid.items():
        if not isinstance(values, list) or not values:
            raise ValueError(f"sweep.{key} must be a list of values to try, as in {EXAMPLE}; not {values!r}.")


def combinations(grid: dict[str, list[Any]], draws: int | None, seed: int) -> list[dict[str, Any]]:
    """Return every combination of the values in `grid`, or `draws` different ones. More draws begin with the same.

    >>> combinations({"a": [1, 2], "b": ["x"]}, None, 0)
    [{'a': 1, 'b': 'x'}, {'a': 2, 'b': 'x'}]
    """
    sizes = [len(values) for values in grid.values()]
    n_runs = math.prod(sizes)
    if draws is not None:
        n_runs = min(n_runs, whole_number("draws", draws))
    if n_runs > MAX_RUNS:
        raise ValueError(f"The sweep has {n_runs:,} runs; the limit is {MAX_RUNS}. Try some of them with --draws N.")
    seed = whole_number("sweep.seed", seed, 0)

    points = itertools.product(*map(range, sizes)) if draws is None else _sample_points(sizes, n_runs, seed)
    return [{key: grid[key][index] for key, index in zip(grid, point, strict=True)} for point in points]


def _sample_points(sizes: list[int], n_points: int, seed: int) -> list[tuple[int, ...]]:
    """Return different points of a grid of these `sizes`, in the order in which they were drawn."""
    uniform = random.Random(seed).random  # the one stream that Python promises to keep
    points: dict[tuple[int, ...], None] = {}  # an ordered set
    while len(points) < n_points:
        point = tuple(int(uniform() * size) for size in sizes)
        points[point] = None
    return list(points)


def _short_form(key: str) -> str:
    if key.startswith("model.") and ".init_args." in key:
        return key.replace(".init_args", "")
    return key


def _as_yaml(value: Any) -> str:
    text = yaml.safe_dump(value, default_flow_style=True, sort_keys=False, allow_unicode=True, width=math.inf)
    return text.removesuffix("\n...\n").strip()

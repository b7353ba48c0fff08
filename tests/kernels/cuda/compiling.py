"""Compile each specialisation that the back end launches, with no GPU:

    python -m tests.kernels.cuda.compiling 80 90

Searches run on meta tensors, and Triton binds their real arguments. One JSON line is printed per kernel.
"""

import itertools
import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from torch_boost.data.table import encode_table
from torch_boost.kernels.bins import Bins, CodedTable
from torch_boost.kernels.cuda import launch as launching
from torch_boost.kernels.cuda import lookup, predictor
from torch_boost.kernels.cuda.binned.growth import TritonGrowth
from torch_boost.kernels.cuda.boosting.halving import Halving
from torch_boost.kernels.cuda.boosting.scores import RoundPass, Scores
from torch_boost.kernels.cuda.boosting.subsample import draw_rows
from torch_boost.kernels.cuda.launch import OPTIONS, Tiling
from torch_boost.kernels.cuda.search import TritonBackend
from torch_boost.kernels.cuda.tree.growth import BoundedGrowth
from torch_boost.kernels.interface import Criterion, Problem
from torch_boost.kernels.levels import binned
from torch_boost.kernels.levels.grow import grow
from torch_boost.kernels.reference.tree.scan import find_ordinals
from torch_boost.kernels.trees import Sample, TreeParams

MODULES = [module for module in list(sys.modules.values()) if vars(module).get("launch") is launching.launch]
META = torch.device("meta")
N_ROWS = 20


def on_meta(shape, dtype=torch.int64):
    return torch.empty(shape, dtype=dtype, device=META)


def make_backend(categorical, tiling=None):
    X = np.arange(2.0 * N_ROWS).reshape(N_ROWS, 2) % 3
    return TritonBackend(encode_table(X, categorical), META, 2, tiling)


def launch_stumps():
    for criterion, categorical, n_members, bands in (
        (Criterion.ERROR, None, 1, 0),
        (Criterion.GINI, [1], 1, 1),
        (Criterion.ENTROPY, None, 3, 1),
        (Criterion.EXPONENTIAL, None, 32, 1),
    ):
        backend = make_backend(categorical, Tiling(bands=bands))
        problem = Problem(criterion, 2)
        fixed = on_meta((n_members, N_ROWS))
        labels = on_meta((n_members, N_ROWS))
        backend.search(problem, fixed, labels)
        boosted = backend.boost(problem, fixed.double(), labels)
        boosted.scale(boosted.best_splits().class_weights, on_meta(n_members, torch.bool))


def meta_sample(n_members, n_rows, n_features, n_classes=0):
    return Sample(
        y=on_meta((n_members, n_rows), torch.int16 if n_classes else torch.float64),
        weights=on_meta((n_members, n_rows), torch.float64),
        counts=on_meta((n_members, n_rows), torch.int32),
        features=on_meta((n_members, n_features)),
        keys=on_meta(n_members),
        min_split=on_meta(n_members),
        min_leaf=on_meta(n_members),
        group_cost=on_meta(n_members, torch.float64),
    )


def meta_table(n_rows, n_features, n_categories=0):
    """Columns of 255 bins, of which the last has `n_categories` instead, if any."""
    n_bins = np.full(n_features, 255)
    n_bins[-1] = n_categories or 255
    codes = on_meta((n_features, n_rows), torch.uint16 if n_categories > 255 else torch.uint8)
    none = torch.zeros(0)
    bins = Bins(none, none, torch.zeros(n_features + 1).long(), torch.ones(n_features, dtype=torch.bool), none)
    return CodedTable(codes, n_bins, (np.arange(n_features) == n_features - 1) & (n_categories > 0), bins)


def launch_trees():
    for criterion, n_classes, max_leaves in (
        (Criterion.NEWTON, 0, 0),
        (Criterion.SQUARED_ERROR, 0, 3),
        (Criterion.GINI, 3, 0),
    ):
        params = TreeParams(criterion, n_classes, max_depth=2, max_leaves=max_leaves, n_drawn=1)
        backend = make_backend([1])
        sample = meta_sample(2, N_ROWS, 2, n_classes)
        growth = BoundedGrowth(backend.index, find_ordinals(backend.columns), params, sample, Tiling(), n_levels=2)
        grow(growth, params.max_depth, params.max_leaves)


def launch_binned():
    for n_categories, max_depth, max_leaves in ((0, 8, 0), (300, 8, 0), (300, 2, 3)):
        table = meta_table(N_ROWS, 2, n_categories)
        params = TreeParams(Criterion.NEWTON, 0, max_depth=max_depth, max_leaves=max_leaves, n_drawn=1)
        problem = binned.BinnedProblem(table, binned.Columns.of(table), params, meta_sample(2, N_ROWS, 2), N_ROWS)
        TritonGrowth(problem)()

    raw = on_meta((1, 2, N_ROWS), torch.float64)
    steps = on_meta((2, 3), torch.float64)
    leaves = on_meta((2, N_ROWS), torch.int32)
    draw_rows(leaves, on_meta((2, 2)), leaves, None)
    for y in (raw, on_meta((1, 1, N_ROWS), torch.int16)):
        scores = Scores(raw, raw, raw, y, raw)
        RoundPass(scores, 0.0, on_meta(1)).advance(steps, leaves)
    Halving(scores, 1.0, 0.0, Tiling())(steps, leaves, leaves, 1)


def launch_prediction():
    for dtype, n_outputs in itertools.product((torch.float32, torch.float64), (1, 3)):
        X = on_meta((4, 2), dtype)
        values = on_meta((4, n_outputs), torch.float64)
        steps = (on_meta(2), on_meta(2), on_meta(2, torch.float64), values)
        trees = (on_meta((1, 2)), on_meta(2, torch.int32), on_meta(2, torch.int32))
        lookup.sum_steps(steps, X)
        predictor.sum_leaves(trees, on_meta((1, 2)), X, values)


def describe(compiled):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    used = {name.lower(): int(count) for name, count in re.findall(r"\b(REG|STACK|LOCAL):(\d+)", usage)}
    source = compiled.asm["ttir"]
    return {
        "name": compiled.name,
        "sizes": list(compiled.src.constants.values()),
        "arch": compiled.metadata.target.arch,
        **used,
        "shared": compiled.metadata.shared,
        "narrow_products": len(re.findall(r"arith\.muli .*[ x]i32\b", source)),
        "float32": len(re.findall(r"[ x<]f32\b", source)),
        "float_atomics": len(re.findall(r"tt\.atomic_(?!rmw (add|max), relaxed.*xi64>)", source)),
    }


def main(architectures):
    compiled = {}

    def compile_only(function, n_programs, *arguments, warps=4, shared_words=0, **sizes):
        kernel = function.warmup(*arguments, grid=(n_programs,), num_warps=warps, **OPTIONS, **sizes)
        compiled[kernel.hash] = kernel

    for module in MODULES:
        module.launch = compile_only
    for arch in architectures:
        card = SimpleNamespace(
            get_current_device=lambda arch=arch: arch,
            get_current_stream=lambda device: 0,
            get_current_target=lambda arch=arch: GPUTarget("cuda", arch, 32),
        )
        triton.runtime.driver.set_active(card)
        launch_binned()
        launch_stumps()
        launch_trees()
        launch_prediction()
    for kernel in compiled.values():
        print(json.dumps(describe(kernel)))


if __name__ == "__main__":
    main(map(int, sys.argv[1:]))

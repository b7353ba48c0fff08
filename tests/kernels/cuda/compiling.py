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
from torch_boost.kernels.cuda import bins, lookup, packing, predictor, scan, scores, weights
from torch_boost.kernels.cuda.launch import OPTIONS, Tiling
from torch_boost.kernels.cuda.search import TritonBackend
from torch_boost.kernels.cuda.tree import criteria, grow, histogram, search, statistics
from torch_boost.kernels.cuda.tree import scan as tree_scan
from torch_boost.kernels.interface import Criterion, Problem
from torch_boost.kernels.trees import Sample, TreeParams

MODULES = (
    bins,
    lookup,
    packing,
    predictor,
    scan,
    scores,
    weights,
    criteria,
    grow,
    histogram,
    search,
    statistics,
    tree_scan,
)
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


def launch_trees():
    for criterion, n_classes, max_leaves in (
        (Criterion.NEWTON, 0, 0),
        (Criterion.SQUARED_ERROR, 0, 3),
        (Criterion.GINI, 3, 0),
    ):
        sample = Sample(
            y=on_meta((2, N_ROWS), torch.int16 if n_classes else torch.float64),
            weights=on_meta((2, N_ROWS), torch.float64),
            counts=on_meta((2, N_ROWS), torch.int32),
            features=on_meta((2, 2)),
            keys=on_meta(2),
            min_split=on_meta(2),
            min_leaf=on_meta(2),
            group_cost=on_meta(2, torch.float64),
        )
        params = TreeParams(criterion, n_classes, max_depth=2, max_leaves=max_leaves, n_drawn=1)
        make_backend([1]).grower(params, sample)()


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

    def compile_only(function, n_programs, *arguments, warps=4, **sizes):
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
        launch_stumps()
        launch_trees()
        launch_prediction()
    for kernel in compiled.values():
        print(json.dumps(describe(kernel)))


if __name__ == "__main__":
    main(map(int, sys.argv[1:]))

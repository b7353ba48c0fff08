"""Compile each specialisation that the back end launches, with no GPU: `python -m tests.kernels.compiling 80 90`.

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


def launch_everything():
    meta = torch.device("meta")
    cases = zip(list(Criterion)[:4], [(None, 1, 0), ([1], 1, 1), (None, 3, 1), (None, 32, 1)], strict=True)
    for criterion, (categorical, n_members, bands) in cases:
        backend = TritonBackend(
            encode_table(np.arange(40.0).reshape(20, 2) % 3, categorical), meta, 2, Tiling(bands=bands)
        )
        fixed = torch.empty((n_members, 20), dtype=torch.int64, device=meta)
        problem = Problem(criterion, 2)
        backend.search(problem, fixed, fixed)
        boosted = backend.boost(problem, fixed.double(), fixed)
        boosted.scale(boosted.best_splits().class_weights, fixed[:, 0].bool())
    for criterion, n_classes, max_leaves in (
        (Criterion.NEWTON, 0, 0),
        (Criterion.SQUARED_ERROR, 0, 3),
        (Criterion.GINI, 3, 0),
    ):
        backend = TritonBackend(encode_table(np.arange(40.0).reshape(20, 2) % 3, [1]), meta, 2)
        rows = torch.empty((2, 20), dtype=torch.float64, device=meta)
        each = torch.empty(2, dtype=torch.int64, device=meta)
        sample = Sample(
            rows.short() if n_classes else rows, rows, rows.int(), rows[:, :2].long(), each, each, each, each.double()
        )
        backend.grower(TreeParams(criterion, n_classes, 2, max_leaves, 1), sample)()
    for dtype, n_outputs in itertools.product((torch.float32, torch.float64), (1, 3)):
        numbers = torch.empty(2, dtype=torch.int64, device=meta)
        heights = torch.empty(4, n_outputs, device=meta)
        lookup.sum_steps((numbers, numbers, numbers.double(), heights.double()), heights.to(dtype))
        predictor.sum_leaves(
            (numbers[None], numbers.int(), numbers.int()), numbers[None], heights.to(dtype), heights.double()
        )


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
        found = function.warmup(*arguments, grid=(n_programs,), num_warps=warps, **OPTIONS, **sizes)
        compiled[found.hash] = found

    for module in MODULES:
        module.launch = compile_only
    for arch in architectures:
        card = SimpleNamespace(
            get_current_device=lambda arch=arch: arch,
            get_current_stream=lambda device: 0,
            get_current_target=lambda arch=arch: GPUTarget("cuda", arch, 32),
        )
        triton.runtime.driver.set_active(card)
        launch_everything()
    for found in compiled.values():
        print(json.dumps(describe(found)))


if __name__ == "__main__":
    main(map(int, sys.argv[1:]))

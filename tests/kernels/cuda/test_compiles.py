import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

pytest.importorskip("triton")

ROOT = Path(__file__).parents[3]
SPECIALISATIONS = {
    "_pack": 6,  # from fixed point or logarithms, in three widths
    "_sum_bins": 3,
    "_sum_steps": 4,  # float32 or float64 rows, and one output or several
    "_sum_leaves": 2,
    "_add_directly": 2,  # codes of one byte or two
    "_add_in_shared": 2,
    "_route_codes": 2,
    "score_features": 2,  # with categories or without
    "choose_splits": 2,
    "_bound_tree_bins": 2,  # classes or gradients
    "_scan_tree_bins": 2,
    "_choose_threshold": 2,
    "_advance": 2,  # classes or targets
}  # every other kernel has one


def test_every_specialisation_compiles_without_spills_float_atomics_or_narrow_arithmetic():
    from torch_boost.kernels.cuda.launch import COMPILERS_BYTES

    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.kernels.cuda.compiling", "80", "90"]
    done = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    kernels = [json.loads(line) for line in done.stdout.splitlines()]
    sources = (path.read_text() for path in (ROOT / "torch_boost" / "kernels" / "cuda").rglob("*.py"))
    declared = {name: 1 for source in sources for name in re.findall(r"@kernel\ndef (\w+)", source)}
    for arch in (80, 90):
        assert Counter(kernel["name"] for kernel in kernels if kernel["arch"] == arch) == declared | SPECIALISATIONS
    for kernel in kernels:
        assert (kernel["stack"], kernel["local"], kernel["float_atomics"]) == (0, 0, 0), kernel
        assert kernel["shared"] <= (COMPILERS_BYTES if kernel["name"] == "_add_in_shared" else 48 * 1024), kernel
        assert kernel["narrow_products"] == 0, kernel  # an offset could wrap
        reads_float32_rows = kernel["name"] in ("_sum_steps", "_sum_leaves")
        assert kernel["float32"] == 0 or reads_float32_rows, kernel  # a constant was rounded

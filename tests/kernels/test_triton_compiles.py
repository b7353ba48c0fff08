import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

pytest.importorskip("triton")

SPECIALISATIONS = {
    "_pack": 6,  # from fixed point or logarithms, in three widths
    "_sum_bins": 3,
    "_bound_bins": 4,  # one per criterion
    "_scan_bins": 4,
    "_choose": 4,
    "_mark_sides": 1,
    "_scale": 1,
    "_bound_total": 1,
    "_sum_steps": 4,  # float32 or float64 rows, and one output or several
}


def test_every_specialisation_compiles_without_spills_atomics_or_narrow_arithmetic():
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.kernels.compiling", "80", "90"]
    done = subprocess.run(command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    kernels = [json.loads(line) for line in done.stdout.splitlines()]
    for arch in (80, 90):
        assert Counter(found["name"] for found in kernels if found["arch"] == arch) == SPECIALISATIONS
    for found in kernels:
        assert (found["stack"], found["local"], found["atomics"]) == (0, 0, 0), found
        assert found["shared"] <= 48 * 1024, found
        assert found["narrow_products"] == 0, found  # an offset could wrap
        assert found["float32"] == 0 or found["name"] == "_sum_steps", found  # a constant could have been rounded

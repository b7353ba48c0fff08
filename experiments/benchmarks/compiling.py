"""What compiling the kernels adds to the first fit after installing."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from experiments.benchmarks.size import Size
from experiments.markdown import table

SCRIPT = """
import time

import torch_boost as tb
from torch_boost.data.synthetic import make_table

X, y = make_table(5000)
start = time.perf_counter()
tb.{estimator}().fit(X, y).predict(X)
print(time.perf_counter() - start)
"""


def first_fit(size: Size) -> Iterator[str]:
    """Time a small fit with an empty cache of kernels, and again with the cache that it left. `size` has no effect."""
    rows = []
    for estimator in ("AdaBoostClassifier", "GradientBoostingClassifier"):
        with tempfile.TemporaryDirectory() as cache:
            first = _seconds_in_new_process(estimator, cache)
            later = _seconds_in_new_process(estimator, cache)
        rows.append((estimator, f"{first:.1f}", f"{later:.1f}"))
    yield "### Compiling"
    yield table(("A small fit and prediction", "The first time, s", "In a later process, s"), rows)


def _seconds_in_new_process(estimator: str, cache: str) -> float:
    command = [sys.executable, "-c", SCRIPT.format(estimator=estimator)]
    return float(subprocess.check_output(command, env={**os.environ, "NUMBA_CACHE_DIR": cache}))

"""The peak memory of `torch-boost fit` on a folder of Parquet files, against XGBoost reading them in batches."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import psutil
import torch

from experiments.benchmarks.size import Size
from experiments.markdown import table
from torch_boost.data.synthetic import make_table

TARGET_GIB = 2.2
FILE_ROWS = 500_000
N_FEATURES = 28

_OURS = "import sys; from torch_boost.cli.main import main; sys.exit(main(sys.argv[1:]))"
_XGBOOST = """
import sys
from pathlib import Path

import pandas as pd
import xgboost

class Files(xgboost.DataIter):
    def reset(self):
        self.paths = sorted(Path(sys.argv[1]).iterdir())

    def next(self, take):
        if not self.paths:
            return False
        X = pd.read_parquet(self.paths.pop(0))
        take(label=X.pop("label"), data=X)
        return True

files = Files()
files.reset()
settings = {"objective": "binary:logistic", "max_depth": 6, "nthread": int(sys.argv[3])}
xgboost.train(settings, xgboost.QuantileDMatrix(files, nthread=settings["nthread"]), int(sys.argv[2]))
"""


def parquet_folder(size: Size) -> Iterator[str]:
    n_rows = size.rows(10_000_000)
    rounds = str(max(2, size.rounds // 25))
    threads = str(torch.get_num_threads())

    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder), n_rows)
        flags = ["--target", "label", "--model", "gradient-boosting", "--n-estimators", rounds, "--threads", threads]
        commands = {"torch-boost fit, with its training metrics": [_OURS, "fit", folder, *flags]}
        if find_spec("xgboost"):
            commands["XGBoost, QuantileDMatrix"] = [_XGBOOST, folder, rounds, threads]
        results = {name: _run(arguments) for name, arguments in commands.items()}

    rows = [(name, f"{peak / 2**30:.2f}", f"{seconds:.1f}") for name, (peak, seconds) in results.items()]
    yield f"### {rounds} rounds on {n_rows:,} x {N_FEATURES} in Parquet files"
    yield table(["Process", f"Peak GiB (target: at most {TARGET_GIB})", "Seconds"], rows)


def write_files(folder: Path, n_rows: int) -> None:
    for number, first in enumerate(range(0, n_rows, FILE_ROWS)):
        X, y = make_table(min(FILE_ROWS, n_rows - first), N_FEATURES, number)
        pd.DataFrame(X).add_prefix("x").assign(label=y).to_parquet(folder / f"part-{number:04}.parquet")


def _run(arguments: list[str]) -> tuple[int, float]:
    """Return the peak resident bytes of `python -c`, sampled every 5 ms, and its seconds."""
    start = time.perf_counter()
    peak = 0
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([sys.executable, "-c", *arguments], stdout=log, stderr=log)
        watched = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, watched.memory_info().rss)
            time.sleep(0.005)
        if process.returncode:
            log.seek(0)
            raise RuntimeError(f"The fit failed:\n{log.read()}")
    return peak, time.perf_counter() - start

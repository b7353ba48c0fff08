"""Boost on rows that are spread over several processes or GPUs.

torchrun --standalone --nproc-per-node 2 -m experiments.examples.distributed --rows 1000000 --out model.safetensors
"""

import argparse
import os
from pathlib import Path

import torch
from torch import distributed as dist

import torch_boost as tb
from torch_boost.data.synthetic import make_table


def train(n_rows: int, n_rounds: int, out: Path, device: str) -> None:
    """Fit on `n_rows` of each rank, and let rank 0 report and save."""
    X, y = make_table(n_rows, seed=dist.get_rank())  # or pass fit a folder of Parquet files
    model = tb.GradientBoostingClassifier(n_estimators=n_rounds, distributed=True, device=device).fit(X, y)

    if dist.get_rank() == 0:  # every rank has the same model, and predicts without the others
        model.save(out)
        n_ranks = dist.get_world_size()
        X_test, y_test = make_table(n_rows, seed=n_ranks)  # a seed that no rank has used
        accuracy = model.score(X_test, y_test)
        print(f"Fitted on {n_rows * n_ranks:,} rows. Test accuracy: {accuracy:.4f}. Wrote {out}.")


def main() -> None:
    default_device = "cuda" if torch.cuda.is_available() else "cpu"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=100_000, help="rows on each rank")
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--device", choices=("cpu", "cuda"), default=default_device)
    parser.add_argument("--out", type=Path, default=Path("model.safetensors"))
    options = parser.parse_args()
    if not dist.is_torchelastic_launched():
        parser.error("start this with torchrun, as --help shows.")

    if options.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if options.device == "cuda" else "gloo")
    try:
        train(options.rows, options.rounds, options.out, options.device)
    finally:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()

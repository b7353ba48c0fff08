"""Train on a real data set and on generated rows; nothing is downloaded."""

import argparse
import sys
import time
from functools import partial

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import torch_boost as tb
from torch_boost.cli.evaluate import describe_metrics
from torch_boost.cli.flags import add_hardware_flags, positive_integer
from torch_boost.data.synthetic import make_table

MODELS = {
    "AdaBoost on 200 exact stumps": partial(tb.AdaBoostClassifier, n_estimators=200),
    "Gradient boosting on 100 trees of depth 6": partial(tb.GradientBoostingClassifier, n_estimators=100),
}
N_TEST_ROWS = 100_000

Rows = tuple[np.ndarray, np.ndarray]  # X and y


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--rows", type=positive_integer, default=1_000_000, metavar="N", help="generated rows (default: a million)")
    add_hardware_flags(parser)


def run(args: argparse.Namespace) -> None:
    X, y = load_breast_cancer(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
    # Kernels are compiled for each dtype, so both tables lend a few rows.
    _compile_kernels([(X_train, y_train), make_table(500)], args.device)
    _train_and_report("Breast cancer", (X_train, y_train), (X_test, y_test), args.device)

    X, y = make_table(args.rows + min(args.rows, N_TEST_ROWS))
    train = (X[: args.rows], y[: args.rows])
    test = (X[args.rows :], y[args.rows :])
    _train_and_report("Generated table with noisy labels", train, test, args.device)


def _compile_kernels(tables: list[Rows], device: str) -> None:
    print("Preparing the kernels, which are compiled on first use...", file=sys.stderr)
    start = time.perf_counter()
    for X, y in tables:
        for build in MODELS.values():
            build(n_estimators=3, device=device).fit(X, y).predict(X)
    print(f"One-off compile time: {time.perf_counter() - start:.2f} s", flush=True)


def _train_and_report(title: str, train: Rows, test: Rows, device: str) -> None:
    X, y = train
    print(f"\n{title}: {X.shape[0]:,} rows x {X.shape[1]} features")
    for name, build in MODELS.items():
        print(f"  {name}", flush=True)
        start = time.perf_counter()
        model = build(device=device).fit(X, y)
        seconds = time.perf_counter() - start
        for line in describe_metrics("test", model, *test):
            print(f"    {line}")
        print(f"    fit time: {seconds:.2f} s ({model.backend_} back end on {device})", flush=True)

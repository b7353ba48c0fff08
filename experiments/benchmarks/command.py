"""Run torch_boost and other libraries side by side on the CPU, and print Markdown."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import torch
from threadpoolctl import threadpool_limits

import torch_boost as tb
from experiments.benchmarks import (
    accuracy,
    blends,
    compiling,
    distributed,
    distributions,
    gradient_boosting,
    imported,
    lightning,
    nets,
    reading,
    serving,
    shap,
    sparse_words,
    streams,
    stumps,
    trees,
)
from experiments.benchmarks.machine import describe_machine
from experiments.benchmarks.size import Size
from torch_boost.data.synthetic import make_table

# Each part yields blocks of Markdown.
PARTS: dict[str, Callable[[Size], Iterable[str]]] = {
    "accuracy": accuracy.against_defaults,
    "fit": stumps.large,
    "ties": stumps.ties,
    "small": stumps.small,
    "scaling": stumps.scaling,
    "compiling": compiling.first_fit,
    "bagged-stumps": trees.bagged_stumps,
    "forest": trees.forest,
    "many-classes": trees.many_classes,
    "gradient": gradient_boosting.large,
    "gradient-small": gradient_boosting.small,
    "gradient-tables": gradient_boosting.other_tables,
    "gradient-regression": gradient_boosting.regression,
    "gradient-torch-loss": gradient_boosting.torch_loss,
    "distributions": distributions.against_catboost,
    "gradient-scaling": gradient_boosting.scaling,
    "boosted-trees": gradient_boosting.adaboost,
    "sparse-stumps": partial(sparse_words.against_baselines, sparse_words.STUMPS),
    "sparse-gradient": partial(sparse_words.against_baselines, sparse_words.GRADIENT_BOOSTING),
    "sparse-forest": partial(sparse_words.against_baselines, sparse_words.FOREST),
    "sparse-memory": sparse_words.memory,
    "sparse-scaling": sparse_words.scaling,
    "shap": shap.against_xgboost,
    "imported": imported.against_own_library,
    "onnx": serving.onnx_runtime,
    "single-rows": serving.single_rows,
    "nets": nets.bagged_nets,
    "default-net": nets.default_nets,
    "stacking": blends.stacking,
    "weights": blends.weights,
    "lightning": lightning.overhead,
    "ranks": distributed.boosted_stumps,
    "row-ranks": distributed.boosted_trees,
    "reading": reading.clean_csv,
    "streams": streams.parquet_folder,
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="the parts to run")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads(), help="threads for every library")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows of the generated tables")
    parser.add_argument("--rounds", type=int, default=500, help="rounds of stumps; other models get a fraction")
    parser.add_argument("--repeats", type=int, default=3, help="a time is the median of this many runs")
    accuracy.add_arguments(parser)
    options = parser.parse_args(arguments)
    parts = PARTS | {
        "accuracy": partial(accuracy.against_defaults, selection=accuracy.read_selection(parser, options)),
        "distributions": partial(distributions.against_catboost, data=options.data),
    }
    size = Size(options.scale, options.rounds, options.repeats)

    torch.set_num_threads(options.threads)
    _compile_kernels()
    print(describe_machine(), end="\n\n")

    with threadpool_limits(options.threads):
        for name in options.only:
            for block in parts[name](size):
                print(block, end="\n\n", flush=True)


def _compile_kernels() -> None:
    """Keep compiling out of the times. The part `compiling` measures it."""
    X, y = make_table(1000)
    models = (stumps.make_ours(2), blends.our_stack(2), tb.RandomForestClassifier(2), gradient_boosting.make_ours(2))
    for model in models:
        model.fit(X, y).predict(X)

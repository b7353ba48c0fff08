"""Run torch_boost and its peers side by side on the CPU, and print Markdown: `python -m experiments.benchmark`."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import torch
from threadpoolctl import threadpool_limits

import torch_boost as tb
from experiments import (
    blends,
    distributed_speed,
    gradient_boosting,
    lightning_speed,
    nets,
    reading_speed,
    shap,
    sparse_words,
    stumps,
    trees,
)
from experiments.measuring import describe_machine
from torch_boost.data.synthetic import make_table

PARTS: dict[str, Callable[[stumps.Size], Iterable[str]]] = {
    "fit": stumps.fit,
    "ties": stumps.ties,
    "small": stumps.small,
    "scaling": stumps.scaling,
    "compiling": stumps.compiling,
    "bagged-stumps": trees.bagged_stumps,
    "forest": trees.forest,
    "many-classes": trees.many_classes,
    "gradient": gradient_boosting.large,
    "gradient-small": gradient_boosting.small,
    "gradient-tables": gradient_boosting.others,
    "gradient-regression": gradient_boosting.regression,
    "gradient-torch-loss": gradient_boosting.torch_loss,
    "gradient-scaling": gradient_boosting.scaling,
    "boosted-trees": gradient_boosting.adaboost,
    "sparse-stumps": partial(sparse_words.against_peers, "stumps"),
    "sparse-gradient": partial(sparse_words.against_peers, "gradient"),
    "sparse-forest": partial(sparse_words.against_peers, "forest"),
    "sparse-memory": sparse_words.memory,
    "sparse-scaling": sparse_words.scaling,
    "shap": shap.against_xgboost,
    "nets": nets.bagged_nets,
    "stacking": blends.stacking,
    "weights": blends.weights,
    "lightning": lightning_speed.overhead,
    "ranks": distributed_speed.boosted_stumps,
    "gradient-ranks": distributed_speed.boosted_trees,
    "reading": reading_speed.reading,
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="the parts to run")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads(), help="for every library")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows of the generated tables")
    parser.add_argument("--rounds", type=int, default=500)
    parser.add_argument("--repeats", type=int, default=3, help="a time is the median of this many")
    options = parser.parse_args(arguments)

    torch.set_num_threads(options.threads)
    X, y = make_table(1000)
    for model in (stumps.ours(2), blends.our_stack(2), tb.RandomForestClassifier(2), gradient_boosting.ours(2)):
        model.fit(X, y).predict(X)  # compiling is measured by itself
    print(describe_machine(), end="\n\n")
    with threadpool_limits(options.threads):
        for name in options.only:
            for block in PARTS[name](stumps.Size(options.scale, options.rounds, options.repeats)):
                print(block, end="\n\n", flush=True)


if __name__ == "__main__":
    main()

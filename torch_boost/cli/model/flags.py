"""The flags that stand for an estimator's arguments.

To make an argument a flag, add a `Flag` with its name below. It then applies to every model whose class has that
argument, and is refused for the others.
"""

import argparse
from collections.abc import Callable
from typing import Any

from torch_boost.cli.flags import as_flag, natural_number, positive_integer
from torch_boost.cli.model.flag_types import (
    class_weights,
    column_signs,
    count_or_fraction,
    count_or_multiple,
    fraction,
    or_word,
    quantile_levels,
    scorer_name,
    two_or_more,
)
from torch_boost.cli.model.presets import PRESETS
from torch_boost.kernels.backends import BACKENDS


class Flag:
    """An estimator's argument, and what argparse needs to know of its flag."""

    def __init__(
        self, name: str, parse: Callable[[str], Any] | None = None, metavar: str | None = None, **options: Any
    ) -> None:
        self.name = name
        self.options = options
        if parse is not None:
            self.options |= {"type": parse, "metavar": metavar}


def _all_losses() -> list[str]:
    losses = [loss for preset in PRESETS.values() for loss in preset.all_losses()]
    return list(dict.fromkeys(losses))


FLAGS_BY_GROUP = {
    "model": [
        Flag(
            "n_estimators",
            positive_integer,
            "N",
            help="rounds or trees (default: 100; bagging 10; adaboost 50, or 200 for regression)",
        ),
        Flag("class_weight", class_weights, "WEIGHTS", help="balanced, or by label: yes=5,no=1"),
    ],
    "auto": [
        Flag("time_limit", float, "SECONDS", help="blend what has been fitted by then (default: no limit)"),
        Flag(
            "nets",
            action=argparse.BooleanOptionalAction,
            help="whether to blend in a network; without one, the model has SHAP values (default: yes)",
        ),
    ],
    "trees": [
        Flag(
            "max_depth",
            or_word(positive_integer, "none"),
            "N",
            help="maximum depth, or none (default: none; gradient-boosting 6; adaboost 1 for classification). For "
            "adaboost regression, this or --max-leaf-nodes replaces the limits of its default tree",
        ),
        Flag(
            "max_leaf_nodes",
            two_or_more,
            "N",
            help="maximum number of leaves; trees then grow best first, and adaboost has no default depth",
        ),
        Flag(
            "max_bins",
            or_word(two_or_more, "none"),
            "N",
            help="maximum number of bins of a numeric column, up to 255, or none for exact splits "
            "(default: none; gradient-boosting 255)",
        ),
        Flag(
            "min_samples_leaf",
            or_word(count_or_fraction, "auto"),
            "N",
            help="minimum number of rows in a leaf: a count or a fraction "
            "(default: 1; gradient-boosting 20, or fewer in a small table)",
        ),
        Flag(
            "category_smoothing",
            float,
            "ROWS",
            help="rows at the node's mean that are added to each category (default: 0; gradient-boosting 10)",
        ),
        Flag(
            "min_samples_category",
            or_word(positive_integer, "auto"),
            "N",
            help="rarer categories in a node go with its missing values (default: 1; gradient-boosting mostly 2)",
        ),
        Flag(
            "target_statistics",
            action=argparse.BooleanOptionalAction,
            help="whether gradient-boosting splits a column of over 32 categories by their out-of-fold mean targets "
            "(default: yes)",
        ),
        Flag(
            "max_features",
            or_word(count_or_multiple, "sqrt", "log2"),
            "N",
            help="features sampled for each split, or under bagging each tree: a count, a fraction, sqrt or log2",
        ),
        Flag("criterion", choices=["auto", "error", "gini", "entropy"], help="the split criterion for classification"),
    ],
    "adaboost and gradient-boosting": [
        Flag(
            "learning_rate",
            float,
            "RATE",
            help="scales each round (default: 0.1; adaboost 1, or 2 for its default regression tree)",
        ),
        Flag("algorithm", choices=["discrete", "real", "gentle"], help="adaboost's classifier (default: discrete)"),
        Flag(
            "smoothing",
            or_word(float, "auto"),
            "X",
            help="for --algorithm real on trees: shrinks the leaves' votes (default: auto, the learning rate)",
        ),
        Flag(
            "loss",
            choices=_all_losses(),
            help="a capitalised name is a distribution, which gradient-boosting fits by likelihood "
            "(default: linear for adaboost regression; log_loss or squared_error for gradient-boosting)",
        ),
        Flag(
            "early_stopping_rounds",
            positive_integer,
            "N",
            help="stop after N rounds without improvement on --validation, and keep the best round",
        ),
        Flag("validation_fraction", fraction, "FRACTION", help="the same as --validation FRACTION"),
        Flag(
            "validation_shuffle",
            action=argparse.BooleanOptionalAction,
            help="whether --validation FRACTION draws rows at random, or takes the last, for data in time order",
        ),
        Flag(
            "scoring",
            scorer_name,
            "SCORER",
            help="the validation metric, such as roc_auc (default: the loss; for adaboost the error)",
        ),
    ],
    "gradient-boosting": [
        Flag("subsample", float, "FRACTION", help="fraction of the rows in each round (default: usually 1)"),
        Flag("l2_regularization", float, "X", help="L2 penalty on leaf values (default: 1)"),
        Flag("l1_regularization", float, "X", help="L1 penalty on leaf values (default: 0)"),
        Flag("min_child_weight", float, "X", help="minimum sum of Hessians in a leaf (default: 0.001)"),
        Flag("min_gain", float, "X", help="minimum gain of a split (default: 0)"),
        Flag("quantile", quantile_levels, "LEVELS", help="for --loss quantile, such as 0.1,0.5,0.9 (default: 0.5)"),
        Flag("huber_delta", float, "X", help="for --loss huber: the residual beyond which the loss is linear"),
        Flag("tweedie_power", float, "X", help="for --loss tweedie: from 1 to 2 (default: 1.5)"),
        Flag(
            "monotonic_cst",
            column_signs,
            "COLUMN=SIGN",
            action="extend",
            help="monotonic constraints, increasing (1) or decreasing (-1), such as size=1,age=-1. Of two classes, "
            "they hold for the probability of the one that sorts last",
        ),
        Flag(
            "interaction_cst",
            str,
            "COLUMNS",
            action="append",
            help="columns that may interact in a tree, once for each group; or pairwise, or no_interactions",
        ),
    ],
    "bagging and forest": [
        Flag("max_samples", count_or_multiple, "N", help="rows sampled per tree: a count, or a multiple such as 0.5"),
        Flag("voting", choices=["soft", "hard"], help="average probabilities, or count votes (default: soft)"),
        Flag("oob_score", action="store_true", help="also print the out-of-bag error"),
    ],
}


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    groups = {title: parser.add_argument_group(title) for title in FLAGS_BY_GROUP}

    add = groups["model"].add_argument
    add(
        "--model",
        choices=list(PRESETS),
        default="gradient-boosting",
        help="auto is the most accurate (default: gradient-boosting)",
    )
    add("--seed", type=natural_number, default=0, metavar="N", help="the random seed (default: 0)")
    add("--backend", choices=BACKENDS, default="auto", help="default: the device's fastest")

    for title, flags in FLAGS_BY_GROUP.items():
        for flag in flags:
            groups[title].add_argument(as_flag(flag.name), default=None, **flag.options)


def passed_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """Return the arguments whose flags were passed. "auto" is the same as leaving a flag out, and "none" is None."""
    arguments = {}
    for flags in FLAGS_BY_GROUP.values():
        for flag in flags:
            value = getattr(args, flag.name)
            if value not in (None, "auto"):
                arguments[flag.name] = None if value == "none" else value
    return arguments

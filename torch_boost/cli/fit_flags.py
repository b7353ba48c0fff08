"""The flags that stand for an estimator's arguments."""

import argparse
import difflib
import re
from functools import partial

from sklearn.metrics import get_scorer_names

from torch_boost.cli.fit_models import LOSSES, MODELS
from torch_boost.cli.flags import LeftOut, natural_number, positive_integer
from torch_boost.kernels.backends import BACKENDS

PAIR = r"(.+?)[=:]\s*([-+]?[\d.]+)\s*(?:,|$)"  # a name may hold commas, colons and equals signs


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("model").add_argument
    add("--model", choices=list(MODELS), default=LeftOut("adaboost"), help="default: adaboost")
    add("--n-estimators", type=positive_integer, metavar="N", help="default: 100; adaboost 50, bagging 10")
    add("--class-weight", type=_class_weights, metavar="WEIGHTS", help="balanced, or by label: yes=5,no=1")
    add("--seed", type=natural_number, default=0, metavar="N", help="seeds the draws of rows and features (default: 0)")
    add("--backend", choices=BACKENDS, default="auto", help="default: the device's fastest")

    add = parser.add_argument_group("trees").add_argument
    add(
        "--max-depth",
        type=lambda text: text if text == "none" else positive_integer(text),
        metavar="N",
        help="or none for no limit (default: none; gradient-boosting 6; adaboost 1, or 3 for regression)",
    )
    add("--max-leaf-nodes", type=partial(natural_number, least=2), metavar="N", help="grow best first, to N leaves")
    add(
        "--max-bins",
        type=lambda text: text if text == "none" else natural_number(text, least=2),
        metavar="N",
        help="the most bins of a numeric column, up to 255, or none for every threshold "
        "(default: none; gradient-boosting 255)",
    )
    add(
        "--min-samples-leaf",
        type=lambda text: positive_integer(text) if text.isdecimal() else _share(text),
        metavar="N",
        help="the fewest rows in a leaf: a count or a share (default: 1; gradient-boosting 20)",
    )
    add(
        "--category-smoothing",
        type=float,
        metavar="ROWS",
        help="rows at the node's mean that are added to each category (default: 0; gradient-boosting 10)",
    )
    add(
        "--min-samples-category",
        type=positive_integer,
        metavar="N",
        help="rarer categories in a node go with its missing values (default: 1; gradient-boosting 20)",
    )
    add(
        "--max-features",
        type=lambda text: text if text in ("sqrt", "log2") else _count_or_share(text),
        metavar="N",
        help="features drawn for each split, or under bagging each tree: a count, a share such as 0.5, sqrt or log2",
    )
    add("--criterion", choices=["auto", "error", "gini", "entropy"], help="how splits of classes are scored")

    add = parser.add_argument_group("adaboost and gradient-boosting").add_argument
    add("--learning-rate", type=float, metavar="RATE", help="scales each round (default: 1; gradient-boosting 0.1)")
    add("--algorithm", choices=["discrete", "real", "gentle"], help="for adaboost on classes (default: discrete)")
    add(
        "--loss",
        choices=list(dict.fromkeys(loss for tasks in LOSSES.values() for losses in tasks for loss in losses)),
        help="default: linear for adaboost on values; log_loss or squared_error for gradient-boosting",
    )
    add(
        "--early-stopping-rounds",
        type=positive_integer,
        metavar="N",
        help="stop after N rounds without a gain on --validation, and keep the best round",
    )
    add("--validation-fraction", type=_share, metavar="SHARE", help="the same as --validation SHARE")
    add(
        "--scoring",
        type=_scorer,
        metavar="SCORER",
        help="what --validation watches, such as roc_auc (default: the loss; for adaboost the error)",
    )

    add = parser.add_argument_group("gradient-boosting").add_argument
    add("--subsample", type=float, metavar="SHARE", help="each row's chance of taking part in a round (default: 1)")
    add("--l2-regularization", type=float, metavar="X", help="shrinks the steps of light leaves (default: 1)")
    add("--l1-regularization", type=float, metavar="X", help="takes small steps to zero (default: 0)")
    add("--min-child-weight", type=float, metavar="X", help="a leaf's least sum of second derivatives (default: 0.001)")
    add("--min-gain", type=float, metavar="X", help="what a split must gain (default: 0)")
    add("--quantile", type=_levels, metavar="LEVELS", help="for --loss quantile, such as 0.1,0.5,0.9 (default: 0.5)")
    add("--huber-delta", type=float, metavar="X", help="for --loss huber: the miss from which the loss is linear")
    add("--tweedie-power", type=float, metavar="X", help="for --loss tweedie: from 1 to 2 (default: 1.5)")
    add(
        "--monotonic-cst",
        type=_signs,
        action="extend",
        metavar="COLUMN=SIGN",
        help="columns with which the prediction may only rise (1) or fall (-1), such as size=1,age=-1",
    )
    add(
        "--interaction-cst",
        action="append",
        metavar="COLUMNS",
        help="a group of columns that may meet on a tree's path, once for each group; or pairwise, or no_interactions",
    )

    add = parser.add_argument_group("bagging and forest").add_argument
    add("--max-samples", type=_count_or_share, metavar="N", help="rows in a draw: a count, or a multiple such as 0.5")
    add("--voting", choices=["soft", "hard"], help="average probabilities, or count votes (default: soft)")
    add("--oob-score", action="store_true", default=None, help="judge each row by the trees that did not draw it")


def _count_or_share(text: str) -> int | float:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a count such as 10 or a share such as 0.5, not {text!r}") from None


def _share(text: str) -> float:
    if not re.fullmatch(r"0?\.\d*[1-9]\d*", text):
        raise argparse.ArgumentTypeError(f"expected a share between 0 and 1, such as 0.2, not {text!r}")
    return float(text)


def _levels(text: str) -> float | list[float]:
    levels = [_share(level.strip()) for level in text.split(",")]
    return levels if len(levels) > 1 else levels[0]


def _pairs(text: str, example: str) -> list[tuple[str, float]]:
    if not text or re.sub(PAIR, "", text):
        raise argparse.ArgumentTypeError(f"expected {example}, not {text!r}")
    return [(name.strip(), float(number)) for name, number in re.findall(PAIR, text)]


def _signs(text: str) -> list[tuple[str, float]]:
    return _pairs(text, "columns with 1 or -1, such as size=1,age=-1")


def _class_weights(text: str) -> str | dict[str, float]:
    return text if text == "balanced" else dict(_pairs(text, "balanced, or labels with weights such as yes=5,no=1"))


def _scorer(text: str) -> str:
    if text not in (names := get_scorer_names()):
        close = [name for name in names if text.lower() in name] or difflib.get_close_matches(text, names)
        example = min(close, key=len, default="roc_auc")
        raise argparse.ArgumentTypeError(f"expected the name of a scikit-learn scorer, such as {example}, not {text!r}")
    return text

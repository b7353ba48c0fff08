"""Functions that parse the text of a model flag into the value of an estimator's argument."""

import argparse
import difflib
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from sklearn.metrics import get_scorer_names

from torch_boost.cli.flags import natural_number, positive_integer

PAIR = r"(.+?)[=:]\s*([-+]?[\d.]+)\s*(?:,|$)"  # a name may hold commas, colons and equals signs

two_or_more = partial(natural_number, minimum=2)


def or_word(parse: Callable[[str], Any], *words: str) -> Callable[[str], Any]:
    """Return a parser that also accepts the `words`, as they are."""
    return lambda text: text if text in words else parse(text)


def fraction(text: str) -> float:
    if not re.fullmatch(r"0?\.\d*[1-9]\d*", text):
        raise argparse.ArgumentTypeError(f"expected a fraction between 0 and 1, such as 0.2, not {text!r}")
    return float(text)


def count_or_fraction(text: str) -> int | float:
    return positive_integer(text) if text.isdecimal() else fraction(text)


def count_or_multiple(text: str) -> int | float:
    """Unlike `count_or_fraction`, this takes 1.0 and more, and leaves the range to the estimator."""
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        message = f"expected a count such as 10 or a fraction such as 0.5, not {text!r}"
        raise argparse.ArgumentTypeError(message) from None


def quantile_levels(text: str) -> float | list[float]:
    levels = [fraction(level.strip()) for level in text.split(",")]
    return levels if len(levels) > 1 else levels[0]


def column_signs(text: str) -> list[tuple[str, float]]:
    return _pairs(text, "columns with 1 or -1, such as size=1,age=-1")


def class_weights(text: str) -> str | dict[str, float]:
    if text == "balanced":
        return text
    return dict(_pairs(text, "balanced, or labels with weights such as yes=5,no=1"))


def scorer_name(text: str) -> str:
    names = get_scorer_names()
    if text in names:
        return text
    similar = [name for name in names if text.lower() in name] or difflib.get_close_matches(text, names)
    example = min(similar, key=len, default="roc_auc")
    raise argparse.ArgumentTypeError(f"expected the name of a scikit-learn scorer, such as {example}, not {text!r}")


def _pairs(text: str, expected: str) -> list[tuple[str, float]]:
    unmatched = re.sub(PAIR, "", text)
    if unmatched or not text:
        raise argparse.ArgumentTypeError(f"expected {expected}, not {text!r}")
    return [(name.strip(), float(number)) for name, number in re.findall(PAIR, text)]

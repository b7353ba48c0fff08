"""How one of our figures is compared with a published one, which is given as it was printed."""

import math
from typing import NamedTuple

MISS = "**miss**"


class Result(NamedTuple):
    source: str
    quantity: str
    published: str
    ours: float
    decimals: int  # with which to print ours
    verdict: str


def exact(source: str, quantity: str, published: str, ours: float) -> Result:
    """Compare a figure that depends on no choice of ours, to every digit that was published."""
    decimals = len(published.partition(".")[2])
    tolerance = 0.5 * 10.0**-decimals if decimals else 0
    verdict = "same" if abs(ours - float(published)) <= tolerance else MISS

    if decimals == 0 and ours != round(ours):
        decimals = 2  # rounding would hide the difference
    return Result(source, quantity, published, ours, decimals, verdict)


def near(source: str, quantity: str, published: str, ours: float, tolerance: float, decimals: int = 4) -> Result:
    """Compare a figure, of which less is better, with one value or with a range such as "11 to 13"."""
    low, high = _range(published)
    if ours < low - tolerance:
        verdict = "lower"
    elif ours <= high + tolerance:
        verdict = "close"
    else:
        verdict = MISS
    return Result(source, quantity, published, ours, decimals, verdict)


def percent(source: str, quantity: str, published: str, fraction: float, n_rows: int) -> Result:
    """Compare a fraction of `n_rows` rows with a published percentage, allowing two standard errors of that."""
    _, high = _range(published)
    published_fraction = high / 100
    standard_error = 100 * math.sqrt(published_fraction * (1 - published_fraction) / n_rows)
    return near(source, quantity, published, 100 * fraction, tolerance=2 * standard_error, decimals=2)


def _range(published: str) -> tuple[float, float]:
    ends = published.split(" to ")
    return float(ends[0]), float(ends[-1])

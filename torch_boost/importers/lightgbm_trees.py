"""One tree of a LightGBM model.

LightGBM compares in float64, after it has rounded the smallest numbers to zero. A category goes left if the split lists
it, and all else goes right. Each numeric split says what is missing to it: nothing, so that NaN is read as zero; zero
and NaN; or only NaN.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from torch_boost.data.columns import FLOAT32_INTEGERS
from torch_boost.data.conventions import LIGHTGBM_ZERO
from torch_boost.importers.source import UnsupportedModelError
from torch_boost.importers.trees import NO_CHILD, LinkedTree
from torch_boost.models.checks import require

_CATEGORICAL = 1  # the bits of a split's `decision_type`; the two above these hold its kind of missing value
_DEFAULT_LEFT = 2
_NOTHING_MISSING, _ZERO_MISSING, _NAN_MISSING = range(3)
_INFINITE = 1e300  # the threshold that parts missing values from all numbers


class _Decisions(NamedTuple):
    """Arrays [splits]."""

    is_categorical: np.ndarray
    missing_type: np.ndarray
    missing_left: np.ndarray
    threshold: np.ndarray  # on categories, the number of the split's set

    @classmethod
    def of(cls, entries: dict[str, str]) -> "_Decisions":
        flags = _integers(entries.get("decision_type", ""))
        threshold = _floats(entries.get("threshold", ""))
        require(len(flags) == len(threshold), "a tree's lists differ in length")
        missing_type = flags >> 2
        require(((missing_type >= 0) & (missing_type <= _NAN_MISSING)).all(), "a split is of no known type")

        is_categorical = flags & _CATEGORICAL != 0
        missing_left = np.where(missing_type == _NOTHING_MISSING, threshold >= 0, flags & _DEFAULT_LEFT != 0)
        return cls(is_categorical, missing_type, missing_left & ~is_categorical, threshold)

    def parts_zero_from_nan(self, missing_type: int) -> bool:
        """Say whether a split of this type has a threshold that sends zero the other way than NaN."""
        differs = self.missing_left != (self.threshold >= 0)
        return bool((differs & ~self.is_categorical & (self.missing_type == missing_type)).any())


def takes_zero_for_missing(trees: Sequence[dict[str, str]]) -> bool:
    """Say whether zeros must become NaN before the thresholds can route them, as under `zero_as_missing`."""
    decisions = [_Decisions.of(entries) for entries in trees]
    if not any(tree.parts_zero_from_nan(_ZERO_MISSING) for tree in decisions):
        return False
    if any(tree.parts_zero_from_nan(_NAN_MISSING) for tree in decisions):
        raise UnsupportedModelError("only some of its rounds take zero for missing. Use one zero_as_missing for all.")
    return True


def read_tree(entries: dict[str, str]) -> LinkedTree:
    """Return a tree, with its splits first and then its leaves."""
    if entries.get("is_linear", "0") != "0":
        raise UnsupportedModelError("its leaves hold linear models (linear_tree), and ours hold numbers.")

    values = _floats(entries["leaf_value"])
    decisions = _Decisions.of(entries)
    n_splits = len(decisions.threshold)
    require(int(entries["num_leaves"]) == len(values) == n_splits + 1, "some of a tree's nodes are missing")
    counts = _floats(entries["leaf_count"]) if n_splits else np.ones(1)

    def of_splits(array: np.ndarray, in_leaves: int = 0) -> np.ndarray:
        return np.pad(array, (0, len(values)), constant_values=in_leaves)

    def children(key: str) -> np.ndarray:
        links = _integers(entries.get(key, ""))
        return of_splits(np.where(links < 0, n_splits + ~links, links), NO_CHILD)  # a leaf's number is inverted

    size = np.abs(decisions.threshold)
    return LinkedTree(
        left=children("left_child"),
        right=children("right_child"),
        feature=of_splits(_integers(entries.get("split_feature", ""))),
        threshold=of_splits(_around_zero(decisions.threshold)),
        missing_left=of_splits(decisions.missing_left),
        needs_float64=of_splits((size > FLOAT32_INTEGERS) & (size < _INFINITE)),  # without the rows, only size tells
        gain=of_splits(_floats(entries.get("split_gain", ""))),
        cover=np.pad(counts, (n_splits, 0)),
        value=np.pad(values, (n_splits, 0)),
        code_sets=_code_sets(entries, decisions),
        sets_go_left=True,
    )


def _around_zero(thresholds: np.ndarray) -> np.ndarray:
    """Move the thresholds among the numbers that count as zero to their edge, so that all those go as zero does."""
    edges = np.where(thresholds < 0, np.nextafter(-LIGHTGBM_ZERO, -np.inf), LIGHTGBM_ZERO)
    return np.where(np.abs(thresholds) <= LIGHTGBM_ZERO, edges, thresholds)


def _code_sets(entries: dict[str, str], decisions: _Decisions) -> dict[int, np.ndarray]:
    """Unpack each categorical split's set, which has a bit for each code in words of 32."""
    if not decisions.is_categorical.any():
        return {}

    bounds = _integers(entries["cat_boundaries"])
    words = _integers(entries["cat_threshold"]).astype("<u4")
    sets = {}
    for node in np.flatnonzero(decisions.is_categorical).tolist():
        number = int(decisions.threshold[node])
        require(0 <= number < len(bounds) - 1, "a set of categories is out of range")
        start, stop = bounds[number : number + 2]
        require(0 <= start <= stop <= len(words), "a set of categories is out of range")
        sets[node] = np.flatnonzero(np.unpackbits(words[start:stop].view(np.uint8), bitorder="little"))
    return sets


def _integers(text: str) -> np.ndarray:
    return np.array(text.split(), np.int64)


def _floats(text: str) -> np.ndarray:
    return np.array(text.split(), np.float64)

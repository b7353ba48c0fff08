"""Splits as the tests of ONNX's `TreeEnsemble` operator, and the columns that those read.

ONNX Runtime spends its time on mispredicted branches, so the tests are made alike. A row that fails one goes where
missing values go, which is mostly the larger child. As many as can be are of the form `column <= limit`.
"""

import numpy as np

from torch_boost.data import ragged
from torch_boost.data.categories import as_known_numbers
from torch_boost.export.onnx_graph import ML_DOMAIN, Graph, Value
from torch_boost.models.splits import Splits

BRANCH_LEQ = 0
BRANCH_LT = 1
BRANCH_MEMBER = 6
MAX_CHAINS = 64  # of all features. Each takes a column

Categories = frozenset[float]
SplitsBySet = dict[Categories, list[int]]  # of one feature
Chain = list[Categories]  # each set holds the one before it


def categories_in_sets(splits: Splits) -> dict[int, np.ndarray]:
    """Return, for each categorical feature, the categories that some split tells from a missing value."""
    by_feature = _sets_by_feature(splits.on_cpu())
    return {feature: _listed(sets) for feature, sets in by_feature.items()}


class SplitTests:
    """Each split's test, which a row passes if it leaves the side of the missing values."""

    def __init__(self, graph: Graph, splits: Splits) -> None:
        self._graph = graph
        self._splits = splits
        self._columns: list[Value] = []
        self._width = 0
        self._members: dict[int, np.ndarray] = {}

        # No value is at most NaN. That serves for an empty set, which ONNX lacks.
        self.positions = np.zeros(len(splits.feature), np.int64)
        self.modes = np.full(len(splits.feature), BRANCH_LEQ)
        self.limits = np.full(len(splits.feature), np.nan)

        self._test_numbers()
        known = splits.categories_by_feature()
        by_feature = _sets_by_feature(splits)
        chains = _affordable_chains(by_feature)
        for feature, sets in by_feature.items():
            listed = _listed(sets)
            codes = _codes(graph, feature, listed, known[feature].numpy())
            if feature in chains:
                self._test_chains(sets, listed, codes, chains[feature])
            else:
                self._test_membership(sets, listed, codes)

    def table(self) -> Value:
        """Return the columns to which `positions` refer."""
        if len(self._columns) > 1:
            return self._graph.op("Concat", *self._columns, axis=1)
        return self._columns[0] if self._columns else self._graph.table

    def membership_values(self) -> np.ndarray:
        """Return the sets of the tests of membership in turn, each followed by NaN."""
        return np.array([code for split in sorted(self._members) for code in (*self._members[split], np.nan)])

    def _test_numbers(self) -> None:
        """Where missing values go left, a row passes if `-x < -threshold`: if `-x` is at most the float below that."""
        numbers = np.flatnonzero(self._splits.n_categories[self._splits.feature].numpy() == 0)
        if not len(numbers):
            return
        features = self._splits.feature.numpy()[numbers]
        thresholds = self._splits.threshold.numpy()[numbers]
        is_negated = self._splits.missing_left.numpy()[numbers]

        # No float lies below minus infinity, and a runtime may flush the one below zero to zero.
        is_strict = is_negated & np.isin(thresholds, [0, np.inf])
        limits = np.where(is_negated, -thresholds, thresholds)
        with np.errstate(all="ignore"):
            self.limits[numbers] = np.where(is_negated & ~is_strict, np.nextafter(limits, -np.inf), limits)
        self.modes[numbers[is_strict]] = BRANCH_LT

        read, positions = np.unique(2 * features + is_negated, return_inverse=True)
        values = self._graph.op("Gather", self._graph.table, read // 2, axis=1)
        signed = self._graph.op("Mul", values, np.where(read % 2, -1.0, 1.0))
        self.positions[numbers] = self._add_columns(signed, len(read)) + positions

    def _test_chains(self, sets: SplitsBySet, listed: np.ndarray, codes: Value, chains: list[Chain]) -> None:
        """A chain's column counts its sets that lack the row's category, so set `k` has it if that is at most `k`."""
        n_lacking = np.zeros((1 + len(listed), len(chains)))
        for column, chain in enumerate(chains):
            n_lacking[:, column] = len(chain)
            for categories in chain:
                n_lacking[_codes_of(categories, listed), column] -= 1
        counts = self._graph.op("Gather", n_lacking, self._graph.cast(codes, np.int64))
        first = self._add_columns(self._graph.op("Flatten", counts), len(chains))

        for position, chain in enumerate(chains, first):
            for limit, categories in enumerate(chain):
                self.positions[sets[categories]] = position
                self.limits[sets[categories]] = limit

    def _test_membership(self, sets: SplitsBySet, listed: np.ndarray, codes: Value) -> None:
        position = self._add_columns(codes, 1)
        for categories, numbers in sets.items():
            self.positions[numbers] = position
            self.modes[numbers] = BRANCH_MEMBER
            self._members |= dict.fromkeys(numbers, _codes_of(categories, listed))

    def _add_columns(self, columns: Value, n_columns: int) -> int:
        """Return the position of the first."""
        self._columns.append(columns)
        self._width += n_columns
        return self._width - n_columns


def _codes(graph: Graph, feature: int, listed: np.ndarray, known: np.ndarray) -> Value:
    """Return a column's `listed` categories numbered from 1, and 0 for any other value.

    ONNX Runtime keeps a set of small positive integers as a bit mask, and would truncate fractions to fit one.
    """
    with np.errstate(over="ignore"):
        keys = np.union1d(listed, listed.astype(np.float32))  # `predict` matches a category in either precision
    matched = as_known_numbers(keys, known)
    codes = np.where(np.isin(matched, listed), listed.searchsorted(matched) + 1.0, 0.0)
    return graph.op(
        "LabelEncoder",
        graph.column(feature),
        domain=ML_DOMAIN,
        keys_tensor=keys,
        values_tensor=codes,
        default_tensor=np.zeros(1),
    )


def _codes_of(categories: Categories, listed: np.ndarray) -> np.ndarray:
    return listed.searchsorted(sorted(categories)) + 1


def _listed(sets: SplitsBySet) -> np.ndarray:
    return np.array(sorted(frozenset().union(*sets)))


def _sets_by_feature(splits: Splits) -> dict[int, SplitsBySet]:
    features = splits.feature.repeat_interleave(splits.set_sizes)
    entries = splits.categories[ragged.starts(splits.n_categories)[features] + splits.sets].numpy()
    sizes = splits.set_sizes.numpy()
    ends = sizes.cumsum()
    by_feature: dict[int, SplitsBySet] = {}
    for split in np.flatnonzero(sizes).tolist():
        categories = frozenset(entries[ends[split] - sizes[split] : ends[split]].tolist())
        sets = by_feature.setdefault(int(splits.feature[split]), {})
        sets.setdefault(categories, []).append(split)
    return dict(sorted(by_feature.items()))


def _affordable_chains(by_feature: dict[int, SplitsBySet]) -> dict[int, list[Chain]]:
    """Return the chains of the features that need fewest: those of few categories, or whose order is fixed."""
    found = {feature: chains for feature, sets in by_feature.items() if (chains := _as_chains(list(sets)))}
    chosen = {}
    n_chains = 0
    for feature in sorted(found, key=lambda feature: len(found[feature])):
        n_chains += len(found[feature])
        if n_chains <= MAX_CHAINS:
            chosen[feature] = found[feature]
    return chosen


def _as_chains(sets: list[Categories]) -> list[Chain] | None:
    """Deal distinct sets into chains, greedily. Return None if that takes more than `MAX_CHAINS`."""
    chains: list[Chain] = []
    for categories in sorted(sets, key=len):
        chain = next((chain for chain in chains if chain[-1] < categories), None)
        if chain is not None:
            chain.append(categories)
        elif len(chains) < MAX_CHAINS:
            chains.append([categories])
        else:
            return None
    return chains

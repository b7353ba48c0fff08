"""Finding the rows of totals or averages that a spreadsheet has above or below its data.

Those are the first row, or up to five at the end, whose numbers are the sums or means of the data, with or without a
label; one sum far beyond the other cells is enough. So are rows labelled Min, Max, Median or Count that hold just that.
"""

import math
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torch_boost.data.wording import option

_TOTAL = r"(?:grand |sub-? ?)?(?:totals?|totale|totaal|sum|summe|gesamt(?:ergebnis|summe)?|mean|average|avg)"
TOTAL_LABEL = re.compile(rf"(?i)\W*{_TOTAL}\W*(?:\(.*\))?\s*")
# These may be data, as "Total Recall" and "Max" are, so the numbers decide.
WORDY_LABEL = re.compile(rf"(?i)\W*(?:{_TOTAL}|all|overall)\b.*")
STATISTIC_LABEL = re.compile(r"(?i)\W*(min|max|median|count)(?:imum)?\W*(?:\(.*\))?\s*")
STATISTICS: dict[str, Callable[[np.ndarray], Any]] = {"min": np.min, "max": np.max, "median": np.median, "count": len}
LAST_ROWS = 5  # searched, besides the first row
EDGE_COLUMNS = 25  # compared, from each side of a wide table
MIN_ROWS_SUMMARISED = 2
ROWS_TO_FIND_SPREAD = 1000
# Without a label, the numbers must rule out chance.
MIN_TERMS_IN_A_SUM = 3
MIN_TERMS_IN_ALL_SUMS = 8
MAX_CHANCE_OF_MEANS = 1e-5
MIN_SUM_OVER_TERMS = 2  # a sum this many times its largest term needs no other cell to agree
MAX_CHANCE_WITH_HINT = 1e-3  # beside a label that may be data


class Label(NamedTuple):
    """A cell such as "Total"."""

    row: int  # from 0
    column: int
    text: str

    @property
    def is_certain(self) -> bool:
        """Whether the text can only mean a total or an average."""
        return TOTAL_LABEL.fullmatch(self.text) is not None

    @property
    def statistic(self) -> str | None:
        """The key in `STATISTICS` that the text names, if any."""
        match = STATISTIC_LABEL.fullmatch(self.text)
        return match[1].casefold() if match else None


class _Statistics(NamedTuple):
    """What is known of the numbers that a row may summarise."""

    n_present: int
    n_nonzero: int
    total: float
    low: float
    high: float

    @classmethod
    def of(cls, values: np.ndarray) -> "_Statistics":
        is_present = np.isfinite(values)
        if not is_present.all():
            values = values[is_present]
        if len(values) == 0:
            return cls(0, 0, 0.0, math.inf, -math.inf)
        with np.errstate(over="ignore", invalid="ignore"):
            total = float(values.sum(dtype=float))
        return cls(len(values), int(np.count_nonzero(values)), total, float(values.min()), float(values.max()))

    def joined(self, other: "_Statistics") -> "_Statistics":
        return _Statistics(
            n_present=self.n_present + other.n_present,
            n_nonzero=self.n_nonzero + other.n_nonzero,
            total=self.total + other.total,
            low=min(self.low, other.low),
            high=max(self.high, other.high),
        )


class _Column:
    """A numeric column. The rows that are data in any case are gone through only once."""

    def __init__(self, column: pd.Series) -> None:
        self.values = column.to_numpy() if isinstance(column.dtype, np.dtype) else column.to_numpy(float)
        self._middle_end = max(len(column) - LAST_ROWS, 1)

    @cached_property
    def _middle(self) -> _Statistics:
        return _Statistics.of(self.values[1 : self._middle_end])

    def statistics(self, data: slice) -> _Statistics:
        edges = np.concatenate([self.values[data.start : 1], self.values[self._middle_end : data.stop]])
        return self._middle.joined(_Statistics.of(edges))

    def spread(self, data: slice) -> float:
        sample = self.values[data][:ROWS_TO_FIND_SPREAD]
        sample = sample[np.isfinite(sample)]
        with np.errstate(over="ignore", invalid="ignore"):
            return float(sample.std(dtype=float)) if len(sample) else 0.0


def find_labels(cells: pa.Table) -> list[Label]:
    """Return the cells in the first and the last rows that name a summary, and that their column does not repeat."""
    labels = []
    for column, values in enumerate(cells.columns):
        if not (pa.types.is_string(values.type) or pa.types.is_large_string(values.type)):
            continue
        for row in _edge_rows(len(values)):
            text = values[row].as_py()
            if not (text and (WORDY_LABEL.fullmatch(text) or STATISTIC_LABEL.fullmatch(text))):
                continue
            label = Label(row, column, text.strip())
            is_subtotal = label.is_certain and "sub" in text.lower()
            if is_subtotal or pc.sum(pc.equal(values, text)).as_py() == 1:
                labels.append(label)
    return labels


def without_labels(cells: pa.Table, labels: list[Label]) -> pa.Table:
    """Empty the labels' cells, so that a column of numbers or dates can be read past them."""
    for label in labels:
        values = cells.column(label.column)
        is_label = pa.array(np.arange(len(values)) == label.row)
        cells = cells.set_column(label.column, cells.field(label.column), pc.if_else(is_label, "", values))
    return cells


def find_totals(frame: pd.DataFrame, labels: list[Label]) -> list[int]:
    """Return the rows, from 0, whose numbers are the sums, the means or a named statistic of the data."""
    numbers = _numeric_columns(frame)
    by_row = {label.row: label for label in sorted(labels, key=lambda label: label.is_certain)}
    n_rows = len(frame)

    def is_summary(row: int, data: slice, is_below_summary: bool = False) -> bool:
        label = by_row.get(row)
        if label and label.statistic in STATISTICS:
            is_among_summaries = is_below_summary or row + 1 in by_row
            if _is_statistic(numbers, row, data, label.statistic, is_among_summaries):
                return True
        is_labelled = is_below_summary or (label is not None and label.is_certain)
        return _summarises(numbers, row, data, is_labelled, has_hint=label is not None and not label.statistic)

    end = n_rows  # of the data
    for row in range(max(n_rows - LAST_ROWS, MIN_ROWS_SUMMARISED), n_rows):
        if is_summary(row, slice(0, row)):
            end = row
            break

    for row in range(end + 1, n_rows):
        if not is_summary(row, slice(0, end), is_below_summary=True):
            raise ValueError(
                f"There are totals or averages on {frame.index.name} {frame.index[end]}, and other rows below them. "
                "Delete every row that is not data."
            )

    totals = list(range(end, n_rows))
    if end > MIN_ROWS_SUMMARISED and is_summary(0, slice(1, end)):
        totals.insert(0, 0)
    return totals


def refuse_doubtful_label(label: Label, location: str, name: str, is_read: bool) -> None:
    """Refuse a last row that is labelled as totals but does not add up."""
    way_out = f"pass {option('categorical', [name])}" if is_read else "move it up among the other rows"
    raise ValueError(
        f"Column {name!r} has {label.text!r} on {location}, which looks like a row of totals. Delete the row, and any "
        f"subtotals; or, if it is data, {way_out}."
    )


def _edge_rows(n_rows: int) -> list[int]:
    return [0, *range(max(n_rows - LAST_ROWS, 1), n_rows)]


def _numeric_columns(frame: pd.DataFrame) -> list[_Column]:
    positions = [position for position, dtype in enumerate(frame.dtypes) if dtype.kind in "iuf"]
    if len(positions) > 2 * EDGE_COLUMNS:
        positions = positions[:EDGE_COLUMNS] + positions[-EDGE_COLUMNS:]
    return [_Column(frame.iloc[:, position]) for position in positions]


def _is_statistic(numbers: list[_Column], row: int, data: slice, statistic: str, is_among_summaries: bool) -> bool:
    """Say whether each of a row's numbers is this statistic of the `data` rows, and not by chance."""
    filled = [column for column in numbers if np.isfinite(column.values[row])]
    chance = 1.0
    for column in filled:
        cell = float(column.values[row])
        values = column.values[data]
        values = values[np.isfinite(values)]
        rounding = 0.6 * _last_digit(cell) if statistic == "median" else 1e-6 * abs(cell)
        if len(values) == 0 or abs(cell - STATISTICS[statistic](values)) > rounding:
            return False
        chance *= max(int(np.count_nonzero(values == cell)), 1) / len(values)
    return bool(filled) and (is_among_summaries or chance < MAX_CHANCE_WITH_HINT)


def _summarises(numbers: list[_Column], row: int, data: slice, is_labelled: bool, has_hint: bool) -> bool:
    """Say whether a row has an unmistakable sum of the `data` rows, or half its numbers are their sums or means."""
    # Zeros prove nothing, since a sparse column is full of them.
    filled = [column for column in numbers if np.isfinite(column.values[row]) and column.values[row] != 0]
    n_misses = 0
    n_terms = 0
    chance_of_means = 1.0
    for column in filled:
        cell = float(column.values[row])
        statistics = column.statistics(data)
        if _is_sum(cell, statistics):
            is_out_of_range = not statistics.low <= cell <= statistics.high
            if is_out_of_range and statistics.n_nonzero >= MIN_TERMS_IN_A_SUM:
                n_terms += statistics.n_nonzero
                is_far_out = abs(cell) > MIN_SUM_OVER_TERMS * max(abs(statistics.low), abs(statistics.high))
                if (has_hint or is_far_out) and statistics.n_nonzero >= MIN_TERMS_IN_ALL_SUMS:
                    return True
        elif _is_mean(cell, statistics):
            step = _last_digit(cell)
            chance_of_means *= step / max(step, column.spread(data))
        else:
            n_misses += 1

    if 2 * n_misses > len(filled):
        return False
    if is_labelled:
        return bool(filled)
    if has_hint and n_misses == 0 and (n_terms > 0 or chance_of_means < MAX_CHANCE_WITH_HINT):
        return True
    are_means = n_misses == 0 and len(filled) > 1 and chance_of_means < MAX_CHANCE_OF_MEANS
    return are_means or n_terms >= MIN_TERMS_IN_ALL_SUMS


def _is_sum(cell: float, column: _Statistics) -> bool:
    # A spreadsheet adds the exact values, and then rounds each cell that it writes.
    step = _last_digit(cell)
    rounding_of_terms = min(step * math.sqrt(column.n_present), 0.01 * abs(cell))
    return abs(cell - column.total) <= max(step / 2, rounding_of_terms)


def _is_mean(cell: float, column: _Statistics) -> bool:
    return column.n_present > 0 and abs(cell - column.total / column.n_present) <= 0.6 * _last_digit(cell)


def _last_digit(cell: float) -> float:
    """Return the value of a 1 in the last place that a number fills, up to 9 significant digits.

    >>> _last_digit(12.25), _last_digit(300.0)
    (0.01, 1.0)
    """
    mantissa, _, exponent = f"{cell:.8e}".partition("e")
    n_decimals = len(mantissa.partition(".")[2].rstrip("0"))
    ninth_digit = int(exponent) - 8
    return 10.0 ** max(min(int(exponent) - n_decimals, 0), ninth_digit, -300)

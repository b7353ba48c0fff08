"""The form in which a training table came. It changes no prediction of ours, but other libraries read tables by it."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import pandas as pd

from torch_boost.data.rows import Rows
from torch_boost.data.sparse import as_csr
from torch_boost.distributed.data import DistributedData
from torch_boost.learners.data import Data
from torch_boost.models.checks import require

DENSE = "dense"
SPARSE = "sparse"
SPARSE_WITH_NAN = "sparse with NaN"
UNKNOWN = "unknown"  # formats 1 and 2 did not record it, and a warm start may mix dense and sparse tables
_LAYOUTS = (DENSE, SPARSE, SPARSE_WITH_NAN, UNKNOWN)


class TableForm(NamedTuple):
    """Whether a table was sparse, the parts of its columns' names if those were a MultiIndex, and their types."""

    layout: str = UNKNOWN
    nested_names: list[list[str]] | None = None
    numeric_levels: list[int] | None = None  # the columns that came as ordered categories, and are read as numbers

    def then(self, later: "TableForm") -> "TableForm":
        """Return the form for a model to which a warm start has added a fit on a `later` table."""
        layouts = {self.layout, later.layout}
        if layouts == {SPARSE, SPARSE_WITH_NAN}:
            return later._replace(layout=SPARSE_WITH_NAN)
        if len(layouts) > 1:
            return later._replace(layout=UNKNOWN)
        return later

    @classmethod
    def from_state(cls, state: dict[str, Any], n_features: int) -> "TableForm":
        """Check and rebuild a record from its fields."""
        form = cls(**state)
        require(form.layout in _LAYOUTS, "the training table's layout is not known")
        if form.nested_names is not None:
            are_text = all(isinstance(part, str) for name in form.nested_names for part in name)
            require(are_text and len(form.nested_names) == n_features, "the nested names do not match the columns")
        if form.numeric_levels is not None:
            require(set(form.numeric_levels) <= set(range(n_features)), "an ordered column is out of range")
        return form


# A fit with callbacks publishes its model in every round, and must not search its table for NaN each time.
_FORMS: WeakKeyDictionary[Data, TableForm] = WeakKeyDictionary()


def table_form(data: Data) -> TableForm:
    """Return the form of a training table. If ranks share it, all of them must ask."""
    if data not in _FORMS:
        each = data.group.each if isinstance(data, DistributedData) else data.ranks.each
        forms = each(lambda: TableForm(_layout(data.rows), _nested_names(data.rows), _numeric_levels(data)))
        _FORMS[data] = max(forms, key=lambda form: _LAYOUTS.index(form.layout))
    return _FORMS[data]


def _layout(rows: Rows) -> str:
    if not rows.is_sparse:
        return DENSE
    csr = as_csr(rows.given) if isinstance(rows.given, pd.DataFrame) else rows.given
    return SPARSE_WITH_NAN if pd.isna(csr.data).any() else SPARSE


def _numeric_levels(data: Data) -> list[int] | None:
    if not isinstance(data.rows.head, pd.DataFrame):
        return None
    is_categorical = [isinstance(dtype, pd.CategoricalDtype) and dtype.ordered for dtype in data.rows.head.dtypes]
    listed = data.schema.listed_categories
    return [position for position, flag in enumerate(is_categorical) if flag and listed[position] is None] or None


def _nested_names(rows: Rows) -> list[list[str]] | None:
    columns = rows.head.columns if isinstance(rows.head, pd.DataFrame) else None
    if not isinstance(columns, pd.MultiIndex):
        return None
    return [[str(part) for part in name] for name in columns]

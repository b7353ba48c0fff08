"""The columns of the one table that the ranks' shards make: their kinds and categories."""

from functools import reduce
from typing import Any

from torch_boost.data.names import named_columns
from torch_boost.data.schema import Schema
from torch_boost.data.streams import Progress, TableStream, no_progress
from torch_boost.data.summaries import TableSummary, schema_of_parts
from torch_boost.distributed.group import Group


def find_schema(
    group: Group,
    X: Any,
    outline: Schema,
    categorical_features: Any,
    known: Schema | None,
    progress: Progress = no_progress,
) -> Schema:
    """Return what `encode_table` would find in all the ranks' `X`. Every rank returns the same, or raises the same."""
    named = group.together(lambda: named_columns(categorical_features, outline.names, outline.n_features))

    def summarise_own(listed: set[int]) -> TableSummary | None:
        if isinstance(X, TableStream):
            return TableSummary.of_stream(X, listed, progress)
        return None if X is None else TableSummary.of(X, f"on rank {group.rank}", listed)

    def summarise(listed: set[int]) -> TableSummary:
        by_rank = group.each(lambda: summarise_own(listed))
        return reduce(TableSummary.merged, [summary for summary in by_rank if summary is not None])

    return schema_of_parts(summarise, outline, named, known)

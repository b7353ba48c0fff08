"""The columns of the one table that the ranks' shards make: their kinds and categories."""

from functools import reduce
from typing import Any

from torch_boost.data.names import named_columns
from torch_boost.data.summaries import TableSummary, schema_of_parts
from torch_boost.data.table import Schema
from torch_boost.distributed.shards import Shards


def find_schema(shards: Shards, categorical_features: Any, known: Schema | None = None) -> Schema:
    """Return what `encode_table` would find in all the rows. Every rank returns the same, or raises the same."""
    group = shards.group
    outline = shards.outline
    named = group.together(lambda: named_columns(categorical_features, outline.names, outline.n_features))

    def summarise(listed: set[int]) -> TableSummary:
        place = f"on rank {group.rank}"
        by_rank = group.each(lambda: None if shards.X is None else TableSummary.of(shards.X, place, listed))
        return reduce(TableSummary.merged, [summary for summary in by_rank if summary is not None])

    return schema_of_parts(summarise, outline, named, known)

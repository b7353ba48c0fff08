"""A training table that is read in batches, of which binned trees keep only the codes."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.rows import Rows, StreamRows
from torch_boost.data.schema import Schema
from torch_boost.data.sparse import iter_columns
from torch_boost.data.table import Table
from torch_boost.learners.data import Data


class StreamData(Data):
    """Each method here is one pass over the stream. Only `table`, or using all `rows` at once, reads it into memory."""

    rows: StreamRows
    is_sparse = False

    def __init__(self, rows: StreamRows, backend: str) -> None:
        super().__init__(rows, None, backend)
        self._has_reported_identifiers = True  # finding the schema has

    def recoded(self, schema: Schema) -> "StreamData":
        data = StreamData(StreamRows(self.rows.stream, schema, self.device, self.rows.progress), self._wanted)
        data.has_weight = self.has_weight
        data.groups = self.groups
        data.index_occurring_categories()
        return data

    @cached_property
    def table(self) -> Table:
        return Table(self.rows.host_values, self.schema)

    def blocks(self, title: str) -> Iterator[Tensor]:
        return self.rows.blocks(title)

    def _host_columns(self, features: list[int], title: str) -> Iterator[tuple[int, np.ndarray]]:
        for block in self.blocks(title):
            yield from zip(features, iter_columns(block, features), strict=True)

    def batches(self) -> Iterator[tuple[slice, Rows]]:
        return self.rows.batches("Predicting")

    def column(self, position: int) -> Tensor:
        title = f"Reading {self.schema.name_of(position)!r}"
        return torch.cat([block[:, [position]] for block in self.blocks(title)]).to(self.device)

    def _chosen_rows(self, chosen: Tensor) -> Rows:
        chosen_rows = StreamRows(self.rows.stream[chosen.numpy()], self.schema, self.device, self.rows.progress)
        values = chosen_rows.host_values
        return Rows(values, self.schema, self.device, values)

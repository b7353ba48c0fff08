"""A training table that is read in batches, of which binned trees keep only the codes."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.rows import Rows, StreamRows
from torch_boost.data.table import Schema, Table
from torch_boost.learners.data import Data


class StreamData(Data):
    """Each method here is one pass over the stream. Only `table`, or using all `rows` at once, reads it into memory."""

    rows: StreamRows
    is_sparse = False

    def __init__(self, rows: StreamRows, backend: str) -> None:
        super().__init__(rows, None, backend)
        self._has_reported_identifiers = True  # finding the schema has
        self._occurring = rows.schema

    def recoded(self, schema: Schema) -> "StreamData":
        data = StreamData(StreamRows(self.rows.stream, schema, self.device, self.rows.progress), self._wanted)
        data.has_weight = self.has_weight
        data.groups = self.groups
        data._occurring = data._occurring_categories()
        return data

    def _occurring_categories(self) -> Schema:
        features = np.flatnonzero(self.schema.n_categories).tolist()
        if not features:
            return self.schema

        categories = self.schema.category_values()
        occurs = {feature: np.zeros(len(categories[feature]), bool) for feature in features}
        for block in self.blocks("Finding categories"):
            for feature in features:
                occurs[feature] |= np.isin(categories[feature].numpy(), block[:, feature].numpy())

        occurring: list[np.ndarray | None] = [None] * self.n_features
        for feature in features:
            occurring[feature] = categories[feature].numpy()[occurs[feature]]
        return Schema(occurring)

    @property
    def _indexed_schema(self) -> Schema:
        return self._occurring

    @cached_property
    def table(self) -> Table:
        return Table(self.rows.host_values, self.schema)

    def blocks(self, title: str) -> Iterator[Tensor]:
        return self.rows.blocks(title)

    def batches(self) -> Iterator[tuple[slice, Rows]]:
        return self.rows.batches("Predicting")

    def column(self, position: int) -> Tensor:
        title = f"Reading {self.schema.name_of(position)!r}"
        return torch.cat([block[:, [position]] for block in self.blocks(title)]).to(self.device)

    def gathered(self, chosen: Tensor) -> Rows:
        chosen_rows = StreamRows(self.rows.stream[chosen.numpy()], self.schema, self.device, self.rows.progress)
        values = chosen_rows.host_values
        return Rows(values, self.schema, self.device, values)

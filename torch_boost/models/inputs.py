"""A table as the inputs of a network, a gate or a linear layer."""

from typing import Any

import torch
from torch import Tensor

from torch_boost.data.sparse import Matrix, SparseMatrix, dense, repeat_row
from torch_boost.models.base import FittedModule
from torch_boost.models.checks import require, require_numbers, require_tensor


class Inputs(FittedModule):
    """A table as a network or a layer reads it: the chosen columns, with categories one-hot if any are listed."""

    columns: Tensor  # [inputs]: the feature that each input is made from
    category: Tensor  # [inputs], float64: the value that a one-hot input stands for, or NaN for a plain number

    def __init__(self, columns: Tensor, category: Tensor) -> None:
        super().__init__()
        self.register_buffer("columns", columns)
        self.register_buffer("category", category)

    @staticmethod
    def of(features: Tensor, n_categories: Tensor, categories: Tensor) -> "Inputs":
        """Return one input for each numeric feature, and one for each of the `categories`, which lie end to end."""
        widths = n_categories.clamp(min=1)
        category = categories.new_full((int(widths.sum()),), torch.nan)
        is_one_hot = (n_categories > 0).repeat_interleave(widths)
        category[is_one_hot] = categories
        return Inputs(features.repeat_interleave(widths), category)

    def forward(self, X: Matrix) -> Tensor:
        return self._of_cells(dense(X, columns=self.columns).double())

    def kept_sparse(self, X: SparseMatrix) -> SparseMatrix:
        """Return what `forward` does, without the inputs that an absent cell leaves at zero."""
        device = self.columns.device
        cells = X.double().csr[:, self.columns.cpu().numpy()]
        stored_values = torch.from_numpy(cells.data).to(device)
        stored_inputs = torch.from_numpy(cells.indices).to(device)

        stored = self._of_cells(stored_values, stored_inputs).cpu().numpy()
        absent = self._of_cells(torch.zeros_like(self.category)).cpu().numpy()  # 1 for the category 0
        cells.data = stored - absent[cells.indices]
        return SparseMatrix.of(cells + repeat_row(absent, len(X))).to(X.device)

    def check_columns(self, n_features: int) -> None:
        """Raise unless a table with this many features has all the columns."""
        require(((self.columns >= 0) & (self.columns < n_features)).all(), "a column is out of range")

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Inputs":
        """Check and rebuild a module from the entries of its `state_dict`."""
        require_tensor(state["columns"], "columns", torch.int64, None)
        require_tensor(state["category"], "category", torch.float64, len(state["columns"]))
        return cls(state["columns"], state["category"])

    def _of_cells(self, cells: Tensor, inputs: slice | Tensor = slice(None)) -> Tensor:
        """Return the `inputs` that `cells` make, which match along the last axis."""
        category = self.category[inputs]
        is_one_hot = category == category  # not NaN
        return torch.where(is_one_hot, (category == cells).double(), cells)


class FiniteInputs(Inputs):
    """`Inputs` with missing and infinite values filled in, for a gate or a linear layer."""

    fillers: Tensor  # [3, inputs]: what stands for a missing value, for minus infinity and for infinity

    def __init__(self, columns: Tensor, category: Tensor, fillers: Tensor) -> None:
        super().__init__(columns, category)
        self.register_buffer("fillers", fillers)

    def __len__(self) -> int:
        return len(self.columns)

    def _of_cells(self, cells: Tensor, inputs: slice | Tensor = slice(None)) -> Tensor:
        X = super()._of_cells(cells, inputs)
        fillers = self.fillers[:, inputs]
        extreme = torch.where(X < 0, fillers[1], fillers[2])
        finite = torch.where(X.isinf(), extreme, X)
        return torch.where(X == X, finite, fillers[0])

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "FiniteInputs":
        plain = Inputs.from_state(state)
        fillers = require_numbers(state["fillers"], "fillers", 3, len(plain.columns))
        return cls(plain.columns, plain.category, fillers)

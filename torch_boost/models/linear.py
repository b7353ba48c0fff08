"""A table as the inputs of a layer, and the linear model that stacking ends in by default."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torch_boost.data.rows import Input, numeric
from torch_boost.data.sparse import Matrix, SparseMatrix, dense, repeat_row
from torch_boost.models.base import FittedModule, Model, in_chunks, require, require_numbers, require_tensor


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


def linear_layer(weight: Tensor, bias: Tensor) -> nn.Linear:
    """Return a layer with these values, which are not for training. Torch's random generator is left alone."""
    layer = nn.Linear(1, len(weight), device="meta")  # torch would warn of a layer without inputs
    layer.in_features = weight.shape[1]
    layer.weight = nn.Parameter(weight.detach(), requires_grad=False)
    layer.bias = nn.Parameter(bias.detach(), requires_grad=False)
    return layer


def restored_layer(weight: Tensor, bias: Tensor, trainable: bool) -> nn.Linear:
    """Return a layer with stored values. A pickle's parameters are kept as they are, as an optimizer may know them."""
    layer = linear_layer(weight, bias).requires_grad_(trainable)
    if isinstance(weight, nn.Parameter):
        layer.weight = weight
        layer.bias = bias  # type: ignore[assignment]
    return layer


def layer_from_state(state: dict[str, Any], n_inputs: int) -> nn.Linear:
    """Check and rebuild a float64 layer from the entries of its `state_dict`."""
    weight = require_numbers(state["weight"], "weight", None, n_inputs)
    require(weight.numel() and weight.abs().max() < 1e150, "a layer is empty, or its weights would overflow")
    bias = require_numbers(state["bias"], "bias", len(weight))
    return restored_layer(weight, bias, trainable=False)


class Linear(Model, kind="linear"):
    """Linear regression, or the softmax of one logit per class. A class that had no weight has probability zero."""

    live: Tensor  # [classes], bool; none for regression

    def __init__(self, features: FiniteInputs, layer: nn.Linear, live: Tensor) -> None:
        super().__init__()
        self.features = features
        self.layer = layer
        self.register_buffer("live", live)

    @property
    def coef_(self) -> np.ndarray:
        """The coefficients in scikit-learn's shape: [inputs], [1, inputs] for two classes, or [classes, inputs]."""
        return self._as_scikit_learn(self.layer.weight)

    @property
    def intercept_(self) -> np.ndarray:
        """The intercepts that go with `coef_`."""
        return self._as_scikit_learn(self.layer.bias)

    def _as_scikit_learn(self, values: Tensor) -> np.ndarray:
        by_output = values.numpy(force=True).copy()
        if len(self.live) == 0:
            return by_output[0]
        if len(self.live) == 2:
            return by_output[1:] - by_output[:1]
        return by_output

    @property
    def n_outputs(self) -> int:
        return len(self.layer.bias)

    def scores(self, X: Input) -> Tensor:
        X = numeric(X)
        if isinstance(X, SparseMatrix):
            raw = self.features.kept_sparse(X).times(self.layer.weight.T) + self.layer.bias
        else:
            raw = in_chunks(X, 4 * len(self.features), lambda rows: self.layer(self.features(rows)))

        if not len(self.live):
            return raw
        return raw.where(self.live, -torch.inf).softmax(1)

    def check_columns(self, n_categories: list[int]) -> None:
        self.features.check_columns(len(n_categories))

    def state(self) -> dict[str, Any]:
        return {"kind": self.kind, "live": self.live, **self.features._buffers, **self.layer._parameters}

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> "Linear":
        features = FiniteInputs.from_state(state)
        layer = layer_from_state(state, len(features))
        live = state["live"]
        require_tensor(live, "live", torch.bool, None)
        require(len(layer.bias) == max(1, len(live)) and live.any() == bool(len(live)), "the classes do not match")
        return cls(features, layer, live)

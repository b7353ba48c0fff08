"""Linear layers with fitted values, and the linear model that stacking ends in by default."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torch_boost.data.rows import Input, numeric
from torch_boost.data.sparse import SparseMatrix
from torch_boost.models.base import Model
from torch_boost.models.checks import require, require_numbers, require_tensor
from torch_boost.models.chunks import in_chunks
from torch_boost.models.inputs import FiniteInputs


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

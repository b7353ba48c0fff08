"""A torch network as a model."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from torch_boost.data.rows import Input, Rows, numeric
from torch_boost.models.base import Model, require, require_numbers, require_tensor
from torch_boost.models.linear import Inputs, linear_layer

ACTIVATIONS = 2048  # a guess at the numbers that a network holds for each row, which sets the rows in a chunk


class NetworkModel(Model):
    """It holds a user's network, which is always in evaluation mode."""

    foreign = True

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def check_savable(self) -> None:
        raise TypeError("A network's code cannot be stored as tensors. Use pickle, or save module_.state_dict().")


class Net(NetworkModel, kind="net"):
    """The network runs in its own precision. Gradients pass through it. Only the default one is stored as tensors."""

    foreign = False
    scaling: Tensor  # [3, inputs]: what stands for a missing value, what is subtracted, and what is divided by
    target: Tensor  # [2]: what a regressor's output is multiplied by, and what is then added

    def __init__(
        self, network: nn.Module, inputs: Inputs, scaling: Tensor, target: Tensor, about: tuple[int, int]
    ) -> None:
        """`about` has the number of features and of classes, which is 0 for regression."""
        super().__init__()
        self.network = network.eval()
        self.inputs = inputs
        (self.n_features, self.n_classes) = about
        self.register_buffer("scaling", scaling)
        self.register_buffer("target", target)

    @property
    def n_outputs(self) -> int:
        return max(1, self.n_classes)

    @property
    def row_width(self) -> int:
        return ACTIVATIONS + self.scaling.shape[1]

    def scores(self, X: Input) -> Tensor:
        names = X.schema.names if isinstance(X, Rows) else None
        X = numeric(X)
        if X.ndim != 2 or X.shape[1] != self.n_features:
            raise ValueError(f"X must have the shape [rows, {self.n_features}], not {list(X.shape)}.")
        inputs = self.inputs(X)
        if not torch.compiler.is_compiling():
            refuse_infinity(inputs, self.inputs.columns, names)
        found = run_network(self.network, scaled(inputs, self.scaling))
        if self.n_classes:
            return as_logits(found)[:, : self.n_classes].softmax(1)
        return found * self.target[0] + self.target[1]

    def check_columns(self, n_categories: list[int]) -> None:
        require(self.n_features == len(n_categories), "the columns do not match the model")

    def check_savable(self) -> None:
        if _default_layers(self.network) is None:
            super().check_savable()

    def state(self) -> dict[str, Any]:
        network = _default_layers(self.network) or self.network
        about = {"network": network, "n_features": self.n_features, "n_classes": self.n_classes}
        return {"kind": self.kind, **about, **self.inputs._buffers, **self._buffers}

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> Self:
        inputs = Inputs.from_state(state)
        network = state["network"]
        n_inputs = len(inputs.columns)
        n_features = int(state["n_features"])
        n_classes = int(state["n_classes"])
        inputs.check_columns(n_features)
        require(n_classes >= 0, "the number of classes is negative")
        scaling = require_numbers(state["scaling"], "scaling", 3, n_inputs)
        require((scaling[2] > 0).all(), "an input's spread is not positive")
        if not isinstance(network, nn.Module):
            network = _default_network(network, n_inputs, max(1, n_classes))
        return cls(network, inputs, scaling, require_numbers(state["target"], "target", 2), (n_features, n_classes))


def _default_layers(network: nn.Module) -> dict[str, Any] | None:
    """Return the parameters of a network that is one plain hidden layer, as the default one is; else None."""
    parts = list(network.modules())
    if [type(part) for part in parts] != [nn.Sequential, nn.Linear, nn.ReLU, nn.Linear]:
        return None
    hooked = any(hooks for part in parts for name, hooks in vars(part).items() if name.endswith("_hooks"))
    if hooked or list(network.state_dict()) != ["0.weight", "0.bias", "2.weight", "2.bias"]:
        return None
    return {"hidden": dict(parts[1]._parameters), "last": dict(parts[3]._parameters)}


def _default_network(layers: dict[str, Any], n_inputs: int, n_outputs: int) -> nn.Module:
    """Check and rebuild the network of `_default_layers`."""
    dtype = layers["hidden"]["weight"].dtype
    n_hidden = len(layers["hidden"]["weight"])
    built = []
    require(dtype in (torch.float32, torch.float64), "a layer has the wrong type")
    for name, shape in (("hidden", (n_hidden, n_inputs)), ("last", (n_outputs, n_hidden))):
        weight = layers[name]["weight"]
        bias = layers[name]["bias"]
        require_tensor(weight, "weight", dtype, *shape)
        require_tensor(bias, "bias", dtype, shape[0])
        built.append(layer := linear_layer(weight, bias).requires_grad_())
        if isinstance(weight, nn.Parameter):  # from a pickle, where it may be frozen, or known to an optimizer
            layer.weight = weight
            layer.bias = bias
    return nn.Sequential(built[0], nn.ReLU(), built[1])


def refuse_infinity(inputs: Tensor, columns: Tensor, names: list[Any] | None = None) -> None:
    """Raise if `inputs` [rows, columns] hold infinity, of which a network would silently make NaN."""
    if (infinite := inputs.isinf().any(0)).any():
        feature = int(columns[infinite][0])
        name = feature if names is None else names[feature]
        raise ValueError(f"Column {name!r} holds infinity, which a network cannot take. Clip it, or use NaN.")


def scaled(X: Tensor, scaling: Tensor) -> Tensor:
    """Fill in and standardise `X` [..., rows, inputs] by `scaling` [..., 3, inputs]."""
    filler, shift, spread = (part.unsqueeze(-2) for part in scaling.unbind(-2))
    return (torch.where(X == X, X, filler) - shift) / spread


def network_dtype(network: nn.Module) -> torch.dtype:
    """Return the dtype that a network takes."""
    return next((part.dtype for part in network.parameters() if part.is_floating_point()), torch.float32)


def run_network(network: nn.Module, X: Tensor) -> Tensor:
    """Return a network's outputs as float64 [rows, outputs]."""
    with torch.autocast(X.device.type, enabled=False):
        found = network(X.to(network_dtype(network)))
    if isinstance(found, Tensor) and not torch.compiler.is_compiling() and len(X) == 1 and found.ndim < 2:
        found = found.reshape(1, -1)  # a module that ends in squeeze() has dropped the row's axis
    if not isinstance(found, Tensor) or found.ndim not in (1, 2) or found.shape[0] != X.shape[0]:
        got = list(found.shape) if isinstance(found, Tensor) else type(found).__name__
        raise ValueError(f"The module must return one tensor, [rows] or [rows, outputs], but returned {got}.")
    return (found[:, None] if found.ndim == 1 else found).double()


def as_logits(found: Tensor) -> Tensor:
    """Return a logit for each class along the last axis, where a single one is that of the second class."""
    return torch.cat([torch.zeros_like(found), found], -1) if found.shape[-1] == 1 else found

"""A torch network as a model."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from torch_boost.data.rows import Input, Rows, numeric
from torch_boost.data.sparse import Matrix
from torch_boost.models.base import Model, require, require_numbers, require_tensor
from torch_boost.models.linear import Inputs, restored_layer

ACTIVATIONS = 2048  # a guess at the numbers that a network holds for each row, which sets the rows in a chunk


class NetworkModel(Model):
    """A model that holds a network, which is always in evaluation mode."""

    foreign = True
    n_features: int

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def _checked(self, X: Input) -> Matrix:
        X = numeric(X)
        if X.ndim != 2 or X.shape[1] != self.n_features:
            raise ValueError(f"X must have the shape [rows, {self.n_features}], not {list(X.shape)}.")
        return X

    def check_savable(self) -> None:
        raise TypeError("A network's code cannot be stored as tensors. Use pickle, or save module_.state_dict().")


class Net(NetworkModel, kind="net"):
    """The network runs in its own precision. Gradients pass through it.

    It is a user's, or the default of formats 1 and 2. Only that one is stored as tensors.
    """

    foreign = False
    scaling: Tensor  # [3, inputs]: what stands for a missing value, what is subtracted, and what is divided by
    target: Tensor  # [2]: what a regressor's output is multiplied by, and what is then added

    def __init__(
        self, network: nn.Module, inputs: Inputs, scaling: Tensor, target: Tensor, n_features: int, n_classes: int
    ) -> None:
        """`n_classes` is 0 for regression."""
        super().__init__()
        self.network = network.eval()
        self.inputs = inputs
        self.n_features = n_features
        self.n_classes = n_classes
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
        X = self._checked(X)
        inputs = self.inputs(X)
        if not torch.compiler.is_compiling():
            refuse_infinity(inputs, self.inputs.columns, names)

        outputs = run_network(self.network, scaled(inputs, self.scaling))
        return network_scores(outputs, self.n_classes, self.target)

    def check_columns(self, n_categories: list[int]) -> None:
        require(self.n_features == len(n_categories), "the columns do not match the model")

    def check_savable(self) -> None:
        if _default_layers(self.network) is None:
            super().check_savable()

    def state(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "network": _default_layers(self.network) or self.network,
            "n_features": self.n_features,
            "n_classes": self.n_classes,
            **self.inputs._buffers,
            **self._buffers,
        }

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> Self:
        n_features = int(state["n_features"])
        n_classes = int(state["n_classes"])
        require(n_classes >= 0, "the number of classes is negative")

        inputs = Inputs.from_state(state)
        inputs.check_columns(n_features)
        n_inputs = len(inputs.columns)
        scaling = require_numbers(state["scaling"], "scaling", 3, n_inputs)
        require((scaling[2] > 0).all(), "an input's spread is not positive")
        target = require_numbers(state["target"], "target", 2)

        network = state["network"]
        if not isinstance(network, nn.Module):
            network = _default_network(network, n_inputs, max(1, n_classes))
        return cls(network, inputs, scaling, target, n_features, n_classes)


def net_of_state_dict(state_dict: dict[str, Tensor], prefix: str, n_features: int, n_classes: int) -> Net:
    """Return the default network of formats 1 and 2, from the entries of its `state_dict`."""

    def entries(owner: str, *names: str) -> dict[str, Tensor]:
        return {name: state_dict[prefix + owner + name].clone() for name in names}

    layers = {"hidden": entries("network.0.", "weight", "bias"), "last": entries("network.2.", "weight", "bias")}
    state = entries("", "scaling", "target") | entries("inputs.", "columns", "category")
    return Net._rebuilt({**state, "network": layers, "n_features": n_features, "n_classes": n_classes})


def _default_layers(network: nn.Module) -> dict[str, Any] | None:
    """Return the parameters of a network that is one plain hidden layer, as the earlier default; else None."""
    modules = list(network.modules())
    if [type(module) for module in modules] != [nn.Sequential, nn.Linear, nn.ReLU, nn.Linear]:
        return None
    if any(map(has_hooks, modules)) or list(network.state_dict()) != ["0.weight", "0.bias", "2.weight", "2.bias"]:
        return None
    _, hidden, _, last = modules
    return {"hidden": dict(hidden._parameters), "last": dict(last._parameters)}


def has_hooks(module: nn.Module) -> bool:
    """Say whether code has been attached to `module` itself."""
    return any(hooks for name, hooks in vars(module).items() if name.endswith("_hooks"))


def _default_network(layers: dict[str, Any], n_inputs: int, n_outputs: int) -> nn.Module:
    """Check and rebuild the network of `_default_layers`."""
    dtype = layers["hidden"]["weight"].dtype
    require(dtype in (torch.float32, torch.float64), "a layer has the wrong type")

    def layer(name: str, n_in: int, n_out: int) -> nn.Linear:
        weight = layers[name]["weight"]
        bias = layers[name]["bias"]
        require_tensor(weight, "weight", dtype, n_out, n_in)
        require_tensor(bias, "bias", dtype, n_out)
        return restored_layer(weight, bias, trainable=True)

    n_hidden = len(layers["hidden"]["weight"])
    return nn.Sequential(layer("hidden", n_inputs, n_hidden), nn.ReLU(), layer("last", n_hidden, n_outputs))


def refuse_infinity(inputs: Tensor, columns: Tensor, names: list[Any] | None = None) -> None:
    """Raise if `inputs` [rows, columns] hold infinity, of which a network would silently make NaN."""
    has_infinity = inputs.isinf().any(0)
    if has_infinity.any():
        feature = int(columns[has_infinity][0])
        name = feature if names is None else names[feature]
        raise ValueError(f"Column {name!r} holds infinity, which a network cannot take. Clip it, or use NaN.")


def scaled(X: Tensor, scaling: Tensor) -> Tensor:
    """Fill in and standardise `X` [..., rows, inputs] by `scaling` [..., 3, inputs]."""
    filler, shift, spread = scaling.unsqueeze(-2).unbind(-3)
    return (torch.where(X == X, X, filler) - shift) / spread


def network_dtype(network: nn.Module) -> torch.dtype:
    """Return the dtype that a network takes."""
    dtypes = (parameter.dtype for parameter in network.parameters() if parameter.is_floating_point())
    return next(dtypes, torch.float32)


def run_network(network: nn.Module, X: Tensor) -> Tensor:
    """Return a network's outputs as float64 [rows, outputs]."""
    with torch.autocast(X.device.type, enabled=False):
        outputs = network(X.to(network_dtype(network)))
    if not isinstance(outputs, Tensor):
        raise _wrong_output(type(outputs).__name__)

    if not torch.compiler.is_compiling() and len(X) == 1 and outputs.ndim < 2:
        outputs = outputs.reshape(1, -1)  # a module that ends in squeeze() has dropped the row's axis
    if outputs.ndim not in (1, 2) or outputs.shape[0] != X.shape[0]:
        raise _wrong_output(list(outputs.shape))
    if outputs.ndim == 1:
        outputs = outputs[:, None]
    return outputs.double()


def _wrong_output(returned: object) -> ValueError:
    return ValueError(f"The module must return one tensor, [rows] or [rows, outputs], but returned {returned}.")


def network_scores(outputs: Tensor, n_classes: int, target: Tensor) -> Tensor:
    """Return class probabilities or, if `n_classes` is 0, the outputs scaled and shifted by `target` [2]."""
    if n_classes:
        return as_logits(outputs)[:, :n_classes].softmax(1)
    return outputs * target[0] + target[1]


def as_logits(outputs: Tensor) -> Tensor:
    """Return a logit for each class along the last axis, where a single output is that of the second class."""
    if outputs.shape[-1] == 1:
        return torch.cat([torch.zeros_like(outputs), outputs], -1)
    return outputs

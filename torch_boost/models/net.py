"""A torch network as a model."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from torch_boost.data.rows import Input, Rows, numeric
from torch_boost.data.sparse import Matrix
from torch_boost.models.base import Model
from torch_boost.models.checks import require, require_numbers, require_tensor
from torch_boost.models.inputs import Inputs
from torch_boost.models.linear import restored_layer

ACTIVATIONS = 2048  # a guess at the numbers that a network holds for each row, which sets the rows in a chunk


class NetworkModel(Model):
    """A model that holds a network, which is always in evaluation mode."""

    foreign = True

    def __init__(self, network: nn.Module, n_features: int) -> None:
        super().__init__()
        self.network = network.eval()
        self.n_features = n_features

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def _checked(self, X: Input) -> Matrix:
        X = numeric(X)
        if X.ndim != 2 or X.shape[1] != self.n_features:
            raise ValueError(f"X must have the shape [rows, {self.n_features}], not {list(X.shape)}.")
        return X

    def check_savable(self) -> None:
        raise TypeError("A network's code cannot be stored as tensors. Use pickle, or save module_.state_dict().")


class FittedNet(NetworkModel):
    """A network that `fit` trained, whose outputs are logits or a scaled target. Gradients pass through it."""

    foreign = False
    target: Tensor  # [2]: what a regressor's output is multiplied by, and what is then added

    def __init__(self, network: nn.Module, target: Tensor, n_features: int, n_classes: int) -> None:
        """`n_classes` is 0 for regression."""
        super().__init__(network, n_features)
        self.n_classes = n_classes
        self.register_buffer("target", target)

    @property
    def n_outputs(self) -> int:
        return max(1, self.n_classes)

    def check_columns(self, n_categories: list[int]) -> None:
        require(self.n_features == len(n_categories), "the columns do not match the model")

    def check_savable(self) -> None:
        if self._network_state() is None:
            super().check_savable()

    def _network_state(self) -> dict[str, Any] | None:
        """Return the network as tensors, or None if it holds a user's code."""
        raise NotImplementedError

    def state(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "network": self._network_state() or self.network,
            "target": self.target,
            "n_features": self.n_features,
            "n_classes": self.n_classes,
        }

    @staticmethod
    def _checked_task(state: dict[str, Any]) -> tuple[Tensor, int, int]:
        """Check and return a state's `target`, `n_features` and `n_classes`."""
        n_classes = int(state["n_classes"])
        require(n_classes >= 0, "the number of classes is negative")
        return require_numbers(state["target"], "target", 2), int(state["n_features"]), n_classes


class Net(FittedNet, kind="net"):
    """A user's network, which runs in its own precision; or the default of formats 1 and 2, one plain hidden layer."""

    scaling: Tensor  # [3, inputs]: what stands for a missing value, what is subtracted, and what is divided by

    def __init__(
        self, network: nn.Module, inputs: Inputs, scaling: Tensor, target: Tensor, n_features: int, n_classes: int
    ) -> None:
        super().__init__(network, target, n_features, n_classes)
        self.inputs = inputs
        self.register_buffer("scaling", scaling)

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

    def _network_state(self) -> dict[str, Any] | None:
        modules = list(self.network.modules())
        if [type(module) for module in modules] != [nn.Sequential, nn.Linear, nn.ReLU, nn.Linear]:
            return None
        if any(map(has_hooks, modules)):
            return None
        if list(self.network.state_dict()) != ["0.weight", "0.bias", "2.weight", "2.bias"]:
            return None
        _, hidden, _, last = modules
        return {"hidden": dict(hidden._parameters), "last": dict(last._parameters)}

    def state(self) -> dict[str, Any]:
        return {**super().state(), **self.inputs._buffers, "scaling": self.scaling}

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> Self:
        target, n_features, n_classes = cls._checked_task(state)

        inputs = Inputs.from_state(state)
        inputs.check_columns(n_features)
        n_inputs = len(inputs.columns)
        scaling = require_numbers(state["scaling"], "scaling", 3, n_inputs)
        require((scaling[2] > 0).all(), "an input's spread is not positive")

        network = state["network"]
        if not isinstance(network, nn.Module):
            network = _plain_network(network, n_inputs, max(1, n_classes))
        return cls(network, inputs, scaling, target, n_features, n_classes)


def has_hooks(module: nn.Module) -> bool:
    """Say whether code has been attached to `module` itself."""
    return any(hooks for name, hooks in vars(module).items() if name.endswith("_hooks"))


def _plain_network(layers: dict[str, Any], n_inputs: int, n_outputs: int) -> nn.Module:
    """Check and rebuild a network of one hidden layer."""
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

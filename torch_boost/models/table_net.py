"""The default network as a model: an encoder, embeddings, and a few layers."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from torch_boost import compat
from torch_boost.data.rows import Input
from torch_boost.data.sparse import Matrix
from torch_boost.models.base import FittedModule
from torch_boost.models.checks import require, require_numbers
from torch_boost.models.linear import restored_layer
from torch_boost.models.net import ACTIVATIONS, FittedNet, Net, has_hooks, network_scores
from torch_boost.models.table_encoder import TableEncoder


class TableNetwork(FittedModule):
    """Maps a table's rows to logits, of which two classes have one, or to a standardised target. All is float64."""

    def __init__(
        self, encoder: TableEncoder, frequencies: Tensor, phases: Tensor, embeddings: Tensor, layers: list[nn.Linear]
    ) -> None:
        """`embeddings` is [codes, size].

        `frequencies` and `phases` [waves, ranked columns] make periodic embeddings: sine waves of each normal score.
        """
        super().__init__()
        self.encoder = encoder
        self.frequencies = _parameter(frequencies)
        self.phases = _parameter(phases)
        self.embeddings = _parameter(embeddings)
        self.layers = nn.ModuleList(layers)

    def forward(self, X: Matrix) -> Tensor:
        numbers, codes = self.encoder(X)
        parts = [numbers] if self.encoder.n_numbers else []
        n_ranked = self.frequencies.shape[1]
        if n_ranked:
            normal_scores = numbers[:, None, -n_ranked:]
            parts.append((normal_scores * self.frequencies + self.phases).sin().flatten(1))
        if len(self.embeddings):
            parts.append(self.embeddings[codes].transpose(1, 2).flatten(1))

        values = torch.cat(parts, 1) if parts else numbers
        *hidden_layers, last_layer = self.layers
        for layer in hidden_layers:
            values = layer(values)
            values = values * (values + 3).clamp(0.0, 6.0) / 6  # hard swish, which ONNX Runtime lacks in float64
        return last_layer(values)

    def state(self) -> dict[str, Any]:
        layers = [dict(layer._parameters) for layer in self.layers]
        return {"encoder": dict(self.encoder._buffers), "layers": layers, **self._parameters}

    @classmethod
    def from_state(cls, state: dict[str, Any], n_outputs: int) -> Self:
        """Check and rebuild what `state` returned."""
        encoder = TableEncoder.from_state(state["encoder"])
        frequencies = require_numbers(state["frequencies"], "frequencies", None, len(encoder.ranked_columns))
        phases = require_numbers(state["phases"], "phases", *frequencies.shape)
        embeddings = require_numbers(state["embeddings"], "embeddings", encoder.n_codes, None)

        width = encoder.n_numbers + frequencies.numel() + len(encoder.categorical_columns) * embeddings.shape[1]
        layers = []
        for layer in state["layers"]:
            weight = require_numbers(layer["weight"], "weight", None, width)
            width = len(weight)
            layers.append(restored_layer(weight, require_numbers(layer["bias"], "bias", width), trainable=True))
        require(layers and width == n_outputs, "the classes do not match the network")
        return cls(encoder, frequencies, phases, embeddings, layers)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        # The table decides these sizes, so two fits with the same arguments need not agree.
        for name in ("frequencies", "phases", "embeddings", "layers.0.weight"):
            parameter = self.get_parameter(name)
            if prefix + name in state_dict and state_dict[prefix + name].shape != parameter.shape:
                parameter.data = parameter.new_empty(state_dict[prefix + name].shape)
        self.get_submodule("layers.0").in_features = self.get_parameter("layers.0.weight").shape[1]  # type: ignore[assignment]
        super()._load_from_state_dict(state_dict, prefix, *rest)


class TableNet(FittedNet, kind="table_net"):
    """The model of `NetClassifier` and `NetRegressor` without a module."""

    network: TableNetwork

    def __init__(self, network: TableNetwork, target: Tensor, n_features: int, n_classes: int, n_epochs: int) -> None:
        """`n_epochs` is the epoch, from 1, whose weights these are."""
        super().__init__(network, target, n_features, n_classes)
        self.n_epochs = n_epochs

    @property
    def row_width(self) -> int:
        return ACTIVATIONS + 16 * self.n_features

    def scores(self, X: Input) -> Tensor:
        outputs = self.network(self._checked(X))
        return network_scores(outputs, self.n_classes, self.target)

    def _network_state(self) -> dict[str, Any] | None:
        plain_types = (TableNetwork, TableEncoder, nn.ModuleList, nn.Linear)
        is_plain = all(type(module) in plain_types and not has_hooks(module) for module in self.network.modules())
        return self.network.state() if is_plain else None

    def state(self) -> dict[str, Any]:
        return {**super().state(), "n_epochs": self.n_epochs}

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> Self:
        target, n_features, n_classes = cls._checked_task(state)
        network = state["network"]
        if not isinstance(network, nn.Module):
            network = TableNetwork.from_state(network, n_outputs=n_classes if n_classes > 2 else 1)
            network.encoder.check_columns(n_features)
        return cls(network, target, n_features, n_classes, int(state["n_epochs"]))

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        if not compat.load_earlier_network(self, state_dict, prefix, Net.from_state):
            super()._load_from_state_dict(state_dict, prefix, *rest)


def _parameter(values: Tensor) -> nn.Parameter:
    """A pickle's parameters are kept as they are, as an optimizer may know them."""
    return values if isinstance(values, nn.Parameter) else nn.Parameter(values)

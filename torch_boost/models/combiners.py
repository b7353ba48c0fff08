"""The three ways in which a blend combines its members' outputs: fixed weights, a gate, or another model."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from torch_boost.data.rows import Input, Rows, numeric
from torch_boost.data.sparse import Matrix, dense, side_by_side
from torch_boost.models.base import FittedModule, Model
from torch_boost.models.checks import require, require_numbers
from torch_boost.models.chunks import in_chunks
from torch_boost.models.inputs import FiniteInputs
from torch_boost.models.linear import Linear, layer_from_state

GATE_CLIP = 6.0  # the standard deviations at which a gate's inputs are clipped
MIN_PROBABILITY = 1e-15  # so that a member that is sure has a finite logit


class Combiner(FittedModule):
    """Called with the outputs [rows, classes or 1] of the members that it `uses`, and with the rows."""

    row_width = 0
    on_logits = False  # whether it averages logits

    def uses(self, n_members: int) -> Sequence[int]:
        """Return the members whose outputs matter."""
        return range(n_members)

    def member_weights(self, n_members: int, X: Input) -> Tensor:
        """Return each member's overall weight [members] on these rows; NaN if the combiner has no such thing."""
        raise NotImplementedError

    def check(self, n_members: int, n_outputs: int, n_categories: list[int]) -> None:
        """Raise unless a loaded combiner fits these members and this table."""
        raise NotImplementedError

    def state(self) -> dict[str, Any]:
        raise NotImplementedError


class WeightedSum(Combiner):
    """A weighted sum or mean. A mean divides last, so that whole-number weights tie exactly."""

    weights: Tensor  # [members], float64

    def __init__(self, weights: Tensor, mean: bool, on_logits: bool = False) -> None:
        super().__init__()
        self.register_buffer("weights", weights)
        self.mean = mean
        self.on_logits = on_logits
        self._used = _nonzero(weights)

    def uses(self, n_members: int) -> Sequence[int]:
        return self._used

    def is_plain_mean(self) -> bool:
        """Say whether the result is the unweighted mean of all members' outputs."""
        is_mean = self.mean or abs(self.weights.sum() - 1) < 1e-12
        return bool(is_mean and not self.on_logits and (self.weights == self.weights[0]).all())

    def forward(self, outputs: Sequence[Tensor], X: Input) -> Tensor:
        if self.on_logits:
            return self.weighted([as_log_probabilities(output) for output in outputs]).softmax(1)
        return self.weighted(outputs)

    def weighted(self, outputs: Sequence[Tensor]) -> Tensor:
        """Return the sum or mean of one tensor from each member that it `uses`."""
        total = self.weights[self._used[0]] * outputs[0]
        for member, output in zip(self._used[1:], outputs[1:], strict=True):
            total = total + self.weights[member] * output
        return total / self.weights.sum() if self.mean else total

    def member_weights(self, n_members: int, X: Input) -> Tensor:
        return self.weights

    def check(self, n_members: int, n_outputs: int, n_categories: list[int]) -> None:
        require(len(self.weights) == n_members, "weights and members differ in number")

    def state(self) -> dict[str, Any]:
        return {"kind": "weights", "weights": self.weights, "mean": self.mean, "on_logits": self.on_logits}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "WeightedSum":
        weights = require_numbers(state["weights"], "weights", None)
        require((weights >= 0).all() and (weights.any() or not state["mean"]), "a weight is negative, or all are zero")
        require(weights.sum().isfinite(), "the weights' sum overflows")
        return cls(weights, bool(state["mean"]), bool(state.get("on_logits")))

    def _load_from_state_dict(self, *arguments: Any) -> None:
        super()._load_from_state_dict(*arguments)
        self._used = _nonzero(self.weights)


def as_log_probabilities(probabilities: Tensor) -> Tensor:
    """Return finite logits whose softmax is `probabilities`."""
    return probabilities.clamp(min=MIN_PROBABILITY).log()


def _nonzero(weights: Tensor) -> list[int]:
    """Return the members that have weight, or else the first, which gives the output its shape."""
    return weights.nonzero()[:, 0].tolist() or [0]


class Gate(Combiner):
    """One hidden layer reads the standardised row, and a softmax gives each member's weight for it."""

    scaling: Tensor  # [2, inputs]: what is subtracted, and what is divided by

    def __init__(self, features: FiniteInputs, scaling: Tensor, hidden: nn.Linear, last: nn.Linear) -> None:
        super().__init__()
        self.features = features
        self.hidden = hidden
        self.last = last
        self.register_buffer("scaling", scaling)
        self.row_width = 4 * len(features) + 2 * len(hidden.bias)

    def inputs(self, X: Matrix) -> Tensor:
        """Return what the hidden layer reads [rows, inputs]."""
        standardised = (self.features(X) - self.scaling[0]) / self.scaling[1]
        return standardised.clamp(-GATE_CLIP, GATE_CLIP)

    def gates(self, inputs: Tensor) -> Tensor:
        """Return the members' weights [rows, members]."""
        return self.last(self.hidden(inputs).relu()).softmax(1)

    def row_weights(self, X: Input) -> Tensor:
        """Return the members' weights [rows, members] for a table."""
        return in_chunks(X, self.row_width, lambda rows: self.gates(self.inputs(numeric(rows))))

    def forward(self, outputs: Sequence[Tensor], X: Input) -> Tensor:
        return (torch.stack(list(outputs), 1) * self.row_weights(X)[..., None]).sum(1)

    def member_weights(self, n_members: int, X: Input) -> Tensor:
        return self.row_weights(X).mean(0)

    def check(self, n_members: int, n_outputs: int, n_categories: list[int]) -> None:
        require(len(self.last.bias) == n_members, "the gate and the members differ in number")
        self.features.check_columns(len(n_categories))

    def state(self) -> dict[str, Any]:
        return {
            "kind": "gate",
            "scaling": self.scaling,
            **self.features._buffers,
            "hidden": dict(self.hidden._parameters),
            "last": dict(self.last._parameters),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Gate":
        features = FiniteInputs.from_state(state)
        scaling = require_numbers(state["scaling"], "scaling", 2, len(features))
        require((scaling[1] > 0).all(), "a spread is not positive")
        hidden = layer_from_state(state["hidden"], len(features))
        last = layer_from_state(state["last"], len(hidden.bias))
        return cls(features, scaling, hidden, last)


class Stacker(Combiner):
    """A model of the `stacked` outputs."""

    def __init__(self, final: Model, passthrough: bool) -> None:
        super().__init__()
        self.final = final
        self.passthrough = passthrough
        self.row_width = final.row_width

    def forward(self, outputs: Sequence[Tensor], X: Input) -> Tensor:
        values = stacked(outputs, X if self.passthrough else None)
        if self.passthrough and isinstance(X, Rows) and self._has_foreign_model():
            return self.final.scores(passed_through(values, X))
        return self.final.scores(values)

    def _has_foreign_model(self) -> bool:
        return any(getattr(module, "foreign", False) for module in self.modules())

    def member_weights(self, n_members: int, X: Input) -> Tensor:
        width = stacked_width(self.final.n_outputs)
        n_stacked = n_members * width
        if isinstance(self.final, Linear):
            coefficients = torch.from_numpy(self.final.coef_).reshape(width, -1)[:, :n_stacked]
            by_member = coefficients.unflatten(1, (n_members, width))
            return by_member.diagonal(0, 0, 2).mean(1)  # from each class to itself

        importances = self.final.importances()
        if importances is None:
            return torch.full((n_members,), torch.nan, dtype=torch.float64, device="cpu")
        return importances[:n_stacked].view(n_members, width).sum(1)

    def check(self, n_members: int, n_outputs: int, n_categories: list[int]) -> None:
        require(self.final.n_outputs == n_outputs, "the final model and the members differ in their outputs")
        final_n_categories = [0] * (n_members * stacked_width(n_outputs))
        if self.passthrough:
            final_n_categories += n_categories
        self.final.check_columns(final_n_categories)

    def state(self) -> dict[str, Any]:
        return {"kind": "stacker", "final": self.final.state(), "passthrough": self.passthrough}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Stacker":
        return cls(Model.from_state(state["final"]), bool(state["passthrough"]))


def stacked_width(n_outputs: int) -> int:
    """Return the columns that each member gives the final model. Of two classes, the first says nothing new."""
    return 1 if n_outputs == 2 else n_outputs


def stacked(outputs: Sequence[Tensor], X: Input | None) -> Matrix:
    """Return the members' outputs side by side, and then any features [rows, columns]."""
    columns = torch.cat([output[:, -stacked_width(output.shape[1]) :] for output in outputs], 1)
    return columns if X is None else side_by_side(columns, numeric(X))


def passed_through(values: Matrix, X: Rows) -> Rows:
    """Return the `stacked` values as rows. If `X` has names, a third-party estimator can read its columns as given."""
    n_stacked = values.shape[1] - X.shape[1]
    schema = X.schema.after_numbers(n_stacked)
    rows = Rows(values, schema, values.device, values)

    names = X.schema.names
    if not names or not all(isinstance(name, str) for name in names):
        return rows

    features = X.as_given(torch.arange(len(names), device="cpu"))
    if not isinstance(features, pd.DataFrame):
        features = pd.DataFrame(dense(values)[:, n_stacked:].numpy(force=True), columns=names)
    outputs = dense(values, columns=torch.arange(n_stacked, device=values.device))
    output_frame = pd.DataFrame(outputs.numpy(force=True)).add_prefix(_unused_prefix(names))
    frame = pd.concat([output_frame, features.reset_index(drop=True)], axis="columns")
    return rows.with_original(frame.set_axis(features.index))


def _unused_prefix(names: Sequence[Any]) -> str:
    """Return a prefix for the outputs' columns that none of the features' `names` starts with."""
    prefix = "output_"
    while any(str(name).startswith(prefix) for name in names):
        prefix = f"_{prefix}"
    return prefix


def combiner_from_state(state: dict[str, Any]) -> Combiner:
    """Check and rebuild what a combiner's `state` returned."""
    builders = {"weights": WeightedSum.from_state, "gate": Gate.from_state, "stacker": Stacker.from_state}
    kind = state["kind"]
    require(kind in builders, f"it combines its members by {kind!r}, which is unknown")
    return builders[kind](state)

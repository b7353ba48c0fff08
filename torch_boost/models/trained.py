"""Models that were trained elsewhere, fitted to a blend's classes and categories."""

from typing import Any

import torch
from torch import Tensor, nn

from torch_boost.data import ragged
from torch_boost.data.rows import Input, numeric
from torch_boost.data.sparse import dense
from torch_boost.models.base import Model
from torch_boost.models.checks import require, require_tensor
from torch_boost.models.net import ACTIVATIONS, NetworkModel, as_logits, run_network


class TrainedNet(NetworkModel, kind="trained_net"):
    """A user's network whose `output` is "logits", "proba" or "values"."""

    columns: Tensor  # [inputs]: the features that it reads

    def __init__(self, network: nn.Module, output: str, n_outputs: int, columns: Tensor, n_features: int) -> None:
        super().__init__(network, n_features)
        self.output = output
        self._n_outputs = n_outputs
        self.register_buffer("columns", columns)

    @property
    def n_outputs(self) -> int:
        return self._n_outputs

    @property
    def row_width(self) -> int:
        return ACTIVATIONS + len(self.columns)

    def scores(self, X: Input) -> Tensor:
        X = self._checked(X)
        outputs = run_network(self.network, dense(X, columns=self.columns))  # a copy, as a network may work in place
        if self.output == "logits":
            outputs = as_logits(outputs).softmax(1)
        elif self.output == "proba" and outputs.shape[1] == 1:
            outputs = torch.cat([1 - outputs, outputs], 1)
        if not torch.compiler.is_compiling() and not outputs.isfinite().all():
            raise ValueError("The trained network returned NaN or infinity. Does X have missing values?")
        return outputs

    def state(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "network": self.network,
            "output": self.output,
            "n_outputs": self.n_outputs,
            "columns": self.columns,
            "n_features": self.n_features,
        }

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> "TrainedNet":
        n_features = state.get("n_features", len(state["columns"]))
        return cls(state["network"], state["output"], state["n_outputs"], state["columns"], n_features)


class Aligned(Model, kind="aligned"):
    """A model whose classes, or whose codes for text categories, are not the blend's."""

    sources: Tensor  # [the blend's outputs], int64: the model's output for each, or -1 for a class that it lacks
    n_codes: Tensor  # [features], int64: the blend's categories in a column that is recoded, or 0
    codes: Tensor  # float64: for each such column in turn, the model's code for each; NaN if it has none
    n_categories: Tensor  # [features], int64: the model's own

    def __init__(self, model: Model, sources: Tensor, n_codes: Tensor, codes: Tensor, n_categories: Tensor) -> None:
        super().__init__()
        self.model = model
        self.register_buffer("sources", sources)
        self.register_buffer("n_codes", n_codes)
        self.register_buffer("codes", codes)
        self.register_buffer("n_categories", n_categories)

    @property
    def n_outputs(self) -> int:
        return len(self.sources)

    @property
    def row_width(self) -> int:
        recoding_width = 4 * len(self.n_codes) if len(self.codes) else 0
        return self.model.row_width + recoding_width

    def scores(self, X: Input) -> Tensor:
        if len(self.codes):
            X = self._recoded(dense(numeric(X)).double())
        scores = self.model.scores(X)[:, self.sources.clamp(min=0)]
        return scores.where(self.sources >= 0, 0.0)

    def _recoded(self, X: Tensor) -> Tensor:
        """Return `X` with the model's own code for each of the blend's categories, and NaN for any other."""
        is_category = (X >= 0) & (self.n_codes > X)
        indices = torch.where(is_category, ragged.starts(self.n_codes) + X, 0.0).long()
        other_cells = torch.where(self.n_codes > 0, torch.nan, X)
        return torch.where(is_category, self.codes[indices], other_cells)

    def importances(self) -> Tensor | None:
        return self.model.importances()

    def check_columns(self, n_categories: list[int]) -> None:
        require(len(n_categories) == len(self.n_codes), "the columns do not match the model")
        self.model.check_columns(self.n_categories.tolist())

    def check_savable(self) -> None:
        self.model.check_savable()

    def state(self) -> dict[str, Any]:
        return {"kind": self.kind, "model": self.model.state(), **self._buffers}

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> "Aligned":
        model = Model.from_state(state["model"])
        sources = state["sources"]
        require_tensor(sources, "sources", torch.int64, None)
        require(len(sources) and (sources < model.n_outputs).all(), "a class is out of range")

        n_codes = state["n_codes"]
        require_tensor(n_codes, "n_codes", torch.int64, None)
        require((n_codes >= 0).all(), "a feature has a negative number of categories")
        require_tensor(state["codes"], "codes", torch.float64, sum(n_codes.tolist()))
        require_tensor(state["n_categories"], "n_categories", torch.int64, len(n_codes))
        return cls(model, sources, n_codes, state["codes"], state["n_categories"])

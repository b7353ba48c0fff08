"""Models that were trained elsewhere, fitted to a blend's classes and categories."""

from typing import Any

import torch
from torch import Tensor, nn

from torch_boost.data import ragged
from torch_boost.data.rows import Input, numeric
from torch_boost.data.sparse import dense
from torch_boost.models.base import Model, require, require_tensor
from torch_boost.models.net import ACTIVATIONS, NetworkModel, as_logits, run_network

_LISTS = ("sources", "n_codes", "codes", "n_categories")


class TrainedNet(NetworkModel, kind="trained_net"):
    """A user's network whose `output` is "logits", "proba" or "values"."""

    columns: Tensor  # [features], all of them

    def __init__(self, network: nn.Module, output: str, n_outputs: int, n_features: int) -> None:
        super().__init__()
        self.network = network.eval()
        self.output = output
        self._n_outputs = n_outputs
        self.register_buffer("columns", torch.arange(n_features, device="cpu"))

    @property
    def n_outputs(self) -> int:
        return self._n_outputs

    @property
    def row_width(self) -> int:
        return ACTIVATIONS + len(self.columns)

    def scores(self, X: Input) -> Tensor:
        found = run_network(self.network, dense(numeric(X)).clone())  # a network may work in place
        if self.output == "logits":
            found = as_logits(found).softmax(1)
        elif self.output == "proba" and found.shape[1] == 1:
            found = torch.cat([1 - found, found], 1)
        if not torch.compiler.is_compiling() and not found.isfinite().all():
            raise ValueError("The trained network returned NaN or infinity. Does X have missing values?")
        return found

    def state(self) -> dict[str, Any]:
        about = {"network": self.network, "output": self.output, "n_outputs": self.n_outputs}
        return {"kind": self.kind, **about, "columns": self.columns}

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> "TrainedNet":
        model = cls(state["network"], state["output"], state["n_outputs"], len(state["columns"]))
        model.columns = state["columns"]  # on their device
        return model


class Aligned(Model, kind="aligned"):
    """A model whose classes, or whose codes for text categories, are not the blend's."""

    sources: Tensor  # [the blend's outputs], int64: the model's output for each, or -1 for a class that it lacks
    n_codes: Tensor  # [features], int64: the blend's categories in a column that is recoded, or 0
    codes: Tensor  # float64: for each such column in turn, the model's code for each; NaN if it has none
    n_categories: Tensor  # [features], int64: the model's own

    def __init__(self, model: Model, sources: Tensor, n_codes: Tensor, codes: Tensor, n_categories: Tensor) -> None:
        super().__init__()
        self.model = model
        for name, tensor in zip(_LISTS, (sources, n_codes, codes, n_categories), strict=True):
            self.register_buffer(name, tensor)

    @property
    def n_outputs(self) -> int:
        return len(self.sources)

    @property
    def row_width(self) -> int:
        return self.model.row_width + 4 * len(self.n_codes) * bool(len(self.codes))

    def scores(self, X: Input) -> Tensor:
        if len(self.codes):
            X = dense(numeric(X)).double()
            known = (X >= 0) & (self.n_codes > X)
            places = torch.where(known, ragged.starts(self.n_codes) + X, 0.0).long()
            X = torch.where(known, self.codes[places], torch.where(self.n_codes > 0, torch.nan, X))
        return self.model.scores(X)[:, self.sources.clamp(min=0)] * (self.sources >= 0)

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
        n_codes = state["n_codes"]
        sources = state["sources"]
        require_tensor(sources, "sources", torch.int64, None)
        require(len(sources) and (sources < model.n_outputs).all(), "a class is out of range")
        require_tensor(n_codes, "n_codes", torch.int64, None)
        require((n_codes >= 0).all(), "a feature has a negative number of categories")
        require_tensor(state["codes"], "codes", torch.float64, sum(n_codes.tolist()))
        require_tensor(state["n_categories"], "n_categories", torch.int64, len(n_codes))
        return cls(model, *(state[name] for name in _LISTS))

"""A fitted scikit-learn-style estimator as a model."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.rows import Input, Rows
from torch_boost.data.table import Schema
from torch_boost.models.base import Model, in_chunks, normalised
from torch_boost.models.ensemble import one_hot
from torch_boost.models.file import schema_from_state, schema_state


class SklearnAdapter(Model, kind="sklearn_adapter"):
    """It runs on the host, on the table as the user gave it. Its outputs are aligned to ours by label."""

    foreign = True
    features: Tensor  # the columns that it was fitted on

    def __init__(
        self, estimator: Any, schema: Schema, features: Tensor, places: dict[Any, int], method: str, original: bool
    ) -> None:
        """`places` gives each label's class, and is empty for regression. `method` names what gives the scores.

        `original` says whether it reads the frame that rows stand for, such as one of Polars, or their converted form.
        """
        super().__init__()
        # In a tuple, since an estimator that is also a module must not be moved or cast with ours.
        self._held = (estimator,)
        self._schema = schema
        self._places = places
        self._method = method
        self._n_outputs = max(places.values(), default=0) + 1
        self._original = original
        self.register_buffer("features", features)

    @property
    def estimator(self) -> Any:
        return self._held[0]

    def stands_for(self, classes: np.ndarray) -> np.ndarray | None:
        """Return the labels that the estimator's 0, 1, 2 and so on mean, or None if it has the `classes` itself."""
        labels = classes[list(self._places.values())]
        return None if labels.tolist() == list(self._places) else labels

    @property
    def n_outputs(self) -> int:
        return self._n_outputs

    def scores(self, X: Input) -> Tensor:
        if self._places and self._method == "predict":
            return one_hot(self.choices(X), self.n_outputs)
        found = torch.tensor(self._call(self._method, X).astype(np.float64), device=self.device).reshape(len(X), -1)
        if not found.isfinite().all():
            raise ValueError(f"{type(self.estimator).__name__}.{self._method} returned NaN or infinity.")
        if self._method == "decision_function" and found.shape[1] == 1:
            found = torch.cat([-found, found], 1)
        columns = self._classes(getattr(self.estimator, "classes_", list(self._places))) if self._places else [0]
        if found.shape[1] != len(columns):
            raise ValueError(
                f"{type(self.estimator).__name__}.{self._method} returned {found.shape[1]} values for each row, "
                f"not {len(columns)}."
            )
        scores = found.new_zeros((len(X), self.n_outputs))
        if self._method == "decision_function":
            scores += found.amin(1, keepdim=True)  # for the classes that it has not seen
        scores[:, columns] = found
        return scores

    def choices(self, X: Input) -> Tensor:
        def choose(rows: Input) -> Tensor:
            distinct, which = np.unique(self._call("predict", rows).ravel(), return_inverse=True)
            return torch.from_numpy(np.array(self._classes(distinct), np.int64)[which]).to(self.device)

        return in_chunks(X, 1, choose)

    def importances(self) -> Tensor | None:
        found = getattr(self.estimator, "feature_importances_", None)
        if found is None or len(found) != len(self.features):
            return None
        own = torch.tensor(np.asarray(found, np.float64), device="cpu")
        return normalised(own.new_zeros(self._schema.n_features).index_copy(0, self.features.cpu(), own))

    def check_savable(self) -> None:
        raise TypeError(f"A {type(self.estimator).__name__} cannot be stored as tensors. Use pickle for this model.")

    def state(self) -> dict[str, Any]:
        about = {"estimator": self.estimator, "places": list(self._places.items()), "method": self._method}
        about["original"] = self._original
        return {"kind": self.kind, "features": self.features, **about, **schema_state(self._schema)}

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> "SklearnAdapter":
        places = dict(state["places"])
        original = state.get("original", False)
        return cls(state["estimator"], schema_from_state(state), state["features"], places, state["method"], original)

    def _call(self, method: str, X: Input) -> np.ndarray:
        rows = X if isinstance(X, Rows) else Rows(X, self._schema, X.device)
        found = getattr(self.estimator, method)(rows.as_given(self.features, self._original))
        return found.detach().cpu().numpy() if isinstance(found, Tensor) else np.asarray(found)

    def _classes(self, labels: Any) -> list[int]:
        labels = np.asarray(labels).tolist()
        if unknown := [label for label in labels if label not in self._places]:
            name = type(self.estimator).__name__
            raise ValueError(f"{name} has the class {unknown[0]!r}, which is not among {list(self._places)}.")
        return [self._places[label] for label in labels]

"""A fitted scikit-learn-style estimator as a model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.containers import with_zeros
from torch_boost.data.rows import Input, Rows
from torch_boost.data.schema import Schema
from torch_boost.models.base import Model, normalised
from torch_boost.models.chunks import in_chunks
from torch_boost.models.ensemble import one_hot
from torch_boost.models.stored_schema import schema_from_state, schema_state


class SklearnAdapter(Model, kind="sklearn_adapter"):
    """It runs on the host, on the table as the user gave it. Its outputs are aligned to ours by label."""

    foreign = True
    features: Tensor  # the columns that it was fitted on

    def __init__(
        self,
        estimator: Any,
        schema: Schema,
        features: Tensor,
        class_indices: dict[Any, int],
        method: str,
        original: bool,
        hidden: Sequence[int] = (),
    ) -> None:
        """`class_indices` maps the estimator's labels to our classes, and is empty for regression.

        `method` names what gives the scores. `original` says whether the estimator reads the user's own frame, such as
        one of Polars, or its converted form. Of the columns that it reads, it gets zeros in those at `hidden`.
        """
        super().__init__()
        # In a tuple, since an estimator that is also a module must not be moved or cast with ours.
        self._held = (estimator,)
        self._schema = schema
        self._class_indices = class_indices
        self._method = method
        self._n_outputs = max(class_indices.values(), default=0) + 1
        self._original = original
        self._hidden = list(hidden)
        self.register_buffer("features", features)

    @property
    def estimator(self) -> Any:
        return self._held[0]

    @property
    def _estimator_name(self) -> str:
        return type(self.estimator).__name__

    def stands_for(self, classes: np.ndarray) -> np.ndarray | None:
        """Return the labels that the estimator's 0, 1, 2 and so on mean, or None if it has the `classes` itself."""
        labels = classes[list(self._class_indices.values())]
        return None if labels.tolist() == list(self._class_indices) else labels

    @property
    def n_outputs(self) -> int:
        return self._n_outputs

    def scores(self, X: Input) -> Tensor:
        if self._class_indices and self._method == "predict":
            return one_hot(self.choices(X), self.n_outputs)

        outputs = self._outputs(X)
        columns = self._output_columns()
        if outputs.shape[1] != len(columns):
            raise ValueError(
                f"{self._estimator_name}.{self._method} returned {outputs.shape[1]} values for each row, "
                f"not {len(columns)}."
            )

        scores = outputs.new_zeros((len(X), self.n_outputs))
        if self._method == "decision_function":
            scores += outputs.amin(1, keepdim=True)  # for the classes that it has not seen
        scores[:, columns] = outputs
        return scores

    def choices(self, X: Input) -> Tensor:
        def choose(rows: Input) -> Tensor:
            labels, label_of_row = np.unique(self._call("predict", rows).ravel(), return_inverse=True)
            classes = np.array(self._classes(labels), np.int64)
            return torch.from_numpy(classes[label_of_row]).to(self.device)

        return in_chunks(X, 1, choose)

    def importances(self) -> Tensor | None:
        reported = getattr(self.estimator, "feature_importances_", None)
        if reported is None or len(reported) != len(self.features):
            return None
        importances = torch.zeros(self._schema.n_features, dtype=torch.float64, device="cpu")
        importances[self.features.cpu()] = torch.tensor(np.asarray(reported, np.float64), device="cpu")
        return normalised(importances)

    def check_savable(self) -> None:
        raise TypeError(f"A {self._estimator_name} cannot be stored as tensors. Use pickle for this model.")

    def state(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "features": self.features,
            "estimator": self.estimator,
            "places": list(self._class_indices.items()),
            "method": self._method,
            "original": self._original,
            "hidden": self._hidden,
            **schema_state(self._schema),
        }

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> "SklearnAdapter":
        return cls(
            estimator=state["estimator"],
            schema=schema_from_state(state),
            features=state["features"],
            class_indices=dict(state["places"]),
            method=state["method"],
            original=state.get("original", False),
            hidden=state.get("hidden", ()),
        )

    def _outputs(self, X: Input) -> Tensor:
        """Return the estimator's scores [rows, its own outputs]."""
        returned = self._call(self._method, X).astype(np.float64)
        outputs = torch.tensor(returned, device=self.device).reshape(len(X), -1)
        if not outputs.isfinite().all():
            raise ValueError(f"{self._estimator_name}.{self._method} returned NaN or infinity.")
        if self._method == "decision_function" and outputs.shape[1] == 1:
            return torch.cat([-outputs, outputs], 1)
        return outputs

    def _output_columns(self) -> list[int]:
        """Return which of our outputs each of the estimator's is."""
        if not self._class_indices:
            return [0]
        return self._classes(getattr(self.estimator, "classes_", list(self._class_indices)))

    def _call(self, method: str, X: Input) -> np.ndarray:
        rows = X if isinstance(X, Rows) else Rows(X, self._schema, X.device)
        table = with_zeros(rows.as_given(self.features, self._original), self._hidden)
        result = getattr(self.estimator, method)(table)
        return result.detach().cpu().numpy() if isinstance(result, Tensor) else np.asarray(result)

    def _classes(self, labels: Any) -> list[int]:
        """Return the index of each label's class."""
        labels = np.asarray(labels).tolist()
        for label in labels:
            if label not in self._class_indices:
                known = list(self._class_indices)
                raise ValueError(f"{self._estimator_name} has the class {label!r}, which is not among {known}.")
        return [self._class_indices[label] for label in labels]

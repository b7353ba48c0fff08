"""Where `predict`, `evaluate` and `report` take a saved model's offset from."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from torch_boost.estimators.base import fitted
from torch_boost.io import Labelled, ModelColumns, Unlabelled
from torch_boost.io.checks import check_offset
from torch_boost.models.gradient_boosting import GradientBoosted

Block = TypeVar("Block", Labelled, Unlabelled)


class OffsetSource:
    """The flag `--offset`: None for the column of the training file, "none" for no offset, or another column."""

    def __init__(self, model: Any, flag: str | None) -> None:
        module = fitted(model).module
        self._model = model
        self._flag = flag
        self._position: int | None = None  # of the model's `offset_column`
        if isinstance(module, GradientBoosted):
            self._position = module.offset_position
            if flag == "none":  # the user has asked for the scores without it
                module.needs_offset = False
        elif flag is not None:
            raise ValueError(f"--offset applies only to gradient boosting, not to this {type(model).__name__}.")

    def columns(self, target: str | None) -> ModelColumns:
        """Return the columns to read from a file."""
        columns = ModelColumns.of_model(self._model, target)
        if self._flag is None:
            name = None if self._position is None else str(self._model.feature_labels_[self._position])
            return replace(columns, offset_feature=name)

        columns = replace(columns, offset=None if self._flag == "none" else self._flag)
        if self._position is None:
            return columns

        label = self._model.feature_labels_[self._position]
        features = {name: reading for name, reading in columns.features.items() if name != str(label)}
        labels = None if columns.labels is None else [other for other in columns.labels if other != label]
        return replace(columns, features=features, labels=labels)

    def for_model(self, rows: Block) -> Block:
        """Return `rows`, which were read by `columns`, with the offset where the model takes it."""
        position = self._position
        if position is None:
            return rows

        X = rows.X
        if self._flag is None:
            if isinstance(X, pd.DataFrame):
                check_offset(X.iloc[:, position])  # which, unlike the model, can name the line
            return rows

        offsets = np.zeros(X.shape[0]) if rows.offset is None else rows.offset.to_numpy(float)
        if isinstance(X, pd.DataFrame):
            X = X.copy(deep=False)
            X.insert(position, self._model.feature_labels_[position], offsets)
        else:
            assert isinstance(X, sparse.csr_matrix), "with --offset, a folder is read into memory"
            X = sparse.hstack([X[:, :position], sparse.csr_matrix(offsets[:, None]), X[:, position:]], "csr")
        return rows._replace(X=X, offset=None)

    def check_scorable(self, rows: Labelled) -> None:
        """Refuse to score `rows` without an offset that the fit had."""
        module = fitted(self._model).module
        if rows.offset is None and isinstance(module, GradientBoosted) and module.needs_offset:
            raise ValueError(
                "This model was fitted with an offset, so its errors without one would be wrong. Name the offset's "
                "column with --offset COLUMN or, if these rows need none, pass --offset none."
            )

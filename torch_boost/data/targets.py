"""Labels as class codes, and numeric targets as float64."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.api.types import infer_dtype
from scipy import sparse
from sklearn.utils import column_or_1d
from torch import Tensor

from torch_boost.data.containers import in_native_order
from torch_boost.data.limits import check_classes
from torch_boost.data.vectors import host_array
from torch_boost.data.weights import row_weights, with_class_weights

# What `infer_dtype` calls a vector of Python objects.
_CONVERTIBLE_OBJECTS = ("integer", "floating", "mixed-integer-float", "boolean")
_NUMERIC_OBJECTS = ("decimal", "integer", "mixed-integer-float")

_LABEL_ADVICE = {"bytes": " Decode them.", "integer": " These do not fit in 64 bits."}


@dataclass(frozen=True)
class Target:
    """The rows' targets and weights, on the CPU."""

    classes: np.ndarray  # sorted, as the user gave them; only those that have weight; none for regression
    y: Tensor  # [rows]: int16 class indices, or float64 for regression; [rows, targets] for several targets
    weights: Tensor  # [rows], float64, in no particular unit
    given_weights: Tensor  # the same before class weights
    name: str | None = None
    given: Any = None  # y in the user's shape and type, for third-party estimators

    @property
    def n_targets(self) -> int:
        return self.y[0].numel()


def make_labels(y: Any, n_rows: int, sample_weight: Any = None, class_weight: Any = None) -> Target:
    """Check and encode a classifier's target and weights."""
    codes, classes = pd.factorize(label_vector(y, n_rows), sort=True)
    check_classes("The target", len(classes), n_rows, "Is it the right column for a classifier?")

    given_weights = row_weights(sample_weight, n_rows)
    weights = given_weights
    if class_weight is not None:
        weights = with_class_weights(given_weights, class_weight, classes, codes)
    if not weights.all():
        classes, codes = _without_weightless_classes(classes, codes, weights)

    return Target(
        classes=classes,
        y=torch.from_numpy(codes.astype(np.int16)),
        weights=torch.from_numpy(weights),
        given_weights=torch.from_numpy(given_weights),
        name=target_name(y),
        given=_as_given(y),
    )


def is_multilabel(y: Any) -> bool:
    """Say whether `y` is a table of several columns."""
    shape = y.shape if hasattr(y, "shape") else host_array(y).shape
    return len(shape) == 2 and shape[1] > 1


def make_multilabel_target(y: Any, n_rows: int, sample_weight: Any = None, class_weight: Any = None) -> Target:
    """Check a table of 0 and 1, with a column for each label. It is held as float64, like several numeric targets."""
    if class_weight is not None:
        raise ValueError(
            "class_weight gives a row the weight of its class, but these rows have several labels. Pass sample_weight, "
            "or a torch loss such as BCEWithLogitsLoss with pos_weight."
        )
    labels = target_columns(y.toarray() if sparse.issparse(y) else y, n_rows)
    is_binary = np.isin(labels, (0, 1)) if labels.dtype.kind in "biuf" else np.zeros(labels.shape, bool)
    if not is_binary.all():
        raise ValueError(
            f"y has several columns, so each must be a label of 0 or 1, but it holds {labels[~is_binary].item(0)!r}. "
            "Use scikit-learn's MultiLabelBinarizer, or its MultiOutputClassifier for columns of classes."
        )
    target = make_regression_target(labels, n_rows, sample_weight, several=True)
    return replace(target, classes=np.array([0, 1], labels.dtype))


def _without_weightless_classes(
    classes: np.ndarray, codes: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Drop the classes whose rows all have weight zero, since such rows count as absent, and renumber the codes."""
    has_weight = np.bincount(codes[weights > 0], minlength=len(classes)) > 0
    new_codes = np.maximum(np.cumsum(has_weight) - 1, 0)  # a dropped class's rows take a neighbour's code
    return classes[has_weight], new_codes[codes]


def make_regression_target(y: Any, n_rows: int, sample_weight: Any = None, several: bool = False) -> Target:
    """Check a regressor's target, or `several` of them, and its weights."""
    values = target_columns(y, n_rows) if several else target_vector(y, n_rows)
    if values.dtype.kind not in "biuf":
        kind = infer_dtype(values.ravel())
        if kind not in _NUMERIC_OBJECTS:
            raise ValueError(f"Unknown label type: a regressor needs numbers, but y holds {kind} values.")

    weights = torch.from_numpy(row_weights(sample_weight, n_rows))
    return Target(
        classes=np.empty(0),
        y=torch.from_numpy(values.astype(np.float64)),
        weights=weights,
        given_weights=weights,
        name=target_name(y),
        given=_as_given(y),
    )


def _as_given(y: Any) -> Any:
    """Return the columns and tables of pandas, Arrow and Polars as they are, and anything else as NumPy."""
    if isinstance(y, pd.Series | pd.DataFrame) or hasattr(y, "to_pandas"):
        return in_native_order(y)
    return host_array(y)


def target_name(y: Any) -> str | None:
    """Return the name of `y` if it is a Series that has one."""
    return str(y.name) if isinstance(y, pd.Series) and y.name is not None else None


def class_codes(y: Any, classes: np.ndarray, n_rows: int) -> Tensor:
    """Return each label's index among `classes`, or -1 where training did not see it."""
    codes, distinct = pd.factorize(label_vector(y, n_rows))
    if isinstance(distinct[0], str) != isinstance(classes[0], str):
        raise ValueError(
            f"y has labels such as {distinct.tolist()[0]!r}, but the model's classes are such as "
            f"{classes.tolist()[0]!r}. Pass them as they were in training."
        )

    index_of = {label: index for index, label in enumerate(classes.tolist())}
    indices = np.array([index_of.get(label, -1) for label in distinct.tolist()])
    return torch.from_numpy(indices[codes])


def encode_target(y: Any, classes: np.ndarray, n_rows: int, n_targets: int = 1) -> Tensor:
    """Return held-out targets as `class_codes` or, for regression, where there are no classes, as float64."""
    if len(classes) and n_targets == 1:
        return class_codes(y, classes, n_rows)

    target = make_multilabel_target(y, n_rows) if len(classes) else make_regression_target(y, n_rows, several=True)
    if target.n_targets != n_targets:
        raise ValueError(f"y has {target.n_targets} column(s), but the model is fitted on {n_targets} target(s).")
    return target.y


def target_vector(y: Any, n_rows: int) -> np.ndarray:
    """Return `y` as a vector with a finite value for each row."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if sparse.issparse(y):
        raise ValueError("y is a sparse matrix; pass a dense vector with one value for each row.")

    vector = column_or_1d(host_array(y), warn=True)
    if len(vector) != n_rows:
        raise ValueError(f"X and y have inconsistent numbers of samples: {n_rows} rows and {len(vector)} labels.")

    missing = pd.isna(vector)
    if missing.any():
        raise ValueError(
            f"y is missing (NaN) in {missing.sum()} row(s), first in row {missing.argmax()}. Drop or fill those rows."
        )

    if vector.dtype == object:
        vector = _with_numeric_dtype(vector)
    if vector.dtype.kind == "f" and np.isinf(vector).any():
        raise ValueError(f"y contains infinity, first in row {np.isinf(vector).argmax()}.")
    return vector


def _with_numeric_dtype(objects: np.ndarray) -> np.ndarray:
    """Return Python objects in a numeric type of NumPy if one holds them all exactly, and else unchanged."""
    if infer_dtype(objects) not in _CONVERTIBLE_OBJECTS:
        return objects
    cells = objects.tolist()
    converted = np.array(cells)
    return converted if converted.tolist() == cells else objects


def target_columns(y: Any, n_rows: int) -> np.ndarray:
    """Return `target_vector`, or one for each of several columns [rows, targets]."""
    if y is not None and not sparse.issparse(y):
        array = host_array(y)
        if array.ndim == 2 and array.shape[1] > 1:
            return np.stack([target_vector(column, n_rows) for column in array.T], 1)
    return target_vector(y, n_rows)


def label_vector(y: Any, n_rows: int) -> np.ndarray:
    """Return `y` as a vector of whole numbers, booleans or strings."""
    labels = target_vector(y, n_rows)
    if labels.dtype.kind == "f":
        fractional = labels != np.floor(labels)
        if fractional.any():
            row = fractional.argmax()
            raise ValueError(
                f"Unknown label type: continuous. y has {labels[row]} in row {row}, but a classifier needs classes: "
                "integers, booleans or strings."
            )
    elif labels.dtype.kind not in "biuU":
        kind = infer_dtype(labels)
        if kind != "string":
            advice = _LABEL_ADVICE.get(kind, "")
            raise ValueError(
                f"Unknown label type: {kind}. Labels must be all integers, all booleans or all strings.{advice}"
            )
    return labels

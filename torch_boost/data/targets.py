"""Labels as class codes, numeric targets as float64, and sample and class weights as one weight per row."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.api.types import infer_dtype
from scipy import sparse
from sklearn.utils import column_or_1d
from torch import Tensor

from torch_boost.data.containers import BEYOND_ARROW, in_native_order, plain_column
from torch_boost.data.limits import MAX_CLASSES, check_distinct

_NUMBERS = ("decimal", "integer", "mixed-integer-float")  # as pandas names Python objects


@dataclass(frozen=True)
class Target:
    """What the rows should be predicted as, and their weights, on the CPU."""

    classes: np.ndarray  # sorted, as the user gave them; only those that have weight; none for regression
    y: Tensor  # [rows]: int16 places among the classes, or float64 values; [rows, targets] for several of those
    weights: Tensor  # [rows], float64, in no particular unit
    given_weights: Tensor  # the same before class weights
    name: str | None = None
    given: Any = None  # y in the user's shape and type, for outside estimators

    @property
    def n_targets(self) -> int:
        return self.y[0].numel()


def make_labels(y: Any, n_rows: int, sample_weight: Any = None, class_weight: Any = None) -> Target:
    """Check and encode a classifier's target and weights."""
    codes, classes = pd.factorize(label_vector(y, n_rows), sort=True)
    check_distinct("The target", len(classes), n_rows, MAX_CLASSES, "Is it the right column for a classifier?")
    weights = given = row_weights(sample_weight, n_rows)
    if class_weight is not None:
        weights = with_class_weights(weights, class_weight, classes, codes)
    if not weights.all():
        # A row of weight zero counts as absent, and so does a class that has only such rows.
        kept = np.bincount(codes[weights > 0], minlength=len(classes)) > 0
        classes = classes[kept]
        codes = np.maximum(np.cumsum(kept) - 1, 0)[codes]
    return Target(
        classes,
        torch.from_numpy(codes.astype(np.int16)),
        torch.from_numpy(weights),
        torch.from_numpy(given),
        target_name(y),
        _as_given(y),
    )


def make_values(y: Any, n_rows: int, sample_weight: Any = None, several: bool = False) -> Target:
    """Check a regressor's target, or `several` of them, and its weights."""
    values = target_columns(y, n_rows) if several else target_vector(y, n_rows)
    if values.dtype.kind not in "biuf" and (kind := infer_dtype(values.ravel())) not in _NUMBERS:
        raise ValueError(f"Unknown label type: a regressor needs numbers, but y holds {kind} values.")
    weights = torch.from_numpy(row_weights(sample_weight, n_rows))
    numbers = torch.from_numpy(values.astype(np.float64))
    return Target(np.empty(0), numbers, weights, weights, target_name(y), _as_given(y))


def _as_given(y: Any) -> Any:
    """Return the columns and tables of pandas, Arrow and Polars as they are, and anything else as NumPy."""
    return in_native_order(y) if isinstance(y, pd.Series | pd.DataFrame) or hasattr(y, "to_pandas") else host_array(y)


def target_name(y: Any) -> str | None:
    """Return the name of a Series."""
    return str(y.name) if isinstance(y, pd.Series) and y.name is not None else None


def class_codes(y: Any, classes: np.ndarray, n_rows: int) -> Tensor:
    """Return each label's place among `classes`, or -1 where training did not see it."""
    codes, distinct = pd.factorize(label_vector(y, n_rows))
    place_of = {label: place for place, label in enumerate(classes.tolist())}
    places = np.array([place_of.get(label, -1) for label in distinct.tolist()])
    if isinstance(distinct[0], str) != isinstance(classes[0], str):
        raise ValueError(
            f"y has labels such as {distinct.tolist()[0]!r}, but the model's classes are such as "
            f"{classes.tolist()[0]!r}. Pass them as they were in training."
        )
    return torch.from_numpy(places[codes])


def encode_target(y: Any, classes: np.ndarray, n_rows: int, n_targets: int = 1) -> Tensor:
    """Return held-out targets as `class_codes` or, without classes, as values."""
    if len(classes):
        return class_codes(y, classes, n_rows)
    target = make_values(y, n_rows, several=True)
    if target.n_targets != n_targets:
        raise ValueError(f"y has {target.n_targets} column(s), but the model is fitted on {n_targets} target(s).")
    return target.y


def host_array(values: Any) -> np.ndarray:
    """Return a column of any library as NumPy."""
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    if isinstance(values, pd.Series) and isinstance(values.dtype, pd.ArrowDtype):
        values = plain_column(values)
    elif hasattr(values, "to_arrow") and str(getattr(values, "dtype", None)) in BEYOND_ARROW:
        values = np.array(values.to_list(), dtype=object)
    array = in_native_order(np.asarray(values))
    if array.dtype.kind == "U" and isinstance(values, list | tuple):  # NumPy would spell NaN and numbers as text
        cells = np.asarray(values, dtype=object)
        return array if infer_dtype(cells.ravel(), skipna=False) == "string" else cells
    return array


def target_vector(y: Any, n_rows: int) -> np.ndarray:
    """Return `y` as a vector with a value for each row."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if sparse.issparse(y):
        raise ValueError("y is a sparse matrix; pass a dense vector with one value for each row.")
    vector = column_or_1d(host_array(y), warn=True)
    if len(vector) != n_rows:
        raise ValueError(f"X and y have inconsistent numbers of samples: {n_rows} rows and {len(vector)} labels.")
    if (missing := pd.isna(vector)).any():
        raise ValueError(
            f"y is missing (NaN) in {missing.sum()} row(s), first in row {missing.argmax()}. Drop or fill those rows."
        )
    if vector.dtype == object and infer_dtype(vector) in ("integer", "floating", "mixed-integer-float", "boolean"):
        plain = np.array(cells := vector.tolist())
        vector = plain if plain.tolist() == cells else vector  # NumPy rounds integers that no one type of its holds
    if vector.dtype.kind == "f" and np.isinf(vector).any():
        raise ValueError(f"y contains infinity, first in row {np.isinf(vector).argmax()}.")
    return vector


def target_columns(y: Any, n_rows: int) -> np.ndarray:
    """Return `target_vector`, or one for each of several columns [rows, targets]."""
    if y is None or sparse.issparse(y) or (table := host_array(y)).ndim != 2 or table.shape[1] < 2:
        return target_vector(y, n_rows)
    return np.stack([target_vector(column, n_rows) for column in table.T], 1)


def label_vector(y: Any, n_rows: int) -> np.ndarray:
    """Return `y` as a vector of integers, booleans or strings."""
    labels = target_vector(y, n_rows)
    if labels.dtype.kind == "f" and (fractional := labels != np.floor(labels)).any():
        raise ValueError(
            f"Unknown label type: continuous. y has {labels[fractional.argmax()]} in row {fractional.argmax()}, but "
            "a classifier needs classes: integers, booleans or strings."
        )
    if labels.dtype.kind not in "biufU" and infer_dtype(labels) != "string":
        kind = infer_dtype(labels)
        advice = {"bytes": " Decode them.", "integer": " These do not fit in 64 bits."}.get(kind, "")
        raise ValueError(
            f"Unknown label type: {kind}. Labels must be all integers, all booleans or all strings.{advice}"
        )
    return labels


def _floats(name: str, given: Any, n_rows: int) -> np.ndarray:
    """Return an argument as a float64 copy. A single number stands for every row."""
    try:
        values = host_array(given).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from error
    return values if values.ndim else np.full(n_rows, values)


def weight_vector(sample_weight: Any, n_rows: int) -> np.ndarray:
    """Return `sample_weight` as a float64 copy [rows], whatever its values."""
    if (weights := _floats("sample_weight", sample_weight, n_rows)).shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows.")
    return weights


def row_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    """Return `sample_weight` as a float64 copy: finite, not negative and not all zero."""
    if sample_weight is None:
        return np.ones(n_rows)
    weights = weight_vector(sample_weight, n_rows)
    for bad, kind in ((np.isnan(weights), "NaN"), (np.isinf(weights), "infinite"), (weights < 0, "negative")):
        if bad.any():
            raise ValueError(f"sample_weight is {kind} in row {bad.argmax()}. Weights must be finite and at least 0.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero. At least one row needs a positive weight.")
    return weights


def row_offsets(offset: Any, n_rows: int, n_outputs: int | None = None) -> np.ndarray:
    """Return `offset` as a finite float64 copy [rows, 1 or outputs]."""
    offsets = _floats("offset", offset, n_rows)
    if offsets.ndim > 2 or len(offsets) != n_rows:
        raise ValueError(f"offset has shape {offsets.shape}, but X has {n_rows} rows.")
    offsets = offsets[:, None] if offsets.ndim == 1 else offsets
    if n_outputs is not None and offsets.shape[1] not in (1, n_outputs):
        raise ValueError(f"offset has {offsets.shape[1]} columns, but a row has {n_outputs} raw score(s).")
    if (bad := ~np.isfinite(offsets).all(1)).any():
        raise ValueError(f"offset is NaN or infinite in row {bad.argmax()}. Drop such rows, as those without exposure.")
    return offsets


def with_class_weights(weights: np.ndarray, class_weight: Any, classes: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return the rows' `weights` times those of their classes, up to a common factor."""
    return _product(weights, class_factors(class_weight, classes, codes, weights)[codes])


def class_factors(class_weight: Any, classes: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weight of each class."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(codes, weights / weights.max(), len(classes))
        return np.where(totals > 0, 1 / np.maximum(totals, 1e-300), 0.0)
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict by label, not {class_weight!r}.")
    labels = classes.tolist()
    # A fold may lack a class, so a spare key is a mistake only while some class has no key.
    if (unknown := set(class_weight) - set(labels)) and set(labels) - set(class_weight):
        name = unknown.pop()
        hint = ' In YAML, quote a label such as "yes" or "1".' * (isinstance(name, int) and isinstance(labels[0], str))
        raise ValueError(f"class_weight names {name!r}, which is not among the classes {labels}.{hint}")
    for label, weight in class_weight.items():
        if not isinstance(weight, Real) or not 0 <= float(weight) < np.inf:
            raise ValueError(f"class_weight for {label!r} is {weight!r}. Weights must be finite and at least 0.")
    return np.array([class_weight.get(label, 1.0) for label in labels], dtype=np.float64)


def _product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Multiply weights up to a common power of two, so that none overflows or vanishes."""
    (first, first_power) = np.frexp(first)
    (second, second_power) = np.frexp(second)
    mantissa = first * second
    power = first_power + second_power
    if not mantissa.any():
        raise ValueError("class_weight leaves every row with zero weight.")
    return np.ldexp(mantissa, np.maximum(power - power[mantissa > 0].max(), -1000))

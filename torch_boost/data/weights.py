"""Sample weights and class weights, checked and combined into one weight per row."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from torch_boost.data.vectors import row_floats

_MIN_EXPONENT = -1000  # of a weight relative to the largest; float64 underflows a little below it


def weight_vector(sample_weight: Any, n_rows: int) -> np.ndarray:
    """Return `sample_weight` as a float64 copy [rows], without checking its values."""
    weights = row_floats("sample_weight", sample_weight, n_rows)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows.")
    return weights


def row_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    """Return `sample_weight` as a float64 copy: finite, not negative and not all zero."""
    if sample_weight is None:
        return np.ones(n_rows)

    weights = weight_vector(sample_weight, n_rows)
    faults = {"NaN": np.isnan(weights), "infinite": np.isinf(weights), "negative": weights < 0}
    for fault, bad in faults.items():
        if bad.any():
            raise ValueError(f"sample_weight is {fault} in row {bad.argmax()}. Weights must be finite and at least 0.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero. At least one row needs a positive weight.")
    return weights


def with_class_weights(weights: np.ndarray, class_weight: Any, classes: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return the rows' `weights` times those of their classes, up to a common factor."""
    factors = class_factors(class_weight, classes, codes, weights)
    return _scaled_product(weights, factors[codes])


def class_weight_for(class_weight: Any, classes: np.ndarray) -> Any:
    """Return `class_weight` for a `Target`'s `classes` alone, from which any class of weight zero is gone."""
    if not isinstance(class_weight, Mapping):
        return class_weight
    return {label: class_weight.get(label, 1.0) for label in classes.tolist()}


def class_factors(class_weight: Any, classes: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weight of each class."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(codes, weights / weights.max(), len(classes))
        return np.where(totals > 0, 1 / np.maximum(totals, 1e-300), 0.0)
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict by label, not {class_weight!r}.")

    labels = classes.tolist()
    _check_class_weight(class_weight, labels)
    return np.array([class_weight.get(label, 1.0) for label in labels], dtype=np.float64)


def _check_class_weight(class_weight: Mapping[Any, Any], labels: list[Any]) -> None:
    unknown_keys = set(class_weight) - set(labels)
    labels_without_key = set(labels) - set(class_weight)
    # A fold may lack a class, so a spare key is a mistake only while some class has no key.
    if unknown_keys and labels_without_key:
        key = unknown_keys.pop()
        message = f"class_weight names {key!r}, which is not among the classes {labels}."
        if isinstance(key, int) and isinstance(labels[0], str):
            message += ' In YAML, quote a label such as "yes" or "1".'
        raise ValueError(message)

    for label, weight in class_weight.items():
        if not isinstance(weight, Real) or not 0 <= float(weight) < np.inf:
            raise ValueError(f"class_weight for {label!r} is {weight!r}. Weights must be finite and at least 0.")


def _scaled_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Multiply weights up to a common power of two, so that none overflows or underflows."""
    left_mantissas, left_exponents = np.frexp(left)
    right_mantissas, right_exponents = np.frexp(right)
    mantissas = left_mantissas * right_mantissas
    exponents = left_exponents + right_exponents
    if not mantissas.any():
        raise ValueError("class_weight leaves every row with zero weight.")

    exponents -= exponents[mantissas > 0].max()
    return np.ldexp(mantissas, np.maximum(exponents, _MIN_EXPONENT))

"""Where XGBoost would predict otherwise than the model does. Each finding names the cause and the way out."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from torch_boost.analysis.shap import has_covers
from torch_boost.data.columns import FLOAT32_INTEGERS
from torch_boost.data.conventions import XGBOOST
from torch_boost.data.sparse import iter_columns
from torch_boost.data.user_warnings import warn
from torch_boost.estimators.fitted import FittedModel
from torch_boost.estimators.table_form import DENSE, SPARSE, SPARSE_WITH_NAN
from torch_boost.export.xgboost_categories import MAX_CODES, Encoding
from torch_boost.export.xgboost_names import has_libsvm_names
from torch_boost.export.xgboost_trees import FLOAT32_MAX, split_conditions, zero_goes_left
from torch_boost.models.splits import Splits
from torch_boost.models.trees import Trees

MAX_NAMED_COLUMNS = 5
HALF_HOUR = 1.8e9  # microseconds; float32 holds a date of our time to about two minutes
MIN_FLOAT32_STEPS = 1000  # between a regressor's lowest and highest predictions
FLOAT64_NOISE = 1e-13  # leaves that differ by less than this fraction of their size are one constant


def expects_sparse_rows(model: FittedModel, splits: Splits, sparse: bool | None) -> bool:
    """Say whether missing values must go the way that zero does. Raise if neither way is surely right."""
    layout = model.table_form.layout
    conventions = model.schema.conventions
    if sparse is not None and not sparse:
        return False
    if conventions is not None and (conventions.library == XGBOOST or conventions.missing is not None):
        return False  # the model itself reads an absent cell as missing
    if layout == SPARSE_WITH_NAN:
        raise ValueError(
            "This model was fitted on a sparse table that also held NaN. It takes an absent cell for 0, and XGBoost "
            "cannot tell one from NaN. Pass sparse=False and give XGBoost only dense rows, or fill in the NaN and fit "
            "again."
        )
    if sparse or layout == SPARSE:
        return True
    if layout == DENSE or _was_fitted_on_a_frame(model):
        return False

    if not np.array_equal(zero_goes_left(splits), splits.missing_left.numpy(force=True)):
        raise ValueError(
            "XGBoost takes an absent cell of a sparse table for missing, where this model takes it for 0. The model "
            "does not say which tables it is for, since it comes from format 1 or 2, it was imported, or a warm start "
            "mixed them. Pass sparse=False for dense rows, or sparse=True for sparse rows without NaN."
        )
    return False


def _was_fitted_on_a_frame(model: FittedModel) -> bool:
    """XGBoost reads every DataFrame as dense."""
    return model.schema.names is not None and not has_libsvm_names(model)


def find_differences(
    model: FittedModel, trees: Trees, encodings: list[Encoding], reference: Any, category_names: bool
) -> Iterator[str]:
    """Yield each reason why XGBoost's predictions would not be the model's."""
    yield from _offset_columns(model)
    yield from _missing_number(model)
    yield from _rounded_thresholds(model, trees.splits)
    if not has_covers(trees):
        yield from _rounded_thresholds_of_format_1(model, trees.splits, reference)
    yield from _recoded_categories(model, trees.splits, encodings)
    yield from _numeric_levels(model, trees.splits)
    if category_names:
        yield from _ambiguous_names(model, trees.splits, encodings)
    if model.is_regression and not model.module.has_link:
        yield from _rounded_predictions(trees)


def _offset_columns(model: FittedModel) -> Iterator[str]:
    positions = list(model.module.offset_weights())
    if positions:
        yield (
            f"XGBoost cannot add the offset_column {_listed(model, positions)} by itself. The file would hold only "
            "the trees, so what that column adds must be passed to XGBoost as base_margin."
        )


def _missing_number(model: FittedModel) -> Iterator[str]:
    conventions = model.schema.conventions
    if conventions is not None and conventions.missing is not None:
        yield (
            f"This model, from {conventions.library}, reads {conventions.missing:g} as missing, which XGBoost's file "
            "cannot say. XGBoost must be given NaN in its place, as model.encode(X) has."
        )


def _numeric_levels(model: FittedModel, splits: Splits) -> Iterator[str]:
    features = sorted(set(model.table_form.numeric_levels or ()) & set(splits.feature.tolist()))
    if features:
        yield (
            f"The columns {_listed(model, features)} are ordered categories of numbers. This model splits them by "
            "their values, but XGBoost would read their codes. Convert them with astype(float), here and for XGBoost, "
            "and fit again."
        )


def _rounded_thresholds(model: FittedModel, splits: Splits) -> Iterator[str]:
    features = splits.feature[splits.needs_float64]  # one for each threshold that needs float64
    if len(features):
        yield (
            f"XGBoost reads values as float32, which may not keep apart the training values beside {len(features):,} "
            f"of the {len(splits.feature):,} thresholds, in the columns {_listed(model, features.unique().tolist())}. "
            "Convert these columns to float32 and fit again; from times and other large numbers, first subtract the "
            "smallest."
        )


def _rounded_thresholds_of_format_1(model: FittedModel, splits: Splits, reference: Any) -> Iterator[str]:
    """Format 1 did not record `needs_float64`, so the `reference` rows must tell, or else the thresholds."""
    thresholds = _thresholds_by_feature(splits)
    if reference is None:
        features = [
            feature
            for feature, values in thresholds.items()
            if _may_need_float64(values, is_date=feature in model.schema.dates)
        ]
        advice = "Pass the training rows as reference= to have that checked."
    else:
        columns = iter_columns(model.rows(reference).values, list(thresholds))
        features = [
            feature
            for feature, column in zip(thresholds, columns, strict=True)
            if _changes_side(column, thresholds[feature])
        ]
        advice = "Convert these columns to float32, shifted if they are large, and fit again."

    if features:
        yield (
            "XGBoost reads values as float32, which may move rows across the thresholds of the columns "
            f"{_listed(model, features)}. {advice}"
        )


def _thresholds_by_feature(splits: Splits) -> dict[int, np.ndarray]:
    """Return each feature's distinct finite thresholds, in ascending order."""
    is_finite = splits.threshold.isfinite()
    features = splits.feature[is_finite].numpy(force=True)
    thresholds = splits.threshold[is_finite].numpy(force=True)
    return {feature: np.unique(thresholds[features == feature]) for feature in np.unique(features).tolist()}


def _may_need_float64(thresholds: np.ndarray, is_date: bool) -> bool:
    if is_date:  # whole days and hours have their midpoints on the half hour
        return bool((thresholds % HALF_HOUR).any())
    return bool(np.abs(thresholds).max() > FLOAT32_INTEGERS)


def _changes_side(column: np.ndarray, thresholds: np.ndarray) -> bool:
    """Say whether XGBoost puts any value between other thresholds than the model does."""
    values = column[np.isfinite(column)]
    rounded = values.clip(-FLOAT32_MAX, FLOAT32_MAX).astype(np.float32)
    conditions = np.sort(split_conditions(thresholds).astype(np.float32))
    return not np.array_equal(thresholds.searchsorted(values), conditions.searchsorted(rounded, "right"))


def _recoded_categories(model: FittedModel, splits: Splits, encodings: list[Encoding]) -> Iterator[str]:
    used = set(splits.feature.tolist())
    features = [
        feature
        for feature, categories in splits.categories_by_feature().items()
        if feature in used and not np.array_equal(encodings[feature].codes, categories.numpy(force=True))
    ]
    if features:
        yield (
            f"XGBoost's categories are whole numbers from 0 to {MAX_CODES - 1:,}, and those of the columns "
            f"{_listed(model, features)} are not, so it would misread them in an array. Give it each category's index "
            "in categories_ in their place, or convert these columns to text and fit again."
        )


def _ambiguous_names(model: FittedModel, splits: Splits, encodings: list[Encoding]) -> Iterator[str]:
    features = [feature for feature in splits.feature.unique().tolist() if encodings[feature].is_ambiguous]
    if features:
        yield (
            "XGBoost 3.2 cuts a pandas frame's categories short where they are not ASCII, and would confuse those of "
            f"the columns {_listed(model, features)}. Give it only Polars frames or model.encode(X), or rename these "
            "categories and fit again."
        )


def warn_of_cut_names(model: FittedModel, splits: Splits, encodings: list[Encoding]) -> None:
    """Say which pandas frames the aliases are for. No file can make XGBoost read, or refuse, the others."""
    used = splits.feature.unique().tolist()
    features = [feature for feature in used if encodings[feature].has_aliases and not encodings[feature].is_ambiguous]
    if features:
        warn(
            f"The columns {_listed(model, features)} have categories that are not ASCII. XGBoost 3.2 reads those from "
            "pandas only if the column's dtype lists exactly the training categories, in the order of categories_, and "
            "otherwise confuses them. It reads Polars frames and model.encode(X) correctly."
        )


def _rounded_predictions(trees: Trees) -> Iterator[str]:
    """Notice targets whose variation is lost beside their size, or that are too small for float32 altogether."""
    n_leaves = trees.leaf_counts().numpy()
    first_leaves = n_leaves.cumsum() - n_leaves
    leaf_values = trees.leaf_values.numpy(force=True)
    by_output = (*trees.shape, -1)
    lowest = np.minimum.reduceat(leaf_values, first_leaves).reshape(by_output).sum(0).ravel()
    highest = np.maximum.reduceat(leaf_values, first_leaves).reshape(by_output).sum(0).ravel()

    spread = highest - lowest
    size = np.maximum(np.abs(lowest), np.abs(highest))
    step = np.spacing(size.clip(max=FLOAT32_MAX / 2).astype(np.float32)).astype(np.float64)
    is_lost = (spread > FLOAT64_NOISE * size) & (spread < MIN_FLOAT32_STEPS * step)
    if is_lost.any():
        output = is_lost.argmax()
        yield (
            f"XGBoost adds up in float32, which is too coarse for predictions near {highest[output]:.6g} that vary by "
            f"at most {spread[output]:.3g}. Standardise y, and fit again."
        )


def _listed(model: FittedModel, features: list[int]) -> str:
    """Name the first few `features`, and count the others."""
    text = ", ".join(repr(model.schema.name_of(feature)) for feature in features[:MAX_NAMED_COLUMNS])
    if len(features) > MAX_NAMED_COLUMNS:
        text += f" and {len(features) - MAX_NAMED_COLUMNS:,} more"
    return text

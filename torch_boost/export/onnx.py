"""A model of trees as an ONNX file: its input, its outputs and its metadata."""

import json
from importlib.util import find_spec
from typing import Any

import numpy as np

from torch_boost.data.schema import is_text
from torch_boost.estimators.base import fitted
from torch_boost.estimators.fitted import FittedModel
from torch_boost.io.atomic import FilePath, replacing
from torch_boost.learners.checks import check_choice
from torch_boost.models.splits import Splits


def to_onnx(model: Any, path: FilePath, *, dtype: str = "float64") -> None:
    """Write a model that is made of trees as an ONNX file, on ONNX's own `TreeEnsemble` operator.

    The file's input `X` [rows, features] takes the numbers that `model.encode` gives. A classifier's outputs are
    `label` and `probabilities`, and a regressor's is `prediction`. This needs the package `onnx`.

    Parameters
    ----------
    model : fitted estimator
        Trees, forests, bagging, AdaBoost, gradient boosting, or a vote or weighted blend of those. The file includes
        the link and any `offset_column`.
    path : str or Path
        The file to write.
    dtype : {"float64", "float32"}
        The type of `X`. Comparisons, sums and outputs are float64 either way.

    Notes
    -----
    The runtime needs version 5 of the `ai.onnx.ml` operators. The file's metadata has three JSON values: `features`
    lists the columns in order, `classes` the labels, and `categories` each text column's numbers. A category that is a
    number is fed as itself. The file checks nothing: an unknown category counts as missing, and a missing offset gives
    NaN.

    These are refused: a network, a gate, a stack's final estimator, a frozen member with its own categories or classes,
    a mean of logits with a member that is not boosted, and a few distributions, such as Weibull. Export those with
    `torch.onnx.export`.

    Examples
    --------
    >>> import tempfile
    >>> import torch_boost as tb
    >>> model = tb.GradientBoostingRegressor(n_estimators=2).fit([[0], [1]], [0.0, 1.0])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tb.to_onnx(model, f"{folder}/model.onnx")
    """
    fitted_model = fitted(model)
    check_choice("dtype", dtype, ("float64", "float32"))
    if find_spec("onnx") is None:
        raise ModuleNotFoundError("to_onnx needs the package onnx: pip install 'torch-boost[onnx]'.", name="onnx")

    contents = _contents(fitted_model, np.dtype(dtype))
    with replacing(path) as scratch:
        scratch.write_bytes(contents)


def _contents(model: FittedModel, dtype: np.dtype) -> bytes:
    from torch_boost.export.onnx_graph import Graph  # these need onnx, which may not be installed
    from torch_boost.export.onnx_scores import NoOperatorError, predicted_class, scores

    graph = Graph(model.schema.n_features, dtype)
    if model.schema.conventions is not None:
        graph.mark_missing(model.schema.conventions, model.schema.categorical)
    try:
        result = scores(graph, model.module)
    except NoOperatorError as error:
        raise ValueError(
            f"to_onnx writes models of trees, but this {model.name} has {error}. Use torch.onnx.export on its "
            "as_module(), which takes any model without third-party members."
        ) from None

    n_outputs = model.module.n_outputs
    if not model.is_regression:
        labels = _labels(model.classes)
        if model.is_multilabel:
            choices = graph.cast(graph.op("Greater", result, 0.5), np.int64)
        else:
            choices = predicted_class(graph, result)
        label_shape = [n_outputs] if model.is_multilabel else []
        graph.output("label", graph.op("Gather", labels, choices), labels.dtype, label_shape)
        graph.output("probabilities", result, np.float64, [n_outputs])
    elif n_outputs == 1 and not model.has_quantile_axis:
        graph.output("prediction", graph.op("Squeeze", result, [1]), np.float64, [])
    else:
        graph.output("prediction", result, np.float64, [n_outputs])
    return graph.serialised(model.name, {key: json.dumps(value) for key, value in _metadata(model).items()})


def _labels(classes: np.ndarray) -> np.ndarray:
    """Return the classes as numbers or as text, which are what ONNX has."""
    return classes if classes.dtype.kind in "biuf" else np.array([str(label) for label in classes], object)


def _metadata(model: FittedModel) -> dict[str, Any]:
    """Return what a program without torch_boost needs to make `X`, and to read the columns of `probabilities`."""
    schema = model.schema
    metadata: dict[str, Any] = {
        "features": [str(schema.name_of(position)) for position in range(schema.n_features)],
        "categories": {str(schema.name_of(position)): codes for position, codes in _text_codes(model).items()},
    }
    if not model.is_regression:
        metadata["classes"] = _labels(model.classes).tolist()
    return metadata


def _text_codes(model: FittedModel) -> dict[int, dict[str, float]]:
    """Return, by column, the number of each text that the trees tell from a missing value. Others may be private."""
    from torch_boost.export.onnx_splits import categories_in_sets

    schema = model.schema
    texts = {position: categories for position, categories in schema.categorical.items() if is_text(categories)}
    codes: dict[int, dict[str, float]] = {position: {} for position in (*texts, *schema.identifiers)}
    for splits in model.module.modules():
        if not isinstance(splits, Splits):
            continue
        for position, indices in categories_in_sets(splits).items():
            if position in texts:
                codes[position] |= {texts[position][index]: index for index in indices.astype(int).tolist()}

    for position, levels in schema.levels.items():
        codes[position] = dict(zip(levels.names, levels.codes.tolist(), strict=True))
    return codes

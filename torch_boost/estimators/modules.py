"""The modules that `as_module` returns."""

from copy import deepcopy

import numpy as np
import torch

from torch_boost.estimators.fitted import FittedModel
from torch_boost.learners.checks import check_choice, check_flag
from torch_boost.models.adaboost import BoostedValues
from torch_boost.models.base import Model
from torch_boost.models.blend import Blend
from torch_boost.models.leaves import LeafNumbers, make_trainable
from torch_boost.models.output import BlendLogits, MarkMissing, Output

_REGRESSOR_OUTPUTS = ("predict", "raw", "leaves")
_CLASSIFIER_OUTPUTS = ("predict", "proba", "logits", "raw", "leaves")


def output_module(model: FittedModel, output: str, trainable: bool, device: torch.device) -> Model:
    """Return the module that gives `output`. It shares the model's tensors, unless it is `trainable`."""
    check_choice("output", output, _REGRESSOR_OUTPUTS if model.is_regression else _CLASSIFIER_OUTPUTS)
    check_flag("trainable", trainable)

    module = _trainable_copy(model, output) if trainable else model.module
    result = _with_output(module, model, output, device)
    schema = model.schema
    if schema.conventions is not None:
        result.register_forward_pre_hook(MarkMissing(schema.conventions, tuple(schema.categorical)), with_kwargs=True)
    return result


def _with_output(module: Model, model: FittedModel, output: str, device: torch.device) -> Model:
    if output == "leaves":
        return LeafNumbers.of(module, model.name)

    labels = model.classes
    if labels.dtype.kind not in "biuf":
        labels = np.arange(len(labels))
    if output == "raw":
        module = _raw_model(module, model.name)

    result = Output(module, output, torch.tensor(labels, device=device))
    result.flat = not model.has_quantile_axis
    return result


def _trainable_copy(model: FittedModel, output: str) -> Model:
    if output == "leaves" or (output == "predict" and not model.is_regression):
        choices = "'predict' or 'raw'" if model.is_regression else "'logits', 'proba' or 'raw'"
        raise ValueError(f"The output {output!r} has no gradient, so it cannot be trainable. Ask for {choices}.")

    with torch.inference_mode(False):
        module = deepcopy(model.module)
        make_trainable(module, not model.is_regression, model.name)
    return module


def _raw_model(module: Model, name: str) -> Model:
    """Return the module that gives the scores before the link."""
    if isinstance(module, BoostedValues):  # whose raw score is the median of its rounds, and not their sum
        return module
    if isinstance(module, Blend) and module.has_link:
        return BlendLogits(module)
    if hasattr(module, "raw_model"):
        return module.raw_model()  # type: ignore[operator]
    if module.has_link:
        raise ValueError(f"This {name} has no module for its raw scores. Ask for 'logits'.")
    return module

"""Importances by feature."""

import pytest

import torch_boost as tb
from tests import zoo


def test_importances_are_named_and_sorted():
    model = zoo.fitted("tree")
    importances = tb.analysis.importances(model)
    assert importances.is_monotonic_decreasing
    assert importances.to_dict() == dict(zip(model.feature_names_in_, model.feature_importances_, strict=True))


def test_a_model_without_importances_is_referred_to_permutation():
    with pytest.raises(tb.analysis.NotApplicableError, match="permutation_importance"):
        tb.analysis.importances(zoo.fitted("net"))

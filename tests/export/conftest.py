import json

import pytest

import torch_boost as tb


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """Export a model, and return the booster that XGBoost reads from the file."""
    xgboost = pytest.importorskip("xgboost")
    path = tmp_path_factory.mktemp("xgboost") / "model.json"

    def exported(model, **options):
        tb.to_xgboost(model, path, **options)
        json.loads(path.read_bytes(), parse_constant=pytest.fail)  # other readers take no NaN or Infinity
        return xgboost.Booster({"nthread": 1}, model_file=path)

    return exported

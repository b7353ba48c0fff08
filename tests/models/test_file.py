"""What a model file leaves out, and states that are too large for its header."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone

import torch_boost as tb
from tests import zoo
from tests.tables import noisy
from torch_boost.models import file

pytestmark = pytest.mark.filterwarnings("error:Column")
BOOSTING = tb.GradientBoostingClassifier(n_estimators=3, min_samples_category=10, random_state=0)


def visits():
    """Each of 100 patients comes twice, which is too often for an identifier and too seldom for a split."""
    values, y = noisy(200)
    X = pd.DataFrame({"patient": [f"patient{row // 2}" for row in range(200)], "x": values[:, 0]})
    return X.assign(ward=np.array(["east", "west"])[y * (values[:, 1] > 0)]), y


@pytest.mark.parametrize(
    "model",
    [
        BOOSTING,
        tb.BaggingClassifier(BOOSTING, 2, bootstrap=False),
        tb.StackingClassifier([("boosting", BOOSTING)], cv=2),
    ],
    ids=["boosting", "bagging", "stacking"],
)
def test_a_file_does_not_list_many_values_that_no_split_uses(model, tmp_path):
    X, y = visits()
    model = clone(model).fit(X, y)
    model.save(tmp_path / "model")
    assert b"patient7" not in (tmp_path / "model").read_bytes()
    assert len(model.categories_[0]) == 100
    np.testing.assert_array_equal(tb.load(tmp_path / "model").predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("name", ["tree", "net", "stacking"])
def test_a_file_lists_the_values_that_a_model_reads(name, tmp_path):
    X, y = visits()
    model = zoo.fit(zoo.NATIVE[name], X, y)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(tb.load(tmp_path / "model").predict_proba(X), model.predict_proba(X))


def test_a_warm_start_finds_the_values_afresh(tmp_path):
    X, y = visits()
    model = clone(BOOSTING).fit(X, y)
    model.save(tmp_path / "model")
    loaded = tb.load(tmp_path / "model")
    for copy in (model, loaded):
        copy.set_params(warm_start=True, n_estimators=6, min_samples_category=1, category_smoothing=0).fit(X, y)
    assert loaded.feature_importances_[0] > 0
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_a_state_beyond_the_limit_of_the_header_is_read_back(tmp_path):
    text = "x" * (file.MAX_HEADER_BYTES + 1)
    file.write_state(tmp_path / "model", {"text": text, "values": torch.ones(2)})
    state = file.read_state(tmp_path / "model")
    assert (len(state["text"]), state["values"].tolist()) == (len(text), [1, 1])


def test_a_header_beyond_the_limit_is_refused_and_the_earlier_file_stays(tmp_path, monkeypatch):
    (tmp_path / "model").write_text("earlier")
    monkeypatch.setattr(file, "MAX_HEADER_STATE", 2 * file.MAX_HEADER_BYTES)
    with pytest.raises(ValueError, match="Use pickle"):
        file.write_state(tmp_path / "model", {"text": "x" * file.MAX_HEADER_BYTES})
    assert (tmp_path / "model").read_text() == "earlier"

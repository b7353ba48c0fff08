"""Files that a release has saved open in every later one. They are never made again: a new format gets a new folder."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import torch_boost as tb
from tests import zoo
from torch_boost.models.base import Model
from torch_boost.models.file import VERSION, read_state

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("format-*/*.safetensors")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_a_released_file_opens_whole(path):
    record = json.loads((path.parent / "expected.json").read_text())
    model = tb.load(path)
    X = pd.DataFrame(record["rows"])
    expected = record["models"][path.stem]
    np.testing.assert_allclose(zoo.outputs(model, X), expected["outputs"], rtol=1e-12, atol=1e-12)
    assert type(model).__name__ == expected["class"]
    for name, value in expected["attributes"].items():
        np.testing.assert_array_equal(np.asarray(getattr(model, name)), value, err_msg=name)


def test_a_released_file_keeps_its_uncertainty():
    folder = FIXTURES / "format-3"
    record = json.loads((folder / "expected.json").read_text())
    X = pd.DataFrame(record["rows"])
    intervals = tb.load(folder / "auto.safetensors").predict_interval(X)
    distribution = tb.load(folder / "distribution.safetensors").predict_distribution(X)
    np.testing.assert_allclose(intervals, record["models"]["auto"]["intervals"], rtol=1e-12)
    np.testing.assert_allclose(distribution.stddev, record["models"]["distribution"]["stddev"], rtol=1e-12)


def test_the_current_format_has_a_file_of_every_kind_of_model():
    states = " ".join(str(read_state(path)) for path in FIXTURES.glob(f"format-{VERSION}/*.safetensors"))
    savable = [kind for kind, cls in Model.kinds.items() if not cls.foreign]
    assert [kind for kind in savable if f"'kind': '{kind}'" not in states] == []

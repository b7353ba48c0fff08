import numpy as np
import pytest

from torch_boost.cli.flags import as_flag
from torch_boost.data.wording import worded_by


@pytest.fixture(autouse=True)
def advice_as_flags():
    """Word the advice as most people meet it, on the command line."""
    with worded_by(as_flag):
        yield


@pytest.fixture
def rows():
    """Three features with many zeros, then a label."""
    X = np.random.default_rng(0).integers(0, 3, (40, 3))
    return np.column_stack([X, X[:, 1] > 0])

import matplotlib
import pytest
from matplotlib import pyplot

import torch_boost as tb
from tests.tables import noisy

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="session")
def boosted():
    """A fitted AdaBoost classifier, with its `X` and `y`."""
    X, y = noisy(100)
    return tb.AdaBoostClassifier(n_estimators=10).fit(X, y), X, y

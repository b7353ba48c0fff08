"""The figures about members draw the numbers that they claim to."""

import numpy as np
import pytest

from tests import zoo
from torch_boost import analysis, plot


def test_the_stacked_bars_end_at_the_average_members_error():
    X, y = zoo.table()
    model = zoo.fitted("regression forest")
    _, spread = plot.ambiguity(model, X, y).axes[0].patches
    assert spread.get_x() + spread.get_width() == pytest.approx(analysis.ambiguity(model, X, y).member_error)


def test_the_grid_is_the_disagreement():
    X, _ = zoo.table()
    model = zoo.fitted("regression forest")
    image = plot.disagreement(model, X).axes[0].images[0]
    np.testing.assert_allclose(image.get_array(), analysis.disagreement(model, X))

"""What all the figures share: users' words as they are, axes of dates, and a given figure to draw on."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.dates import num2date
from matplotlib.figure import Figure

import torch_boost as tb
from tests.plot.pages import FORMULA, LABELS, LONG, SCRIPT, awkward_table, figure_words
from torch_boost import plot


@pytest.mark.filterwarnings("error:.*(collapsed to zero|underscore)")
def test_users_words_stay_text():
    X, y = awkward_table()
    model = tb.AdaBoostClassifier(n_estimators=9, algorithm="real").fit(X, y)
    cut = "startxxxxxxxxx…xxxxxxxxxxend"
    assert {SCRIPT, FORMULA, cut} <= set(figure_words(plot.importances(model)))
    assert {SCRIPT, FORMULA, cut} <= set(figure_words(plot.contributions(model, X)))
    assert {SCRIPT, FORMULA, "$1 to $2", "_a", *LABELS} <= set(figure_words(plot.shape_functions(model, X)))
    assert {FORMULA, "$1 to $2", *LABELS} <= set(
        figure_words(plot.decision_boundary(model, X, y, features=(FORMULA, LONG)))
    )
    assert any(r"($\no$)" in text for text in figure_words(plot.hardest_rows(model, X, y, 30)))
    drawn = " ".join(figure_words(plot.tree(tb.DecisionTreeClassifier(max_depth=3).fit(X, y))))
    assert all(word in drawn for word in (FORMULA, *LABELS))


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_dates_lie_on_an_axis_of_dates(zone):
    X = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=20, tz=zone), "size": np.arange(20) % 3})
    model = tb.AdaBoostClassifier().fit(X, np.arange(20) >= 10)
    plane = plot.decision_boundary(model, X, resolution=4).axes[0]
    assert plane.images[0].get_array()[0].tolist() == [0, 0, 1, 1]
    for ax in (plane, plot.shape_functions(model, X).axes[0]):
        assert str(num2date(np.mean(ax.get_xlim()))).startswith("2020-01-10")


def test_given_axes_or_a_given_figure_leave_pyplot_alone(boosted):
    figure = Figure()
    empty = Figure()
    assert plot.margins(*boosted, ax=figure.subfigures(1, 2)[1].add_subplot()) is figure
    assert plot.shape_functions(boosted[0], ax=empty) is empty
    assert not pyplot.get_fignums()

"""Each figure draws the numbers that it claims to, and shows users' words as they are."""

import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib import pyplot
from matplotlib.dates import num2date
from matplotlib.figure import Figure
from scipy import sparse
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import torch_boost as tb
from tests import zoo
from tests.plot.pages import FORMULA, LABELS, LONG, SCRIPT, awkward_table, svg_words
from tests.tables import noisy
from torch_boost import analysis, plot

pytestmark = pytest.mark.filterwarnings("ignore:Glyph")


def words(figure):
    drawing = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(drawing, format="svg")
    return svg_words(drawing.getvalue())


@pytest.fixture(scope="module")
def boosted():
    X, y = noisy(100)
    return tb.AdaBoostClassifier(n_estimators=10).fit(X, y), X, y


def test_the_curves_are_the_errors_and_bounds(boosted):
    (model, X, y) = boosted
    held_out = noisy(50, seed=1)
    training, validation, bound = plot.error_curves(model, X, y, eval_set=held_out).axes[0].lines
    np.testing.assert_allclose(1 - training.get_ydata(), list(model.staged_score(X, y)))
    np.testing.assert_allclose(1 - validation.get_ydata(), list(model.staged_score(*held_out)))
    np.testing.assert_allclose(bound.get_ydata(), model.loss_curve_)
    np.testing.assert_allclose(
        plot.bounds(*boosted).axes[0].lines[0].get_ydata(), analysis.bounds(*boosted)["vc_bound"]
    )


def test_the_loss_curves_are_those_of_the_fit():
    (X, y) = noisy(100)
    held_out = noisy(50, seed=1)
    model = tb.GradientBoostingClassifier(early_stopping_rounds=2, learning_rate=1).fit(X, y, eval_set=held_out)
    training, validation = (line.get_ydata() for line in plot.loss_curves(model).axes[0].lines)
    best = model.best_iteration_
    assert (len(validation), validation.argmin() + 1) == (best + 2, best)
    assert training[best - 1] == pytest.approx(metrics.log_loss(y, model.predict_proba(X)))
    assert validation[best - 1] == pytest.approx(metrics.log_loss(held_out[1], model.predict_proba(held_out[0])))


def test_the_curves_of_probabilities_are_counts_of_rows(boosted):
    (model, X, y) = boosted
    shares = boosted[0].predict_proba(boosted[1])[:, 1]
    picked = shares >= np.unique(shares)[:, None]
    recall = picked @ y / y.sum()
    precision = picked @ y / picked.sum(1)
    assert np.trapezoid(*plot.roc_curve(*boosted).axes[0].lines[0].get_data()[::-1]) == pytest.approx(
        np.mean(np.sign(shares[y == 1, None] - shares[y == 0]) + 1) / 2
    )
    np.testing.assert_allclose(
        plot.precision_recall_curve(*boosted).axes[0].lines[0].get_xydata()[:-1].T, [recall, precision]
    )
    low = shares <= np.median(shares)
    halves = [[shares[half].mean(), y[half].mean()] for half in (low, ~low)]
    np.testing.assert_allclose(plot.calibration_curve(*boosted, n_bins=2).axes[0].lines[0].get_xydata(), halves)
    with pytest.raises(analysis.NotApplicableError, match="two classes"):
        plot.roc_curve(model, X[y == 1], y[y == 1])


def test_the_legend_of_several_classes_covers_no_curve():
    X, y = noisy(60, n_classes=6)
    figure = plot.calibration_curve(tb.DecisionTreeClassifier(max_depth=3).fit(X, y), X, y)
    figure.draw_without_rendering()
    box = figure.axes[0].get_legend().get_window_extent()
    assert figure.axes[0].bbox.y1 - 0.5 <= box.y0 < box.y1 <= figure.bbox.y1


def test_the_dots_are_residuals_and_shap_values():
    X = noisy(50)[0]
    model = tb.DecisionTreeRegressor(max_depth=3).fit(X, y := X[:, 2] + X[:, 1] / 3)
    dots = plot.residuals(model, X, y).axes[0].collections[0].get_offsets()
    np.testing.assert_allclose(dots.T, [model.predict(X), y - model.predict(X)])
    cloud = plot.shap_values(model, X, 1).axes[0].collections[0]
    values = analysis.shap_values(model, X)
    np.testing.assert_allclose(cloud.get_offsets()[:, 0], values[:, 2])
    np.testing.assert_array_equal(cloud.get_array().argsort(), X[:, 2].argsort())
    assert sum(bar.get_width() for bar in plot.shap_row(model, X, 7, n=1).axes[0].patches) == pytest.approx(
        values[7].sum()
    )


def test_the_margin_curve_rises_by_one_row_at_each_margin(boosted):
    margins, shares = plot.margins(*boosted).axes[0].lines[0].get_data()
    np.testing.assert_array_equal(margins[1:-1], np.sort(analysis.margins(*boosted)))
    np.testing.assert_allclose(shares[:-1], np.arange(101) / 100)


def test_bars_are_as_long_as_their_numbers(boosted):
    model, X, _ = boosted

    def lengths(figure):
        return [bar.get_width() for bar in figure.axes[0].patches]

    assert lengths(plot.importances(model, 3)) == pytest.approx(sorted(model.feature_importances_)[:0:-1])
    assert lengths(plot.hardest_rows(*boosted, 4)) == pytest.approx(list(analysis.hardest_rows(*boosted, 4)["weight"]))
    assert sum(lengths(plot.contributions(model, X, 7, n=2))) == pytest.approx(model.decision_function(X)[7])


def test_the_members_figures_show_their_numbers():
    (X, y) = zoo.table()
    model = zoo.fitted("regression forest")
    bars = plot.ambiguity(model, X, y).axes[0].patches
    assert bars[1].get_x() + bars[1].get_width() == pytest.approx(analysis.ambiguity(model, X, y).member_error)
    np.testing.assert_allclose(
        plot.disagreement(model, X).axes[0].images[0].get_array(), analysis.disagreement(model, X)
    )
    drawn = plot.out_of_bag_curve(model, X, y).axes[0].lines[0].get_ydata()
    np.testing.assert_allclose(drawn, analysis.out_of_bag_curve(model, X, y)["error"])


def test_a_drawn_step_function_moves_as_the_score_does(boosted):
    model, X, _ = boosted
    edges, heights = plot.shape_functions(model, X, features=0).axes[0].lines[0].get_data()
    rows = np.zeros((len(edges) - 1, 4))
    rows[:, 0] = (edges[1:] + edges[:-1]) / 2
    assert len(rows) > 2
    np.testing.assert_allclose(np.diff(heights[:-1]), np.diff(model.decision_function(rows)), atol=1e-12)


@pytest.mark.parametrize("form", [np.asarray, torch.tensor, pd.DataFrame, sparse.coo_array, np.ndarray.tolist])
def test_the_boundary_is_the_prediction_with_the_other_features_at_their_medians(form):
    X, _ = noisy(101)
    y = X @ [1, 2, 3, 4]
    model = tb.RandomForestRegressor(2, max_depth=5, random_state=0).fit(form(X), y)
    ax = plot.decision_boundary(model, form(X), y, features=(3, 1), resolution=10).axes[0]
    left, right, bottom, top = ax.images[0].get_extent()
    grid = np.tile(np.median(X, 0), (10, 10, 1))
    grid[..., 3], grid[..., 1] = np.meshgrid(np.linspace(left, right, 21)[1::2], np.linspace(bottom, top, 21)[1::2])
    np.testing.assert_allclose(ax.images[0].get_array().ravel(), model.predict(grid.reshape(100, 4)))
    np.testing.assert_allclose(ax.collections[0].get_offsets(), X[:, [3, 1]])


def test_the_boundary_names_the_categories_of_an_encoded_table():
    X = pd.DataFrame({"kind": ["b", "b", "b", "a", "a", None], "size": np.arange(6.0) % 2})
    model = tb.DecisionTreeClassifier().fit(X, [0, 0, 0, 1, 1, 2])
    for table in (X, model.encode(X)):
        ax = plot.decision_boundary(model, table, resolution=2).axes[0]
        assert [label.get_text() for label in ax.get_xticklabels()] == ["b", "a", "missing"]
        assert ax.images[0].get_array().tolist() == [[0, 1, 2]] * 2


def test_the_boundary_hands_an_outside_member_its_text():
    X = pd.DataFrame({"kind": list("aaaabb"), "size": np.arange(6.0)})
    member = make_pipeline(make_column_transformer((OneHotEncoder(), ["kind"])), LinearRegression())
    model = tb.BaggingRegressor(member, 1, bootstrap=False).fit(X, [1, 1, 1, 1, 5, 5])
    np.testing.assert_allclose(
        plot.decision_boundary(model, X, resolution=2).axes[0].images[0].get_array(), [[1, 5]] * 2
    )


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_dates_lie_on_an_axis_of_dates(zone):
    X = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=20, tz=zone), "size": np.arange(20) % 3})
    model = tb.AdaBoostClassifier().fit(X, np.arange(20) >= 10)
    plane = plot.decision_boundary(model, X, resolution=4).axes[0]
    assert plane.images[0].get_array()[0].tolist() == [0, 0, 1, 1]
    for ax in (plane, plot.shape_functions(model, X).axes[0]):
        assert str(num2date(np.mean(ax.get_xlim()))).startswith("2020-01-10")


def test_a_drawn_tree_has_the_rules_of_its_text_and_counts_what_is_cut_off():
    X = np.arange(8)[:, None]
    y = [0, 1, 2, 3, 10, 11, 12, 13]
    model = tb.DecisionTreeRegressor().fit(X, y)
    rules = [line.strip().removesuffix(".0") for line in model.export_text().splitlines()]
    assert sorted(text.get_text() for text in plot.tree(model, max_depth=None).axes[0].texts) == sorted(rules)
    assert {"4 leaves, 0 to 3", "4 leaves, 10 to 13"} <= set(words(plot.tree(model, max_depth=1)))


def test_a_stump_is_drawn_as_a_split_or_as_one_leaf():
    split, constant = (tb.DecisionStumpClassifier().fit(X, ["a", "b"]) for X in ([[0], [1]], [[0], [0]]))
    assert {"a (100%)", "b (100%)"} < set(words(plot.tree(split)))
    assert words(plot.tree(constant)) == ["a (50%)"]


@pytest.mark.filterwarnings("error:.*(collapsed to zero|underscore)")
def test_users_words_stay_text():
    X, y = awkward_table()
    model = tb.AdaBoostClassifier(n_estimators=9, algorithm="real").fit(X, y)
    cut = "startxxxxxxxxx…xxxxxxxxxxend"
    assert {SCRIPT, FORMULA, cut} <= set(words(plot.importances(model)))
    assert {SCRIPT, FORMULA, cut} <= set(words(plot.contributions(model, X)))
    assert {SCRIPT, FORMULA, "$1 to $2", "_a", *LABELS} <= set(words(plot.shape_functions(model, X)))
    assert {FORMULA, "$1 to $2", *LABELS} <= set(words(plot.decision_boundary(model, X, y, features=(FORMULA, LONG))))
    assert any(r"($\no$)" in text for text in words(plot.hardest_rows(model, X, y, 30)))
    drawn = " ".join(words(plot.tree(tb.DecisionTreeClassifier(max_depth=3).fit(X, y))))
    assert all(word in drawn for word in (FORMULA, *LABELS))


def test_given_axes_or_a_given_figure_leave_pyplot_alone(boosted):
    figure = Figure()
    empty = Figure()
    assert plot.margins(*boosted, ax=figure.subfigures(1, 2)[1].add_subplot()) is figure
    assert plot.shape_functions(boosted[0], ax=empty) is empty
    assert not pyplot.get_fignums()


def test_mistaken_arguments_are_named(boosted):
    model, X, _ = boosted
    for draw, message in (
        (lambda: plot.tree(model), "one of its estimators_"),
        (lambda: plot.shape_functions(model, features="age"), "no feature 'age'"),
        (lambda: plot.shape_functions(model, features=[0, 1], ax=Figure().add_subplot()), "exactly one"),
        (lambda: plot.decision_boundary(model, X, features=(1, 1)), "two different"),
        (lambda: plot.contributions(model, X, 100), "one of the 100 rows"),
        (lambda: plot.tree(tb.DecisionTreeRegressor().fit(*noisy(300, 2, 300)), max_depth=None), "smaller max_depth"),
    ):
        with pytest.raises(ValueError, match=message):
            draw()


def test_a_long_set_of_categories_is_counted_rather_than_cut_in_a_word():
    X = pd.DataFrame({"town": [f"town-{number:02}" for number in range(40)]})
    drawn = " ".join(words(plot.tree(tb.DecisionTreeClassifier().fit(X, np.arange(40) < 10))))
    assert "town in {town-00, town-01, town-02 and 7 more}" in drawn


def test_two_categorical_axes_keep_their_labels_and_dots_apart():
    rng = np.random.default_rng(0)
    names = [f"a long name, {n}, and the same end" for n in range(3)]
    X = pd.DataFrame({"a": rng.choice(names, 200), "b": rng.choice(["u", "v"], 200)})
    y = (X["a"] == names[0]) | (X["b"] == "u")
    (ax,) = tb.plot.decision_boundary(tb.AdaBoostClassifier().fit(X, y), X, y, features=("a", "b"), ax=Figure()).axes
    assert len({label.get_text() for label in ax.get_xticklabels()}) == 3
    dots = np.asarray(ax.collections[0].get_offsets())
    assert abs(np.corrcoef((dots - dots.round()).T)[0, 1]) < 0.3


def test_a_boundary_is_drawn_over_a_column_of_durations():
    X = pd.DataFrame({"wait": pd.to_timedelta(np.arange(20), "s"), "size": np.arange(20) % 3})
    model = tb.DecisionStumpClassifier().fit(X, np.arange(20) > 9)
    drawn = tb.plot.decision_boundary(model, X, features=(0, 1), ax=Figure()).axes[0].images[0].get_array()
    assert (drawn[:, 0].max(), drawn[:, -1].min()) == (0, 1)

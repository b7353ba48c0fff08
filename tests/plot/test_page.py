"""The report has the cards that apply to each kind of model, on any table."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone, is_regressor
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import torch_boost as tb
from tests import zoo
from tests.compat.release_1 import CASES, RELEASE_1
from tests.plot.pages import FORMULA, LABELS, SCRIPT, Page, awkward_table
from tests.tables import noisy

TEXT_READER = make_pipeline(make_column_transformer((OneHotEncoder(), ["kind"])), LogisticRegression())
EXPECTED_CARDS = {
    "stump": {"The tree", "One row's score", "Margins"},
    "boosted stumps": {"Error by round", "One row's score", "size"},
    "boosted values": {"Error by round", "Predictions", "The first tree"},
    "gentle trees": {"The first tree for x against the rest"},
    "gradient boosting": {
        "Loss by round",
        "SHAP values",
        "Error by round",
        "Margins",
        "Importances",
        "The first tree for x against the rest",
    },
    "gradient values": {"Error by round", "Residuals", "One row's score", "Predictions", "The first tree"},
    "forest": {"Error by member count", "Out-of-bag error", "What averaging gains", "Disagreement"},
    "stacking": {"Each member alone", "Decision boundary"},
    "gated blend": {"Each member alone", "ROC curve", "Precision and recall", "Calibration"},
    "linear blend": {"Each member alone", "SHAP values"},
    "bagged boosting": {"Error by member count"},
    "bagged nets": {"What averaging gains"},
}


@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize("name", EXPECTED_CARDS)
def test_every_kind_of_model_has_a_page(name, tmp_path):
    X, y = zoo.table()
    model = zoo.fitted(name)
    y = y if is_regressor(model) else model.classes_[y]
    tb.plot.report(model, X, y, tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert {"Hardest rows", *EXPECTED_CARDS[name]} <= set(page.titles)
    assert "VC bound" not in page.titles

    if is_regressor(model):
        heading = "RMSE on X (150 rows)"
        error = f"{root_mean_squared_error(y, model.predict(X)):.6g}"
    else:
        heading = "Error on X (150 rows)"
        error = f"{1 - model.score(X, y):.2%}"
    assert page.words[page.words.index(heading) + 1] == error


@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize("index", ["patient{}@example.org".format, lambda row: 7_700_000 + row], ids=["text", "number"])
def test_a_page_names_rows_by_position_and_never_by_the_index(index, tmp_path):
    X = pd.DataFrame({"size": np.arange(40.0)}, [index(row) for row in range(40)])
    y = np.where(np.arange(40) < 20, "low", "high")
    y[13] = "high"
    tb.plot.report(tb.DecisionStumpClassifier().fit(X, y), X, y, tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<tr><td>13</td><td>high</td><td>low</td>" in text
    assert not any(str(name) in text for name in X.index)


def assert_errors_are_those_of(predicted, model, X, y):
    residuals = y - predicted
    assert tb.analysis.error_curves(model, X, y)["training"].iloc[-1] == pytest.approx(np.mean(residuals**2))
    assert abs(tb.analysis.hardest_rows(model, X, y, 1)["residual"].item()) == np.abs(residuals).max()


@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize(
    "model",
    [
        tb.GradientBoostingRegressor(n_estimators=2, min_samples_leaf=5),
        tb.RandomForestRegressor(3, max_depth=2, random_state=0),
    ],
    ids=["boosting", "forest"],
)
def test_a_model_of_several_targets_has_a_page(model, tmp_path):
    X, _ = noisy(60)
    y = X[:, :2]
    model = clone(model).fit(X, y)
    tb.plot.report(model, X, y, tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert {"Residuals", "Importances", "Hardest rows", "SHAP values"} <= set(page.titles)
    assert "Quantiles" not in page.titles
    assert_errors_are_those_of(model.predict(X), model, X, y)


@pytest.mark.usefixtures("undrawn")
def test_a_model_of_several_quantiles_has_a_page(tmp_path):
    X, _ = noisy(60)
    y = X[:, 0]
    model = tb.GradientBoostingRegressor(loss="quantile", quantile=[0.1, 0.6, 0.9], n_estimators=2, min_samples_leaf=5)
    predicted = model.fit(X, y).predict(X)
    tb.plot.report(model, X, y, tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert {"Residuals", "Importances", "Hardest rows", "Quantiles"} <= set(page.titles)
    assert "SHAP values" not in page.titles
    assert_errors_are_those_of(predicted[:, 1], model, X, y)

    first_cell = page.words.index("rows at or below it") + 1
    cells = page.words[first_cell : first_cell + 6]  # a level and its coverage, three times
    coverage = (y[:, None] <= predicted).mean(0)
    assert cells[1::2] == [f"{fraction:.1%}" for fraction in coverage]


@pytest.mark.usefixtures("undrawn")
def test_a_model_of_release_1_is_explained_against_the_given_rows(tmp_path):
    tb.plot.report(RELEASE_1.opened("saved/tree.safetensors"), *CASES["tree"].rows(), tmp_path / "page.html")
    assert "SHAP values" in Page(tmp_path / "page.html").titles


@pytest.mark.filterwarnings("error")
def test_users_words_stay_text_and_nothing_is_fetched(tmp_path):
    X, y = awkward_table(2)
    model = tb.AdaBoostClassifier(n_estimators=8).fit(X, y)
    tb.plot.report(model, X, y, tmp_path / "page.html", eval_set=(X, y), title=SCRIPT, names=("_<b>", "$^$"))
    page = Page(tmp_path / "page.html")
    assert not {"script", "b", "i", "u", "link"} & set(page.tags)
    assert all(link.startswith("data:image/svg+xml;base64,") for link in page.links)
    assert {SCRIPT, FORMULA, *LABELS[:2]} <= set(page.words) & set(page.drawn)
    assert {"_<b>", "$^$"} <= set(page.drawn)
    assert any("That is vacuous" in text for text in page.words)


@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize(
    ("model", "title"),
    [
        (tb.BaggingClassifier(TEXT_READER, 2, random_state=0), "Disagreement"),
        (tb.AdaBoostClassifier(TEXT_READER, n_estimators=2, random_state=0), "Error by round"),
    ],
    ids=["bagging", "boosting"],
)
def test_third_party_members_that_read_text_have_a_page(model, title, tmp_path):
    X, y = zoo.table(2)
    tb.plot.report(clone(model).fit(X, y), X, y, tmp_path / "page.html")
    assert {title, "Decision boundary"} <= set(Page(tmp_path / "page.html").titles)


DEGENERATE_TABLES = {
    "one class": ([[0.0, 1], [1, 0]], [1, 1]),
    "one row": ([[0.0, 1]], [1]),
    "no useful split": ([[0.0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]),
    "one feature": ([[0.0], [1], [2]], [0, 1, 2]),
    "extremes": ([[-np.inf, np.nan], [-1.7e308, np.nan], [1.7e308, np.nan], [np.inf, np.nan]], [0, 1, 0, 1]),
}


@pytest.mark.filterwarnings("ignore:No split beats chance", "ignore:The first learner", "error::RuntimeWarning")
@pytest.mark.parametrize("name", DEGENERATE_TABLES)
def test_a_degenerate_table_has_a_page(name, tmp_path, request):
    if name != "extremes":  # whose axes could overflow only when they are drawn
        request.getfixturevalue("undrawn")
    for model in (tb.AdaBoostClassifier(n_estimators=4), tb.RandomForestRegressor(2, max_depth=1, random_state=0)):
        tb.plot.report(model.fit(*DEGENERATE_TABLES[name]), *DEGENERATE_TABLES[name], tmp_path / "page.html")
        assert "Hardest rows" in Page(tmp_path / "page.html").titles


@pytest.mark.usefixtures("undrawn")
def test_tensors_give_the_page_of_arrays(device, tmp_path):
    pages = []
    arrays = noisy(60)
    for rows in (arrays, [torch.tensor(part, device=device) for part in arrays]):
        model = tb.BaggingClassifier(tb.DecisionStumpClassifier(), 3, random_state=0).fit(*rows)
        tb.plot.report(model, *rows, tmp_path / "page.html")
        pages.append(Page(tmp_path / "page.html").words)
    assert pages[0] == pages[1]


def test_a_failure_leaves_the_earlier_page(tmp_path):
    path = tmp_path / "page.html"
    path.write_text("earlier")
    X, y = noisy(20)
    with pytest.raises(ValueError, match="inconsistent numbers"):
        tb.plot.report(tb.DecisionStumpClassifier().fit(X, y), X, y[1:], path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_a_model_of_distributions_is_headed_by_its_negative_log_likelihood(tmp_path):
    X, _ = noisy(60)
    y = 2 * X[:, 0] + X[:, 1]
    model = tb.GradientBoostingRegressor(loss=torch.distributions.Normal, n_estimators=2).fit(X, y)
    tb.plot.report(model, X, y, tmp_path / "report.html")
    expected = -model.predict_distribution(X).log_prob(torch.as_tensor(y).double()).mean()
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert f"<dt>Negative log-likelihood on X (60 rows)</dt><dd>{expected:.6g}</dd>" in page

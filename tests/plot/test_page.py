"""The report has the cards that apply to each kind of model, on any table."""

import numpy as np
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import torch_boost as tb
from tests import zoo
from tests.compat.release_1 import CASES, RELEASE_1
from tests.plot.pages import FORMULA, LABELS, SCRIPT, Page, awkward_table
from tests.tables import noisy

EXPECTED = {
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
@pytest.mark.parametrize("name", EXPECTED)
def test_every_kind_of_model_has_a_page(name, tmp_path):
    (X, y) = zoo.table()
    model = zoo.fitted(name)
    y = y if model._regression else model.classes_[y]
    tb.plot.report(model, X, y, tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert {"Hardest rows", *EXPECTED[name]} <= set(page.titles)
    assert "VC bound" not in page.titles
    error = (
        f"{np.mean((model.predict(X) - y) ** 2) ** 0.5:.6g}" if model._regression else f"{1 - model.score(X, y):.2%}"
    )
    assert page.words[page.words.index(f"{'RMSE' if model._regression else 'Error'} on X (150 rows)") + 1] == error


@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize("outputs", ["targets", "forest's targets", "quantiles"])
def test_a_model_of_several_outputs_has_a_page(outputs, tmp_path):
    (X, y) = noisy(60)
    model = tb.GradientBoostingRegressor(n_estimators=2, min_samples_leaf=5)
    if outputs == "quantiles":
        compared = model.set_params(loss="quantile", quantile=[0.1, 0.6, 0.9]).fit(X, y := X[:, 0]).predict(X)[:, 1]
    else:
        model = model if outputs == "targets" else tb.RandomForestRegressor(3, max_depth=2, random_state=0)
        compared = model.fit(X, y := X[:, :2]).predict(X)
    tb.plot.report(model, X, y, tmp_path / "page.html")
    titles = Page(tmp_path / "page.html").titles
    assert {"Residuals", "Importances", "Hardest rows"} <= set(titles)
    assert ("SHAP values" in titles) == ("Quantiles" not in titles) == (outputs != "quantiles")
    if outputs == "quantiles":
        words = Page(tmp_path / "page.html").words
        shares = (y[:, None] <= model.predict(X)).mean(0)
        assert words[words.index("rows at or below it") + 2 :][:5:2] == [f"{share:.1%}" for share in shares]
    assert tb.analysis.error_curves(model, X, y)["training"].iloc[-1] == pytest.approx(np.mean((compared - y) ** 2))
    assert abs(tb.analysis.hardest_rows(model, X, y, 1)["residual"].item()) == np.abs(compared - y).max()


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
def test_outside_members_that_read_text_have_a_page(tmp_path):
    (X, y) = zoo.table(2)
    member = make_pipeline(make_column_transformer((OneHotEncoder(), ["kind"])), LogisticRegression())
    for model, title in (
        (tb.BaggingClassifier(member, 2), "Disagreement"),
        (tb.AdaBoostClassifier(member, n_estimators=2), "Error by round"),
    ):
        tb.plot.report(model.set_params(random_state=0).fit(X, y), X, y, tmp_path / "page.html")
        assert {title, "Decision boundary"} <= set(Page(tmp_path / "page.html").titles)


EDGES = {
    "one class": ([[0.0, 1], [1, 0]], [1, 1]),
    "one row": ([[0.0, 1]], [1]),
    "no useful split": ([[0.0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]),
    "one feature": ([[0.0], [1], [2]], [0, 1, 2]),
    "extremes": ([[-np.inf, np.nan], [-1.7e308, np.nan], [1.7e308, np.nan], [np.inf, np.nan]], [0, 1, 0, 1]),
}


@pytest.mark.filterwarnings("ignore:No split beats chance", "ignore:The first learner", "error::RuntimeWarning")
@pytest.mark.parametrize("name", EDGES)
def test_a_degenerate_table_has_a_page(name, tmp_path, request):
    if name != "extremes":  # whose axes could overflow only when they are drawn
        request.getfixturevalue("undrawn")
    for model in (tb.AdaBoostClassifier(n_estimators=4), tb.RandomForestRegressor(2, max_depth=1, random_state=0)):
        tb.plot.report(model.fit(*EDGES[name]), *EDGES[name], tmp_path / "page.html")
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
    (path := tmp_path / "page.html").write_text("earlier")
    X, y = noisy(20)
    with pytest.raises(ValueError, match="inconsistent numbers"):
        tb.plot.report(tb.DecisionStumpClassifier().fit(X, y), X, y[1:], path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]

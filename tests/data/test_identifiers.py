"""A column that only names its rows neither harms nor stops a fit, and is not stored."""

import pickle
import uuid
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import torch_boost as tb
from tests import zoo
from tests.tables import noisy
from torch_boost.data.table import encode_table

pytestmark = pytest.mark.filterwarnings("error:Column", "ignore:.*drawn by every member")
LEFT_OUT = "Column 'email' is left out as an identifier"
FORMS = {"pandas": lambda X: X, "polars": pl.from_pandas, "arrow": pa.Table.from_pandas}


def emails(numbers):
    return [f"user{number}@example.org" for number in numbers]


def table(n_rows=120, seed=0):
    values, y = noisy(n_rows, seed=seed)
    X = pd.DataFrame(values).add_prefix("x")
    X.insert(1, "email", emails(range(1000 * seed, 1000 * seed + n_rows)))
    return X, y


def numbers(X):
    return X.drop(columns="email")


def fit(model, X, y):
    with pytest.warns(UserWarning, match=LEFT_OUT) as caught:
        model.fit(X, y)
    assert sum(LEFT_OUT in str(warning.message) for warning in caught) == 1
    return model


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (emails(range(50)), False),
        (emails(range(51)), True),
        (emails(range(70_000)), True),
        (emails([*range(60), *range(30)]), False),
        (emails([*range(60), *range(29)]), True),
        (emails([*range(180)] + [*range(60)] * 3), False),
        (emails([*range(181)] + [*range(60)] * 9), True),
        (emails([*range(180)] + [*range(60)] * 2), True),
        (emails(range(60)) + ["unknown"] * 500 + [None] * 500, True),
        (pd.Categorical(emails(range(60))), True),
        (pd.Categorical(emails(range(9)), emails(range(60))), False),
        (pd.Categorical(emails(range(60)), ordered=True), True),
        (pd.Categorical(range(600)), True),
        ([text.encode() for text in emails(range(60))], True),
        ([uuid.UUID(int=number) for number in range(60)], True),
        (emails(range(60)) + list(range(20)), True),
        ([f"{number:04}-77-99" for number in range(60)], True),
        (pd.date_range("2020-01-01", periods=600).strftime("%Y-%m-%d"), False),
        (pd.date_range("2020-01-01", periods=60, freq="h").strftime("%Y-%m-%dT%H:%M+01:00"), False),
        (pd.Categorical(pd.date_range("2020-01-01", periods=60)), False),
        (np.arange(600), False),
    ],
    ids=lambda value: str(value) if isinstance(value, bool) else "",
)
def test_what_is_an_identifier(column, expected):
    with warnings.catch_warnings(record=True, action="always") as caught:
        schema = encode_table(pd.DataFrame({"c": column})).schema
    assert schema.identifiers == ((0,) if expected else ())
    assert len(caught) == expected


@pytest.mark.parametrize("name", zoo.NATIVE)
def test_every_estimator_ignores_it_and_stores_none_of_its_values(name, tmp_path):
    X, y = table()
    with pytest.warns(UserWarning, match=LEFT_OUT):
        model = zoo.fit(zoo.NATIVE[name], X, y)
    model.save(tmp_path / "model")
    assert b"example.org" not in (tmp_path / "model").read_bytes() + pickle.dumps(model)

    expected = zoo.outputs(model, X)
    loaded = tb.load(tmp_path / "model")
    assert loaded.identifier_features_ == (1,)
    for other in (emails(range(500, 620)), None, 7):
        np.testing.assert_array_equal(zoo.outputs(loaded, X.assign(email=other)), expected)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["boosted stumps", "tree", "gradient boosting", "net"])
def test_the_model_is_that_of_the_other_columns(name, form):
    X, y = table()
    new, _ = table(seed=1)
    model = clone(zoo.NATIVE[name]).set_params(random_state=0)
    expected = clone(model).fit(numbers(X), y).predict_proba(numbers(new))
    np.testing.assert_allclose(fit(model, FORMS[form](X), y).predict_proba(FORMS[form](new)), expected)


def test_a_named_column_is_learned_at_any_size():
    X, y = table(600)
    assert tb.DecisionStumpClassifier(categorical_features=["email"]).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("form", FORMS)
def test_a_third_party_member_does_not_see_it(form):
    X, y = table()
    new, _ = table(seed=1)
    model = fit(tb.BaggingClassifier(LogisticRegression(), 2, bootstrap=False), FORMS[form](X), y)
    expected = LogisticRegression().fit(numbers(X), y).predict_proba(numbers(new))
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(copy.predict_proba(FORMS[form](new)), expected, atol=1e-6)


def test_neither_an_encoder_nor_a_final_estimator_keeps_its_values():
    X, y = table()
    encoding = make_pipeline(make_column_transformer((OneHotEncoder(), ["email"])), LogisticRegression())
    members = [("tree", zoo.SHALLOW), ("encoding", encoding)]
    model = fit(tb.StackingClassifier(members, encoding, cv=2, passthrough=True), X, y)
    assert b"example.org" not in pickle.dumps(model)
    assert len(model.predict(table(seed=1)[0])) == 120


def test_a_member_that_vectorizes_the_text_still_gets_it():
    y = np.arange(120) % 2
    X = pd.DataFrame({"review": [f"{['bad', 'good'][label]} item{row}" for row, label in enumerate(y)]})
    reader = make_pipeline(make_column_transformer((CountVectorizer(), "review")), LogisticRegression())
    model = tb.BaggingClassifier(reader, 2, random_state=0).fit(X, y)
    assert model.predict(pd.DataFrame({"review": ["good one", "bad one"]})).tolist() == [1, 0]


def test_trained_members_predict_as_they_do_alone():
    X, y = table()
    network = torch.nn.Linear(4, 2)
    memoriser = tb.DecisionStumpClassifier(categorical_features=["email"]).fit(X, y)
    members = [("network", tb.Trained(network, output="logits")), ("memoriser", FrozenEstimator(memoriser))]
    by_network, by_memoriser = fit(tb.VotingClassifier(members, voting="soft"), X, y).member_predictions(X)

    expected = network(torch.tensor(numbers(X).to_numpy(np.float32))).softmax(1).detach()
    np.testing.assert_allclose(by_network, expected, atol=1e-6)
    np.testing.assert_allclose(by_memoriser, memoriser.predict_proba(X))


@pytest.mark.parametrize("member", [zoo.SHALLOW, LogisticRegression()], ids=["ours", "third-party"])
@pytest.mark.parametrize("n_later_rows", [20, 120])
def test_a_warm_start_leaves_it_out_however_few_its_rows(member, n_later_rows):
    model = fit(tb.BaggingClassifier(member, 2, warm_start=True, random_state=0), *table())
    fit(model.set_params(n_estimators=3), *table(n_later_rows, seed=1))
    assert len(model.estimators_) == 3
    assert b"example.org" not in pickle.dumps(model)


def test_a_warm_start_adds_no_values_of_a_column_that_turns_out_to_be_one():
    X, y = table(30)
    model = tb.RandomForestClassifier(2, warm_start=True, random_state=0).fit(X, y)
    before = model.estimators_[0].predict_proba(X)
    fit(model.set_params(n_estimators=3), *table(seed=1))

    assert sorted(model.categories_[1]) == sorted(X["email"])
    np.testing.assert_array_equal(model.estimators_[0].predict_proba(X), before)
    assert len(model.predict(table(seed=2)[0])) == 120


def test_a_warm_start_keeps_learning_categories_that_its_own_rows_have_once():
    X, y = table(240)
    X["email"] = emails(np.arange(240) % 80)
    model = tb.RandomForestClassifier(2, warm_start=True).fit(X, y)
    model.set_params(n_estimators=3).fit(X[:70].assign(email=emails(range(15, 85))), y[:70])
    assert (len(model.categories_[1]), model.identifier_features_) == (85, ())


def test_a_warm_start_cannot_take_it_back_in():
    model = fit(tb.RandomForestClassifier(2, warm_start=True), *table())
    with pytest.raises(ValueError, match="'email', which the last fit left out"):
        model.set_params(n_estimators=3, categorical_features=["email"]).fit(*table())


def test_bagging_draws_no_identifier():
    x = np.random.default_rng(0).normal(size=200)
    X = pd.DataFrame({"x": x, "id": [f"row{row}" for row in range(200)]})
    with pytest.warns(UserWarning, match="'id' is left out"):
        model = tb.BaggingRegressor(max_features=0.5, random_state=0).fit(X, x)
    assert [features.tolist() for features in model.estimators_features_] == [[0]] * 10


def test_an_identifier_of_an_ordered_type_is_left_out_but_fine_intervals_are_not():
    x = np.arange(100.0)
    X = pd.DataFrame({"id": pd.Categorical([f"row{row}" for row in x], ordered=True), "band": pd.cut(x, 90)})
    with pytest.warns(UserWarning, match="'id' is left out"):
        model = tb.DecisionTreeRegressor().fit(X, x)
    assert [len(categories) for categories in model.categories_] == [0, 90]


def test_a_blend_with_a_frozen_member_stores_no_unused_names(tmp_path):
    def visits(first):
        x = np.linspace(0, 1, 300)
        return pd.DataFrame({"x": x, "patient": [f"patient{first + row % 75}" for row in range(300)]}), x > 0.5

    frozen = FrozenEstimator(tb.DecisionStumpClassifier().fit(*visits(0)))
    X, y = visits(100)
    with pytest.warns(UserWarning, match="training did not see"):
        model = tb.VotingClassifier([("old", frozen), ("new", tb.DecisionStumpClassifier())]).fit(X, y)
    model.save(tmp_path / "model")
    assert b"patient1" not in (tmp_path / "model").read_bytes()
    np.testing.assert_array_equal(tb.load(tmp_path / "model").predict_proba(X), model.predict_proba(X))


def test_warnings_about_a_table_point_at_the_callers_line():
    X = pd.DataFrame({"code": [f"c{row}" for row in range(60)], "x": range(60)})
    with pytest.warns(UserWarning, match="name it in categorical_features") as caught:
        tb.DecisionStumpClassifier().fit(X, X["x"] > 30)
    assert caught[0].filename == __file__

    model = tb.DecisionStumpClassifier().fit(pd.DataFrame({"kind": ["a", "b"]}), [0, 1])
    with pytest.warns(UserWarning, match="training did not see") as caught:
        model.predict(pd.DataFrame({"kind": ["c"] * 100}))
    assert caught[0].filename == __file__

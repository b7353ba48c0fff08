"""Third-party members get X and y as the user gave them."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import torch_boost as tb

pytestmark = pytest.mark.filterwarnings("ignore:A column-vector y")

Y = np.arange(40) % 2
COLUMNS = {"size": Y + np.linspace(0, 0.5, 40), "shop": np.array(["east", "west"])[Y].tolist()}
TEXTS = ["quick tidy parcel" if label else "late broken parcel" for label in Y]
ENSEMBLES = {
    "voting": lambda task, member: getattr(tb, f"Voting{task}")([("m", member)]),
    "blending": lambda task, member: getattr(tb, f"Blending{task}")([("m", member)], cv=2),
    "stacking": lambda task, member: getattr(tb, f"Stacking{task}")([("m", member)], cv=2),
    "bagging": lambda task, member: getattr(tb, f"Bagging{task}")(member, 2, random_state=0),
    "boosting": lambda task, member: getattr(tb, f"AdaBoost{task}")(member, n_estimators=2, random_state=0),
}
every_ensemble = pytest.mark.parametrize("ensemble", ENSEMBLES.values(), ids=ENSEMBLES)


class Witness(BaseEstimator):
    """Keeps what it is fitted on, and predicts from the same kind of table only."""

    def fit(self, X, y):
        self.X_ = X
        self.y_ = y
        return self

    def predict(self, X):
        assert type(X) is type(self.X_)
        size = X[:, 0] if isinstance(X, np.ndarray) else np.asarray(X["size"])
        return np.floor(size).astype(int)


class Nearest(BaseEstimator):
    """Needs `y` as a NumPy vector, but fails on anything else only when it predicts."""

    def fit(self, X, y):
        self.X_ = X
        self.y_ = y
        return self

    def predict(self, X):
        return self.y_[np.abs(X - self.X_.T).argsort(1)[:, :1]][:, 0]


@every_ensemble
@pytest.mark.parametrize(
    ("X", "reader"),
    [
        *((wrap(TEXTS), CountVectorizer()) for wrap in (list, np.array, pd.Series, pl.Series)),
        ([{"word": text} for text in TEXTS], DictVectorizer()),
        ([["late"], ["quick", "tidy"]] * 20, CountVectorizer(analyzer=list)),
        (torch.eye(2)[Y][:, None], FunctionTransformer(np.squeeze, kw_args={"axis": 1})),
    ],
    ids=["list", "array", "pandas", "polars", "dicts", "tokens", "images"],
)
def test_samples_that_are_no_table_reach_the_members(ensemble, X, reader):
    model = ensemble("Classifier", make_pipeline(reader, MultinomialNB())).fit(X, Y)
    assert pickle.loads(pickle.dumps(model)).predict(X).tolist() == Y.tolist()


def test_documents_are_refused_beside_a_member_of_ours():
    members = [("text", make_pipeline(CountVectorizer(), MultinomialNB())), ("tree", tb.DecisionTreeClassifier())]
    with pytest.raises(ValueError, match="two dimensions"):
        tb.VotingClassifier(members).fit(TEXTS, Y)


def test_documents_cannot_pass_through_to_a_final_estimator():
    stack = tb.StackingClassifier([("text", make_pipeline(CountVectorizer(), MultinomialNB()))], passthrough=True)
    with pytest.raises(ValueError, match="Leave out passthrough"):
        stack.fit(TEXTS, Y)


@every_ensemble
@pytest.mark.parametrize("wrap", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_stays_in_its_library(ensemble, wrap):
    X = wrap(COLUMNS)
    y = pd.Series(Y, name="label")
    model = pickle.loads(pickle.dumps(ensemble("Classifier", Witness()).fit(X, y)))
    assert type(model.estimators_[0].X_) is type(X)
    assert model.estimators_[0].y_.name == "label"
    assert model.score(X, y) == 1


@pytest.mark.parametrize("wrap", [pl.DataFrame, pa.table])
def test_drawn_columns_and_mixed_members_keep_the_library(wrap):
    X = wrap(COLUMNS)
    mixed = tb.VotingClassifier([("m", Witness()), ("tree", tb.DecisionTreeClassifier())]).fit(X, Y)
    assert type(mixed.estimators_[0].X_) is type(X)
    assert mixed.score(X, Y) == 1

    X = wrap({"a": COLUMNS["size"], "b": -COLUMNS["size"]})
    bagged = tb.BaggingClassifier(GaussianNB(), 4, max_features=1, random_state=0).fit(X, Y)
    assert bagged.score(X, Y) == 1
    assert [member.n_features_in_ for member in bagged.estimators_] == [1] * 4


@pytest.mark.parametrize("frozen", [False, True])
def test_a_member_that_only_takes_pandas_gets_polars_converted(frozen):
    numbers = make_column_transformer(("passthrough", make_column_selector(dtype_include="number")))
    member = make_pipeline(FunctionTransformer(lambda X: X.assign(one=1.0)), numbers, LogisticRegression())
    if frozen:
        member = FrozenEstimator(member.fit(pd.DataFrame(COLUMNS), Y))
    X = pl.DataFrame(COLUMNS)
    assert tb.VotingClassifier([("m", member)]).fit(X, Y).score(X, Y) == 1


@every_ensemble
@pytest.mark.parametrize("wrap", [np.asarray, torch.tensor])
def test_a_column_target_keeps_its_shape_and_type(ensemble, wrap):
    X = COLUMNS["size"][:, None].astype(np.float32)
    y = Y[:, None].astype(np.float32)
    seen = ensemble("Regressor", Witness()).fit(wrap(X), wrap(y)).estimators_[0]
    assert type(seen.y_) is np.ndarray
    assert seen.y_.dtype == seen.X_.dtype == np.float32
    np.testing.assert_array_equal(seen.y_, np.floor(seen.X_))


@every_ensemble
@pytest.mark.parametrize("y", [pd.Series(Y), pd.DataFrame(Y), Y[:, None].tolist()], ids=type)
def test_a_member_that_needs_a_vector_still_gets_one(ensemble, y):
    X = COLUMNS["size"][:, None]
    assert ensemble("Classifier", Nearest()).fit(X, y).score(X, Y) == 1


@pytest.mark.parametrize("wrap", [pd.DataFrame, pl.DataFrame])
def test_a_final_estimator_picks_passed_columns_by_name_or_else_gets_codes(wrap):
    X = wrap(COLUMNS)
    members = [("tree", tb.DecisionTreeClassifier())]
    by_name = make_pipeline(make_column_transformer((OneHotEncoder(), ["shop"])), LogisticRegression())
    stack = pickle.loads(pickle.dumps(tb.StackingClassifier(members, by_name, passthrough=True).fit(X, Y)))
    assert stack.final_estimator_.feature_names_in_.tolist() == ["output_0", "size", "shop"]
    assert stack.final_estimator_[0].get_feature_names_out().tolist()[0].endswith("shop_east")
    assert stack.score(X, Y) == 1
    assert tb.StackingClassifier(members, LogisticRegression(), passthrough=True).fit(X, Y).score(X, Y) == 1


@every_ensemble
def test_weights_before_a_sampler_become_a_weighted_resample(ensemble):
    imblearn = pytest.importorskip("imblearn")
    sampler = imblearn.FunctionSampler(func=lambda X, y: (X[1:], y[1:]))
    X = COLUMNS["size"][:, None]
    weights = np.where(np.arange(40) < 30, 1, 1e-12)
    y = np.where(weights == 1, Y, 1 - Y)
    model = ensemble("Classifier", imblearn.pipeline.make_pipeline(sampler, GaussianNB())).fit(X, y, weights)
    assert model.score(X, Y) > 0.9

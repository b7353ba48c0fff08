"""An argument that would be ignored, or used up by one fit, is refused."""

import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold

import torch_boost as tb
from tests.tables import noisy

X, y = noisy(60)
TREE = tb.DecisionTreeClassifier(max_depth=2)
MEMBERS = [("stump", tb.DecisionStumpClassifier()), ("tree", TREE)]
REGRESSORS = [("tree", tb.DecisionTreeRegressor())]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (tb.BlendingClassifier(MEMBERS, cv=KFold(2).split(X)), "one fit would use up"),
        (tb.StackingRegressor(REGRESSORS, cv=iter(list(KFold(2).split(X)))), "one fit would use up"),
        (tb.VotingClassifier(iter(MEMBERS)), "estimators must be a list"),
        (tb.VotingClassifier(MEMBERS, weights=iter([1, 2])), "weights must be a list"),
        (tb.VotingClassifier(MEMBERS, weights=pd.Series({"tree": 2, "stump": 1})), "in the order of estimators"),
        (tb.AdaBoostClassifier(scoring="roc_auc"), "scoring requires a validation set"),
        (tb.AdaBoostRegressor(scoring="r2"), "scoring requires a validation set"),
        (tb.BaggingClassifier(tb.AdaBoostClassifier(scoring="roc_auc")), "its scoring needs a validation_fraction"),
        (tb.BaggingClassifier(tb.AdaBoostClassifier(warm_start=True)), "warm_start=True has no effect"),
        (tb.VotingClassifier([("a", tb.RandomForestClassifier(warm_start=True))]), "warm_start=True has no effect"),
        (tb.AdaBoostClassifier(tb.RandomForestClassifier(oob_score=True)), "oob_score=True has no effect"),
        (tb.StackingClassifier(MEMBERS, tb.AdaBoostClassifier(categorical_features=[0])), "Set it on the stack"),
        (tb.StackingClassifier(MEMBERS, tb.AdaBoostClassifier(distributed=True)), "cannot have distributed=True"),
        (
            tb.BaggingClassifier(tb.DecisionTreeClassifier(categorical_features=[0]), categorical_features=[1]),
            "name different categorical_features",
        ),
        (tb.AdaBoostClassifier(TREE, smoothing=2), "smoothing applies only"),
        (tb.AdaBoostClassifier(algorithm="real", smoothing=2), "smoothing applies only"),
        (tb.AdaBoostClassifier(TREE, algorithm="real", smoothing=-1), "smoothing must be"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_an_argument_that_cannot_act_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


def test_members_whose_flags_do_no_harm_are_taken():
    grown = tb.RandomForestClassifier(20, warm_start=True, oob_score=True, random_state=0).fit(X, y)
    members = [("frozen", FrozenEstimator(grown)), ("line", LogisticRegression(warm_start=True))]
    vote = tb.VotingClassifier(members, weights=pd.Series({"frozen": 3, "line": 1})).fit(X, y)
    assert vote.weights_.tolist() == [0.75, 0.25]


def test_a_warm_start_may_keep_the_scoring_of_the_last_fit():
    model = tb.AdaBoostClassifier(n_estimators=2, scoring="roc_auc", warm_start=True).fit(X, y, eval_set=(X, y))
    assert len(model.set_params(n_estimators=3).fit(X, y).estimators_) == 3

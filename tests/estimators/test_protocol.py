import pickle

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import torch_boost as tb
from tests.tables import noisy


def expected_failures(estimator):
    """Scikit-learn's own bagging and forests fail the same two checks."""
    if hasattr(estimator, "bootstrap"):
        reason = "repeating rows changes which rows are drawn"
    elif hasattr(estimator, "l2_regularization"):
        reason = "the penalty and the leaves' limits count rows, while only the ratios of weights matter"
    elif hasattr(estimator, "module") and estimator.module is None:
        reason = "repeating rows changes which rows are held out, and the dropout"
    else:
        return {}
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


@pytest.mark.filterwarnings("ignore:No split beats chance", "ignore:The first learner's average", "ignore:No tree has")
@parametrize_with_checks(
    [
        tb.DecisionStumpClassifier(),
        tb.AdaBoostClassifier(),
        tb.AdaBoostClassifier(n_estimators=8, backend="torch"),
        tb.AdaBoostClassifier(algorithm="gentle"),
        tb.AdaBoostRegressor(n_estimators=5),
        tb.GradientBoostingClassifier(n_estimators=10, learning_rate=0.3),
        tb.GradientBoostingRegressor(n_estimators=10, learning_rate=0.3),
        tb.DecisionTreeClassifier(),
        tb.DecisionTreeRegressor(),
        tb.BaggingClassifier(n_estimators=3),
        tb.BaggingRegressor(n_estimators=4),
        tb.RandomForestClassifier(4),
        tb.RandomForestRegressor(4),
        tb.NetClassifier(epochs=4),
        tb.NetRegressor(epochs=4),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_scikit_learns_check_of_column_names():
    check_dataframe_column_names_consistency("AdaBoostClassifier", tb.AdaBoostClassifier())


def test_a_grid_search_reaches_the_stumps_arguments_through_a_pipeline():
    X, y = noisy()
    pipeline = make_pipeline(StandardScaler(), tb.AdaBoostClassifier(tb.DecisionStumpClassifier()))
    grid = {"adaboostclassifier__estimator__criterion": ["error", "gini"], "adaboostclassifier__n_estimators": [1, 30]}
    search = GridSearchCV(pipeline, grid, cv=3, scoring="roc_auc").fit(X, y)
    assert search.best_params_["adaboostclassifier__n_estimators"] == 30
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(search)).predict_proba(X), search.predict_proba(X))

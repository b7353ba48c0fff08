import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import ensemble
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks
from torch.utils.data import TensorDataset

import torch_boost as tb
from tests.tables import noisy

CLASSIFIERS = [
    ("line", LogisticRegression()),
    ("bayes", GaussianNB()),
    ("boost", tb.AdaBoostClassifier(n_estimators=6)),
    ("forest", tb.RandomForestClassifier(4, random_state=0)),
]
REGRESSORS = [
    ("line", LinearRegression()),
    ("theirs", DecisionTreeRegressor(max_depth=2, random_state=0)),
    ("ours", tb.DecisionTreeRegressor(max_depth=4)),
]
OUR_CLASSIFIERS = [("stump", tb.DecisionStumpClassifier()), ("tree", tb.DecisionTreeClassifier(random_state=0))]
OUR_REGRESSORS = [("low", tb.DecisionTreeRegressor(max_depth=1)), ("tree", tb.DecisionTreeRegressor(random_state=0))]


def labelled(n_classes):
    X, y = noisy(200, n_classes=n_classes)
    return X, np.array(["b", "d", "a", "c"])[y], np.random.default_rng(0).uniform(0.5, 3, 200), noisy(seed=1)[0]


@pytest.mark.filterwarnings("ignore:The least populated class")
@parametrize_with_checks(
    [
        tb.VotingClassifier(OUR_CLASSIFIERS),
        tb.VotingClassifier([("line", LogisticRegression()), *OUR_CLASSIFIERS], voting="soft"),
        tb.VotingRegressor(OUR_REGRESSORS),
        tb.BlendingClassifier(OUR_CLASSIFIERS, cv=2),
        tb.BlendingRegressor(OUR_REGRESSORS, cv=2),
        tb.StackingClassifier(OUR_CLASSIFIERS, cv=2),
        tb.StackingRegressor(OUR_REGRESSORS, cv=2),
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("weights", [None, [1, 2, 3, 0], [0.3, 0.1, 0.15, 0.7]])
@pytest.mark.parametrize("voting", ["hard", "soft"])
def test_voting_agrees_with_scikit_learn(voting, weights, n_classes, device):
    X, y, sample_weight, new = labelled(n_classes)
    ours = tb.VotingClassifier(CLASSIFIERS, voting=voting, weights=weights, device=device).fit(X, y, sample_weight)
    theirs = ensemble.VotingClassifier(CLASSIFIERS, voting=voting, weights=weights)
    np.testing.assert_array_equal(ours.predict(new), theirs.fit(X, y, sample_weight=sample_weight).predict(new))
    if voting == "soft":
        np.testing.assert_allclose(ours.predict_proba(new), theirs.predict_proba(new), atol=1e-9)


def test_a_dropped_member_takes_its_weight_with_it():
    (X, _) = noisy()
    members = [*REGRESSORS, ("gone", "drop")]
    y = X[:, 0] * X[:, 1]
    ours, theirs = (home.VotingRegressor(members, weights=[1, 2, 3, 9]).fit(X, y) for home in (tb, ensemble))
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-12)
    np.testing.assert_allclose(ours.weights_ @ ours.member_predictions(X), theirs.predict(X), atol=1e-12)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("passthrough", [False, True])
@pytest.mark.parametrize("final", [None, GaussianNB(), tb.AdaBoostClassifier(n_estimators=5)])
def test_stacking_classes_agrees_with_scikit_learn(final, passthrough, n_classes, device):
    (X, y, weights, new) = labelled(n_classes)
    members = [*CLASSIFIERS, ("ridge", RidgeClassifier())]
    ours = tb.StackingClassifier(members, final, passthrough=passthrough, device=device).fit(X, y, weights)
    theirs = ensemble.StackingClassifier(members, final, passthrough=passthrough).fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(ours.predict_proba(new), theirs.predict_proba(new), atol=1e-6)
    if final is None:
        np.testing.assert_allclose(ours.final_estimator_.coef_, theirs.final_estimator_.coef_, atol=1e-5)
        assert isinstance(ours.final_estimator_.layer, torch.nn.Linear)
    else:
        found = ours.final_estimator_.predict_proba(theirs.transform(new))
        np.testing.assert_allclose(found, theirs.predict_proba(new), atol=1e-6)


@pytest.mark.parametrize("passthrough", [False, True])
@pytest.mark.parametrize("final", [None, LinearRegression()])
def test_stacking_values_agrees_with_scikit_learn(final, passthrough):
    X, _, weights, new = labelled(2)
    y = X[:, 0] + X[:, 1] ** 2
    options = {"cv": KFold(4, shuffle=True, random_state=0), "passthrough": passthrough}
    ours = tb.StackingRegressor(REGRESSORS, final, **options).fit(X, y, weights)
    theirs = ensemble.StackingRegressor(REGRESSORS, final, **options).fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(ours.predict(new), theirs.predict(new), atol=1e-8)


@pytest.mark.parametrize("unit", [1e-9, 1e100])
def test_the_default_final_regressor_works_in_any_unit(unit):
    X = noisy()[0]
    assert tb.StackingRegressor(OUR_REGRESSORS).fit(X, unit * X[:, 0]).score(X, unit * X[:, 0]) > 0.98


@pytest.mark.parametrize("method", ["select", "uniform", "linear", "greedy"])
def test_a_blend_is_the_renormalised_sum_of_its_refitted_members(method, device):
    X, y, weights, new = labelled(3)
    blend = tb.BlendingClassifier(CLASSIFIERS, method=method, device=device).fit(X, y, weights)
    np.testing.assert_allclose(
        blend.weights_, tb.blend_weights(blend.oof_predictions_, y, method, sample_weight=weights)
    )
    members = np.stack([clone(member).fit(X, y, weights).predict_proba(new) for _, member in CLASSIFIERS])
    np.testing.assert_allclose(blend.predict_proba(new), np.average(members, 0, blend.weights_), atol=1e-9)
    np.testing.assert_array_equal(blend.gate(new), np.tile(blend.weights_, (len(new), 1)))


def on_columns(columns, estimator):
    return make_pipeline(make_column_transformer(("passthrough", columns)), estimator)


@pytest.mark.parametrize("by", ["number", "category"])
@pytest.mark.parametrize("classifies", [False, True])
def test_where_each_member_is_right_in_one_region_the_gate_beats_fixed_weights(classifies, by, device):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((3000, 3)), columns=["a", "b", "region"])
    first = (X["region"] > 0).to_numpy()
    y = np.where(first, X["a"], X["b"])
    X["region"] = np.where(first, "north", "south") if by == "category" else 1e9 + 1e4 * X["region"]
    kind, line = (
        (tb.BlendingClassifier, LogisticRegression()) if classifies else (tb.BlendingRegressor, LinearRegression())
    )
    y = y > 0 if classifies else y
    fitted = [
        clone(on_columns([name], line)).fit(X[:1000][own], y[:1000][own])
        for name, own in (("a", first[:1000]), ("b", ~first[:1000]))
    ]
    blend = kind(list(zip("pq", fitted, strict=True)), cv="prefit", device=device, random_state=0)
    linear = blend.fit(X[1000:2000], y[1000:2000]).score(X[2000:], y[2000:])
    blend.set_params(method="conditional").fit(X[1000:2000], y[1000:2000])
    assert linear < 0.8 < 0.95 < blend.score(X[2000:], y[2000:])
    gates = blend.gate(X[2000:])
    np.testing.assert_allclose(gates.sum(1), 1)
    assert gates.min() >= 0
    assert ((gates[:, 0] > 0.5) == first[2000:]).mean() > 0.95
    assert blend.summary().iloc[-1, 0] > 0.93


@pytest.mark.parametrize(
    "make",
    [
        lambda: tb.BlendingClassifier(OUR_CLASSIFIERS, method="conditional", random_state=0),
        lambda: tb.StackingClassifier(OUR_CLASSIFIERS, passthrough=True),
        lambda: tb.StackingClassifier(OUR_CLASSIFIERS, tb.DecisionTreeClassifier(max_depth=3), passthrough=True),
    ],
)
def test_what_reads_the_features_takes_missing_values_infinities_and_new_categories(make):
    X, y = noisy()
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 3], "none": np.nan, "kind": np.where(X[:, 1] > 0, "u", "v")})
    frame.loc[::9, "b"] = np.nan
    frame.loc[4, "b"] = np.inf
    frame.loc[5, "b"] = -np.inf
    state = torch.get_rng_state()
    blend = make().fit(frame, y)
    assert torch.equal(state, torch.get_rng_state())
    np.testing.assert_array_equal(make().fit(frame, y).predict_proba(frame), blend.predict_proba(frame))
    assert blend.score(frame, y) > 0.7
    unseen = blend.predict_proba(frame.assign(kind="w"))
    np.testing.assert_allclose(unseen.sum(1), 1)
    np.testing.assert_array_equal(unseen, blend.predict_proba(frame.assign(kind=None)))


ALL = [
    tb.VotingClassifier(OUR_CLASSIFIERS),
    *(tb.BlendingClassifier(OUR_CLASSIFIERS, method=method) for method in ("linear", "greedy", "conditional")),
    tb.StackingClassifier(OUR_CLASSIFIERS, passthrough=True),
]


@pytest.mark.parametrize("blend", ALL)
def test_one_class_gives_a_constant_model(blend):
    X = noisy(20)[0]
    assert clone(blend).fit(X, ["only"] * 20).predict_proba(X).tolist() == [[1.0]] * 20


@pytest.mark.parametrize("blend", ALL)
def test_weights_of_any_size_give_finite_results(blend):
    X, y = noisy(100)
    for weights in (np.logspace(-300, 300, 100), np.full(100, 1e-300), np.full(100, 1e300)):
        fitted = clone(blend).fit(X, y, weights)
        np.testing.assert_allclose(fitted.predict_proba(X).sum(1), 1)
        assert fitted.score(X, y, weights) > 0.6


@pytest.mark.parametrize("blend", ALL)
def test_a_tensor_gives_a_tensor_and_labels_come_back_as_given(blend, device):
    X, y = (torch.tensor(part, device=device) for part in noisy(100))
    found = clone(blend).fit(X.float().requires_grad_(), 2 * y - 1).predict(X.float())
    assert found.device == X.device
    assert set(found.tolist()) == {-1, 1}


@pytest.mark.parametrize("method", ["linear", "greedy", "conditional"])
def test_identical_and_constant_members_get_finite_weights(method):
    members = [("a", GaussianNB()), ("b", GaussianNB()), ("prior", DummyClassifier())]
    weights = tb.BlendingClassifier(members, method=method, random_state=0).fit(*noisy()).weights_
    assert weights.sum() == pytest.approx(1, abs=0.1)
    assert weights[:2].sum() > 0.7


def test_a_pipeline_gets_the_table_as_given_beside_our_members():
    X, y = noisy()
    frame = pd.DataFrame({"a": X[:, 0], "kind": np.where(y, "u", "v")})
    coded = make_pipeline(make_column_transformer((OneHotEncoder(), ["kind"])), LogisticRegression())
    for members in ([("coded", coded)], [("coded", coded), *OUR_CLASSIFIERS]):
        assert tb.StackingClassifier(members).fit(frame, y).score(frame, y) == 1


def test_a_member_with_class_weight_by_name_sees_the_users_labels():
    X, y, _, _ = labelled(2)
    for member in (LogisticRegression(class_weight={"b": 20}), tb.DecisionStumpClassifier(class_weight={"b": 20})):
        found = tb.VotingClassifier([("m", member)], voting="soft").fit(X, y).predict_proba(X)
        np.testing.assert_allclose(found, clone(member).fit(X, y).predict_proba(X), atol=1e-9)


def test_the_summary_has_each_members_score_and_weight_and_the_blends_score():
    X, y, weights, _ = labelled(2)
    blend = tb.BlendingClassifier(CLASSIFIERS, method="uniform", scoring="neg_log_loss").fit(X, y, weights)
    own = blend.oof_predictions_[:, np.arange(200), blend.classes_.searchsorted(y)].clip(2**-52)
    expected = np.average(np.log([*own, own.mean(0)]), 1, weights)
    table = blend.summary()
    assert list(table.index) == ["line", "bayes", "boost", "forest", "(blend)"]
    np.testing.assert_allclose(table["neg_log_loss"], expected)
    np.testing.assert_array_equal(table["weight"], [0.25] * 4 + [np.nan])


def test_the_summary_of_any_blend_can_be_on_new_rows():
    (X, y) = noisy()
    new = noisy(seed=1)
    for blend, target in ((tb.VotingClassifier(CLASSIFIERS), new[1]), (tb.StackingRegressor(REGRESSORS), new[1] + 0.5)):
        table = blend.fit(X, y).summary(new[0], target)
        np.testing.assert_allclose(table.iloc[:, 0], [one.score(new[0], target) for one in (*blend.estimators_, blend)])


def test_a_search_reaches_members_by_name():
    blend = tb.BlendingClassifier([("boost", tb.AdaBoostClassifier()), ("other", GaussianNB())], cv=2)
    grid = {"boost__n_estimators": [1, 20], "other": ["drop"]}
    search = GridSearchCV(blend, grid, cv=2, scoring="roc_auc").fit(*noisy())
    assert [len(member.estimators_) for member in search.best_estimator_.estimators_] == [20]
    assert blend.estimators[0][1].n_estimators == 50


def test_a_blend_can_be_bagged_and_boosted():
    X, y = noisy()
    member = tb.BlendingClassifier([("stump", tb.DecisionStumpClassifier()), ("bayes", GaussianNB())], cv=2)
    bag = tb.BaggingClassifier(member, 3, random_state=0).fit(X, y)
    np.testing.assert_allclose(np.mean([one.predict_proba(X) for one in bag.estimators_], 0), bag.predict_proba(X))
    assert tb.AdaBoostClassifier(member, n_estimators=3).fit(X, y).score(X, y) > 0.75


@pytest.mark.parametrize(
    ("blend", "message"),
    [
        (tb.VotingClassifier([]), "list of \\(name, estimator\\)"),
        (tb.VotingClassifier([GaussianNB()]), "list of \\(name, estimator\\)"),
        (tb.VotingClassifier([("a", "drop")]), "at least one member"),
        (tb.VotingClassifier([("a", GaussianNB())] * 2), "more than one member named 'a'"),
        (tb.VotingClassifier([("weights", GaussianNB())]), "cannot be named 'weights'"),
        (tb.VotingClassifier([("a__b", GaussianNB())]), "cannot be named"),
        (tb.VotingClassifier([("a", LinearRegression())]), "'a' must be a classifier"),
        (tb.VotingClassifier([("a", GaussianNB)]), "Pass an instance"),
        (tb.VotingClassifier([("a", torch.nn.Linear(4, 2))]), "Trained"),
        (tb.VotingClassifier(OUR_CLASSIFIERS, voting="sof"), "voting must be"),
        (tb.VotingClassifier(OUR_CLASSIFIERS, weights=[1]), "one number for each of the 2"),
        (tb.VotingClassifier(OUR_CLASSIFIERS, weights=[1, -1]), "at least 0"),
        (tb.VotingClassifier(OUR_CLASSIFIERS, weights=[0, 0]), "not all 0"),
        (tb.VotingClassifier(OUR_CLASSIFIERS, weights="ab"), "list of numbers"),
        (tb.BlendingClassifier(OUR_CLASSIFIERS, method="best"), "method must be"),
        (tb.BlendingClassifier(OUR_CLASSIFIERS, scoring="best"), "scoring must be"),
        (tb.BlendingClassifier(OUR_CLASSIFIERS, cv="prefit"), "'stump' is to be used as it is, but"),
        (tb.BlendingClassifier([("bad", LogisticRegression(C=-1))]), "in the member 'bad'"),
        (tb.VotingClassifier([("a", tb.AdaBoostClassifier(early_stopping_rounds=3))]), "gets no eval_set"),
        (tb.StackingClassifier(OUR_CLASSIFIERS, LinearRegression()), "final_estimator must be a classifier"),
        (tb.StackingClassifier(OUR_CLASSIFIERS, passthrough="no"), "passthrough must be"),
    ],
)
def test_bad_arguments_are_named(blend, message):
    with pytest.raises((TypeError, ValueError), match=message):
        blend.fit(*noisy(40))


def test_the_blends_score_is_near_its_test_score_also_under_a_flexible_final_learner():
    members = [("tree", tb.DecisionTreeClassifier(max_depth=2))]
    final = tb.DecisionTreeClassifier()
    stack = tb.StackingClassifier(members, final).fit(*noisy(3000))
    assert stack.summary().iloc[-1, 0] == pytest.approx(stack.score(*noisy(3000, seed=1)), abs=0.04)


@pytest.mark.filterwarnings("error")
def test_a_date_that_is_passed_through_does_not_drown_the_members():
    X, y = noisy(1000)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(day=pd.date_range("2020", periods=1000))
    for kind, members in ((tb.StackingClassifier, OUR_CLASSIFIERS[:1]), (tb.StackingRegressor, OUR_REGRESSORS[:1])):
        dated = kind(members, passthrough=True).fit(frame, y)
        plain = kind(members, passthrough=True).fit(X, y)
        assert dated.score(frame, y) == pytest.approx(plain.score(X, y), abs=0.02)


def test_a_pipelines_weights_go_to_its_last_step():
    X, y, weights, _ = labelled(2)
    member = make_pipeline(StandardScaler(), make_pipeline(LogisticRegression()))
    found = tb.VotingClassifier([("p", member)], voting="soft").fit(X, y, weights).predict_proba(X)
    expected = member.fit(X, y, pipeline__logisticregression__sample_weight=weights).predict_proba(X)
    np.testing.assert_allclose(found, expected)


def test_a_member_that_takes_only_codes_answers_with_the_labels():
    class CodesOnly(GaussianNB):
        def fit(self, X, y):
            if np.asarray(y).dtype.kind != "i":
                raise ValueError("only codes")
            return super().fit(X, y)

    X, y, _, new = labelled(3)
    member = tb.VotingClassifier([("m", CodesOnly())]).fit(X, y).estimators_[0]
    expected = GaussianNB().fit(X, y)
    assert member.classes_.tolist() == expected.classes_.tolist()
    np.testing.assert_array_equal(member.predict(new), expected.predict(new))
    np.testing.assert_array_equal(member.predict_proba(new), expected.predict_proba(new))


@pytest.mark.parametrize("weights", [pd.Series([1.0, 3.0], ["a", "b"]), np.array([3, 1])[::-1], torch.tensor([1, 3])])
def test_voting_weights_may_be_any_sequence(weights):
    assert tb.VotingClassifier(OUR_CLASSIFIERS, weights=weights).fit(*noisy(20)).weights_.tolist() == [0.25, 0.75]


def test_the_summary_reads_a_dataset():
    X, y = noisy()
    blend = tb.BlendingClassifier(CLASSIFIERS[2:], method="conditional", cv=2, random_state=0).fit(X, y)
    dataset = TensorDataset(torch.tensor(X), torch.tensor(y))
    pd.testing.assert_frame_equal(blend.summary(dataset), blend.summary(X, y))


@pytest.mark.parametrize("columns", ["ordered numbers", "nested names"])
def test_a_stacks_final_estimator_can_be_saved_and_loaded(columns, tmp_path):
    X, y = noisy()
    frame = pd.DataFrame(X).add_prefix("x")
    if columns == "ordered numbers":
        frame["level"] = pd.Categorical(np.arange(len(X)) % 3, ordered=True)
    else:
        frame.columns = pd.MultiIndex.from_product([["all"], frame.columns])
    stack = tb.StackingClassifier(CLASSIFIERS[2:], tb.DecisionTreeClassifier(max_depth=2), cv=2).fit(frame, y)
    stack.final_estimator_.save(tmp_path / "final")
    outputs = stack.member_predictions(frame)[..., 1].T
    np.testing.assert_allclose(tb.load(tmp_path / "final").predict_proba(outputs), stack.predict_proba(frame))


@pytest.mark.parametrize(("name", "value"), [("cv", KFold(2)), ("scoring", lambda model, X, y: model.score(X, y))])
def test_a_loaded_blend_names_the_argument_that_its_file_could_not_hold(name, value, tmp_path):
    tb.BlendingClassifier(CLASSIFIERS[2:], **{name: value}).fit(*noisy()).save(tmp_path / "blend")
    with pytest.raises(ValueError, match=rf"set_params\({name}="):
        tb.load(tmp_path / "blend").fit(*noisy())

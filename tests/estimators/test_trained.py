import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from torch import nn

import torch_boost as tb
from tests.tables import noisy

OURS = [("boost", tb.AdaBoostClassifier(n_estimators=5)), ("forest", tb.RandomForestClassifier(3, random_state=0))]


def network(n_outputs):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, n_outputs))


def alone(member, X, y):
    return tb.VotingClassifier([("m", member)], voting="soft").fit(X, y)


def test_a_networks_outputs_are_aligned_by_label_and_it_is_left_as_it_was(device):
    (X, y) = noisy(n_classes=3)
    net = network(3)
    before = copy.deepcopy(net.state_dict())
    X = torch.tensor(X, device=device)
    found = alone(tb.Trained(net, classes=["c", "a", "b"]), X, np.array(["a", "b", "c"])[y]).predict_proba(X)
    assert net.training
    assert all(torch.equal(value, net.state_dict()[name]) for name, value in before.items())
    torch.testing.assert_close(found.cpu().float(), net.eval()(X.cpu().float()).softmax(1)[:, [1, 2, 0]])


def test_a_single_output_is_the_second_classs():
    (X, y) = noisy()
    net = network(1).eval()
    expected = net(torch.tensor(X).float()).sigmoid().detach()[:, 0]
    for member in (tb.Trained(net), tb.Trained(nn.Sequential(net, nn.Sigmoid(), nn.Flatten(0)), "proba")):
        np.testing.assert_allclose(alone(member, X, y).predict_proba(X)[:, 1], expected, atol=1e-6)


def test_when_all_members_are_trained_every_row_blends_them():
    X = torch.tensor(noisy()[0])
    nets = [nn.Linear(4, 1).double() for _ in range(2)]
    y = (0.25 * nets[0](X) + 2 * nets[1](X)).detach()[:, 0]
    members = [(str(place), tb.Trained(net, "values")) for place, net in enumerate(nets)]
    blend = clone(tb.BlendingRegressor(members, cv=0.1)).fit(X, y)
    np.testing.assert_allclose(blend.weights_, [0.25, 2])
    assert not np.isnan(blend.oof_predictions_).any()
    assert blend.estimators_[0].module is nets[0]


def test_gradients_pass_through_a_trained_member_and_the_gate():
    X, y = noisy()
    blend = tb.BlendingClassifier([("net", tb.Trained(network(2))), *OURS], method="conditional").fit(X, y)
    X = torch.tensor(X, requires_grad=True)
    blend.module_(X)[:, 0].sum().backward()
    assert X.grad.isfinite().all()
    assert X.grad.any()


@pytest.mark.parametrize("member", [LogisticRegression(), tb.AdaBoostClassifier(n_estimators=9)])
def test_a_frozen_member_may_know_more_classes_or_fewer(member):
    X, y = noisy(n_classes=3)
    labels = np.array(["a", "b", "c"])[y]
    some = y != 1
    wide = clone(member).fit(X, labels)
    narrow = clone(member).fit(X[some], labels[some])
    blend = alone(FrozenEstimator(wide), X[some], labels[some])
    assert blend.classes_.tolist() == ["a", "b", "c"]
    np.testing.assert_allclose(blend.predict_proba(X), wide.predict_proba(X))
    found = alone(FrozenEstimator(narrow), X, labels).predict_proba(X)
    np.testing.assert_allclose(found, np.insert(narrow.predict_proba(X), 1, 0, 1))
    for kind in (tb.VotingClassifier, tb.BlendingClassifier, tb.StackingClassifier):
        mixed = kind([("frozen", FrozenEstimator(wide)), *OURS]).fit(X[some], labels[some])
        assert not mixed.member_predictions(X)[1:, :, 1].any()


def towns(names, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"size": rng.random(200), "town": rng.choice(list(names), 200)})
    return frame, frame["town"].isin(["b", "d", "f"]) ^ (frame["size"] > 0.9)


def test_a_frozen_member_of_ours_keeps_its_own_categories(tmp_path):
    frozen = tb.RandomForestClassifier(3, random_state=0).fit(*towns("bcdg", 0))
    new = towns("abcdefg", 2)[0]
    blend = alone(FrozenEstimator(frozen), *towns("acef", 1))
    blend.save(tmp_path / "blend")
    loaded = tb.load(tmp_path / "blend")
    for found in (blend.predict_proba(new), blend.module_(blend.encode(new)), loaded.predict_proba(new)):
        np.testing.assert_allclose(found, frozen.predict_proba(new), atol=1e-6)
    np.testing.assert_array_equal(loaded.estimators_[0].predict_proba(new), frozen.predict_proba(new))


def test_a_frozen_member_refuses_other_columns():
    X, y = towns("abc", 0)
    frozen = FrozenEstimator(tb.DecisionStumpClassifier().fit(X, y))
    with pytest.raises(ValueError, match="same order"):
        alone(frozen, X[["town", "size"]], y)
    with pytest.raises(ValueError, match="4 features"):
        alone(frozen, noisy(200)[0], y)


@pytest.mark.parametrize(
    ("member", "message"),
    [
        (tb.Trained(network(3)), "has 3 outputs, but needs one for each of"),
        (tb.Trained(network(2), classes=["x", "y"]), "Use the same labels"),
        (tb.Trained(network(2), classes=[1, 2]), "Use the same labels"),
        (tb.Trained(network(2), classes=[1, 1]), "once each"),
        (tb.Trained(network(2), "proba"), "not probabilities"),
        (tb.Trained(network(2), "values"), "needs output='logits' or 'proba'"),
        (tb.Trained(nn.Linear(5, 2)), "cannot take rows of 4 features"),
        (FrozenEstimator(LogisticRegression()), "not fitted"),
    ],
)
def test_a_trained_member_that_does_not_fit_is_named(member, message):
    with pytest.raises(ValueError, match=message):
        alone(member, *noisy())


@pytest.mark.parametrize(
    "blend",
    [
        tb.VotingClassifier(OURS, weights=np.array([2, 1])),
        tb.BlendingClassifier(OURS, method="greedy", cv=KFold(2), scoring=lambda model, X, y: model.score(X, y)),
        tb.BlendingClassifier(OURS, method="conditional", cv=0.5),
        tb.StackingClassifier([*OURS, ("vote", tb.VotingClassifier(OURS)), ("no", "drop")], passthrough=True),
        tb.StackingClassifier(OURS, tb.DecisionTreeClassifier(max_depth=2), passthrough=True),
        tb.StackingRegressor([("tree", tb.DecisionTreeRegressor()), ("boost", tb.AdaBoostRegressor(n_estimators=2))]),
    ],
)
def test_a_blend_of_our_stumps_and_trees_is_one_module_and_one_file(blend, tmp_path, device):
    (X, y) = towns("abcd", 0)
    new = towns("abcde", 1)[0]
    blend = clone(blend).set_params(device=device).fit(X, y)
    blend.save(tmp_path / "blend")
    loaded = tb.load(tmp_path / "blend")
    method = "predict_proba" if hasattr(blend, "classes_") else "predict"
    expected = getattr(blend, method)(new)
    np.testing.assert_allclose(getattr(loaded, method)(new), expected, atol=1e-12)
    np.testing.assert_allclose(nn.Sequential(loaded.module_).half()(loaded.encode(new)), expected, atol=1e-12)
    pd.testing.assert_frame_equal(loaded.summary(), blend.summary())
    assert loaded.summary(X, y).iloc[-1, 0] == pytest.approx(blend.score(X, y))
    assert list(loaded.named_estimators_) == list(blend.named_estimators_)
    assert loaded.get_params().keys() == blend.get_params().keys()


def test_a_prefit_blend_can_be_loaded_and_fitted_again(tmp_path):
    X, y = noisy()
    blend = tb.StackingClassifier([(name, clone(one).fit(X[:150], y[:150])) for name, one in OURS], cv="prefit")
    blend.fit(X[150:], y[150:]).save(tmp_path / "blend")
    again = tb.load(tmp_path / "blend").fit(X[150:], y[150:])
    np.testing.assert_array_equal(again.predict_proba(X), blend.predict_proba(X))


def test_the_member_in_the_way_is_named_and_pickle_still_works(tmp_path):
    X, y = noisy()
    outside = tb.BlendingClassifier([*OURS, ("line", tb.BaggingClassifier(LogisticRegression(), 2))]).fit(X, y)
    with pytest.raises(AttributeError, match="member 'line' runs LogisticRegression"):
        _ = outside.module_
    final = tb.StackingClassifier(OURS, LogisticRegression()).fit(X, y)
    with pytest.raises(AttributeError, match="final_estimator runs LogisticRegression"):
        _ = final.module_
    net = tb.VotingClassifier([*OURS, ("net", tb.Trained(network(2)))]).fit(X, y)
    for blend, culprit in ((outside, "member 'line'"), (final, "final_estimator"), (net, "member 'net'")):
        with pytest.raises(TypeError, match=f"{culprit} prevents saving"):
            blend.save(tmp_path / "blend")
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(blend)).predict_proba(X), blend.predict_proba(X))
    assert not list(tmp_path.iterdir())


def test_a_network_is_not_given_codes_that_it_may_never_have_seen():
    with pytest.raises(ValueError, match="Column 'town' holds text"):
        alone(tb.Trained(nn.Identity()), *towns("abc", 0))


def test_a_network_that_squeezes_predicts_one_row():
    class Squeezing(nn.Linear):
        def forward(self, X):
            return super().forward(X).squeeze()

    X, y = noisy()
    for n_outputs in (1, 2):
        blend = alone(tb.Trained(Squeezing(4, n_outputs)), X, y)
        np.testing.assert_allclose(blend.predict_proba(X[:1]), blend.predict_proba(X)[:1], atol=1e-6)


def test_columns_are_checked_for_a_frozen_member_that_does_not_check_them():
    class Careless(LogisticRegression):
        def predict_proba(self, X):
            return super().predict_proba(X.set_axis(self.feature_names_in_, axis=1))

    X, y = noisy()
    frame = pd.DataFrame(X, columns=["a b", "c", "d", "e"])
    frozen = FrozenEstimator(Careless().fit(frame.rename(columns={"a b": "a_b"}), y))
    assert alone(frozen, frame, y).score(frame, y) > 0.7
    with pytest.raises(ValueError, match="same order"):
        alone(frozen, frame.iloc[:, ::-1], y)


def test_a_blend_whose_members_were_changed_after_fit_is_not_saved(tmp_path):
    blend = tb.VotingClassifier(OURS).fit(*noisy()).set_params(boost="drop")
    with pytest.raises(ValueError, match="has changed since"):
        blend.save(tmp_path / "blend")

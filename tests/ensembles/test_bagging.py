"""A batch of members is the same members fitted alone, however the batch is cut."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone, is_regressor
from sklearn.metrics import r2_score

import torch_boost as tb
from tests.tables import noisy, samples
from torch_boost.kernels.cpu.backend import NumbaBackend
from torch_boost.kernels.cpu.runtime import threads
from torch_boost.kernels.draws import count_in_torch, draw_rows
from torch_boost.kernels.hashing import Stream, hashed

pytestmark = pytest.mark.filterwarnings("ignore:No split beats chance", "ignore:The first learner's average")

MEMBERS = {
    "stump": tb.DecisionStumpClassifier(),
    "tree": tb.DecisionTreeClassifier(min_samples_leaf=2, min_samples_split=0.1, max_features=0.5),
    "balanced tree": tb.DecisionTreeClassifier(criterion="entropy", max_depth=3, class_weight="balanced"),
    "regression tree": tb.DecisionTreeRegressor(min_weight_fraction_leaf=0.05),
    "boosted stumps": tb.AdaBoostClassifier(n_estimators=5),
    "real stumps": tb.AdaBoostClassifier(n_estimators=4, algorithm="real"),
    "boosted trees": tb.AdaBoostClassifier(tb.DecisionTreeClassifier(max_depth=2), n_estimators=4),
    "gentle trees": tb.AdaBoostClassifier(tb.DecisionTreeClassifier(max_depth=2), n_estimators=3, algorithm="gentle"),
    "boosted regression trees": tb.AdaBoostRegressor(n_estimators=4),
    "forest": tb.RandomForestClassifier(2, max_depth=3),
}


def bagged(member, n_members=3, **options):
    kind = tb.BaggingRegressor if is_regressor(member) else tb.BaggingClassifier
    return kind(member, n_members, random_state=0, **options)


def outputs(model, X, classes):
    """Return a regressor's predictions, or probabilities over all `classes`, of which the model may lack some."""
    if is_regressor(model):
        return model.predict(X)
    return model.predict_proba(X) @ (model.classes_[:, None] == classes)


@pytest.mark.parametrize("name", MEMBERS)
def test_each_member_is_the_same_one_fitted_alone_on_its_drawn_rows(on, name):
    @settings(max_examples=8 if on["backend"] == "numba" else 2)
    @given(samples(rows=(2, 7, 30, 90)), st.sampled_from([None, 0.4, 2.5]), st.sampled_from([1.0, 0.7]))
    def check(sample, max_samples, max_features):
        X, y, w = sample[:3]
        if is_regressor(MEMBERS[name]):
            y = y + np.sin(np.arange(len(y)))
        options = {"max_samples": max_samples, "max_features": max_features, "categorical_features": sample.categorical}
        model = bagged(MEMBERS[name], **options, **on).fit(X, y, w)
        classes = getattr(model, "classes_", None)

        member_outputs = []
        members = zip(model.estimators_, model.estimators_samples_, model.estimators_features_, strict=True)
        for member, rows, features in members:
            member_outputs.append(outputs(member, X, classes))
            alone = clone(member).set_params(categorical_features=np.isin(features, sample.categorical), **on)
            alone.fit(X[rows][:, features], y[rows], w[rows])

            # Members share the class axis, which picks a stump's "auto" criterion and the orders of categories.
            lacks_a_class = classes is not None and 1 < alone.n_classes_ < len(classes)
            if lacks_a_class and (sample.categorical or (alone.n_classes_ == 2 and "stump" in name)):
                continue
            np.testing.assert_allclose(member_outputs[-1], outputs(alone, X[:, features], classes), atol=1e-9)
        np.testing.assert_allclose(outputs(model, X, classes), np.mean(member_outputs, 0), atol=1e-9)

    check()


@pytest.mark.parametrize("name", MEMBERS)
def test_chunks_threads_and_warm_starts_never_change_the_model(on, name, monkeypatch):
    X, y = noisy(120, n_classes=3)
    X[::6, 0] = np.nan
    w = np.random.default_rng(0).random(len(y))
    monkeypatch.setattr(threads, "CELLS_PER_THREAD", 50)
    model = bagged(MEMBERS[name], 4, max_features=3, **on)
    one_by_one = clone(model).set_params(memory_budget=1)
    threaded = clone(model).set_params(n_jobs=3)
    warm = clone(model).set_params(n_estimators=1, warm_start=True).fit(X, y, w).set_params(n_estimators=4)

    expected = model.set_params(memory_budget=2**30, n_jobs=1).fit(X, y, w).module_.state_dict()
    for other in (one_by_one, threaded, warm):
        torch.testing.assert_close(other.fit(X, y, w).module_.state_dict(), expected, rtol=0, atol=0)
    np.testing.assert_array_equal(outputs(threaded, X, np.arange(3)), outputs(model, X, np.arange(3)))


def test_torchs_threads_do_not_change_trees_on_a_table_that_they_share():
    X, y = noisy(35_000, 2)
    weak = tb.AdaBoostRegressor(tb.DecisionTreeRegressor(max_depth=2), n_estimators=2, loss="exponential")
    model = bagged(weak, 1, backend="torch")
    before = torch.get_num_threads()
    states = []
    try:
        for n_threads in (1, 2):
            torch.set_num_threads(n_threads)
            states.append(model.fit(X, y + X[:, 0]).module_.state_dict())
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_members_reach_the_search_as_one_batch(monkeypatch):
    sizes = []
    boost = NumbaBackend.boost

    def recording_boost(backend, problem, log_weights, labels):
        sizes.append(len(log_weights))
        return boost(backend, problem, log_weights, labels)

    monkeypatch.setattr(NumbaBackend, "boost", recording_boost)
    bagged(MEMBERS["boosted stumps"], 12).fit(*noisy())
    assert sizes == [12]


def test_every_device_makes_the_same_even_draws(device):
    copies = torch.tensor([1, 0, 3, 1, 5])
    seeds = torch.arange(400)
    counts = draw_rows(copies, 100, seeds, True)
    pool = torch.repeat_interleave(copies).to(device)
    keys = hashed(seeds, Stream.ROWS).to(device)
    assert torch.equal(count_in_torch(pool, 5, 100, keys, True).cpu(), counts)
    np.testing.assert_allclose(counts.double().mean(0), 10 * copies, atol=0.6)
    np.testing.assert_allclose(counts.double().var(0), 10 * copies * (1 - copies / 10), rtol=0.25)
    distinct = draw_rows(copies.to(device), 4, seeds.to(device), False).cpu()
    assert (distinct <= copies).all()
    np.testing.assert_allclose(distinct.double().mean(0), 0.4 * copies, atol=0.12)


@pytest.mark.parametrize(
    ("max_samples", "bootstrap", "size"),
    [
        (None, True, 225),
        (None, False, 225),
        (1, True, 1),
        (1, False, 1),
        (0.2, True, 45),
        (0.2, False, 45),
        (3.0, True, 675),
        (1000, True, 1000),
    ],
)
def test_draws_have_any_size_and_take_only_rows_with_weight(max_samples, bootstrap, size):
    w = np.arange(300) % 4
    model = bagged(MEMBERS["stump"], max_samples=max_samples, bootstrap=bootstrap).fit(*noisy(), w)
    for rows in model.estimators_samples_:
        assert len(rows) == size
        assert w[rows].all()
        if not bootstrap:
            assert len(set(rows)) == size


@pytest.mark.parametrize("name", ["stump", "balanced tree", "boosted stumps"])
def test_a_hard_vote_counts_the_members_predictions(on, name):
    X, y = noisy(n_classes=3)
    model = bagged(MEMBERS[name], 4, voting="hard", **on).fit(X, y)
    counts = sum(np.eye(3)[member.predict(X)] for member in model.estimators_)
    np.testing.assert_array_equal(model.predict_proba(X), counts / 4)
    np.testing.assert_array_equal(model.predict(X), counts.argmax(1))


@pytest.mark.parametrize("name", ["stump", "tree", "boosted stumps", "regression tree"])
def test_out_of_bag_results_come_from_the_members_that_left_a_row_out(on, name):
    X, y = noisy(100, n_classes=3)
    w = np.arange(100) % 3
    with pytest.warns(UserWarning, match="rows were drawn by every member"):
        model = bagged(MEMBERS[name], oob_score=True, **on).fit(X, y, w)

    votes = np.stack([outputs(member, X, np.arange(3)).reshape(100, -1) for member in model.estimators_])
    left_out = np.stack([~np.isin(np.arange(100), rows) for rows in model.estimators_samples_])[..., None]
    with np.errstate(invalid="ignore"):
        expected = (votes * left_out).sum(0) / left_out.sum(0)
    has_vote = left_out.any((0, 2))

    if is_regressor(model):
        actual = model.oob_prediction_[:, None]
        score = r2_score(y[has_vote], expected[has_vote], sample_weight=w[has_vote])
    else:
        actual = model.oob_decision_function_
        score = np.average(expected.argmax(1) == y, weights=w * has_vote)
    np.testing.assert_allclose(actual, expected, atol=1e-12)
    assert model.oob_score_ == pytest.approx(score)


def test_the_out_of_bag_score_of_random_labels_is_near_chance():
    X, y = noisy(1000)
    y = np.roll(y, 1)
    forest = tb.RandomForestClassifier(40, oob_score=True, random_state=0).fit(X, y)
    assert forest.score(X, y) > 0.99
    assert forest.oob_score_ == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("name", ["stump", "tree", "boosted trees", "regression tree"])
def test_importances_are_the_mean_of_the_members(name):
    model = bagged(MEMBERS[name], 5, max_features=2).fit(*noisy())
    mean = np.mean([member.feature_importances_ for member in model.estimators_], 0)
    np.testing.assert_allclose(model.feature_importances_, mean / mean.sum())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_samples": 0}, "max_samples must be"),
        ({"max_samples": 2.0, "bootstrap": False}, "600 different rows, but only 300"),
        ({"max_samples": 2**40}, "the limit is"),
        ({"max_features": 5}, "only 4 features"),
        ({"bootstrap": "false"}, "bootstrap must be True or False"),
        ({"bootstrap": False, "oob_score": True}, "needs rows that are left out"),
        ({"voting": "loud"}, "voting must be one of"),
        ({"memory_budget": 0}, "memory_budget must be"),
        ({"n_estimators": 2, "warm_start": True}, "less than the 3 members"),
        ({"n_estimators": 5, "warm_start": True, "estimator": MEMBERS["tree"]}, "same kind of estimator"),
        ({"estimator": MEMBERS["regression tree"]}, "must be a classifier"),
        ({"estimator": tb.DecisionStumpClassifier}, "Pass an instance"),
        ({"estimator": torch.nn.Linear(4, 2)}, "Wrap it in NetClassifier"),
    ],
)
def test_a_refused_fit_names_its_cause_and_keeps_the_last_model(options, message):
    X, y = noisy()
    model = bagged(MEMBERS["stump"]).fit(X, y)
    before = model.predict_proba(X)
    with pytest.raises((TypeError, ValueError), match=message):
        model.set_params(**options).fit(X, y)
    np.testing.assert_array_equal(model.predict_proba(X), before)


def test_a_fit_leaves_torchs_threads_as_they_were():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        tb.AdaBoostClassifier(tb.DecisionTreeClassifier(max_depth=2), n_estimators=2).fit(*noisy(20_000))
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)

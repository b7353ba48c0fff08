"""AdaBoost, one round at a time."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings

import torch_boost as tb
from tests import oracle
from tests.tables import noisy, samples

ALGORITHMS = ["discrete", "real", "gentle"]


def stepped(booster, n_rounds):
    for _ in range(n_rounds):
        booster.step()
    return booster


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_rounds_are_the_brute_forces(on, algorithm):
    @settings(max_examples=25)
    @given(samples(classes=(2, 3) if algorithm == "discrete" else (2,), rows=(30, 70), categories=False))
    def check(sample):
        X, y, w = sample[:3]
        y = np.where(w > 0, np.unique(y[w > 0]).searchsorted(y), 0)
        rate = 0.5 if X.shape[1] % 2 else 1.0
        scores, errors = oracle.adaboost(X, y, w, 6, algorithm, rate)
        booster = stepped(tb.Booster(X, y, w, algorithm=algorithm, learning_rate=rate, **on), len(errors))
        np.testing.assert_allclose(booster.errors, errors, atol=1e-12)
        expected = scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores
        actual = booster.model().scores(booster.encode(X)).squeeze(1).cpu()
        np.testing.assert_allclose(actual[w > 0], expected[w > 0], atol=1e-10)

    check()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_weights_are_the_exponentials_of_the_margins_with_categories_and_missing_values(on, algorithm):
    @settings(max_examples=25)
    @given(samples(classes=(2,), rows=(30, 200)))
    def check(sample):
        X, y, w, _, categorical = sample
        booster = stepped(tb.Booster(X, y, w, algorithm=algorithm, categorical_features=categorical, **on), 12)
        if booster.stop_reason != "perfect":
            scores = booster.model().scores(booster.encode(X))[:, 0].cpu().numpy()
            expected = w * np.exp(-scores * (2 * y - 1))
            np.testing.assert_allclose(booster.weights.cpu(), expected / expected.sum(), rtol=1e-11)

    check()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_back_ends_agree_round_after_round(algorithm, n_classes):
    X, y = noisy(1500, 5, n_classes)
    X[:, 1] = np.round(2 * X[:, 0])
    X[::7, 0] = np.nan
    X[::11, 1] = np.nan
    options = {"algorithm": algorithm, "categorical_features": [1]}
    fast = stepped(tb.Booster(X, y, backend="numba", **options), 60).model()
    plain = stepped(tb.Booster(X, y, backend="torch", **options), 60).model()
    torch.testing.assert_close(fast.splits.state_dict(), plain.splits.state_dict(), atol=0, rtol=0)
    torch.testing.assert_close(fast.leaf_values, plain.leaf_values, atol=1e-10, rtol=0)


@pytest.mark.parametrize("rate", [1.0, 30.0, 1e6])
def test_a_negligible_row_keeps_its_true_weight_and_can_come_back(on, rate):
    X, y = noisy(120)
    w = 10.0 ** np.linspace(-300, 100, 120)
    booster = tb.Booster(X, y, w, learning_rate=rate, **on)
    light = [float(stepped(booster, 1).weights[:110].sum()) for _ in range(150)]  # they begin below 1e-30 of the total
    scores = booster.model().scores(booster.encode(X))[:, 0].cpu()
    expected = (torch.tensor(w).log() - scores * torch.tensor(2 * y - 1)).softmax(0)
    torch.testing.assert_close(booster.weights.cpu(), expected, rtol=1e-8 * rate, atol=1e-300)
    assert booster.stop_reason is None
    if rate == 1:
        assert light[-1] > 1e-3
    else:
        assert max(light) > 0.5  # a high rate throws all the weight back and forth

    # The search must see them too: whatever rows hold the weight, the best stump is wrong on less than half of it.
    before = booster.weights.cpu()
    added = stepped(booster, 1).model().scores(booster.encode(X))[:, 0].cpu() - scores
    assert before[added * torch.tensor(2 * y - 1) <= 0].sum() < 0.5


@pytest.mark.parametrize(("algorithm", "shape"), [("discrete", (300,)), ("real", (3, 300))])
def test_weights_sum_to_one_on_the_device_of_the_table(device, algorithm, shape):
    X, y = noisy(n_classes=3)
    booster = tb.Booster(torch.tensor(X, device=device), torch.tensor(y, device=device), algorithm=algorithm)
    weights = stepped(booster, 3).weights
    assert weights.shape == shape
    assert weights.device.type == device
    np.testing.assert_allclose(weights.sum(-1).cpu(), 1)


def test_looking_at_a_booster_does_not_change_its_course(on):
    X, y = noisy()
    watched = tb.Booster(X, y, **on)
    left_alone = stepped(tb.Booster(X, y, **on), 9)
    models = []
    for _ in range(9):
        _ = watched.weights
        models.append(watched.model())
        watched.step()
    assert [model.shape[0] for model in models] == list(range(9))
    torch.testing.assert_close(watched.model().state_dict(), left_alone.model().state_dict(), atol=0, rtol=0)


def test_steps_after_a_stop_change_nothing(on):
    booster = stepped(tb.Booster([[0], [1]], [0, 1], **on), 4)
    assert booster.stop_reason == "perfect"
    assert booster.errors.tolist() == [0]
    assert booster.weights.tolist() == [0.5, 0.5]


@pytest.mark.parametrize("algorithm", ["discrete", "gentle"])
def test_a_new_booster_carries_on_from_a_state_dict(on, algorithm):
    X, y = noisy(n_classes=3)
    first = stepped(tb.Booster(X, y, algorithm=algorithm, **on), 10)
    file = io.BytesIO()
    torch.save(first.state_dict(), file)
    second = tb.Booster(X, y, algorithm=algorithm, **on)
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue())))

    expected = stepped(first, 10).model().state_dict()
    torch.testing.assert_close(stepped(second, 10).model().state_dict(), expected, atol=1e-12, rtol=0)
    with pytest.raises(ValueError, match="other columns"):
        tb.Booster(X[:, :2], y, algorithm=algorithm).load_state_dict(first.state_dict())


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda booster: pickle.loads(pickle.dumps(booster))])
@pytest.mark.parametrize("n_before", [0, 4])
def test_a_copied_booster_carries_on_by_itself(copied, n_before, on):
    booster = stepped(tb.Booster(*noisy(300), **on), n_before)
    twin = stepped(copied(booster), 3)
    assert len(booster.errors) == n_before
    torch.testing.assert_close(twin.errors, stepped(booster, 3).errors)

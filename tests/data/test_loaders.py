"""Fitting on a Dataset or a DataLoader."""

import pytest
import torch
from sklearn.base import clone
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset

import torch_boost as tb
from tests import zoo
from tests.tables import noisy

X, y = map(torch.tensor, noisy(50, n_classes=3))
w = torch.linspace(0, 2, 50)


class Stream(IterableDataset):
    """Rows as NumPy arrays, with labels that are text."""

    def __iter__(self):
        return ((row, "abc"[label]) for row, label in zip(X.numpy(), y.tolist(), strict=True))


@pytest.mark.parametrize("name", ["tree", "boosted values", "forest", "net", "stacking"])
def test_a_loader_gives_the_model_of_its_rows(device, name):
    model = clone(zoo.NATIVE[name]).set_params(random_state=0)
    data = TensorDataset(X.to(device), y.to(device))
    expected = zoo.outputs(model.fit(*data.tensors), X)
    assert torch.equal(zoo.outputs(model.fit(DataLoader(data, 16)), X), expected)
    assert model.encode(X).device.type == device


@pytest.mark.parametrize(
    "arguments",
    [
        (TensorDataset(X, y), None, w),
        (TensorDataset(X, y, w),),
        (Subset(TensorDataset(X, y, w), range(50)),),
        (DataLoader(TensorDataset(X, y, w), 7, shuffle=True),),
        (DataLoader(TensorDataset(X.clone().requires_grad_(), y, w), 64),),
    ],
)
def test_weights_stay_with_their_rows(arguments):
    expected = tb.AdaBoostClassifier(n_estimators=5).fit(X, y, w).decision_function(X)
    model = tb.AdaBoostClassifier(n_estimators=5).fit(*arguments)
    torch.testing.assert_close(model.decision_function(X), expected)


@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: DataLoader(rows, 8)])
def test_a_stream_of_arrays_and_text_labels_is_taken(wrap):
    model = tb.DecisionTreeClassifier().fit(wrap(Stream()))
    assert model.predict(X).tolist() == ["abc"[label] for label in y]


def test_a_booster_takes_a_loader_too():
    data = TensorDataset(X, y)
    model = tb.AdaBoostClassifier(n_estimators=3).fit(X, y)
    booster = tb.Booster(DataLoader(data, 16))
    for _ in range(3):
        booster.step()
    torch.testing.assert_close(booster(X), model.decision_function(X))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((TensorDataset(X, y), y), "Leave y out"),
        ((DataLoader(TensorDataset(X, y), 8), None, w), "may reorder rows"),
        ((TensorDataset(X, y, w), None, w), "yields weights"),
        ((TensorDataset(X),), r"must yield \(X, y\)"),
        ((DataLoader([{"x": X[0], "y": 1}]),), r"must yield \(X, y\)"),
        ((DataLoader([(X[0], 0), (X[1], 1, 0.5)]),), r"must yield \(X, y\)"),
        ((TensorDataset(X.view(50, 2, 2), y),), "one vector of features"),
        ((DataLoader([(X[0], 0), (X[1, :2], 1)]),), "number of columns: batch 1 has 2"),
        ((Subset(TensorDataset(X, y), []),), "no rows"),
    ],
)
def test_a_bad_loader_is_refused_with_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        tb.AdaBoostClassifier().fit(*arguments)

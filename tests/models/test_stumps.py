import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import torch_boost as tb
from tests.tables import noisy
from torch_boost.models.predictor import look_up, tabulate
from torch_boost.models.splits import Splits
from torch_boost.models.trees import Stumps

KNOWN = [-np.inf, 0.0, 2.0, np.nextafter(2.0, 3), np.inf]


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.sampled_from([0, 1, 5, 60, 400]), st.integers(1, 2), st.sampled_from([1, 3]))
def test_every_way_to_predict_adds_up_the_stumps_one_by_one(seed, n_rounds, n_members, n_outputs):
    rng = np.random.default_rng(seed)
    n = n_rounds * n_members
    values = np.concatenate([KNOWN, rng.standard_normal(300).round(2)])
    feature = rng.integers(0, 3, n)
    threshold = rng.choice(values, n)
    missing_left = rng.random(n) < 0.5
    sets = rng.random((n, len(KNOWN))) < 0.5
    votes = rng.standard_normal((n_rounds, n_members, 2, n_outputs))
    X = np.where(rng.random((300, 3)) < 0.5, rng.choice(values, (300, 3)), rng.choice([*KNOWN, np.nan], (300, 3)))

    expected = np.zeros((len(X), n_members, n_outputs))
    for number in range(n):
        x = X[:, feature[number]]
        left = x <= threshold[number]
        missing = np.isnan(x)
        if feature[number] == 1:
            left = np.isin(x, np.array(KNOWN)[sets[number]])
            missing = ~np.isin(x, KNOWN)
        side = np.where(missing, ~missing_left[number], ~left).astype(int)
        expected[:, number % n_members] += votes[number // n_members, number % n_members, side]

    in_set = (sets != missing_left[:, None]) & (feature == 1)[:, None]
    parts = (feature, np.where(feature == 1, -np.inf, threshold), missing_left, feature < 0, in_set.sum(1))
    parts += (in_set.nonzero()[1].astype(np.int32), [0, len(KNOWN), 0], np.array(KNOWN))
    model = Stumps.of(Splits(*map(torch.tensor, parts)), torch.tensor(votes))
    X = torch.tensor(X)
    by_rounds = sum(model.round_outputs(X), torch.zeros(len(X), model.n_outputs).double())
    for found in (model.scores(X), look_up(tabulate(model.splits, model.sides), X), by_rounds):
        np.testing.assert_allclose(found, expected.reshape(len(X), -1), atol=1e-11)


def test_the_module_ends_a_network_and_keeps_its_precision(device):
    X, y = noisy()
    X = torch.tensor(X, dtype=torch.float32, device=device, requires_grad=True)
    model = tb.AdaBoostClassifier().fit(X, y)
    expected = model.decision_function(X)
    network = torch.nn.Sequential(torch.nn.Identity(), model.module_).half()
    assert model.module_.splits.threshold.dtype == torch.float64
    assert torch.equal(network(X), expected)
    assert not network(X).requires_grad


def test_a_state_dict_replaces_a_module_of_another_size():
    X, y = (torch.tensor(part) for part in noisy())
    small, large = (tb.AdaBoostClassifier(n_estimators=n).fit(X, y).module_ for n in (2, 30))
    assert not torch.equal(small(X), large(X))
    small.load_state_dict(large.state_dict())
    assert torch.equal(small(X), large(X))


def test_a_table_of_another_width_is_refused():
    with pytest.raises(ValueError, match=r"shape \[rows, 4\], not \[5, 3\]"):
        tb.AdaBoostClassifier().fit(*noisy()).module_(torch.zeros(5, 3))

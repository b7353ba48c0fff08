"""The one splitter: fractions, classes, groups and time order."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from torch_boost.ensembles.holdout import held_out_rows


def everyone(n_rows):
    return np.ones(n_rows, bool)


def test_each_class_gives_its_fraction_and_a_rare_one_gives_a_row():
    labels = np.repeat([0, 1, 2, 3], [200, 50, 2, 1])
    mask = held_out_rows(everyone(253), 0.2, 0, labels=labels)
    assert np.bincount(labels[mask], minlength=4).tolist() == [40, 10, 1, 0]


def test_the_seed_alone_changes_the_draw():
    first, again, other = (held_out_rows(everyone(100), 0.3, seed) for seed in (5, 5, 6))
    assert (first == again).all()
    assert (first != other).any()


def test_rows_without_weight_change_nothing():
    present = np.arange(150) % 3 > 0
    mask = held_out_rows(present, 0.25, 1)
    assert not mask[~present].any()
    assert (mask[present] == held_out_rows(everyone(100), 0.25, 1)).all()


def test_without_shuffling_the_last_rows_are_held_out():
    mask = held_out_rows(everyone(20), 0.25, 0, labels=np.arange(20) % 2, shuffle=False)
    assert np.flatnonzero(mask).tolist() == [15, 16, 17, 18, 19]


def test_without_shuffling_the_groups_that_begin_last_are_held_out():
    groups = np.array(list("zzyzyaabab"))
    assert set(groups[held_out_rows(everyone(10), 0.5, 0, groups=groups, shuffle=False)]) == {"a", "b"}


def test_groups_are_stratified_by_their_rarest_class():
    groups = np.arange(1000) // 10
    labels = ((groups < 10) & (np.arange(1000) % 10 == 0)).astype(int)
    for seed in range(5):
        mask = held_out_rows(everyone(1000), 0.2, seed, labels=labels, groups=groups)
        assert (mask.sum(), labels[mask].sum()) == (200, 2)


def test_the_type_of_the_groups_labels_does_not_matter():
    groups = np.random.default_rng(0).integers(0, 30, 200)
    as_numbers, as_text = (held_out_rows(everyone(200), 0.3, 0, groups=each) for each in (groups, groups.astype(str)))
    assert (as_numbers == as_text).all()


@pytest.mark.parametrize("shuffle", [True, False])
def test_a_single_group_cannot_be_split(shuffle):
    assert not held_out_rows(everyone(9), 0.5, 0, groups=np.zeros(9), shuffle=shuffle).any()


@given(st.integers(0, 2**32), st.integers(1, 60), st.integers(1, 12), st.integers(1, 5), st.floats(0.01, 0.99))
def test_no_group_is_on_both_sides_and_every_class_is_trained_on(seed, n_rows, n_groups, n_classes, fraction):
    rng = np.random.default_rng(seed)
    groups = rng.integers(0, n_groups, n_rows)
    labels = rng.integers(0, n_classes, n_rows)
    mask = held_out_rows(everyone(n_rows), fraction, seed, labels=labels, groups=groups)
    assert not set(groups[mask]) & set(groups[~mask])
    assert set(labels[~mask]) == set(labels)

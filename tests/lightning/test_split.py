"""`TableData` holds out the rows that an estimator's `validation_fraction` does."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import torch_boost as tb
from torch_boost.lightning import EnsembleModule, TableData
from torch_boost.lightning.parts import Part, Rank
from torch_boost.lightning.split import HoldOut, Task, split_whole

NUMBERS = np.arange(120)
LABELS = np.array(["z", "a", "m"])[np.random.default_rng(0).choice(3, 120, p=[0.7, 0.2, 0.1])]
GROUPS = np.random.default_rng(1).integers(0, 30, 120)


def row_numbers(data):
    return {name: np.asarray(part.X)[:, 0].astype(int).tolist() for name, part in data.parts.items()}


def held_out(train, **arguments):
    data = TableData(train, **arguments)
    data.setup()
    return row_numbers(data)


@settings(max_examples=40, deadline=None)
@given(st.integers(10, 60), st.integers(1, 3), st.floats(0.01, 0.35), st.integers(1, 5), st.booleans())
def test_every_row_goes_to_one_part_and_rank_with_its_group(n_groups, size, fraction, n_ranks, shuffle):
    numbers = np.arange(n_groups * size)
    table = Part(numbers[:, None], numbers, numbers + 1, numbers % n_groups if size > 1 else None)
    draw = HoldOut({"validation": fraction, "test": 0.2}, 0, shuffle, None, Task(regression=True))
    alone = split_whole(table, draw, Rank())
    assert sorted(np.concatenate([part.y for part in alone.values()])) == numbers.tolist()
    assert sum(len(set(part.y % n_groups)) for part in alone.values()) == n_groups
    assert len(alone["validation"].y) == pytest.approx(fraction * len(numbers), abs=size)
    assert len(alone["test"].y) == pytest.approx(0.2 * len(numbers), abs=size)
    for name, part in alone.items():
        shards = [split_whole(table, draw, Rank(number, n_ranks))[name] for number in range(n_ranks)]
        assert np.concatenate([shard.X[:, 0] for shard in shards]).tolist() == (part.weights - 1).tolist()


@pytest.mark.parametrize(
    ("estimator", "y", "weights", "groups"),
    [
        (tb.GradientBoostingClassifier(), LABELS, None, None),
        (tb.GradientBoostingClassifier(), LABELS, NUMBERS % 4, GROUPS),
        (tb.GradientBoostingClassifier(class_weight={"a": 0}), LABELS, None, None),
        (tb.GradientBoostingClassifier(validation_shuffle=False), LABELS, NUMBERS % 4, None),
        (tb.GradientBoostingRegressor(), NUMBERS % 3, None, None),  # which look like classes
        (tb.GradientBoostingRegressor(), np.c_[NUMBERS, NUMBERS % 3], None, GROUPS),
    ],
    ids=["classes", "weights and groups", "a weightless class", "in order", "counts", "several targets"],
)
def test_the_data_trains_and_validates_as_validation_fraction_does(estimator, y, weights, groups, trainer):
    X = np.random.default_rng(2).normal(size=(120, 3))
    estimator.set_params(n_estimators=3, min_samples_leaf=3, early_stopping_rounds=5, random_state=7)
    estimator.set_params(validation_fraction=0.25).fit(X, y, weights, groups=groups)
    errors = estimator.validation_errors_

    shuffle = estimator.validation_shuffle
    data = TableData((X, y, weights), validation=0.25, validation_shuffle=shuffle, groups=groups, seed=7)
    trainer().fit(EnsembleModule(estimator.set_params(validation_fraction=None, validation_shuffle=True)), data)
    np.testing.assert_allclose(estimator.validation_errors_, errors, rtol=1e-6)


def test_a_test_part_does_not_change_the_validation_rows():
    alone = held_out((NUMBERS[:, None], LABELS), validation=0.25)
    assert held_out((NUMBERS[:, None], LABELS), validation=0.25, test=0.3)["validation"] == alone["validation"]


def test_classes_are_stratified_unless_that_is_switched_off():
    y = np.arange(500) % 50 == 0

    def rare_rows(seed, **arguments):
        parts = held_out((np.arange(500)[:, None], y), validation=0.2, test=0.1, seed=seed, **arguments)
        return [(len(rows), y[rows].sum()) for rows in parts.values()]

    proportional = [(350, 7), (100, 2), (50, 1)]
    assert all(rare_rows(seed) == proportional for seed in range(5))
    assert any(rare_rows(seed, stratify=False) != proportional for seed in range(5))


def test_in_time_order_validation_follows_training_and_testing_comes_last():
    parts = held_out((NUMBERS[:, None], LABELS), validation=0.25, test=0.1, validation_shuffle=False)
    assert parts == {"train": [*range(78)], "validation": [*range(78, 108)], "test": [*range(108, 120)]}


@pytest.mark.parametrize("arguments", [{}, {"validation_shuffle": False}, {"groups": "patient"}], ids=str)
def test_several_files_are_split_as_the_one_table_that_they_make(arguments, tmp_path):
    table = pd.DataFrame({"x": NUMBERS, "patient": GROUPS, "y": LABELS})
    paths = [tmp_path / "a.csv", tmp_path / "b.csv", tmp_path / "c.parquet"]
    table[:50].to_csv(paths[0], index=False)
    table[50:90].astype({"patient": float}).to_csv(paths[1], index=False)  # which writes 7.0 for 7
    table[90:].to_parquet(paths[2], index=False)

    from_files = held_out(paths, target="y", validation=0.25, test=0.2, **arguments)
    in_memory = arguments | {"groups": GROUPS} if "groups" in arguments else arguments
    assert from_files == held_out((table[["x"]], LABELS), validation=0.25, test=0.2, **in_memory)


@pytest.mark.parametrize(
    ("estimator", "arguments", "message"),
    [
        (
            tb.AdaBoostClassifier(validation_fraction=0.2, validation_shuffle=False),
            {"validation": 0.2},
            "has validation_shuffle=False, but the data holds out rows at random",
        ),
        (
            tb.BaggingClassifier(tb.AdaBoostClassifier(validation_fraction=0.2, validation_shuffle=False)),
            {"test": 0.2},
            "has estimator__validation_shuffle=False",
        ),
        (
            tb.AdaBoostClassifier(validation_fraction=0.2),
            {"test": 0.2, "validation_shuffle": False},
            "Give the estimator validation_shuffle=False too",
        ),
        (tb.DecisionTreeRegressor(), {"validation": 0.2, "stratify": True}, "stratify applies to classes"),
        (tb.DecisionTreeClassifier(), {"validation": 0.2, "groups": np.r_[GROUPS[2:], np.nan, np.nan]}, "in 2 row"),
    ],
)
def test_a_hold_out_that_cannot_be_honoured_is_refused(estimator, arguments, message, trainer):
    with pytest.raises(ValueError, match=message):
        trainer().fit(EnsembleModule(estimator), TableData((NUMBERS[:, None], NUMBERS % 2), **arguments))


def test_a_validation_file_may_not_share_a_group_with_training(trainer, tmp_path):
    table = pd.DataFrame({"x": NUMBERS / 2, "patient": NUMBERS // 10, "y": LABELS})
    table[:60].to_csv(tmp_path / "a.csv", index=False)

    def fit(validation):
        validation.to_csv(tmp_path / "b.csv", index=False)
        data = TableData(tmp_path / "a.csv", target="y", groups="patient", validation=tmp_path / "b.csv")
        trainer().fit(EnsembleModule(tb.DecisionStumpClassifier()), data)

    fit(table[60:])
    with pytest.raises(ValueError, match="The group '5' also has training rows"):
        fit(table[59:])

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lightning.pytorch.callbacks import EarlyStopping

import torch_boost as tb
from torch_boost.lightning import EnsembleModule, TableData


def numbered(y, weights=None):
    """Return rows whose one feature is their number."""
    return np.arange(len(y))[:, None], np.asarray(y), weights


def rows_by_part(data):
    data.setup()
    return {name: part.X[:, 0].tolist() for name, part in data.parts.items()}


def rows_by_fold(data):
    data.setup()
    return [rows_by_part(data.for_fold(fold)) for fold in range(1, data.cv + 1)]


@settings(max_examples=20)
@given(st.integers(0, 999), st.integers(2, 4), st.booleans(), st.booleans(), st.booleans())
def test_folds_share_no_row_or_group_with_what_trains_stops_or_tests(seed, cv, grouped, shuffle, has_classes):
    rng = np.random.default_rng(seed)
    y = rng.choice(["a", "b"], 120) if has_classes else rng.normal(size=120)
    weights = rng.integers(0, 4, 120)
    groups = np.sort(rng.integers(0, 40, 120)) if grouped else np.arange(120)
    roles = {"groups": groups if grouped else None, "validation_shuffle": shuffle, "seed": seed}
    data = TableData(numbered(y, weights), cv=cv, validation=0.2, test=0.1, **roles)
    folds = rows_by_fold(data)
    test_rows = rows_by_part(data)["test"]

    for parts in folds:
        weighty = [[row for row in parts[name] if weights[row]] for name in ("train", "validation", "fold", "test")]
        groups_by_part = [set(groups[rows]) for rows in weighty]
        assert all(groups_by_part)
        assert len(set.union(*groups_by_part)) == sum(map(len, groups_by_part))
        assert parts["test"] == test_rows
        if not shuffle:
            in_order = np.concatenate(weighty)
            assert (np.diff(in_order) > 0).all()

    scored = sorted(row for parts in folds for row in parts["fold"])
    expected = [row for row in np.flatnonzero(weights) if row not in test_rows]
    assert scored == (expected if shuffle else expected[-len(scored) :])

    without_validation = rows_by_fold(TableData(numbered(y, weights), cv=cv, test=0.1, **roles))
    assert [parts["fold"] for parts in without_validation] == [parts["fold"] for parts in folds]


def test_each_fold_has_its_share_of_a_rare_class_and_the_seed_decides_which():
    y = np.repeat(["common", "rare"], [92, 8])
    folds = rows_by_fold(TableData(numbered(y), cv=4))
    assert [(y[parts["fold"]] == "rare").sum() for parts in folds] == [2, 2, 2, 2]
    assert rows_by_fold(TableData(numbered(y), cv=4)) == folds
    assert rows_by_fold(TableData(numbered(y), cv=4, seed=1)) != folds


def test_the_only_row_of_a_class_always_trains():
    folds = rows_by_fold(TableData(numbered(["lone", *"ab" * 6]), cv=3))
    assert [parts["train"][0] for parts in folds] == [0, 0, 0]


def test_a_sorted_table_is_not_cut_into_ranges_of_its_target():
    for parts in rows_by_fold(TableData(numbered(np.linspace(0, 1, 300)), cv=3)):
        assert np.mean(parts["fold"]) == pytest.approx(150, abs=30)


def test_rows_without_weight_change_no_fold():
    y = np.tile(["a", "b", "b"], 10)
    plain = rows_by_fold(TableData(numbered(y), cv=3))
    padded = rows_by_fold(TableData(numbered(y.repeat(2), np.tile([1, 0], 30)), cv=3))
    assert [[row / 2 for row in parts["fold"]] for parts in padded] == [parts["fold"] for parts in plain]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cv": 1}, "cv must be a whole number of at least 2"),
        ({"cv": 0.2}, "cv must be a whole number"),
        ({"fold": 1}, "it needs cv"),
        ({"cv": 3, "fold": 4}, "fold must be from 1 to 3"),
        ({"cv": 3, "fold": 0}, "fold must be a whole number"),
        ({"cv": 13}, "needs 13 rows for 13 folds, but has 12"),
        ({"cv": 4, "groups": np.arange(12) % 3}, "needs 4 groups"),
        ({"cv": 3, "groups": np.arange(12) // 4, "validation_shuffle": False}, "needs 4 groups for 3 folds"),
    ],
)
def test_folds_that_cannot_be_made_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        TableData(numbered(np.linspace(0, 1, 12)), **arguments).setup()


def test_a_fold_is_scored_as_it_trains_but_cannot_stop_or_rescore_another_folds_model(trainer, rows):
    data = TableData(rows[0], cv=2, fold=1)
    module = EnsembleModule(tb.AdaBoostClassifier(n_estimators=4))
    trainer(val_check_interval=2, enable_checkpointing=False).fit(module, data)
    X, y = data.parts["fold"][:2]
    errors = pd.Series([1 - score for score in module.estimator.staged_score(X, y)])
    np.testing.assert_allclose(module.history()["cv_error"].dropna(), errors[[1, 3]])

    module.estimator.set_params(warm_start=True, n_estimators=6)
    with pytest.raises(ValueError, match="holds out for fold may be ones that the model was trained on"):
        trainer().fit(module, data.for_fold(2))
    with pytest.raises(ValueError, match="Monitor val_error"):
        trainer(callbacks=[EarlyStopping("cv_error")]).fit(EnsembleModule(tb.AdaBoostClassifier()), data)

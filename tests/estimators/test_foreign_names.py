"""Another library's name for an argument gives an error that names ours."""

import re
from inspect import signature
from pathlib import Path

import pytest

import torch_boost as tb
from torch_boost.estimators.foreign_names import OURS, REASONS

KINDS = (tb.GradientBoostingRegressor, tb.GradientBoostingClassifier)
ARGUMENTS = {name for kind in KINDS for function in (kind, kind.fit) for name in signature(function).parameters}


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("num_leaves", "Set max_leaf_nodes."),
        ("is_unbalance", "Set class_weight='balanced'."),
        ("eval_metric", "Set scoring"),
        ("eval_sample_weight", "Pass eval_set=[(X, y, sample_weight)] to fit."),
        ("max_bin", "Set max_bins"),
        ("quantile_alpha", "calls it quantile, but this estimator has no such"),
    ],
)
def test_the_constructor_set_params_and_fit_name_ours(name, advice):
    model = tb.GradientBoostingClassifier()
    given = {name: 1}
    for error, call in ((TypeError, type(model)), (ValueError, model.set_params)):
        with pytest.raises(error, match=f"no argument '{name}'.*{re.escape(advice)}"):
            call(**given)
    with pytest.raises(TypeError, match=f"'{name}'.*{re.escape(advice)}"):
        model.fit([[0], [1]], [0, 1], **given)


def test_an_argument_in_the_wrong_place_is_sent_to_the_right_one():
    with pytest.raises(TypeError, match="Pass early_stopping_rounds to the constructor"):
        tb.AdaBoostClassifier().fit([[0], [1]], [0, 1], early_stopping_rounds=3)
    with pytest.raises(TypeError, match="Pass callbacks to fit"):
        tb.AdaBoostRegressor(callbacks=[])
    with pytest.raises(TypeError, match=r"unexpected keyword argument 'colour'\.$"):
        tb.AdaBoostClassifier().fit([[0], [1]], [0, 1], colour=3)


@pytest.mark.parametrize(
    ("name", "theirs", "ours"),
    [("loss", "count:poisson", "poisson"), ("scoring", "mae", "neg_mean_absolute_error"), ("max_depth", -1, None)],
)
def test_their_values_name_ours(name, theirs, ours):
    with pytest.raises(ValueError, match=f"for {theirs!r}, set {name}={ours!r}"):
        tb.GradientBoostingRegressor(**{name: theirs}).fit([[0], [1]], [0, 1])


@pytest.mark.filterwarnings("ignore:No tree has a split")
def test_their_ways_to_predict_name_ours_and_their_silence_is_ours(capsys):
    model = tb.GradientBoostingClassifier(n_estimators=2, verbose=-1).fit([[0], [1]], [0, 1])
    assert not capsys.readouterr().err
    with pytest.raises(TypeError, match=r"predict\(\).*'output_margin'. Call raw_predict"):
        model.predict([[0]], output_margin=True)
    with pytest.raises(TypeError, match=r"predict_proba\(\).*'base_margin'. Pass offset"):
        model.predict_proba([[0]], base_margin=[0])


def test_a_subclass_may_take_their_name():
    class Seeded(tb.AdaBoostClassifier):
        def __init__(self, seed=0):
            super().__init__(random_state=seed)
            self.seed = seed

    assert Seeded(seed=1).set_params(seed=2).get_params() == {"seed": 2}


def test_all_advice_leads_to_an_argument_and_the_page_agrees():
    assert {ours for ours, _ in OURS.values()} - ARGUMENTS == set()
    assert (OURS.keys() | REASONS.keys()) & ARGUMENTS == set()
    page = (Path(__file__).parents[2] / "docs/guides/migrating.md").read_text().partition("## Objectives")[0]
    for theirs, here in re.findall(r"^\|(.*\|.*)\|(.*)\|$", page, re.MULTILINE):
        for name in set(re.findall(r"`(\w+)`", theirs)) - ARGUMENTS - REASONS.keys() - {"alpha"}:
            assert OURS[name][0] in here

"""The CPU benchmark on small tables. The fits are real and the times are made up, so no test depends on speed."""

import math
import random
import re
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pytest
import torch
from sklearn.metrics import mean_pinball_loss, mean_poisson_deviance

from experiments.benchmarks import command, measuring, sparse_words, stumps, tables
from experiments.benchmarks.size import Size
from torch_boost.data.synthetic import make_table

ROUNDS = 25  # of stumps, which makes 10 of boosted trees
SMALL = Size(scale=0.01, rounds=ROUNDS, repeats=1)
SIZES = {
    "bagged-stumps": Size(scale=0.005, repeats=1),
    "sparse-forest": Size(scale=0.03, rounds=500, repeats=1),
}
HISTOGRAM_LIBRARIES = ["HistGradientBoosting", "XGBoost", "LightGBM"]


class Call(NamedTuple):
    """A method of a model that the benchmark timed."""

    model: Any
    method: str
    arguments: tuple
    seconds: float


class Block(NamedTuple):
    """A table or a sentence, with the calls that were timed for it."""

    text: str
    calls: list[Call]

    @property
    def fits(self):
        return [call for call in self.calls if call.method == "fit"]

    @property
    def models(self):
        return [fit.model for fit in self.fits]

    def column(self, heading):
        """Return the numbers in the column whose heading matches, by the name of their row."""
        header, _, *rows = [line.strip("| ").split(" | ") for line in self.text.splitlines()]
        [index] = [index for index, cell in enumerate(header) if re.search(heading, cell)]
        return {row[0]: float(row[index]) for row in rows}


@cache
def run(part):
    """Return the blocks of a part, without their headings."""
    rng = random.Random(part)
    calls = []

    def made_up_seconds(work):
        work()
        seconds = rng.randrange(100, 1000) / 100
        calls.append(Call(work.func.__self__, work.func.__name__, work.args, seconds))
        return seconds

    blocks = []
    with (
        mock.patch.object(measuring, "seconds", made_up_seconds),
        mock.patch.object(stumps, "seconds", made_up_seconds),
    ):
        for text in command.PARTS[part](SIZES.get(part, SMALL)):
            if not text.startswith("###"):
                blocks.append(Block(text, calls.copy()))
                calls.clear()
    return blocks


def tables_of(part):
    blocks = [block for block in run(part) if block.text.startswith("|")]
    assert blocks
    return blocks


def library(model):
    return type(model).__module__.partition(".")[0]


def test_the_command_runs_the_chosen_parts_at_the_chosen_size(capsys):
    threads = torch.get_num_threads()
    command.main(f"--only small ties --scale 0.001 --rounds 3 --repeats 1 --threads {threads}".split())

    machine, *lines = capsys.readouterr().out.splitlines()
    assert f"{threads} threads" in machine
    assert [line for line in lines if line.startswith("###")] == [
        "### Breast cancer: 569 x 30, 3 rounds",
        "### Small integers: 100 x 800, 3 rounds",
        "### Few values: 300 x 8, 3 rounds",
    ]


# The models learn.


@pytest.mark.parametrize(
    ("part", "minimum", "spread"),
    [("fit", 62, 2), ("small", 92, 5), ("bagged-stumps", 55, 2), ("stacking", 58, 2), ("sparse-forest", 58, 4)],
)
def test_every_model_beats_guessing_and_is_about_as_accurate_as_the_others(part, minimum, spread):
    """Guessing gets 63% of the breast cancer table right, and half of the others."""
    for block in tables_of(part):
        accuracies = block.column("ccuracy").values()
        assert min(accuracies) > minimum
        assert max(accuracies) - min(accuracies) < spread


def test_rounding_to_few_values_leaves_the_classes_learnable():
    _, few_values = tables_of("ties")  # the other table's 800 columns need far more rows
    assert min(few_values.column("accuracy").values()) > 61


@pytest.mark.parametrize(
    ("part", "spread"), [("gradient", 0.006), ("boosted-trees", 0.015), ("gradient-torch-loss", 2e-4)]
)
def test_every_log_loss_beats_guessing_and_is_close_to_the_others(part, spread):
    for block in tables_of(part):
        losses = block.column("log loss").values()
        assert max(losses) < math.log(2) - 0.04
        assert max(losses) - min(losses) < spread


def test_every_regressor_beats_the_best_constant():
    poisson, quantile = tables_of("gradient-regression")

    _, counts = poisson.fits[0].arguments
    constant = np.full(len(counts), counts.mean())
    deviances = poisson.column("deviance")
    assert max(deviances.values()) < 0.97 * mean_poisson_deviance(counts, constant)
    # XGBoost and LightGBM damp their Poisson steps, so they are behind after so few rounds.
    assert deviances["torch_boost"] == pytest.approx(deviances["HistGradientBoosting"], rel=0.01)

    _, amounts = quantile.fits[0].arguments
    constant = np.full(len(amounts), np.quantile(amounts, 0.9))
    losses = quantile.column("pinball loss").values()
    assert max(losses) < 0.97 * mean_pinball_loss(amounts, constant, alpha=0.9)
    assert max(losses) < 1.01 * min(losses)


def test_the_test_rows_are_not_the_training_rows():
    X, y = make_table(50)
    data = tables.generated(30, 20)
    assert len(data.X) == len(data.y) == 30
    np.testing.assert_array_equal(np.concatenate([data.X, data.X_test]), X)
    np.testing.assert_array_equal(np.concatenate([data.y, data.y_test]), y)


def test_word_counts_have_100_words_a_row_and_balanced_classes():
    X, y = sparse_words.word_counts(300, sparse_words.COLUMNS)
    assert 95 < X.nnz / 300 < 105
    assert 0.4 < y.mean() < 0.6


# The libraries get the same work.

ARGUMENT_NAMES = {
    "trees": ["n_estimators", "max_iter"],
    "depth": ["max_depth", "estimator__max_depth"],
    "learning_rate": ["learning_rate"],
    "leaf_rows": ["min_samples_leaf", "estimator__min_samples_leaf", "min_child_samples"],
    "l2_penalty": ["l2_regularization", "reg_lambda"],
}
BOOSTED_STUMPS = {"trees": ROUNDS, "depth": 1, "learning_rate": 1.0}
BOOSTED_TREES = {"trees": 10, "depth": 6, "learning_rate": 0.1, "leaf_rows": 20}
GRADIENT_BOOSTING = {**BOOSTED_TREES, "l2_penalty": 1.0}
EXPECTED_SETTINGS = {
    "fit": BOOSTED_STUMPS,
    "ties": BOOSTED_STUMPS,
    "small": BOOSTED_STUMPS,
    "sparse-stumps": BOOSTED_STUMPS,
    "boosted-trees": BOOSTED_TREES,
    "gradient": GRADIENT_BOOSTING,
    "gradient-regression": GRADIENT_BOOSTING,
    "gradient-torch-loss": GRADIENT_BOOSTING,
    "bagged-stumps": {"trees": 64, "depth": 1},
    "sparse-forest": {"trees": 20, "depth": None, "leaf_rows": 1},
}


def settings_of(model):
    """Return a model's arguments under names that are the same for every library."""
    arguments = model.get_params()
    settings = {"depth": 1}  # a stump has no argument for its depth
    for setting, names in ARGUMENT_NAMES.items():
        for name in names:
            if name in arguments:
                settings[setting] = arguments[name]

    if library(model) == "xgboost" and arguments["min_child_weight"]:
        max_row_hessian = 0.25 if hasattr(model, "predict_proba") else 1
        settings["leaf_rows"] = arguments["min_child_weight"] / max_row_hessian
    return settings


@pytest.mark.parametrize("part", EXPECTED_SETTINGS)
def test_every_library_gets_the_same_rows_and_settings(part):
    expected = EXPECTED_SETTINGS[part]
    for block in tables_of(part):
        our_X, our_y = block.fits[0].arguments
        for fit in block.fits:
            X, y = fit.arguments
            assert X is our_X
            assert y is our_y
            settings = settings_of(fit.model)
            assert {name: settings[name] for name in expected} == expected, fit.model


@pytest.mark.parametrize("part", EXPECTED_SETTINGS)
def test_no_library_is_held_back_by_its_defaults(part):
    for block in tables_of(part):
        for model in block.models:
            arguments = model.get_params()
            assert not arguments.get("early_stopping"), model

            max_leaves = arguments.get("max_leaf_nodes") or arguments.get("num_leaves")
            if max_leaves:
                assert max_leaves >= 2 ** arguments["max_depth"], model
            if "n_jobs" in arguments and library(model) != "torch_boost":  # ours follows torch by default
                assert arguments["n_jobs"] == torch.get_num_threads(), model


@pytest.mark.parametrize("part", ["fit", "gradient", "gradient-regression"])
def test_every_installed_library_takes_part(part):
    installed = {name for name in ("torch_boost", "sklearn", "xgboost", "lightgbm") if find_spec(name)}
    for block in tables_of(part):
        assert {library(model) for model in block.models} == installed


def test_every_regressor_gets_the_same_loss():
    for block, loss in zip(tables_of("gradient-regression"), ("poisson", "quantile"), strict=True):
        for model in block.models:
            arguments = model.get_params()
            assert loss in (arguments.get("loss") or arguments["objective"]), model


def test_both_stacks_get_the_same_members():
    [block] = tables_of("stacking")
    assert len(block.models) == 2
    for stack in block.models:
        members = {name: settings_of(member) for name, member in stack.estimators}
        sizes = [(name, settings.get("trees"), settings["depth"]) for name, settings in members.items()]
        assert sizes == [("boost", ROUNDS // 5, 1), ("bag", 32, 1), ("tree", None, 6)]


# The ratios are right.


@pytest.mark.parametrize(
    ("part", "baselines", "decimals"),
    [
        ("fit", HISTOGRAM_LIBRARIES, 1),
        ("ties", HISTOGRAM_LIBRARIES, 1),
        ("small", ["scikit-learn's AdaBoost"], 1),
        ("gradient", HISTOGRAM_LIBRARIES, 2),
        ("gradient-regression", HISTOGRAM_LIBRARIES, 2),
        ("gradient-torch-loss", ["Built in"], 2),
        ("boosted-trees", HISTOGRAM_LIBRARIES, 2),
        ("bagged-stumps", ["scikit-learn"], 1),
        ("stacking", ["scikit-learn"], 1),
        ("sparse-forest", ["scikit-learn"], 2),
    ],
)
def test_a_ratio_is_the_fastest_baselines_time_over_the_models(part, baselines, decimals):
    for block in tables_of(part):
        times = block.column("Fit, s")
        measured = [fit.seconds for fit in block.fits]
        if part == "stacking":  # which times scikit-learn first
            measured.reverse()
        assert list(times.values()) == measured

        fastest = min(time for name, time in times.items() if name in baselines)
        assert block.column("^Times") == {name: round(fastest / time, decimals) for name, time in times.items()}


def test_scikit_learns_adaboost_is_compared_round_for_round():
    table, sentence = run("fit")[:2]
    ours = table.fits[0]
    [baseline] = sentence.calls
    speedup = (baseline.seconds / baseline.model.n_estimators) / (ours.seconds / ROUNDS)
    assert sentence.text.endswith(f"`discrete` is {speedup:.0f} times as fast.")


@pytest.mark.parametrize("part", ["fit", "gradient"])
def test_the_ratio_for_predicting_is_xgboosts_time_over_ours(part):
    pytest.importorskip("xgboost")
    sentence = run(part)[-1]
    times = {library(call.model): call.seconds for call in sentence.calls}
    assert sentence.text.endswith(f"a ratio of {times['xgboost'] / times['torch_boost']:.1f}.")


def test_runners_take_turns_and_each_gets_its_median(monkeypatch):
    times = iter([1, 20, 9, 70, 2, 30])
    monkeypatch.setattr(measuring, "seconds", lambda work: next(times))
    assert measuring.race({"first": None, "second": None}, repeats=3) == {"first": 2, "second": 30}

import io
import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import torch_boost as tb
from torch_boost.estimators.boosting import BoostedEstimator

FIT = "fit train.csv --target label"
TREE = tb.DecisionTreeClassifier


def percent(name, out):
    return float(re.search(rf"^{name} error: ([\d.]+)%", out, re.MULTILINE)[1])


@pytest.mark.parametrize(
    ("flags", "build"),
    [
        ("", lambda: tb.GradientBoostingClassifier()),
        ("--model adaboost", lambda: tb.AdaBoostClassifier()),
        (
            "--model adaboost --n-estimators 7 --learning-rate 0.5 --algorithm gentle --threads 1",
            lambda: tb.AdaBoostClassifier(n_estimators=7, learning_rate=0.5, algorithm="gentle"),
        ),
        (
            "--model adaboost --criterion entropy --class-weight balanced --backend torch",
            lambda: tb.AdaBoostClassifier(tb.DecisionStumpClassifier("entropy"), class_weight="balanced"),
        ),
        ("--model stump --criterion gini", lambda: tb.DecisionStumpClassifier("gini")),
        (
            "--model adaboost --max-depth 2 --algorithm real --smoothing 0.5",
            lambda: tb.AdaBoostClassifier(TREE(max_depth=2), algorithm="real", smoothing=0.5),
        ),
        (
            "--model adaboost --min-samples-leaf 60",
            lambda: tb.AdaBoostClassifier(TREE(max_depth=1, min_samples_leaf=60)),
        ),
        ("--model tree --max-depth 3 --criterion entropy", lambda: TREE(max_depth=3, criterion="entropy")),
        (
            "--model bagging --max-depth 2 --max-samples 0.5 --max-features 2 --voting hard",
            lambda: tb.BaggingClassifier(
                TREE(max_depth=2), max_samples=0.5, max_features=2, voting="hard", random_state=0
            ),
        ),
        (
            "--model gradient-boosting --loss log_loss --n-estimators 5 --learning-rate 0.3 --max-depth none "
            "--max-leaf-nodes 5 --min-samples-leaf 4 --min-child-weight 2 --l2-regularization 3 --min-gain 0.5 "
            "--category-smoothing 7 --min-samples-category 9 --subsample 0.7 --max-features 2 --class-weight balanced",
            lambda: tb.GradientBoostingClassifier(
                n_estimators=5,
                learning_rate=0.3,
                max_depth=None,
                max_leaf_nodes=5,
                min_samples_leaf=4,
                min_child_weight=2,
                l2_regularization=3,
                min_gain=0.5,
                category_smoothing=7,
                min_samples_category=9,
                subsample=0.7,
                max_features=2,
                class_weight="balanced",
                random_state=0,
            ),
        ),
        (
            "--model gradient-boosting --n-estimators 5 --loss exponential --l1-regularization 2 --class-weight yes=3 "
            "--monotonic-cst AGE=-1,pay:+1 --interaction-cst age,zone --interaction-cst pay --min-samples-leaf 0.05",
            lambda: tb.GradientBoostingClassifier(
                n_estimators=5,
                loss="exponential",
                l1_regularization=2,
                class_weight={"yes": 3},
                monotonic_cst=[-1, 1, 0],
                interaction_cst=[[0, 2], [1]],
                min_samples_leaf=10,
            ),
        ),
        (
            "--model adaboost --max-leaf-nodes 3 --n-estimators 4",
            lambda: tb.AdaBoostClassifier(TREE(max_leaf_nodes=3), n_estimators=4),
        ),
        ("--model tree --max-bins 3", lambda: TREE(max_bins=3)),
        ("--model gradient-boosting --max-bins none", lambda: tb.GradientBoostingClassifier(max_bins=None)),
        ("--model tree --min-samples-category 70", lambda: TREE(min_samples_category=70)),
        ("--model forest --n-estimators 9 --seed 4", lambda: tb.RandomForestClassifier(9, random_state=4)),
    ],
)
def test_fit_saves_the_model_that_python_fits(cli, table, flags, build):
    result = cli(f"{FIT} --out model {flags}")
    X = table.drop(columns="label")
    y = table["label"]
    expected = build().fit(X, y)
    np.testing.assert_allclose(tb.load("model").predict_proba(X), expected.predict_proba(X), atol=1e-6)
    assert percent("training", result.out) == pytest.approx(100 * (1 - expected.score(X, y)), abs=0.005)


@pytest.mark.parametrize(
    ("flags", "build"),
    [
        ("--model adaboost --n-estimators 5", lambda: tb.AdaBoostRegressor(n_estimators=5)),
        (
            "--model adaboost --n-estimators 5 --min-samples-leaf 9",
            lambda: tb.AdaBoostRegressor(tb.DecisionTreeRegressor(min_samples_leaf=9), n_estimators=5),
        ),
        (
            "--model adaboost --max-depth 1 --loss square",
            lambda: tb.AdaBoostRegressor(tb.DecisionTreeRegressor(max_depth=1), loss="square"),
        ),
        ("--model gradient-boosting --n-estimators 5", lambda: tb.GradientBoostingRegressor(n_estimators=5)),
        *(
            (
                f"--model gradient-boosting --n-estimators 5 --loss {loss} --{name.replace('_', '-')} {value}",
                partial(tb.GradientBoostingRegressor, n_estimators=5, loss=loss, **{name: value}),
            )
            for loss, name, value in [
                ("huber", "huber_delta", 3),
                ("tweedie", "tweedie_power", 1.2),
                ("quantile", "quantile", 0.8),
                ("poisson", "interaction_cst", "no_interactions"),
            ]
        ),
        ("--model stump", lambda: tb.DecisionTreeRegressor(max_depth=1)),
        ("--model tree --min-samples-leaf 5", lambda: tb.DecisionTreeRegressor(min_samples_leaf=5)),
        ("--model bagging --seed 3", lambda: tb.BaggingRegressor(random_state=3)),
        ("--model forest --max-features sqrt", lambda: tb.RandomForestRegressor(max_features="sqrt", random_state=0)),
    ],
)
def test_a_continuous_target_gets_the_regressor_that_python_fits(cli, table, flags, build):
    fitted = cli(f"fit train.csv --target age --out model {flags}")
    X = table.drop(columns="age")
    y = table["age"]
    expected = build().fit(X, y).predict(X)
    np.testing.assert_allclose([float(row) for row in cli("predict model train.csv").out.split()[1:]], expected)
    scores = [
        score(y, expected) for score in (metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score)
    ]
    for out in (fitted.out, cli("evaluate model train.csv").out):
        printed = re.search(r"RMSE (\S+), MAE (\S+), R2 (\S+)", out).groups()
        assert list(map(float, printed)) == pytest.approx(scores, abs=1e-4)


def test_log_loss_and_auc_are_printed_beside_the_error(cli, table):
    out = cli(f"{FIT} --test train.csv --n-estimators 3 --out model").out
    probabilities = tb.load("model").predict_proba(table.drop(columns="label"))[:, 1]
    log_loss = metrics.log_loss(table["label"], probabilities)
    auc = metrics.roc_auc_score(table["label"], probabilities)
    for name, text in (("training", out), ("test", out), ("test", cli("evaluate model train.csv").out)):
        assert f" rows)\n{name} log loss: {log_loss:.4f}\n{name} AUC: {auc:.4f}\n" in text


def test_the_out_of_bag_error_is_printed(cli, table):
    result = cli(f"{FIT} --model forest --oob-score")
    expected = tb.RandomForestClassifier(oob_score=True, random_state=0).fit(
        table.drop(columns="label"), table["label"]
    )
    assert percent("out-of-bag", result.out) == pytest.approx(100 * (1 - expected.oob_score_), abs=0.005)


def test_fit_says_how_it_understood_the_table(cli, table):
    summary = cli(FIT).err
    for fact in ("200 rows", "2 numeric: 'age', 'pay'", "1 categorical: 'zone'", "missing cells: 12", "2 classes"):
        assert fact in summary
    assert "numba back end" in summary


def test_columns_take_the_parts_that_flags_give_them(cli, table):
    weights = np.arange(200) % 3
    table.assign(id=range(200), w=weights, blank=None).to_csv("train.csv", index=False)
    result = cli(f"{FIT} --model adaboost --ignore id,pay --categorical age --weight w --out model")
    X = table[["age", "zone"]].astype(str)
    expected = tb.AdaBoostClassifier().fit(X, table["label"], sample_weight=weights)
    np.testing.assert_allclose(tb.load("model").predict_proba(X), expected.predict_proba(X), atol=1e-6)
    assert "warning: Left out, because every cell is missing: 'blank'.\n" in result.err


@pytest.mark.parametrize("model", ["adaboost", "gradient-boosting"])
def test_early_stopping_watches_the_validation_file(cli, table, model):
    table.assign(label=np.where(table["label"] == "yes", "no", "yes")).to_csv("flipped.csv", index=False)
    result = cli(
        f"{FIT} --validation flipped.csv --early-stopping-rounds 2 --n-estimators 300 --out model", "--model", model
    )
    assert len(tb.load("model").loss_curve_) < 20
    assert percent("validation", result.out) == pytest.approx(100 - percent("training", result.out))


@pytest.mark.parametrize("flag", ["--validation", "--validation-fraction"])
def test_a_fraction_is_held_out_as_python_does_and_measured_apart(cli, table, flag):
    flags = f"--model gradient-boosting {flag} .25 --scoring roc_auc --early-stopping-rounds 2 --seed 5"
    out = cli(f"{FIT} {flags} --out model").out
    X = table.drop(columns="label")
    settings = {"scoring": "roc_auc", "early_stopping_rounds": 2, "random_state": 5}
    expected = tb.GradientBoostingClassifier(validation_fraction=0.25, **settings).fit(X, table["label"])
    np.testing.assert_allclose(tb.load("model").predict_proba(X), expected.predict_proba(X))
    best = expected.validation_scores_.max()
    assert f"validation AUC: {best:.4f}\nvalidation roc_auc: {best:.6g}\n" in out
    assert re.findall(r"of (\d+) rows", out) == ["150", "50"]


def test_several_quantiles_get_a_column_each(cli, table):
    flags = "--model gradient-boosting --loss quantile --quantile .9,.4 --n-estimators 4"
    out = cli(f"fit train.csv --target age {flags} --out model").out
    expected = tb.load("model").predict(table.drop(columns="age"))
    written = pd.read_csv(io.StringIO(cli("predict model train.csv").out))
    assert written.columns.tolist() == ["quantile_0.9", "quantile_0.4"]
    np.testing.assert_allclose(written, expected)
    losses = [
        metrics.mean_pinball_loss(table["age"], column, alpha=level)
        for column, level in zip(expected.T, (0.9, 0.4), strict=True)
    ]
    assert f"training pinball loss: {np.mean(losses):.6g}\n" in out
    assert f"MAE {metrics.mean_absolute_error(table['age'], expected[:, 1]):.6g}" in out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.csv --target label", "absent.csv: No such file"),
        ("fit train.csv --target lable", "Did you mean 'label'"),
        ("fit train.csv", "--target"),
        ("fit train.csv --target pay", "missing in 12 row(s), first on line 2"),
        (f"{FIT} --test absent.csv", "absent.csv: No such file"),
        (f"{FIT} --test narrow.csv", "narrow.csv: There is no column 'age'"),
        (f"{FIT} --test relabelled.csv", "a label that training did not"),
        (f"{FIT} --out absent/model", "does not exist"),
        (f"{FIT} --out ./train.csv", "would overwrite"),
        (f"{FIT} --test narrow.csv --out narrow.csv", "would overwrite"),
        (f"{FIT} --out .", "is a folder"),
        (f"{FIT} --weight pay", "missing, negative or infinite on line 2"),
        (f"{FIT} --ignore label", "is the --target"),
        (f"{FIT} --ignore age,pay,zone", "no column to learn from"),
        (f"{FIT} --model stump --n-estimators 5", "--n-estimators does not apply"),
        (f"{FIT} --early-stopping-rounds 5", "--validation"),
        (f"{FIT} --scoring roc_auc", "--scoring requires a validation set"),
        (f"{FIT} --validation 0.2 --scoring AUC", "such as roc_auc"),
        (f"{FIT} --validation 20%", "neither a file nor a fraction"),
        (f"{FIT} --validation 0.2 --validation-fraction 0.2", "Leave one out"),
        (f"{FIT} --validation 0.2 --model tree", "Use --test"),
        (f"{FIT} --class-weight maybe=2", "but the classes are"),
        (f"{FIT} --model gradient-boosting --quantile 0.9", "only to --loss quantile"),
        (f"{FIT} --model gradient-boosting --monotonic-cst age", "such as size=1"),
        (f"{FIT} --model gradient-boosting --monotonic-cst agee=1", "Did you mean 'age'"),
        (f"{FIT} --model gradient-boosting --interaction-cst age,label", "does not get as a feature"),
        (f"{FIT} --task regression", "Regression needs numbers"),
        (f"{FIT} --loss square", "or pass --model adaboost."),
        (f"{FIT} --algorithm real", "or pass --model adaboost."),
        (f"{FIT} --no-validation-shuffle", "--no-validation-shuffle says which rows to hold out"),
        (f"{FIT} --no-validation-shuffle --validation train.csv", "such as --validation 0.2"),
        (f"{FIT} --groups zone --model tree", "--groups does not apply"),
        (f"{FIT} --groups label", "cannot also be the --groups"),
        (f"{FIT} --groups pay --validation 0.2", "The group 'pay' is missing on line 2"),
        (f"{FIT} --groups zone --validation train.csv", "on line 2 also has training rows"),
        (f"{FIT} --model adaboost --loss square", "--loss does not apply to classification"),
        (f"{FIT} --model adaboost --loss log_loss", "--loss log_loss does not apply to --model adaboost"),
        (f"{FIT} --model gradient-boosting --loss squared_error", "squared_error does not apply to classification"),
        (f"{FIT} --model gradient-boosting --criterion gini", "--criterion does not apply"),
        (f"{FIT} --model gradient-boosting --subsample 2", "subsample"),
        (f"{FIT} --model adaboost --subsample 0.5", "--subsample does not apply"),
        ("fit train.csv --target age --model adaboost --algorithm real", "--task classification"),
        ("fit train.csv --target age --model tree --criterion gini", "--criterion does not apply to regression"),
        ("fit train.csv --target age --model stump --max-depth 2", "--max-depth does not apply to --model stump"),
        (f"{FIT} --model forest --learning-rate 2", "--learning-rate does not apply"),
        (f"{FIT} --model.depth 3", "unrecognized arguments"),
        (f"{FIT} --n-estimators 0", "whole number"),
        (f"{FIT} --device abacus", "abacus"),
        (f"{FIT} --encoding klingon", "klingon"),
    ],
)
def test_a_mistake_gives_one_message_before_any_training(cli, table, monkeypatch, command, message):
    table.drop(columns="age").to_csv("narrow.csv", index=False)
    table.assign(label=1).to_csv("relabelled.csv", index=False)
    before = Path("train.csv").read_bytes()
    monkeypatch.setattr(BoostedEstimator, "_begin", lambda *args, **kwargs: pytest.fail("training began"))
    result = cli(command)
    assert result.status != 0
    assert result.out == ""
    assert result.err.count("error: ") == 1
    assert message in result.err.splitlines()[-1]
    assert Path("train.csv").read_bytes() == before


def test_adult_reaches_the_published_error(cli, shared_data):
    train = shared_data / "adult_train.csv.gz"
    test = shared_data / "adult_test.csv.gz"
    result = cli("fit --target income --model adaboost --n-estimators 400", train, "--test", test)
    assert "numba back end" in result.err
    assert percent("test", result.out) <= 14.3


@pytest.mark.parametrize(
    ("name", "flags", "facts"),
    [
        ("untidy/heart_bom.csv", "--target target", ["303 rows", "13 numeric: 'age'", "1 (165), 0 (138)"]),
        ("untidy/horse-colic.data", "--no-header --target 23 --ignore 2", ["300 rows", "1 (191), 2 (109)"]),
        ("untidy/heart_scale", "", ["270 rows", "13 numeric", "-1 (150), 1 (120)"]),
        (
            "untidy/sao_paulo_traffic.csv",
            "--target 'Slowness in traffic (%)'",
            ["135 rows", "17 numeric", "regression"],
        ),
        ("course/train.dat", "--no-header --target 2", ["100 rows", "2 numeric", "2 classes"]),
    ],
)
def test_untidy_public_files_train(cli, shared_data, name, flags, facts):
    result = cli(f"fit {flags}", shared_data / name)
    assert result.status == 0
    assert [fact for fact in facts if fact not in result.err] == []

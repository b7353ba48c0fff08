import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from sklearn.metrics import log_loss

import torch_boost as tb
from torch_boost.cli.experiment.sweep import combinations
from torch_boost.lightning import files as table_files

pytestmark = pytest.mark.usefixtures("own_seeds", "blank_curves")
CONFIG = Path(__file__).parents[2] / "configs" / "sweep.yaml"
SMALL = """
data: {train: train.csv, target: label, validation: 0.3}
model: {class_path: AdaBoostClassifier, init_args: {n_estimators: 2}}
"""


@pytest.fixture
def blank_comparison(monkeypatch):
    monkeypatch.setattr("torch_boost.cli.experiment.comparison._plot_runs", lambda *_: Figure((0.1, 0.1)))


def test_the_bundled_sweep_ranks_the_models_that_fit_gives(cli, request):
    status, out, _ = cli("sweep --out out --trainer.val_check_interval 20", CONFIG)
    comparison = pd.read_csv("out/comparison.csv")
    assert (status, len(comparison)) == (0, 4)
    assert comparison.columns[:5].tolist() == [
        "run",
        "model.learning_rate",
        "model.max_depth",
        "n_estimators",
        "val_log_loss",
    ]
    assert comparison["val_log_loss"].is_monotonic_increasing
    assert [line.split()[0] for line in out.splitlines()[1:]] == comparison["run"].tolist()
    assert Path("out/comparison.png").read_bytes().startswith(b"\x89PNG")

    data = tb.lightning.TableData("breast_cancer", validation=0.3)
    data.setup()
    train = data.parts["train"][:2]
    X, y = data.parts["validation"][:2]
    for name, rate, depth, size, loss in comparison.iloc[:, :5].to_numpy():
        model = tb.GradientBoostingClassifier(
            n_estimators=60, learning_rate=rate, max_depth=depth, early_stopping_rounds=10
        )
        probabilities = model.fit(*train, eval_set=(X, y)).predict_proba(X)
        np.testing.assert_array_equal(tb.load(f"out/{name}/model.safetensors").predict_proba(X), probabilities)
        assert (size, loss) == (model.best_iteration_, pytest.approx(log_loss(y, probabilities)))

    request.getfixturevalue("blank_comparison")
    assert cli("compare out/run-001 out/run-002 --by val_auc --out two.csv").status == 0
    two = pd.read_csv("two.csv")
    assert two.columns[:4].tolist() == ["run", "model.max_depth", "n_estimators", "val_auc"]
    assert two["val_auc"].is_monotonic_decreasing
    assert "not among these runs' metrics" in cli("compare out --by auk").err
    Path("out/run-001/metrics.csv").write_text("")
    assert "run-001' is damaged" in cli("compare out").err


@pytest.mark.usefixtures("blank_comparison")
def test_a_sweep_reads_the_table_once_and_goes_on_after_an_interrupt(cli, table, monkeypatch):
    Path("a.yaml").write_text(SMALL + "sweep: {model.algorithm: [real, gentle, discrete]}")
    reads = []
    read = table_files.read_training_table

    def counted_read(*arguments, **roles):
        reads.append(arguments)
        return read(*arguments, **roles)

    monkeypatch.setattr(table_files, "read_training_table", counted_read)

    def interrupt(module, *_):
        if module.estimator.algorithm == "gentle":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(tb.lightning.EnsembleModule, "on_train_batch_end", interrupt)
        assert (cli("sweep a.yaml --out out").status, len(reads)) == (130, 1)
    assert "run-002', which did not finish" in cli("compare out").err
    assert "pass --resume" in cli("sweep a.yaml --out out").err
    status, _, err = cli("sweep a.yaml --out out --resume")
    assert (status, len(reads)) == (0, 2)
    assert "Run 1 of 3" not in err
    assert "Run 2 of 3" in err
    assert set(pd.read_csv("out/comparison.csv")["model.algorithm"]) == {"real", "gentle", "discrete"}
    assert (
        "has model.learning_rate: 1.0, not 0.5" in cli("sweep a.yaml --out out --resume --model.learning_rate 0.5").err
    )

    shutil.copytree("out/run-001", "=SUM(A1)")
    assert cli("compare =SUM(A1) out/run-002").status == 0
    assert "'=SUM(A1)" in pd.read_csv("comparison.csv")["run"].tolist()


@pytest.mark.usefixtures("blank_comparison")
def test_models_of_different_classes_differ_by_their_class(cli, table):
    Path("a.yaml").write_text(SMALL + "sweep: {model: [DecisionTreeClassifier, DecisionStumpClassifier]}")
    assert cli("sweep a.yaml --out out").status == 0
    comparison = pd.read_csv("out/comparison.csv")
    assert comparison["model.class_path"].tolist() == ["DecisionTreeClassifier", "DecisionStumpClassifier"]
    assert "model.max_depth" not in comparison


@pytest.mark.usefixtures("blank_comparison")
@pytest.mark.parametrize(("validation", "metric"), [("0.3", "val_mae"), ("null", "train_error")])
def test_runs_are_ranked_by_their_loss_or_else_with_a_warning(validation, metric, cli):
    model = "{class_path: GradientBoostingRegressor, init_args: {n_estimators: 1, loss: absolute_error}}"
    Path("a.yaml").write_text(f"{{data: {{train: diabetes, validation: {validation}}}, model: {model}}}")
    status, _, err = cli("sweep a.yaml --out out --sweep.model.learning_rate [0.1,0.5]")
    comparison = pd.read_csv("out/comparison.csv")
    assert (status, comparison.columns[3], comparison["model.learning_rate"].tolist()) == (0, metric, [0.5, 0.1])
    assert ("rewards overfitting" in err) == (metric == "train_error")


def test_a_flag_fixes_a_listed_key_or_lists_another(cli):
    out = cli(
        "sweep --dry-run --model.max_depth 3 --sweep.model.learning_rate [1e-3] --sweep.data.seed [4,5]", CONFIG
    ).out
    assert out.splitlines() == [f"run-00{n} --model.learning_rate=0.001 --data.seed={n + 3}" for n in (1, 2)]


@settings(max_examples=25)
@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.integers(1, 70), st.integers(0, 9))
def test_draws_are_distinct_combinations_and_more_begin_with_the_same(sizes, draws, seed):
    grid = {f"key{index}": list(range(size)) for index, size in enumerate(sizes)}
    every = combinations(grid, None, seed)
    drawn = combinations(grid, draws, seed)
    assert len(drawn) == min(draws, np.prod(sizes)) == sum(combination in drawn for combination in every)
    assert combinations(grid, draws + 1, seed)[:draws] == drawn


@pytest.mark.parametrize(
    ("section", "command", "message"),
    [
        ("", "sweep a.yaml --out out", "lists no values to try"),
        ("sweep: {model.algorithm: real}", "sweep a.yaml --out out", "sweep.model.algorithm must be a list"),
        ("sweep: {model.algorithm: [real, gentl]}", "sweep a.yaml --out out", "algorithm must be one of"),
        ("sweep: {model.eta: [1]}", "sweep a.yaml --out out", "model.eta is unknown. Set learning_rate."),
        ("sweep: {data.seed: [1]}", "sweep a.yaml --out out --draws 0", "draws must be a whole number"),
        ("sweep: {data.seed: [1]}", "sweep a.yaml --out .", "holds no sweep"),
        ("sweep: {data.seed: [1]}", "run a.yaml --out out", "Run it with 'torch-boost sweep'"),
        (f"sweep: {{data.seed: {[*range(1000)]}}}", "sweep a.yaml --out out", "Try some of them with --draws"),
        ("", "compare .", "holds no run"),
        ("", "compare absent", "no folder 'absent'"),
        ("", "compare . --out a.png", "must name a new CSV file"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_mistake_is_named_before_any_run(section, command, message, cli):
    Path("a.yaml").write_text(SMALL + section)
    status, out, err = cli(command)
    assert (status, out, err.count("\n"), Path("out").exists()) == (1, "", 1, False)
    assert message in err


@pytest.mark.usefixtures("blank_comparison")
def test_a_sweep_does_not_go_on_after_its_file_has_changed(cli, table):
    Path("a.yaml").write_text(SMALL)
    assert cli("sweep a.yaml --out out --sweep.model.algorithm [real]").status == 0
    longer = "sweep a.yaml --out out --resume --sweep.model.algorithm [real,gentle]"
    table[::-1].to_csv("train.csv", index=False)
    assert "The data has changed since" in cli(longer).err
    table.to_csv("train.csv", index=False)
    assert cli(longer).status == 0


@pytest.mark.usefixtures("blank_comparison")
def test_runs_that_differ_in_class_weight_are_ranked_without_it(cli, table):
    Path("a.yaml").write_text(SMALL + 'sweep: {model.class_weight: [null, {"yes": 1000}]}')
    assert cli("sweep a.yaml --out out").status == 0
    weighted = pd.read_csv("out/run-002/metrics.csv").iloc[-1]
    comparison = pd.read_csv("out/comparison.csv", index_col="run")
    assert weighted["val_error"] < comparison["val_error"].min()  # which says "yes" to all
    assert comparison.index.tolist() == ["run-001", "run-002"]
    assert comparison["val_error"]["run-002"] == pytest.approx(weighted["plain_val_error"])

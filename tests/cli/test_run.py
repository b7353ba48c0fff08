import os
import pickle
import shutil
import signal
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from matplotlib.figure import Figure
from sklearn.datasets import load_diabetes, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import torch_boost as tb
from torch_boost.data.synthetic import make_table

CONFIGS = Path(__file__).parents[2] / "configs"
WINE = load_wine(return_X_y=True, as_frame=True)
BOOST = "{data: {train: wine}, model: {class_path: AdaBoostClassifier, init_args: {n_estimators: 6}}}"
NESTED = """
data: {train: wine}
model:
  class_path: VotingClassifier
  init_args:
    voting: soft
    estimators:
      bag:
        class_path: BaggingClassifier
        init_args: {n_estimators: 2, estimator: {class_path: DecisionTreeClassifier}}
      boost: {class_path: torch_boost.AdaBoostClassifier}
"""
pytestmark = pytest.mark.usefixtures("own_seeds")


@pytest.fixture
def undrawn_curves(monkeypatch):
    """Figures are built, and kept in this list, but not rendered."""
    figures = []

    def savefig(figure, path, **_):
        figures.append(figure)
        path.write_bytes(b"\x89PNG")

    monkeypatch.setattr(Figure, "savefig", savefig)
    return figures


@pytest.fixture
def run(cli, blank_curves):
    def run(config, more="", *words):
        Path("a.yaml").write_text(config)
        return cli(f"run a.yaml --out out {more}", *words)

    return run


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def assert_same_model(path, expected, X=WINE[0]):
    np.testing.assert_allclose(tb.load(path).predict_proba(X), expected.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize(
    "config", sorted(set(CONFIGS.glob("*.yaml")) - {CONFIGS / "sweep.yaml"}), ids=lambda path: path.stem
)
def test_every_config_runs_and_learns(config, cli, request):
    if config.stem not in ("adaboost", "tree"):  # curves, and bars
        request.getfixturevalue("undrawn_curves")
    status, out, err = cli("run", config, "--out", "out")
    assert (status, err) == (0, f"Saved {Path('out/model.safetensors')}\n")
    assert set(contents("out")) == {"config.yaml", "curves.png", "last.ckpt", "metrics.csv", "model.safetensors"}
    assert contents("out")["curves.png"].startswith(b"\x89PNG")
    assert torch.load("out/last.ckpt", weights_only=True)["global_step"] >= 1
    resolved = yaml.safe_load(Path("out/config.yaml").read_text())
    model = tb.load("out/model.safetensors")
    data = tb.lightning.TableData(**resolved["data"])
    data.setup()
    X, y = data.parts["test"][:2]
    if hasattr(model, "classes_"):
        error = np.mean(model.predict(X) != y)
        guessing = 1 - np.bincount(y).max() / len(y)
    else:
        error = np.mean((model.predict(X) - y) ** 2)
        guessing = np.var(y)
    assert error < 0.85 * guessing
    assert pd.read_csv("out/metrics.csv")["test_error"].dropna().item() == pytest.approx(error, rel=1e-5)
    assert yaml.safe_load(out)["test_error"] == pytest.approx(error, rel=1e-5)


def test_the_configs_cover_every_way_to_combine_members():
    models = [yaml.safe_load(path.read_text())["model"] for path in CONFIGS.glob("*.yaml")]
    methods = {model["init_args"].get("method", model["class_path"].removesuffix("Classifier")) for model in models}
    assert methods >= {"Voting", "Bagging", "linear", "AdaBoost", "conditional", "Stacking", "DecisionTree"}


@pytest.mark.parametrize("config", sorted(CONFIGS.glob("gpu/*.yaml")), ids=lambda path: path.stem)
def test_every_gpu_config_is_valid(config, cli):
    status, out, _ = cli("run", config, "--dry-run")
    assert (status, yaml.safe_load(out)["trainer"]["accelerator"], os.listdir()) == (0, "gpu", [])
    assert cli("run", config, "--dry-run", "--model.n_estimators", 0).status == 1


def test_a_gpu_config_runs_when_made_small(cli, device):
    small = f"--data.n_rows 400 --data.validation null --model.n_estimators 8 --trainer.accelerator {device}"
    assert cli(f"run --out out {small}", CONFIGS / "gpu" / "adaboost.yaml").status == 0
    X, y = make_table(400)
    assert_same_model("out/model.safetensors", tb.AdaBoostClassifier(n_estimators=8, algorithm="gentle").fit(X, y), X)


def test_nested_keys_are_overridden_and_the_resolved_config_repeats_the_run(run, cli):
    changes = (
        "--seed_everything 7 --model.estimators.bag.estimator.max_depth=2 --model.estimators.boost.learning_rate 5e-1 "
        "--model.init_args.estimators.boost.init_args.n_estimators 3 --model.estimators.boost.class_weight.2 4"
    )
    assert run(NESTED, changes).status == 0
    bag = tb.BaggingClassifier(tb.DecisionTreeClassifier(max_depth=2), 2)
    boost = tb.AdaBoostClassifier(n_estimators=3, learning_rate=0.5, class_weight={2: 4})
    expected = tb.VotingClassifier([("bag", bag), ("boost", boost)], voting="soft", random_state=7).fit(*WINE)
    assert_same_model("out/model.safetensors", expected)
    assert cli("run out/config.yaml --out again").status == 0
    for name in ("config.yaml", "metrics.csv"):
        assert contents("again")[name] == contents("out")[name]
    assert_same_model("again/model.safetensors", expected)


def test_a_model_of_a_file_works_with_the_other_commands(run, cli, table):
    files = "--data.train train.csv --data.target label --data.test train.csv --data.read_options.separator ,"
    logger = "--trainer.logger CSVLogger --trainer.logger.save_dir logs --trainer.callbacks+=ModelCheckpoint"
    assert run(BOOST, f"{files} {logger}").status == 0
    X = table.drop(columns="label")
    y = table["label"]
    expected = tb.AdaBoostClassifier(n_estimators=6).fit(X, y)
    assert cli("predict out/model.safetensors train.csv").out.split()[1:] == expected.predict(X).tolist()
    np.testing.assert_allclose(pd.read_csv("out/metrics.csv")["train_loss"], expected.loss_curve_)
    assert [len([*Path("logs").rglob(name)]) for name in ("metrics.csv", "*.ckpt")] == [1, 1]


def test_a_third_party_member_is_announced_and_pickled(run):
    steps = {"a": "sklearn.preprocessing.StandardScaler", "b": "sklearn.linear_model.LogisticRegression"}
    steps = [[name, {"class_path": path}] for name, path in steps.items()]
    member = {"class_path": "sklearn.pipeline.Pipeline", "init_args": {"steps": steps}}
    change = "--model.estimator.steps.b.C 0.1"
    status, _, err = run(BOOST, "--model BaggingClassifier --model.estimator", member, *change.split())
    assert status == 0
    assert err.startswith("warning: ")
    assert "model.pkl, not model.safetensors" in err
    expected = tb.BaggingClassifier(make_pipeline(StandardScaler(), LogisticRegression(C=0.1)), random_state=0)
    model = pickle.loads(Path("out/model.pkl").read_bytes())
    np.testing.assert_allclose(model.predict_proba(WINE[0]), expected.fit(*WINE).predict_proba(WINE[0]))


def test_a_network_is_built_from_its_layers(run):
    layers = [{"class_path": "torch.nn.Linear", "init_args": [13, 3]}]
    module = {"class_path": "torch.nn.Sequential", "init_args": layers}
    assert run(BOOST, "--model NetClassifier --model.epochs 1 --model.module", module).status == 0
    assert pickle.loads(Path("out/model.pkl").read_bytes()).module_.network[0].weight.shape == (3, 13)


@pytest.mark.parametrize(
    ("config", "more", "message"),
    [
        (BOOST, "--model.n_estimator 5", "model.n_estimator is unknown. Did you mean 'n_estimators'?"),
        (NESTED.replace("n_estimators", "trees"), "", "model.estimators.bag.trees is unknown. BaggingClassifier takes"),
        (NESTED, "--model.estimators.bga.max_samples 5", "model.estimators.bga has 'max_samples', but no class_path"),
        (BOOST.replace("init_args", "init_arg"), "", "model.init_arg is unknown"),
        (
            BOOST.replace("train:", "train: iris, valdation:"),
            "",
            "data.valdation is unknown. Did you mean 'data.validation'?",
        ),
        (BOOST.replace("model:", "modle:"), "", "section modle is unknown. Did you mean 'model'?"),
        (BOOST, "--learning_rate 2", "Did you mean 'model.learning_rate'?"),
        (BOOST, "--seed 2", "Did you mean 'seed_everything'?"),
        (BOOST, "--data.read_options.seperator ,", "Did you mean 'data.read_options.separator'?"),
        (BOOST, "--data.read_options.separator , --data.seed x", '"data.seed": Expected'),
        (BOOST.replace("data:", "seeds: 1, data:"), "", "seeds"),
        (BOOST, "--trainer.max_step 5", "trainer.max_step"),
        (BOOST, "--trainer.max_steps many", "trainer.max_steps"),
        (BOOST, "--model AdaboostClassifier", "Did you mean 'AdaBoostClassifier'?"),
        (BOOST, "--model sklearn.svm.SVC", "can be its members"),
        (BOOST, "--model VotingClassifier", "'estimators'"),
        (BOOST, "--model.algorithm gentl", "algorithm must be"),
        (BOOST, "--model.n_estimators", "needs a value"),
        (BOOST, "--data.train no.csv", "no file 'no.csv'"),
        (BOOST, "--data.train friedman", "ontinuous"),
        (NESTED, "--model.estimators.bag.max_samples 2.0 --model.estimators.bag.bootstrap false", "different rows"),
        (NESTED, "--trainer.devices 2 --trainer.accelerator cpu", "trains on one device"),
        (BOOST, "--trainer.callbacks+=EarlyStopping --trainer.callbacks.monitor val_los", "val_los"),
        (BOOST, "--trainer.accelerator abacus", "abacus"),
        (BOOST, "--trainer.accelerator abacus --dry-run", "abacus"),
        (BOOST, "--model.backend numpy --dry-run", "model.backend must be"),
        (BOOST, "--trainer.precision 16-mixed --dry-run", "its own precision"),
        (BOOST, "--trainer.devices 0 --dry-run", "trainer.devices"),
        (NESTED, "--trainer.num_nodes 2 --dry-run", "trains on one device"),
        (BOOST, "--trainer.val_check_interval 0", "must be above 0"),
        (BOOST, "--model.estimator DecisionTreeClassifer", "Did you mean 'DecisionTreeClassifier'?"),
        ("{data: {train: wine}}", "", "needs a section model"),
        ("{model: {class_path: AdaBoostClassifier}}", "", "data.train"),
        ("data: [", "", "a.yaml: "),
        ("", "", "must be a YAML mapping"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_is_named_and_leaves_the_folder_free(config, more, message, run):
    status, out, err = run(config, more)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert not [*Path().glob("out/*")]


@pytest.mark.skipif(any(map(find_spec, ["tensorboard", "tensorboardX"])), reason="TensorBoard is installed")
@pytest.mark.parametrize("in_list", [False, True])
def test_a_logger_whose_package_is_missing_says_what_to_install(in_list, run):
    logger = {"class_path": "TensorBoardLogger", "init_args": {"save_dir": "logs"}}
    assert run(BOOST, "--trainer.logger", [logger] if in_list else logger).err == (
        "error: a.yaml: TensorBoardLogger requires a package that is missing. Run pip install 'tensorboard', or "
        "leave it out.\n"
    )


@pytest.mark.parametrize(
    ("more", "ending"),
    [
        ("--trainer.logger CSVLogger", "required: save_dir"),
        ("--trainer.callbacks+=EarlyStopping --trainer.callbacks.monitor val_error --trainer.callbacks.mode up", "up"),
    ],
)
def test_a_mistake_in_a_lightning_class_leaves_out_the_other_types_of_its_key(more, ending, run):
    err = run(BOOST, more).err
    assert err.endswith(f" {ending}\n")
    assert "Union" not in err


def test_a_repeated_key_and_another_encoding_are_pointed_out(run, cli):
    status, out, err = run(BOOST.replace("6}", "6, n_estimators: 7}"), "--dry-run")
    assert status == 0
    assert "n_estimators: 7" in out
    assert "has the key n_estimators 2 times" in err
    Path("a.yaml").write_text(BOOST, encoding="utf-16")
    assert "a.yaml is not UTF-8" in cli("run a.yaml --dry-run").err


def test_the_curves_show_the_loss_that_early_stopping_watches(cli, undrawn_curves):
    Path("a.yaml").write_text(BOOST.replace("AdaBoost", "GradientBoosting").replace("6", "2"))
    assert cli("run a.yaml --out out --data.validation 0.3").status == 0
    drawn = {line.get_label(): line.get_ydata() for line in undrawn_curves[0].axes[-1].lines}
    assert [*drawn] == ["train_loss", "val_log_loss"]
    np.testing.assert_allclose(drawn["val_log_loss"], pd.read_csv("out/metrics.csv")["val_log_loss"])


def test_results_are_never_overwritten_unless_resumed(run, cli):
    Path("out").mkdir()
    assert run(BOOST).status == 0
    before = contents("out")
    for more, message in (
        ("", "holds an earlier run"),
        ("--resume --model.learning_rate 0.5", "model.learning_rate: 1.0, not 0.5"),
        ("--resume --data.train iris", "data.train: 'wine', not 'iris'"),
        ("--resume --model.n_estimators 2", "less than the 6 rounds"),
    ):
        assert message in run(BOOST, more).err
        assert contents("out") == before
    assert "is a file" in cli("run a.yaml --out a.yaml").err
    assert "holds no run" in cli("run a.yaml --out . --resume").err
    for n_estimators in (6, 9):
        assert run(BOOST, f"--resume --model.n_estimators {n_estimators}").status == 0
        assert_same_model("out/model.safetensors", tb.AdaBoostClassifier(n_estimators=n_estimators).fit(*WINE))
    Path("out/last.ckpt").write_bytes(before["last.ckpt"][:999])
    assert "last.ckpt is damaged" in run(BOOST, "--resume").err


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_an_interrupted_run_says_so_and_resumes(sent, status, run, monkeypatch, request):
    def interrupt(module, *_):
        if module.global_step == 3:
            signal.raise_signal(sent)

    handler = signal.default_int_handler  # a job in the background starts with Ctrl-C ignored
    previous_handler = signal.signal(signal.SIGINT, handler)
    request.addfinalizer(partial(signal.signal, signal.SIGINT, previous_handler))
    with monkeypatch.context() as patch:
        patch.setattr(tb.lightning.EnsembleModule, "on_train_batch_end", interrupt)
        stopped = run(BOOST)
    assert stopped.status == status
    assert "--resume" in stopped.err
    assert signal.getsignal(signal.SIGINT) == handler
    assert "Resuming" in run(BOOST, "--resume").err
    assert_same_model("out/model.safetensors", tb.AdaBoostClassifier(n_estimators=6).fit(*WINE))


def test_a_killed_process_resumes_to_the_same_model_and_metrics(run, cli, monkeypatch):
    def copy_folder(module, *_):  # a killed process leaves what is on the disk, and cleans nothing up
        if module.global_step == 14:
            shutil.copytree("out", "killed")

    more = "--data.train synthetic --data.n_rows 900 --data.validation 0.3 --model.n_estimators 30"
    with monkeypatch.context() as patch:
        patch.setattr(tb.lightning.EnsembleModule, "on_train_batch_end", copy_folder)
        assert run(BOOST, f"{more} --trainer.val_check_interval 6").status == 0
    assert 0 < torch.load("killed/last.ckpt", weights_only=True)["global_step"] < 14
    assert cli("run killed/config.yaml --out killed --resume").status == 0
    assert_same_model("killed/model.safetensors", tb.load("out/model.safetensors"), make_table(500, seed=1)[0])
    pd.testing.assert_frame_equal(pd.read_csv("killed/metrics.csv"), pd.read_csv("out/metrics.csv"), atol=1e-9)


def test_a_run_that_lightning_stops_saves_its_best_round(run):
    stopping = "{class_path: EarlyStopping, init_args: {monitor: val_roc_auc, mode: max, patience: 2}}"
    data = "{train: synthetic, n_rows: 600, validation: 0.5}"
    model = "{class_path: GradientBoostingClassifier, init_args: {n_estimators: 40, learning_rate: 0.5}}"
    for more in ("", "--resume"):
        out = yaml.safe_load(run(f"{{data: {data}, model: {model}, trainer: {{callbacks: [{stopping}]}}}}", more).out)
        curve = pd.read_csv("out/metrics.csv", index_col="n_estimators")["val_roc_auc"]
        assert out["n_estimators"] == len(tb.load("out/model.safetensors").estimators_) == curve.idxmax()
        assert (out["val_auc"], curve.index[-1]) == (pytest.approx(curve.max(), abs=1e-5), curve.idxmax() + 4)


@pytest.mark.parametrize(
    ("overrides", "options"),
    [
        ("--model.loss quantile --model.quantile [0.1,0.9]", {"loss": "quantile", "quantile": [0.1, 0.9]}),
        ("--model.monotonic_cst.bmi -1 --model.subsample 0.5", {"monotonic_cst": {"bmi": -1}, "subsample": 0.5}),
        (
            "--model.loss '{class_path: torch.nn.HuberLoss, init_args: {reduction: none, delta: 50}}'",
            {"loss": torch.nn.HuberLoss("none", 50)},
        ),
    ],
)
def test_a_config_takes_any_loss_and_constraint(overrides, options, run):
    config = "{data: {train: diabetes}, model: {class_path: GradientBoostingRegressor, init_args: {n_estimators: 2}}}"
    assert run(config, overrides).status == 0
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    expected = tb.GradientBoostingRegressor(n_estimators=2, random_state=0, **options).fit(X, y)
    np.testing.assert_array_equal(tb.load("out/model.safetensors").predict(X), expected.predict(X))


def test_the_bar_counts_members_on_stderr(run):
    _, out, err = run(BOOST, "--model BaggingClassifier --model.n_estimators 7 --model.verbose true")
    assert "7/7" in err
    assert "7/7" not in out


def test_a_class_name_alone_stands_for_its_defaults(run):
    config = "data: {train: wine}\nmodel: StackingClassifier\ntrainer:\n"
    changes = (
        "--model.estimators '{a: AdaBoostClassifier, gone: drop}' "
        "--model.estimators.a.estimator DecisionTreeClassifier "
        "--model.estimators.a.estimator.max_depth 2 --model.estimators.b DecisionTreeClassifier "
        "--model.final_estimator DecisionTreeClassifier"
    )
    assert run(config, changes).status == 0
    members = [
        ("a", tb.AdaBoostClassifier(tb.DecisionTreeClassifier(max_depth=2))),
        ("gone", "drop"),
        ("b", tb.DecisionTreeClassifier()),
    ]
    expected = tb.StackingClassifier(members, tb.DecisionTreeClassifier(), random_state=0).fit(*WINE)
    assert_same_model("out/model.safetensors", expected)


def test_resuming_refuses_a_change_inside_another_librarys_object(run):
    layers = [{"class_path": "torch.nn.Linear", "init_args": {"in_features": 13, "out_features": 3}}]
    module = {"class_path": "torch.nn.Sequential", "init_args": layers}
    net = f'--model NetClassifier --model.epochs 1 --model.module "{module}"'
    assert run(BOOST, net).status == 0
    before = contents("out")
    assert (
        "model.module.0.bias: None, not False"
        in run(BOOST, f"{net} --resume --model.module.init_args.0.bias false").err
    )
    assert contents("out") == before
    assert run(BOOST, f"{net} --resume --model.n_jobs 1").status == 0


def test_a_run_of_one_epoch_is_resumed(run):
    assert run(BOOST, "--trainer.max_epochs 1 --trainer.max_steps 3").status == 0
    for n_estimators in (6, 9):
        assert run(BOOST, f"--trainer.max_epochs 1 --resume --model.n_estimators {n_estimators}").status == 0
        assert_same_model("out/model.safetensors", tb.AdaBoostClassifier(n_estimators=n_estimators).fit(*WINE))


def test_a_validated_forest_has_a_curve_and_prints_its_out_of_bag_score(run):
    _, out, _ = run(
        BOOST, "--model RandomForestClassifier --model.oob_score true --model.n_jobs 1 --data.validation 0.2"
    )
    assert pd.read_csv("out/metrics.csv")["n_estimators"].tolist() == [*range(10, 101, 10)]
    data = tb.lightning.TableData("wine", validation=0.2)
    data.setup()
    expected = tb.RandomForestClassifier(oob_score=True, random_state=0).fit(*data.parts["train"][:2])
    assert_same_model("out/model.safetensors", expected)
    assert yaml.safe_load(out)["oob_score"] == pytest.approx(expected.oob_score_, rel=1e-5)


def test_advice_on_a_file_names_the_configs_keys(run, cli, table):
    assert "predict with data.target. There are" in run(BOOST, "--data.train train.csv").err
    files = "--data.train train.csv --data.target label"
    assert (
        "leave out data.read_options.header: false;"
        in run(BOOST, f"{files} --data.read_options.header false --data.target 3").err
    )
    assert "In YAML, quote" in run(BOOST, f"{files} --model.class_weight '{{yes: 2}}'").err
    assert run(BOOST.replace("wine", "wine, ignore: zone"), files).status == 0
    assert tb.load("out/model.safetensors").feature_names_in_.tolist() == ["age", "pay"]
    assert "load_from_checkpoint" in cli("predict out/last.ckpt train.csv").err

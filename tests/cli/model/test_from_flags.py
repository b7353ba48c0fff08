import subprocess
import sys
from pathlib import Path

import pytest

import torch_boost as tb
from torch_boost.cli.main import parse_arguments
from torch_boost.cli.model import flags
from torch_boost.cli.model.presets import PRESETS

FIT = "fit train.csv --target label"


def test_gradient_boosting_has_a_flag_for_each_argument():
    arguments = {*tb.GradientBoostingClassifier().get_params(), *tb.GradientBoostingRegressor().get_params()}
    under_other_names = {"random_state", "n_jobs", "categorical_features", "offset_column"}
    lacking = arguments - under_other_names - set(vars(parse_arguments(["fit", "train.csv"])))
    assert lacking == {"warm_start", "distributed", "verbose", "n_outputs"}  # no flag can give a torch function


def test_each_flag_is_an_argument_of_some_model():
    names = {flag.name for group in flags.FLAGS_BY_GROUP.values() for flag in group}
    for preset in PRESETS.values():
        names -= preset.argument_names(regression=False) | preset.argument_names(regression=True)
    assert names == set()


def test_one_entry_makes_an_argument_a_flag_of_the_models_that_have_it(cli, table, monkeypatch):
    monkeypatch.setitem(flags.FLAGS_BY_GROUP, "new", [flags.Flag("min_samples_split", int, "N")])
    cli(f"{FIT} --min-samples-split 9 --model tree --out tree")
    cli(f"{FIT} --min-samples-split 9 --model bagging --out bagging")
    assert tb.load("tree").min_samples_split == tb.load("bagging").estimator.min_samples_split == 9
    assert "does not apply to --model stump" in cli(f"{FIT} --min-samples-split 9 --model stump").err


@pytest.mark.usefixtures("own_seeds", "blank_curves")
def test_flags_and_a_config_name_the_same_estimator(cli, table):
    Path("a.yaml").write_text("{data: {train: train.csv, target: label}, model: BaggingClassifier}")
    member = "--model.estimator DecisionTreeClassifier --model.estimator.max_depth 2"
    cli(f"run a.yaml --out out {member} --model.max_features 2 --model.device cpu")
    cli(f"{FIT} --model bagging --max-depth 2 --max-features 2 --out model")
    assert repr(tb.load("model")) == repr(tb.load("out/model.safetensors"))


def test_fit_needs_neither_jsonargparse_nor_lightning(table, tmp_path):
    code = (
        "import sys; sys.modules.update(jsonargparse=None, lightning=None); "
        "from torch_boost.cli.main import main; sys.exit(main())"
    )
    words = ["fit", tmp_path / "train.csv", "--target", "label", "--model", "stump", "--backend", "torch"]
    done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, cwd=Path(__file__).parents[3])
    assert done.returncode == 0, done.stderr.decode()

"""What release 1 wrote opens in every later release, and is whole."""

import json
import pickle
import shutil
import subprocess
import sys

import joblib
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.datasets import load_wine

import torch_boost as tb
from tests.compat import release_1 as old
from tests.compat.release_1 import CASES, FOLDER, as_plain, differences, expected, record

FILES = [
    *(f"pickles/{name}.pkl" for name in CASES),
    *(f"pickles/{name}.used.pkl" for name in old.USED),
    *(f"saved/{name}.safetensors" for name in old.SAVED),
    "others/forest.joblib",
]


def opened(file):
    path = FOLDER / file
    if path.suffix == ".pkl":
        with path.open("rb") as stream:
            return pickle.load(stream)
    if path.suffix == ".pt":
        return torch.load(path, weights_only=file.startswith(("states", "others")))
    return joblib.load(path) if path.suffix == ".joblib" else tb.load(path)


def name_of(file):
    return file.split("/")[1].split(".")[0]


def changes(model, name, part="models"):
    """Return how a model differs from the record of release 1's."""
    wanted = dict(expected()[part][name])
    wanted["arguments"] = {key: value for key, value in wanted["arguments"].items() if key != "warm_start"}
    return differences(record(model, CASES[name].new_rows()), wanted, CASES[name].tolerance)


def module_changes(module, name):
    X = opened(f"pickles/{name}.pkl").encode(CASES[name].new_rows())
    return differences(as_plain(module(X)), expected()["models"][name]["module_"], CASES[name].tolerance)


@pytest.mark.parametrize("file", FILES)
def test_a_model_opens_with_its_predictions_attributes_and_members(file):
    assert changes(opened(file), name_of(file)) == []


@pytest.mark.parametrize("file", FILES)
def test_an_opened_model_can_be_pickled_and_saved_again(file, tmp_path):
    model, name = opened(file), name_of(file)
    assert changes(pickle.loads(pickle.dumps(model)), name) == []
    if name in old.SAVED:
        model.save(tmp_path / "again.safetensors")
        assert changes(tb.load(tmp_path / "again.safetensors"), name) == []


@pytest.mark.parametrize("file", [file for file in FILES if name_of(file) in expected()["longer"]])
def test_a_warm_start_reaches_the_model_of_an_uninterrupted_fit(file):
    model = old.longer(opened(file)).set_params(warm_start=True)
    assert changes(CASES[name_of(file)].fit(model), name_of(file), "longer") == []


def test_a_warm_start_keeps_the_members_that_were_opened():
    model, case = old.longer(opened("pickles/regression-forest.pkl")), CASES["regression-forest"]
    case.fit(model.set_params(warm_start=True), seed=1)  # other rows, which would give other trees
    kept = as_plain(model.estimators_[:3], case.new_rows())
    assert differences(kept, expected()["models"]["regression-forest"]["estimators_"]) == []


@pytest.mark.parametrize("name", old.STATES)
def test_a_state_dict_loads_into_the_module_of_another_fit(name):
    module = CASES[name].fitted(seed=1).module_
    assert module_changes(module, name) != []
    module.load_state_dict(opened(f"states/{name}.pt"))
    assert module_changes(module, name) == []


@pytest.mark.parametrize("suffix", ["pkl", "pt"])
@pytest.mark.parametrize("name", old.MODULES)
def test_a_bare_module_opens_and_can_be_pickled_again(name, suffix):
    module = opened(f"modules/{name}.{suffix}")
    assert module_changes(module, name) == []
    assert module_changes(pickle.loads(pickle.dumps(module)), name) == []


def test_a_fresh_process_opens_a_pickle_and_starts_the_command_line_without_matplotlib():
    X = CASES["bagged-nets"].new_rows().tolist()
    code = f"import pickle; print(pickle.load(open(0, 'rb')).predict_proba({X}).tolist())"
    code += "; import sys, torch_boost.cli.report; assert 'matplotlib' not in sys.modules"
    given = (FOLDER / "pickles/bagged-nets.used.pkl").read_bytes()
    done = subprocess.run([sys.executable, "-c", code], input=given, capture_output=True, cwd=FOLDER.parents[2])
    assert done.returncode == 0, done.stderr.decode()
    assert differences(json.loads(done.stdout), expected()["models"]["bagged-nets"]["outputs"], old.NETS) == []


def test_a_subclass_keeps_its_own_methods_and_attributes():
    assert opened("pickles/subclass.pkl").n_rounds() == 3
    assert [member.n_rows_ for member in opened("pickles/bagged-subclass.pkl").estimators_] == [80, 80]


def test_an_unfitted_estimator_opens_and_fits():
    assert changes(CASES["stacking"].fit(opened("others/unfitted.pkl")), "stacking") == []


def test_a_pipeline_opens_and_its_clone_refits():
    piped, X = opened("others/pipeline.pkl"), old.table("numbers", 3, 9, 16)[0]
    for model in (piped, clone(piped).fit(*old.table("numbers", 3))):
        assert differences(as_plain(model.predict_proba(X)), expected()["pipeline"]) == []


def test_the_results_of_analyses_open_as_their_public_types():
    found, error = opened("others/results.pkl"), opened("others/error.pkl")
    assert {type(shape) for shape in found["shapes"].values()} == {tb.analysis.ShapeFunction}
    assert type(found["ambiguity"]) is tb.analysis.Ambiguity
    assert differences(as_plain(found), expected()["results"]) == []
    assert (type(error), str(error)) == (tb.analysis.NotApplicableError, "It needs stumps.")


def test_an_opened_model_can_be_analysed():
    shapes = tb.analysis.shape_functions(opened("pickles/boosted-stumps.pkl"))
    split = tb.analysis.ambiguity(opened("pickles/regression-forest.pkl"), *CASES["regression-forest"].rows(9))
    assert differences(as_plain({"shapes": shapes, "ambiguity": split}), expected()["results"]) == []


@pytest.mark.parametrize("way", ["pickle", "pickled again", "state_dict"])
@pytest.mark.parametrize("algorithm", old.BOOSTERS)
def test_a_booster_opens_and_steps_on(algorithm, way):
    if way == "state_dict":
        (booster := old.booster(algorithm, 1)).load_state_dict(opened(f"others/booster-{algorithm}.pt"))
    else:
        booster = opened(f"others/booster-{algorithm}.pkl")
        booster = pickle.loads(pickle.dumps(booster)) if way == "pickled again" else booster
    assert differences(old.booster_record(booster), expected()["boosters"][algorithm]["3"]) == []
    for _ in range(3):
        booster.step()
    assert differences(old.booster_record(booster), expected()["boosters"][algorithm]["6"]) == []


@pytest.mark.parametrize("name", old.CHECKPOINTS)
def test_a_checkpoint_opens_and_resumes_to_the_model_of_an_uninterrupted_fit(name):
    path, safe = FOLDER / f"checkpoints/{name}.ckpt", name in old.SAVED
    module = tb.lightning.EnsembleModule.load_from_checkpoint(path, weights_only=safe)
    assert changes(module.estimator, name, "checkpoints") == []
    trainer = old.trainer()
    trainer.fit(module, tb.lightning.TableData(CASES[name].rows()), ckpt_path=path, weights_only=safe)
    assert changes(module.estimator, name) == []
    assert trainer.global_step == module.estimator.n_estimators


def test_a_pickled_lightning_module_opens_with_its_model_and_history():
    module = opened("others/module.pkl")
    assert changes(module.estimator, "boosted-stumps", "checkpoints") == []
    assert module.history()["n_estimators"].tolist() == [1, 2, 3, 4, 5]


def test_a_pickled_lightning_module_trains_on_pickled_data():
    old.trainer().fit(module := opened("others/unfitted-module.pkl"), opened("others/data.pkl"))
    assert changes(module.estimator, "boosted-outside") == []


def scores(folder):
    return as_plain(tb.load(folder / "model.safetensors").decision_function(load_wine(as_frame=True).data))


@pytest.mark.configs
def test_the_config_of_a_run_repeats_the_run(tmp_path):
    old.command("run", FOLDER / "run/config.yaml", "--out", tmp_path / "again")
    assert differences(scores(tmp_path / "again"), scores(FOLDER / "run")) == []
    now, then = (pd.read_csv(folder / "metrics.csv").to_dict("list") for folder in (tmp_path / "again", FOLDER / "run"))
    assert differences(now, then) == []


@pytest.mark.configs
def test_the_folder_of_a_run_resumes_to_more_rounds(tmp_path):
    resumed, whole = shutil.copytree(FOLDER / "run", tmp_path / "resumed"), tmp_path / "whole"
    old.command("run", resumed / "config.yaml", "--out", resumed, "--resume", "--model.n_estimators", 7)
    old.command("run", FOLDER / "run/config.yaml", "--out", whole, "--model.n_estimators", 7)
    assert len(tb.load(resumed / "model.safetensors").estimators_) == 7
    assert differences(scores(resumed), scores(whole)) == []

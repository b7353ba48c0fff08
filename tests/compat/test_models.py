"""The estimators, modules and boosters that a release stored open in every later release, and are whole.

A seeded fit may change between releases, so only what was opened is compared with a record.
"""

import numpy as np
import pytest
from sklearn.base import clone

import torch_boost as tb
from tests.compat import recording
from tests.compat.recording import BOOSTERS, arguments, as_plain, differences, name_of, outputs, repickled
from tests.compat.release_1 import RELEASE_1
from tests.compat.release_2 import RELEASE_2

RELEASES = [RELEASE_1, RELEASE_2]
FILES = [(release, file) for release in RELEASES for file in release.model_files]
GROWING = [
    (release, file) for release, file in FILES if "warm_start" in release.expected["models"][name_of(file)]["arguments"]
]
STATES = [(release, name) for release in RELEASES for name in release.states]
MODULES = [(release, name) for release in RELEASES for name in release.modules]
LEFT_OUT_OF_FILES = tuple(
    f"/{name}: '<absent>'"
    for name in ("oof_predictions_", "oob_decision_function_", "oob_prediction_", "estimators_samples_")
)


def module_changes(release, module, name):
    case = release.cases[name]
    X = release.opened(f"pickles/{name}.pkl").encode(case.new_rows())
    return differences(as_plain(module(X)), release.expected["models"][name]["module_"], case.tolerance)


@pytest.mark.parametrize(("release", "file"), FILES, ids=str)
def test_a_model_opens_with_its_predictions_attributes_and_members(release, file):
    assert release.changes(release.opened(file), name_of(file)) == []


@pytest.mark.parametrize(("release", "file"), FILES, ids=str)
def test_an_opened_model_can_be_pickled_and_saved_again(release, file, tmp_path):
    model = release.opened(file)
    name = name_of(file)
    assert release.changes(repickled(model), name) == []
    if name in release.saved:
        model.save(tmp_path / "again.safetensors")
        changes = release.changes(tb.load(tmp_path / "again.safetensors"), name)
        assert [change for change in changes if not change.startswith(LEFT_OUT_OF_FILES)] == []


# On the same rows, a fit from scratch could give the same first rounds. On other rows it cannot.
@pytest.mark.parametrize("seed", [0, 1], ids=["same rows", "other rows"])
@pytest.mark.parametrize(("release", "file"), GROWING, ids=str)
def test_a_warm_start_keeps_the_opened_rounds_and_adds_more(release, file, seed):
    name = name_of(file)
    case = release.cases[name]
    model = case.restore_code(release.opened(file))
    n_opened = len(model.estimators_)
    model.set_params(n_estimators=n_opened + 2, warm_start=True)
    if "early_stopping_rounds" in model.get_params():
        model.set_params(early_stopping_rounds=None)
        if seed != 0:  # of other rows, a warm start may hold none out
            model.set_params(validation_fraction=None)
    case.fit(model, seed)
    has_nothing_to_learn = case.kind == "flat" and seed == 0
    assert len(model.estimators_) == (n_opened if has_nothing_to_learn else n_opened + 2)
    assert release.lost_rounds(model, name) == []
    assert release.lost_rounds(repickled(model), name) == []


@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_an_unfitted_estimator_opens_with_its_arguments_and_fits_like_its_clone(release):
    case = release.cases[release.unfitted]
    model = release.opened("others/unfitted.pkl")
    assert differences(arguments(model), release.expected["models"][release.unfitted]["arguments"]) == []
    wanted = outputs(case.fit(clone(model)), case.new_rows())
    np.testing.assert_allclose(outputs(case.fit(model), case.new_rows()), wanted, atol=case.tolerance)


@pytest.mark.parametrize(("release", "name"), STATES, ids=str)
def test_a_state_dict_loads_into_the_module_of_another_fit(release, name):
    module = release.cases[name].fitted(seed=1).module_
    assert module_changes(release, module, name) != []
    module.load_state_dict(release.opened(f"states/{name}.pt"))
    assert module_changes(release, module, name) == []


@pytest.mark.parametrize("suffix", ["pkl", "pt"])
@pytest.mark.parametrize(("release", "name"), MODULES, ids=str)
def test_a_bare_module_opens_and_can_be_pickled_again(release, name, suffix):
    module = release.opened(f"modules/{name}.{suffix}")
    assert module_changes(release, module, name) == []
    assert module_changes(release, repickled(module), name) == []


@pytest.mark.parametrize("way", ["pickle", "pickled again", "state_dict"])
@pytest.mark.parametrize("algorithm", BOOSTERS)
@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_a_booster_opens_and_adds_a_stump_to_its_rounds(release, algorithm, way):
    if way == "state_dict":
        booster = recording.booster(algorithm, 1)
        booster.load_state_dict(release.opened(f"others/booster-{algorithm}.pt"))
    else:
        booster = release.opened(f"others/booster-{algorithm}.pkl")
    if way == "pickled again":
        booster = repickled(booster)
    then = release.expected["boosters"][algorithm]
    assert differences(recording.booster_record(booster), then) == []
    booster.step()
    now = recording.booster_record(booster)
    assert differences(now["errors"][:-1], then["errors"]) == []
    added = np.subtract(now["outputs"], then["outputs"]).reshape(len(now["outputs"]), -1)
    for column in added.T:
        assert (np.isclose(column, column.min()) | np.isclose(column, column.max())).all()
    assert added.any()

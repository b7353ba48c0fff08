"""What is pickled today holds versioned state, so that no later rename can break it."""

import copy
import io
import pickle
import pkgutil

import numpy as np
import pytest
import torch
from sklearn.naive_bayes import GaussianNB

import torch_boost as tb
from tests.compat import recording
from tests.compat.recording import repickled
from tests.compat.release_1 import CASES, RELEASE_1
from tests.compat.release_2 import RELEASE_2
from torch_boost.compat import imports
from torch_boost.models import base, file

STABLE = {("torch_boost", "unpickle_estimator"), ("torch_boost", "unpickle_model")}
STABLE |= {(getattr(tb, name).__module__, name) for name in tb.__all__}


def our_globals(value):
    found = set()

    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            found.add((module, name))
            return super().find_class(module, name)

    Watching(io.BytesIO(pickle.dumps(value))).load()
    return {(module, name) for module, name in found if module.startswith("torch_boost")}


@pytest.mark.parametrize(
    ("release", "name"), [(release, name) for release in (RELEASE_1, RELEASE_2) for name in release.cases], ids=str
)
def test_a_pickle_names_only_public_classes_and_holds_no_cache_or_private_attribute(release, name):
    model = release.cases[name].fitted()
    size = len(pickle.dumps(model))
    release.cases[name].record(model)
    assert our_globals([model, getattr(model, "module_", None)]) <= STABLE
    assert [key for key in model.__reduce__()[2] if key.startswith("_")] == []
    assert len(pickle.dumps(model)) < 1.05 * size
    assert vars(repickled(model)).keys() == vars(model).keys()


def test_a_pickled_booster_names_only_itself():
    booster = recording.booster("real", 2)
    assert our_globals(booster) == {(tb.Booster.__module__, "Booster")}
    assert booster.__getstate__().keys() - vars(torch.nn.Module()).keys() == {"_stored", "classes"}


@pytest.mark.parametrize("copied", [copy.deepcopy, repickled])
def test_a_copy_keeps_arguments_own_attributes_and_the_fitted_template(copied):
    model = CASES["bagged-stumps"].fitted().set_params(estimator=GaussianNB(), random_state=np.random.RandomState(1))
    model.note_, model._mine, model.itself = "kept", [1], model
    twin, module = copied((model, model.module_))
    assert (twin.note_, twin._mine, twin.itself is twin, twin.module_ is module) == ("kept", [1], True, True)
    assert (type(twin.estimator), type(twin.estimators_[0])) == (GaussianNB, tb.DecisionStumpClassifier)
    assert twin.random_state.rand() == model.random_state.rand()


def test_a_blend_whose_members_were_replaced_is_pickled_but_not_saved(tmp_path):
    model = CASES["voting"].fitted().set_params(estimators=[("new", GaussianNB())])
    X = CASES["voting"].new_rows()
    np.testing.assert_array_equal(repickled(model).predict(X), model.predict(X))
    with pytest.raises(ValueError, match="estimators has changed"):
        model.save(tmp_path / "model")


class Wrapper(tb.DecisionStumpClassifier):
    def fit(self, X, y):
        self._model = GaussianNB().fit(X, y)
        return self


def test_a_subclass_may_hold_a_model_of_its_own():
    assert repickled(Wrapper().fit(*recording.table("numbers", 2)))._model.classes_.tolist() == ["x", "y"]


def test_a_copied_module_keeps_its_device_mode_hooks_and_trainable_layer(device):
    model = CASES["stacking"].fitted()
    module = model.module_.to(device).eval()
    calls = []
    model.final_estimator_.layer.requires_grad_()
    module.register_forward_hook(lambda *_: calls.append(1))
    twin = copy.deepcopy(module)
    assert twin(model.encode(CASES["stacking"].new_rows())).requires_grad
    assert (twin.device.type, calls) == (device, [1])
    assert not any(part.training for part in twin.modules())


def test_the_module_of_one_class_keeps_its_class_axis():
    module = tb.DecisionTreeClassifier().fit([[0], [1]], [5, 5]).module_
    assert repickled(module)(torch.zeros(3, 1)).shape == (3, 1)


@pytest.mark.parametrize("name", ["boosted-values", "bagged-stumps", "bagged-boosting"])
def test_a_module_that_loaded_the_state_of_a_longer_fit_is_copied(name):
    case = CASES[name]
    module = case.fitted().module_
    other = case.unfitted(1)
    case.fit(other.set_params(n_estimators=other.n_estimators + 2), 1)
    module.load_state_dict(other.module_.state_dict())
    X = other.encode(case.new_rows())
    assert torch.equal(repickled(module)(X), other.module_(X))


def test_a_pickle_of_a_later_format_is_refused(monkeypatch):
    monkeypatch.setattr(base, "VERSION", 99)
    with pytest.raises(ValueError, match="version 99, which is newer"):
        repickled(CASES["tree"].fitted())


def test_a_file_cannot_hold_a_foreign_kind(tmp_path):
    state = file.read_state(RELEASE_1.folder / "saved/tree.safetensors")
    state["fitted"]["model"]["kind"] = "sklearn_adapter"
    file.write_state(tmp_path / "model", state)
    with pytest.raises(ValueError, match="cannot stand there"):
        tb.load(tmp_path / "model")


@pytest.mark.parametrize(("name", "named"), [("questions.sets", "'sets' has"), ("votes", "'votes' has")])
def test_a_damaged_state_dict_of_release_1_is_refused(name, named):
    state = RELEASE_1.opened("states/boosted-stumps.pt")
    with pytest.raises(ValueError, match=named):
        CASES["boosted-stumps"].fitted().module_.load_state_dict(state | {name: state[name][1:]})


def test_every_class_that_release_1_pickled_resolves_and_no_other():
    for path, names in [*imports._READ_ONCE.items(), *imports._STILL_USED.items()]:
        assert all(isinstance(pkgutil.resolve_name(f"torch_boost.{path}:{name}"), type) for name in names)
    for unknown in ("torch_boost.models.panel:Other", "torch_boost.models.other:Panel"):
        with pytest.raises((AttributeError, ImportError)):
            pkgutil.resolve_name(unknown)

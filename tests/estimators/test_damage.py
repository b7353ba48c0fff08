"""A damaged model file is refused by name, or else gives a model that works."""

import faulthandler
from functools import reduce
from operator import getitem
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, note, settings
from hypothesis import strategies as st
from sklearn.base import is_classifier

import torch_boost as tb
from tests import zoo
from torch_boost.models.file import read_state, write_state

pytestmark = pytest.mark.parametrize("name", zoo.STORABLE)

VALUES = [None, True, -1, 0, 1, 3, 2**31, 2**62, 10**30, 0.5, np.nan, "", "trees", [], [[1]], {}, torch.ones(2)]


def one_cell(value):
    def change(tensor, rng):
        changed = tensor.flatten().clone()
        changed[rng.integers(len(changed))] = value
        return changed.view(tensor.shape)

    return change


TENSOR_CHANGES = [
    *map(one_cell, [-1, 0, 1, 2, 2**31, 2**62, -(2**63), 1e308, -1e308, np.inf, np.nan]),
    *(lambda old, rng, kind=kind: old.to(kind) for kind in (torch.bool, torch.int32, torch.bfloat16, torch.float64)),
    lambda old, rng: old.flatten()[rng.permutation(old.numel())].view(old.shape),
    lambda old, rng: old.narrow(axis := rng.integers(old.ndim), 1, old.shape[axis] - 1),
    lambda old, rng: old.narrow(rng.integers(old.ndim), 0, 0),
    lambda old, rng: torch.cat([old, old], rng.integers(old.ndim)),
    lambda old, rng: old.new_empty((2**40, 0, *old.shape[2:])),
    lambda old, rng: old.transpose(0, rng.integers(old.ndim)),
    lambda old, rng: old.flatten()[0],
    lambda old, rng: old[None],
    lambda old, rng: torch.zeros_like(old),
    lambda old, rng: torch.full_like(old, 1e308),
    lambda old, rng: -old,
]
LIST_CHANGES = [lambda old, rng: old[1:], lambda old, rng: old + old[:1], lambda old, rng: old[::-1]]


def places(value, path=()):
    """Yield the path to every part of a state."""
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in items:
        yield (*path, key)
        yield from places(item, (*path, key))


def damage(state, path, donor, rng):
    """Change, replace or remove one part, or put the part of another model that has the same name in its place."""
    parent = reduce(getitem, path[:-1], state)
    key = path[-1]
    changes = {torch.Tensor: TENSOR_CHANGES, list: LIST_CHANGES}.get(type(parent[key]), [])
    namesakes = [place for place in places(donor) if place[-1] == key]
    luck = rng.random()
    if changes and luck < 0.7:
        try:
            parent[key] = changes[rng.integers(len(changes))](parent[key], rng)
        except (IndexError, RuntimeError, ValueError):  # a change that this tensor's type or size rules out
            parent[key] = torch.ones(3, dtype=torch.int64)
    elif namesakes and luck % 0.1 < 0.04:
        parent[key] = reduce(getitem, namesakes[rng.integers(len(namesakes))], donor)
    elif luck > 0.97:
        del parent[key]
    else:
        parent[key] = VALUES[rng.integers(len(VALUES))]


def use(model):
    """Predict, and compare the kernels, which check no index, with the plain torch that is exported, which does."""
    X = torch.randint(-1, 4, (20, model.n_features_in_), generator=torch.Generator().manual_seed(0)).double()
    X[::4] = torch.nan
    assert len(model.predict(X)) == len(X)
    with mock.patch("torch.compiler.is_compiling", return_value=True):
        plain = model.module_(X)
    scale = max([1.0, *(part.abs().max() for part in model.module_.buffers() if part.numel() and part.ndim > 1)])
    torch.testing.assert_close((model.module_(X) / scale)[plain.isfinite()], (plain / scale)[plain.isfinite()])
    if is_classifier(model):
        assert model.predict_proba(X).shape == (len(X), len(model.classes_))
        has_layers = hasattr(model, "estimators") or hasattr(model, "epochs")  # which huge weights overflow
        assert has_layers or model.predict_proba(X).isfinite().all()
    assert len(getattr(model, "feature_importances_", X[0])) == model.n_features_in_
    assert all(len(stage) == len(X) for stage in getattr(model, "staged_predict", lambda X: [])(X))
    try:
        assert len(model.predict(zoo.table(n_rows=20)[0])) == 20
    except ValueError as error:  # a changed file may well describe another table
        if not any(word in str(error) for word in ("feature", "Column")):
            raise


def load_and_use(path):
    """Return whether the file was taken."""
    try:
        model = tb.load(path)
    except ValueError as error:
        if not str(error).startswith(f"'{path}' "):
            raise
        return False
    use(model.set_params(n_jobs=None))
    return True


@pytest.fixture(autouse=True)
def watchdog():
    """End the process on a hang, since a kernel that holds no GIL cannot be interrupted."""
    faulthandler.dump_traceback_later(300, exit=True, file=2)
    yield
    faulthandler.cancel_dump_traceback_later()


def test_a_truncated_or_altered_file_is_refused_or_unharmed(tmp_path, name):
    path = tmp_path / "model"
    X = zoo.table(n_rows=20)[0]
    zoo.fitted(name).save(path)
    whole = path.read_bytes()
    expected = zoo.outputs(zoo.fitted(name), X)

    @settings(max_examples=5)
    @given(st.integers(0, 2**32))
    def check(seed):
        rng = np.random.default_rng(seed)
        content = bytearray(whole)
        path.write_bytes(whole[: rng.integers(len(whole))])
        with pytest.raises(ValueError, match="truncated"):
            tb.load(path)
        content[rng.integers(rng.choice([8, len(whole), len(whole), len(whole)]))] ^= 1 << rng.integers(8)
        path.write_bytes(content)
        if load_and_use(path):
            np.testing.assert_array_equal(zoo.outputs(tb.load(path), X), expected)

    check()


def test_a_file_with_a_valid_checksum_but_changed_contents_is_refused_or_works(tmp_path, name):
    names = list(zoo.STORABLE)
    taken = []
    for number, each in enumerate([name, names[names.index(name) - 1], names[names.index(name) - 5]]):
        zoo.fitted(each).save(tmp_path / str(number))

    @settings(max_examples=25)
    @given(st.integers(0, 2**32))
    def check(seed):
        rng = np.random.default_rng(seed)
        state = read_state(tmp_path / "0")
        donor = read_state(tmp_path / str(rng.integers(3)))
        for _ in range(rng.choice([1, 1, 1, 2])):
            paths = list(places(state))
            odds = np.array([1 + 5 * torch.is_tensor(reduce(getitem, path, state)) for path in paths])
            damage(state, path := paths[rng.choice(len(paths), p=odds / odds.sum())], donor, rng)
            note(path)
        write_state(tmp_path / "model", state)
        taken.append(load_and_use(tmp_path / "model"))

    check()
    assert not all(taken)

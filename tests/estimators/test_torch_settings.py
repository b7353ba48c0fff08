"""The process-wide settings of torch that a user's program may have made."""

import ast
from pathlib import Path

import numpy as np
import pytest
import torch

import torch_boost as tb
from tests import zoo
from tests.tables import noisy

FACTORIES = [
    "tensor",
    "as_tensor",
    "asarray",
    "empty",
    "zeros",
    "ones",
    "full",
    "eye",
    "arange",
    "linspace",
    "rand",
    "randn",
    "randint",
    "randperm",
]


@pytest.mark.parametrize("name", zoo.NATIVE)
def test_the_default_device_changes_nothing(name, tmp_path):
    (X, y) = zoo.table()
    plain = zoo.fitted(name)
    with torch.device("meta"):  # a tensor that lands there cannot meet one on the CPU
        model = zoo.fit(zoo.NATIVE[name], X, y)
        if name in zoo.STORABLE:
            model.save(tmp_path / "model.safetensors")
            model = tb.load(tmp_path / "model.safetensors")
        found = zoo.outputs(model, X)
        by_module = model.module_(model.encode(X))
    np.testing.assert_array_equal(found, zoo.outputs(plain, X))
    assert torch.equal(by_module, plain.module_(plain.encode(X)))


def test_no_tensor_is_made_on_the_default_device():
    makers = {f"torch.{name}" for name in FACTORIES}
    bare = [
        f"{path.name}:{node.lineno}"
        for path in Path(tb.__file__).parent.rglob("*.py")
        if path.name != "check.py"  # which sets the default itself
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call) and ast.unparse(node.func) in makers
        if not any(keyword.arg in ("device", None) for keyword in node.keywords)
    ]
    assert bare == []


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize("name", zoo.NATIVE)
def test_every_operation_has_a_deterministic_form(name, backend, request):
    (X, y) = zoo.table()
    plain = zoo.fitted(name)
    request.getfixturevalue("deterministic")
    model = zoo.fit(zoo.clone(zoo.NATIVE[name]).set_params(backend=backend), X, y)
    np.testing.assert_allclose(zoo.outputs(model, X), zoo.outputs(plain, X), atol=1e-6)


def test_searched_levels_have_a_deterministic_form(request):
    X, y = noisy(12_000)
    bag = tb.BaggingClassifier(tb.DecisionTreeClassifier(max_depth=3), 2, random_state=0)
    plain = bag.fit(X, y).predict_proba(X)
    request.getfixturevalue("deterministic")
    np.testing.assert_array_equal(bag.fit(X, y).predict_proba(X), plain)

"""torch.compile, torch.export and ONNX, each against the model's own predictions."""

import copy
import shutil
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

import torch_boost as tb
from tests import zoo

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

# An export takes seconds. Between them, these hold stumps, trees by class, a median, a gate and a linear layer.
EACH_PART = ["forest", "boosted values", "gated blend", "stacking", "gradient boosting"]
OUTPUTS = {"forest": "predict", "stacking": "logits", "gradient boosting": "proba"}  # the others export `module_`


def hard_rows(model):
    """Return unseen rows, with unseen categories, and values on and just above the thresholds."""
    X = zoo.fitted("stump").encode(zoo.table(seed=1)[0])
    state = model.module_.state_dict()
    thresholds = [tensor for name, tensor in state.items() if name.endswith("threshold")]
    cuts = torch.cat([X[1, :1], *thresholds])
    cuts = cuts[cuts.isfinite()][:30]
    X[: 2 * len(cuts), 0] = torch.cat([cuts, cuts.nextafter(cuts + 1)])
    X[::5, 2] += 0.25
    X[::11, 1] = 7
    return X


@cache
def small(name):
    """Finding categories is most of a graph, and the same in every model. So all but two take them for numbers."""
    if name in ("gradient boosting", "net"):
        return zoo.fitted(name)
    X, y = zoo.table()
    return zoo.fit(zoo.NATIVE[name], zoo.fitted("stump").encode(X).numpy(), y)


def module_of(name):
    return small(name).as_module(OUTPUTS[name]) if name in OUTPUTS else small(name).module_


@cache
def exported(name):
    example = hard_rows(small(name))[:5]
    any_number_of_rows = {0: torch.export.Dim("rows")}
    return torch.export.export(module_of(name), (example,), dynamic_shapes=(any_number_of_rows,))


def in_onnxruntime(program):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    graph = torch.onnx.export(program, input_names=["X"], verbose=False).model_proto
    session = runtime.InferenceSession(graph.SerializeToString())
    return lambda X: session.run(None, {"X": X.numpy()})[0]


def assert_predicts(run, name):
    X = hard_rows(small(name))
    for rows in (X, X[:1]):
        np.testing.assert_allclose(run(rows), module_of(name)(rows).detach(), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "name", [*EACH_PART, "real stumps", "bagged boosting", "voting", "bagged nets", "gradient values"]
)
def test_the_module_compiles_as_one_graph(name):
    model = zoo.fitted(name)
    torch.compiler.reset()
    compiled = torch.compile(model.module_, fullgraph=True, backend="eager")
    X = hard_rows(model)
    torch.testing.assert_close(compiled(X), zoo.outputs(model, X), rtol=1e-12, atol=1e-12)


@pytest.mark.skipif(not shutil.which("g++"), reason="inductor needs a C++ compiler")
def test_inductor_compiles_a_network_that_ends_in_trees(device):
    model = small("regression forest")
    X = hard_rows(model).float()
    torch.compiler.reset()
    network = nn.Sequential(nn.Flatten(), copy.deepcopy(model.module_)).to(device)
    # Neither probing the compiler nor a header for later runs is worth its seconds here.
    options = {"cpp.vec_isa_ok": True, "cpp_cache_precompile_headers": False, "compile_threads": 1}
    compiled = torch.compile(network, fullgraph=True, options=options)
    torch.testing.assert_close(compiled(X[:, None].to(device)).cpu(), model.predict(X))


@pytest.mark.parametrize("name", [*EACH_PART, "bagged nets"])
def test_an_exported_program_takes_any_number_of_rows(name):
    with torch.no_grad():
        assert_predicts(exported(name).module(), name)


@pytest.mark.parametrize("name", [*EACH_PART, "net"])
def test_onnxruntime_gives_the_same_predictions(name):
    assert_predicts(in_onnxruntime(exported(name)), name)


def test_onnxruntime_runs_a_model_without_rounds_on_float32():
    with pytest.warns(UserWarning, match="chance"):
        model = tb.AdaBoostClassifier().fit(torch.zeros(2, 1), [0, 1])
    run = in_onnxruntime(torch.export.export(model.module_, (torch.ones(3, 1),)))
    np.testing.assert_array_equal(run(torch.ones(3, 1)), np.zeros(3, np.float32), strict=True)
